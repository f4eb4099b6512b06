"""Numerical tools that know nothing of the model: batches, linear algebra, threads, solvers."""
