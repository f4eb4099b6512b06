"""A fit from start to finish, and going on from one. Start at ``fit.py``."""
