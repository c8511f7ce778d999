"""TCGL in dense float64, straight from docs/tcgl.md, with a true SVD of every slice."""

import numpy as np


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def prepared(view):
    X = (view - np.nanmean(view, axis=0)) / np.nanstd(view, axis=0)
    return unit(np.column_stack([X, np.full(len(X), 3)]))


def similarity(X, has, columns):
    K = -np.log(np.maximum(1 - X @ X[columns].T, 0) + 0.3)
    K[columns, np.arange(len(columns))] = np.nan
    measured = np.ma.masked_invalid(K[:, has[columns]])
    mean = measured.mean(axis=1).filled(np.nan)
    factor = np.linalg.norm(X, axis=1) / measured.std(axis=1).filled(np.nan)
    K = ((K - mean[:, None]) * factor[:, None] + (K - mean[columns]) * factor[columns]) / 2
    return K * np.where(has[:, None] == has[columns], 1, 1.1)


def fused(K, weights):
    w = weights[:, None, None] * ~np.isnan(K)
    with np.errstate(invalid="ignore"):
        return np.nansum(w * K, axis=0) / np.sqrt(w.sum(axis=0))


def completed(X, has, columns, weights):
    K = np.stack([similarity(*each, columns) for each in zip(X, has, strict=True)])
    for view, has_view in zip(X, has, strict=True):
        scores = np.where(has_view[columns], fused(K, weights), np.nan)
        donors = (nearest(scores, 5) + nearest(scores, 10)) / 2
        yield np.where(has_view[:, None], view, donors @ np.nan_to_num(view[columns]))


def nearest(scores, k):
    scores = np.nan_to_num(scores, nan=-1e9)
    excess = np.maximum(scores - np.sort(scores, axis=1)[:, [-k - 1]], 0)
    return excess / np.maximum(excess.sum(axis=1, keepdims=True), 1e-300)


def row_qp(a, d, columns):
    """Minimise sum(d x^2 - 2 a x) over simplex rows, by bisection."""
    a = a.copy()
    a[columns, np.arange(len(columns))] = -1e9
    low, high = np.full((2, len(a), 1), [[[-100.0]], [[100.0]]])
    for _ in range(60):
        middle = (low + high) / 2
        over = (np.maximum(a + middle, 0) / d).sum(axis=1, keepdims=True) > 1
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    return np.maximum(a + low, 0) / d


def embed(S, columns, c):
    if len(S) == len(columns):
        W = S[:, np.argsort(columns)]
        degrees = (W + W.T).sum(axis=1) / 2
        root = (degrees + degrees.mean() / 10) ** -0.5
        w, U = np.linalg.eigh(root[:, None] * (W + W.T) / 2 * root)
        w, U = w[::-1], U[:, ::-1]
    else:
        U, singular, _ = np.linalg.svd(S / np.sqrt(S.sum(0) + S.sum(0).mean() / 10), False)
        w = singular**2
    ratios = np.clip(w[: 2 * c + 2] / w[0], 0, 1)
    return unit(U[:, : 2 * c + 2] * ratios ** (np.log(3) / -np.log(ratios[c])))


def solve(views, columns, length, trust, p, most_penalty, completes):
    """Return S, F, the view weights and each iteration's objective and residual."""
    c, m, V = p["n_clusters"], len(columns), len(views)
    has = np.stack([~np.isnan(view[:, 0]) for view in views])
    observed = has[:, :, None] & (has[:, None, columns] | completes)
    w = trust[:, None, None]
    X = [prepared(view) for view in views]
    if completes:
        X = completed(X, has, columns, trust)
    K = np.stack([similarity(*each, columns) for each in zip(X, has, strict=True)])
    scores = (1 - p["fusion"]) * w * K + p["fusion"] * fused(K, trust)
    scores[~has] = np.nan
    near = np.stack([nearest(each, p["n_neighbors"]) for each in scores])
    G = (near + np.stack([nearest(each, p["n_wide_neighbors"]) for each in scores])) / 2
    H = (near > 0).astype(float) @ (near > 0)[:, columns].transpose(0, 2, 1)
    W = (H / p["n_neighbors"]) ** 2 + 0.5

    def slices(tensor):
        return np.fft.fft(tensor, length).transpose(2, 1, 0)

    def padded(tensor):
        return np.pad(tensor, ((0, 0), (0, 0), (0, length - m)))

    scale = np.median(np.linalg.svd(slices(G)[: length // 2 + 1], compute_uv=False)[:, 0])
    beta, kappa, rho = p["low_rank_weight"] * scale, p["fidelity_weight"], p["penalty"]
    lambda1, lambda2 = p["ridge_weight"], p["cluster_weight"] * c / m
    weights = np.array(p["singular_value_weights"] or [1] * V)
    S = (w * G).sum(axis=0) / (trust @ has)[:, None]
    Z = np.where(has[:, :, None], G, S)
    F, J, Q, alpha, history = embed(S, columns, c), padded(Z), 0, trust / trust.sum(), []
    for t in range(1, p["max_iter"] + 1):
        E, a = 2 - 2 * F @ F[columns].T, alpha[:, None, None] * W
        S = row_qp((a * Z).sum(axis=0) - lambda2 * E / 4, a.sum(axis=0) + lambda1, columns)
        if t < p["max_iter"]:
            linear = a * S + kappa * G + (rho * J - Q)[:, :, :m] / 2
            square = a + kappa * observed + rho / 2
            Z = np.stack([row_qp(*pair, columns) for pair in zip(linear, square, strict=True)])
            U, singular, Vh = np.linalg.svd(slices(padded(Z) + Q / rho), full_matrices=False)
            singular = np.maximum(singular - beta / rho * weights, 0)
            J = np.fft.ifft(((U * singular[:, None]) @ Vh).transpose(2, 1, 0)).real
            Q = Q + rho * (padded(Z) - J)
        objective = np.sum(a * (S - Z) ** 2) + kappa * np.sum(observed * (Z - G) ** 2)
        objective += lambda1 * np.sum(S**2) + lambda2 * np.sum(E * S) / 2
        objective += beta * np.sum(singular * weights) / length
        history.append((objective, np.linalg.norm(padded(Z) - J)))
        F = embed(S, columns, c)
        alpha = trust * has.sum(axis=1) / ((W * (S - Z) ** 2).sum(axis=2) * has).sum(axis=1)
        alpha, rho = alpha / alpha.sum(), min(rho * p["penalty_growth"], most_penalty)
    return S[:, np.argsort(columns)], F, alpha, np.array(history)
