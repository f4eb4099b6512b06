"""A shared tanh layer below the variational engine: Heskes' bottleneck network."""
