"""A linear mixed model with a matrix over all rows, as in a textbook."""

import numpy as np
from scipy.optimize import minimize


class Dense:
    """``terms`` holds each grouping's labels and design. The point holds their roots' entries."""

    def __init__(self, y, X, terms, is_restricted):
        self.y, self.X, self.terms, self.is_restricted = np.asarray(y), X, terms, is_restricted

    def covariances(self, point):
        result, rest = [], point[1:]
        for _, design in self.terms:
            root = np.zeros((design.shape[1],) * 2)
            places = np.tril_indices(len(root))
            root[places], rest = np.split(rest, [len(places[0])])
            result.append(root @ root.T)
        return result

    def figures(self, point):
        """Return the log-likelihood, the estimates and their covariance."""
        V = point[0] ** 2 * np.eye(len(self.y))
        for (labels, Z), psi in zip(self.terms, self.covariances(point), strict=True):
            V += np.equal.outer(*[np.asarray(labels)] * 2) * (Z @ psi @ Z.T)
        inverse = np.linalg.inv(V)
        C = np.linalg.inv(self.X.T @ inverse @ self.X)
        beta = C @ self.X.T @ inverse @ self.y
        residual = self.y - self.X @ beta
        value = -np.linalg.slogdet(2 * np.pi * V)[1] - residual @ inverse @ residual
        return (value + self.is_restricted * np.linalg.slogdet(2 * np.pi * C)[1]) / 2, beta, C

    def optimum(self):
        roots = (np.eye(Z.shape[1])[np.tril_indices(Z.shape[1])] for _, Z in self.terms)
        return minimize(lambda point: -self.figures(point)[0], np.r_[1.0, *roots]).x

    def satterthwaite(self, point):
        steps = 1e-3 * np.eye(len(point))

        def slopes(function, at):
            return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-3

        hessian = slopes(lambda at: slopes(lambda p: self.figures(p)[0], at), point)
        gradient = slopes(lambda p: np.diag(self.figures(p)[2]), point)
        error = (np.linalg.solve(-hessian, gradient) * gradient).sum(0)
        return 2 * np.diag(self.figures(point)[2]) ** 2 / error
