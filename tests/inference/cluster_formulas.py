"""CR2, the jackknife and the wild bootstrap by their definitions, on the whole design matrix."""

from decimal import Decimal, localcontext
from itertools import product

import numpy as np
import pandas as pd
from exact import exact_fit, fractions


def panel(seed=0, states=7, years=6, size=260):
    """Uneven states. Counties nest in them, and so do all but a few firms."""
    rng = np.random.default_rng(seed)
    state = rng.choice(states, size, p=np.arange(2, states + 2) / np.arange(2, states + 2).sum())
    data = pd.DataFrame({"state": state, "year": 2000 + rng.integers(years, size=size)})
    data["county"] = 3 * state + rng.integers(3, size=size)
    data["firm"] = np.where(rng.random(size) < 0.02, 0, 2 * state + rng.integers(2, size=size))
    data["x"] = rng.normal(size=size) + rng.normal(size=states)[state]
    data["z"] = rng.lognormal(size=size)
    data["w"], data["f"] = rng.uniform(1, 9, size) * 1000, rng.integers(1, 4, size)
    data["county_w"] = rng.uniform(1, 9, 3 * states)[data.county]
    data["y"] = 0.2 * data.x + rng.normal(size=states)[state] + rng.normal(size=size) * data.z
    return data


def design(data, columns, factors=()):
    """The columns, a constant and independent dummies."""
    rest = np.column_stack([np.ones(len(data)), *(pd.get_dummies(data[f]) for f in factors)])
    axes, sizes, _ = np.linalg.svd(rest, full_matrices=False)
    return np.column_stack([data[columns], axes[:, sizes > 1e-9]])


def cr2(X, y, w, ids, R):
    """The covariance of R b, and the df of its Wishart approximation (Pustejovsky and Tipton)."""
    solver = np.linalg.solve(X.T * w @ X, X.T * w)
    maker, parts = np.eye(len(y)) - X @ solver, []
    for g in np.unique(ids):
        rows = maker[ids == g]
        values, vectors = np.linalg.eigh(rows @ rows.T)
        kept = values > 1e-11
        adjustment = vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
        parts.append(R @ solver[:, ids == g] @ adjustment @ rows)
    p = np.array(parts)
    scores = p @ y
    p = np.linalg.inv(np.linalg.cholesky((p @ p.mT).sum(axis=0))) @ p
    P = np.einsum("gsi,hti->ghst", p, p)
    variance = np.einsum("ghst,ghts", P, P) + np.einsum("ghss,ghtt", P, P)
    return scores.T @ scores, len(R) * (len(R) + 1) / variance


def precise_errors(X, y, w, ids):
    """CR2's errors and df to 50 digits, and the jackknife's errors from exact fits."""
    whole, groups = exact_fit(X, y, w, intercept=False), ids == np.unique(ids)[:, None]
    solver = whole.inverse @ (fractions(X.T) * fractions(w))
    maker = fractions(np.eye(len(y))) - fractions(X) @ solver
    with localcontext(prec=80):
        decimals = np.vectorize(lambda v: Decimal(v.numerator) / v.denominator)
        solver, maker, parts = decimals(solver), decimals(maker), []
        for rows in groups:
            # Newton and Schulz's iteration takes `inverse_root` to B ** -1/2.
            B, one = maker[rows] @ maker[rows].T, np.eye(rows.sum(), dtype=object)
            root, inverse_root = B / B.trace(), one
            for _ in range(50):
                step = (3 * one - inverse_root @ root) / 2
                root, inverse_root = root @ step, step @ inverse_root
            parts.append(solver[:2, rows] @ inverse_root @ maker[rows] / B.trace().sqrt())
        p = np.array(parts)
        variance = ((p @ decimals(fractions(y))) ** 2).sum(axis=0).astype(float)
        df = [float((P := own @ own.T).trace() ** 2 / (P * P).sum()) for own in p.swapaxes(0, 1)]
    moves = []
    for rows in ~groups:
        independent = np.diff([np.linalg.matrix_rank(X[rows, 2:j]) for j in range(3, len(X.T) + 1)])
        columns = X[rows][:, np.append([True] * 3, independent > 0)]
        refit = exact_fit(columns, y[rows], w[rows], intercept=False)
        moves.append((refit.rational_coef[:2] - whole.rational_coef[:2]).astype(float))
    return np.sqrt(variance), df, np.linalg.norm(moves, axis=0) * np.sqrt(1 - 1 / len(moves))


def coefficients(X, y, w):
    return np.linalg.lstsq(X * np.sqrt(w)[:, None], y * np.sqrt(w), rcond=1e-10)[0]


def jackknife(X, y, w, ids):
    others = [ids != g for g in np.unique(ids)]
    moves = np.array([coefficients(X[r], y[r], w[r]) for r in others]) - coefficients(X, y, w)
    return moves.T @ moves * (1 - 1 / len(moves))


def bootstrap_p(X, y, w, ids, null=0.0, values=(1, -1)):
    """For the first coefficient, over every possible draw."""
    solver = np.linalg.solve(X.T * w @ X, X.T * w)
    members = ids == np.unique(ids)[:, None]
    fitted = null * X[:, 0] + X[:, 1:] @ coefficients(X[:, 1:], y - null * X[:, 0], w)
    draws = np.array([*product(values, repeat=len(members))]) @ members
    samples = np.vstack([y, fitted + draws * (y - fitted)])
    coef = samples @ solver.T
    scores = ((samples - coef @ X.T) * solver[0]) @ members.T
    t = np.abs(coef[:, 0] - null) / np.linalg.norm(scores, axis=1)
    return np.mean(t[1:] >= t[0] * (1 - 1e-10))
