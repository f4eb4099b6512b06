"""Tasks as series in time: their dynamics, and what is left as evidence about the weights.

A row's linear predictor is ``x'theta_k + loading_k m(t) + f_k(t)``, plus any other effects. The
series m is shared. Each task's own process f is a sum of components, whose variances are its own
but pooled. A Kalman filter integrates f out, and the engine goes on with ordinary evidence.
"""
