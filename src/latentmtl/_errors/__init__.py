"""What a finished run leaves to find: corrections by the exact likelihood, and errors."""
