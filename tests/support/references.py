"""Each model's answer for one fit, from its definition, with NumPy and SciPy alone.

Each takes the usable rows: predictors `X` (n, k), a response `y` and precision weights `w`.
"""

from itertools import combinations, product

import numpy as np
from scipy import optimize, special, stats
from scipy.interpolate import BSpline


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


def whitened(X, y, w):
    return with_constant(X) * np.sqrt(w)[:, None], y * np.sqrt(w)


def least_squares(design, y):
    inverse = np.linalg.pinv(design)
    rss = np.sum((y - design @ inverse @ y) ** 2)
    variances = rss / (len(y) - len(inverse)) * np.sum(inverse**2, axis=1)
    return {"coef": inverse @ y, "stderr": np.sqrt(variances), "rss": rss}


def fixed_point(step, value):
    for _ in range(2000):
        last, value = value, step(value)
        if np.max(np.abs(value - last)) < 1e-12:
            return value
    raise AssertionError("the reference has not converged")


def ols(X, y, w):
    return least_squares(*whitened(X, y, w))


def polyfit(X, y, w, degree):
    return ols(X ** np.arange(1, degree + 1), y, w)


def scan(X, y, w):
    """The first predictor is the candidate, and the second the covariate."""
    return {name: ols(X, y, w)[name][1] for name in ("coef", "stderr")}


def influence(X, y, w):
    """Cook's distance by leaving each row out."""
    design, z = whitened(X, y, w)
    fit, (rows, size) = least_squares(design, z), design.shape
    refits = [least_squares(design[kept], z[kept])["coef"] for kept in ~np.eye(rows, dtype=bool)]
    moves = np.sum(((refits - fit["coef"]) @ design.T) ** 2, axis=1)
    return {
        "leverage": np.diag(design @ np.linalg.pinv(design)),
        "cooks_distance": moves / size / (fit["rss"] / (rows - size)),
    }


def adequacy(X, y, w):
    design, z = whitened(X, y, w)
    resid = z - design @ least_squares(design, z)["coef"]
    covariance = np.cov(X.T, aweights=w)
    return {
        "durbin_watson": np.sum(np.diff(resid) ** 2) / (resid @ resid),
        "vif": np.diag(np.linalg.inv(covariance)) * np.diag(covariance),
    }


def _subset(X, y, w, columns, cost):
    fit, coef = ols(X[:, columns], y, w), np.zeros(X.shape[1] + 1)
    coef[[0, *(j + 1 for j in columns)]] = fit["coef"]
    return len(y) * np.log(fit["rss"]) + cost * len(columns), {"coef": coef, "rss": fit["rss"]}


def best_subset(X, y, w):
    every = range(X.shape[1])
    subsets = [list(s) for size in range(len(every) + 1) for s in combinations(every, size)]
    return min((_subset(X, y, w, s, np.log(len(y))) for s in subsets), key=lambda s: s[0])[1]


def stepwise(X, y, w):
    chosen, last = set(), None
    while chosen != last:
        moves = [chosen, *(chosen ^ {j} for j in range(X.shape[1]))]
        last, chosen = chosen, min(moves, key=lambda s: _subset(X, y, w, sorted(s), 2)[0])
    return _subset(X, y, w, sorted(chosen), 2)[1]


def _from_slopes(X, y, w, slopes):
    return {"coef": np.r_[np.average(y - X @ slopes, weights=w), slopes]}


def _covariances(X, y, w):
    both = np.cov(X.T, y, aweights=w, bias=True)
    return both[:-1, :-1], both[:-1, -1]


def elastic_net(X, y, w, alpha, l1_ratio):
    """The best of the stationary points for every pattern of signs."""
    (xx, xy), l1 = _covariances(X, y, w), alpha * l1_ratio
    xx = xx + (alpha - l1) * np.eye(len(xx))
    patterns = np.array(list(product([-1, 0, 1], repeat=len(xx))))
    points = [np.linalg.pinv(xx * np.outer(s, s) ** 2) @ (xy - l1 * s) for s in patterns]
    best = min(points, key=lambda b: b @ xx @ b / 2 - b @ xy + l1 * np.abs(b).sum())
    return _from_slopes(X, y, w, best)


def lasso(X, y, w, alpha):
    return elastic_net(X, y, w, alpha, 1)


def ridge(X, y, w, alpha):
    return elastic_net(X, y, w, alpha / w.sum(), 0)


def _one_component(X, y, w, direction_of):
    xx, xy = _covariances(X, y, w)
    spread = np.sqrt(np.diag(xx))
    along = direction_of(xx / np.outer(spread, spread), xy / spread) / spread
    return _from_slopes(X, y, w, along * (along @ xy) / (along @ xx @ along))


def pcr(X, y, w):
    return _one_component(X, y, w, lambda xx, _: np.linalg.eigh(xx)[1][:, -1])


def pls(X, y, w):
    return _one_component(X, y, w, lambda _, xy: xy)


def prais_winsten(X, y, w):
    """A row of weight 0 is an omitted one, which keeps its place."""
    at = np.flatnonzero(w)
    design, z = whitened(X[at], y[at], w[at])

    def gls(rho):
        root = np.linalg.cholesky(rho ** np.abs(at[:, None] - at))
        return least_squares(np.linalg.solve(root, design), np.linalg.solve(root, z))

    def next_rho(rho):
        resid, adjacent = z - design @ gls(rho)["coef"], np.diff(at) == 1
        earlier, later = resid[:-1][adjacent], resid[1:][adjacent]
        return earlier @ later / (earlier @ earlier)

    rho = fixed_point(next_rho, 0.0)
    return {"coef": gls(rho)["coef"], "rho": rho}


def boxcox(X, y, w):
    def loss(power):
        rss = ols(X, special.boxcox(y, power), w)["rss"]
        return len(y) / 2 * np.log(rss) - power * np.log(y).sum()

    power = optimize.brentq(lambda p: loss(p + 1e-5) - loss(p - 1e-5), -5, 5)
    return {"coef": ols(X, special.boxcox(y, power), w)["coef"], "power": power}


def robust(X, y, w):
    design, z = whitened(X, y, w)

    def scale(coef):
        return np.median(np.abs(z - design @ coef)) / stats.norm.ppf(0.75)

    def reweighted(coef):
        root = np.maximum(1, np.abs(z - design @ coef) / (1.345 * scale(coef))) ** -0.5
        return least_squares(design * root[:, None], z * root)["coef"]

    coef = fixed_point(reweighted, least_squares(design, z)["coef"])
    return {"coef": coef, "scale": scale(coef)}


def _canonical(X, y, w, mean_of, variance_of):
    design = with_constant(X)

    def covariance(coef):
        return np.linalg.inv(design.T * (w * variance_of(mean_of(design @ coef))) @ design)

    def newton(coef):
        return coef + covariance(coef) @ design.T @ (w * (y - mean_of(design @ coef)))

    coef = fixed_point(newton, np.zeros(design.shape[1]))
    return {"coef": coef, "stderr": np.sqrt(np.diag(covariance(coef)))}


def poisson(X, y, w):
    return _canonical(X, y, w, np.exp, lambda mean: mean)


def logistic(X, y, w):
    return _canonical(X, y, w, special.expit, lambda mean: mean * (1 - mean))


def curve_fit(X, y, w, model, start):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "method": "trf", "jac": "3-point"}
    coef, covariance = optimize.curve_fit(model, X[:, 0], y, start, w**-0.5, **tight)
    return {"coef": coef, "stderr": np.sqrt(np.diag(covariance))}


def _local_lines(x, y, kernel):
    return np.array([np.polyfit(x - at, y, 1, w=np.sqrt(kernel(abs(x - at))))[1] for at in x])


def lowess(X, y, w, frac):
    def tricube(distance):
        reach = np.sort(distance)[int(frac * len(y)) - 1]
        return w * np.maximum(1 - (distance / reach) ** 3, 0) ** 3

    return {"fitted": _local_lines(X[:, 0], y, tricube)}


def kernel_smooth(X, y, w, bandwidth):
    return {"fitted": _local_lines(X[:, 0], y, lambda d: w * stats.norm.pdf(d / bandwidth))}


def spline_smooth(X, y, w, penalty, knots):
    x = X[:, 0]
    places = np.sort(x)[(np.linspace(0, len(x) - 1, knots) + 0.5).astype(int)]
    basis = BSpline(np.pad(places, 3, "edge"), np.eye(knots + 2), 3)
    nodes, shares = np.polynomial.legendre.leggauss(2)
    half = np.diff(places)[:, None] / 2
    bends = basis((places[:-1, None] + half * (1 + nodes)).ravel(), 2)
    design, bending = basis(x), bends.T * (half * shares).ravel() @ bends
    coef = np.linalg.solve(design.T * w @ design + penalty * bending, design.T @ (w * y))
    return {"fitted": design @ coef}
