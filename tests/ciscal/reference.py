"""The published ALM on whole matrices, as plainly as it can be written."""

import numpy as np
from scipy.linalg import eigh, solve_sylvester


def shrink(Z, t, axis):
    length = np.linalg.norm(Z, axis=axis, keepdims=True)
    return Z * np.maximum(0, 1 - t / np.maximum(length, 1e-300))


def laplacian(A):
    return np.diag(A.sum(axis=1)) - A


def project(B):
    return np.maximum((B + B.T) / 2, 0) * (1 - np.eye(len(B)))


def weight(r, sigma):
    return (1 + sigma) * (r + 2 * sigma) / (2 * (r + sigma) ** 2)


def alm(X, L, k, alpha, beta, gamma, sigma=None, passes=30, mu=1.0, kappa=1.2):
    """Return C and E after some passes. Without sigma the loss is the squared one."""
    n, eye = len(L), np.eye(len(L))
    C, J, Y, W = np.zeros((4, n, n))
    S, E, F, Y1, Y2 = np.zeros((5, len(X), n, n))
    K = np.array([x @ x.T for x in X])
    for _ in range(passes):
        if sigma:
            norms = [np.linalg.norm(x - (J + s) @ x, axis=0) for x, s in zip(X, S, strict=True)]
            K = np.array([x * weight(r, sigma) @ x.T for x, r in zip(X, norms, strict=True)])
        M = 2 * ((eye - S) @ K).sum(axis=0) + mu * C - Y
        J = solve_sylvester(2 * beta * L, 2 * K.sum(axis=0) + mu * eye, M)
        C = project(J + (Y - gamma * (np.diag(W)[:, None] - W)) / mu)
        if gamma:
            P = eigh(laplacian(C), subset_by_index=[0, k - 1])[1]
            W = P @ P.T
        S = np.linalg.solve(2 * K + mu * eye, (mu * E - Y1 + 2 * (eye - J) @ K).mT).mT
        E = shrink((S + F + (Y1 + Y2) / mu) / 2, alpha / (2 * mu), 0)
        F = shrink(E - Y2 / mu, alpha / mu, 2)
        Y, Y1, Y2 = Y + mu * (J - C), Y1 + mu * (S - E), Y2 + mu * (F - E)
        mu *= kappa
    return C, E
