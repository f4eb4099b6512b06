"""Joint draws from the posterior: of the effects, then the tasks' weights, then the targets.

Each sampler is set up once, and is then asked for a few draws at a time. Draws lie on the last
axis of every array.
"""
