"""How well a fitted model's shared parameters are known, worked out from the sums that it keeps."""
