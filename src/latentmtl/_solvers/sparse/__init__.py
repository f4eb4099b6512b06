"""The tasks' weights and the effects' coefficients as one sparse normal distribution."""
