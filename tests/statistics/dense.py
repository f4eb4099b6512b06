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

    def rows_covariance(self, point):
        V = point[0] ** 2 * np.eye(len(self.y))
        for (labels, Z), psi in zip(self.terms, self.covariances(point), strict=True):
            V += np.equal.outer(*[np.asarray(labels)] * 2) * (Z @ psi @ Z.T)
        return V

    def figures(self, point):
        """Return the log-likelihood, the estimates and their covariance."""
        V = self.rows_covariance(point)
        inverse = np.linalg.inv(V)
        C = np.linalg.inv(self.X.T @ inverse @ self.X)
        beta = C @ self.X.T @ inverse @ self.y
        residual = self.y - self.X @ beta
        value = -np.linalg.slogdet(2 * np.pi * V)[1] - residual @ inverse @ residual
        return (value + self.is_restricted * np.linalg.slogdet(2 * np.pi * C)[1]) / 2, beta, C

    def optimum(self):
        roots = (np.eye(Z.shape[1])[np.tril_indices(Z.shape[1])] for _, Z in self.terms)
        return minimize(lambda point: -self.figures(point)[0], np.r_[1.0, *roots]).x

    def kenward_roger(self, point):
        """Return the errors and the degrees of freedom."""
        changes = [np.eye(len(self.y))]
        for labels, Z in self.terms:
            for i, j in zip(*np.tril_indices(Z.shape[1]), strict=True):
                half = np.equal.outer(*[np.asarray(labels)] * 2) * np.outer(Z[:, i], Z[:, j])
                changes.append(half + half.T)
        inverse, C = np.linalg.inv(self.rows_covariance(point)), self.figures(point)[2]
        B = inverse @ self.X
        projected = (inverse - B @ C @ B.T) @ np.array(changes)
        W = np.linalg.inv(np.einsum("aij,bji->ab", projected, projected) / 2)
        moved = np.array(changes) @ B
        P = B.T @ moved
        gap = np.einsum("ab,aip,biq->pq", W, moved, inverse @ moved)
        gap -= np.einsum("ab,api,biq->pq", W, P, C @ P)
        slopes = np.einsum("app->ap", C @ P @ C)
        freedom = 2 * np.diag(C) ** 2 / (W @ slopes * slopes).sum(0)
        return np.sqrt(np.diag(C + 2 * C @ gap @ C)), freedom

    def satterthwaite(self, point):
        steps = 1e-3 * np.eye(len(point))

        def slopes(function, at):
            return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-3

        hessian = slopes(lambda at: slopes(lambda p: self.figures(p)[0], at), point)
        gradient = slopes(lambda p: np.diag(self.figures(p)[2]), point)
        error = (np.linalg.solve(-hessian, gradient) * gradient).sum(0)
        return 2 * np.diag(self.figures(point)[2]) ** 2 / error
