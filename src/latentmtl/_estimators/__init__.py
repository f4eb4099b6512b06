"""The estimators: their parameters and tags, and thin methods over a fitted model."""
