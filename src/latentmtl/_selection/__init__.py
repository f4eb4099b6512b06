"""Every choice that the data make: what varies, the components, and where EM starts."""
