"""Best subsets against brute force, and stepwise against a loop of statsmodels fits."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from backends import load
from formulaic import model_matrix
from oracles import assert_close

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")

CRITERIA = ["aic", "bic", "cp", "adj_r2"]


def faint(fits, rows, predictors, seed=0):
    """Correlated predictors with weak effects, so that the choices are close."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((fits, rows, predictors)) + rng.standard_normal((fits, rows, 1)) + 3
    effects = rng.standard_normal((fits, predictors, 1)) * (rng.random((fits, predictors, 1)) < 0.6)
    return X, 0.4 * (X @ effects)[..., 0] + rng.standard_normal((fits, rows))


class Oracle:
    """Scores sets of terms, each a list of columns."""

    def __init__(self, X, y, criterion, terms=None, needs=None, weights=1.0, intercept=True):
        self.X, self.y, self.criterion, self.weights = X, y, criterion, weights
        self.terms = terms or [[j] for j in range(X.shape[1])]
        self.needs, self.intercept = needs or {}, intercept
        self.variance = self.fit(range(len(self.terms)))[0].scale

    def columns(self, chosen):
        return np.isin(np.arange(self.X.shape[1]), [j for t in chosen for j in self.terms[t]])

    def fit(self, chosen):
        constant = np.full(len(self.y), float(self.intercept))
        design = np.column_stack([constant, self.X[:, self.columns(chosen)]])
        fit = sm.WLS(self.y, design, self.weights, hasconst=False).fit()
        return fit, len(self.y) - fit.df_resid

    def score(self, chosen):
        fit, rank = self.fit(chosen)
        cp = fit.ssr / self.variance + 2 * rank
        scores = {"aic": fit.aic, "bic": fit.bic, "cp": cp, "adj_r2": fit.scale}
        return round(scores[self.criterion], 9)

    def is_valid(self, chosen):
        return all(set(self.needs.get(term, ())) <= set(chosen) for term in chosen)

    def best_subset(self, keep=()):
        terms = range(len(self.terms))
        every = (c for size in range(len(terms) + 1) for c in itertools.combinations(terms, size))
        allowed = (c for c in every if self.is_valid(c) and set(keep) <= set(c))
        return self.columns(min(allowed, key=self.score))

    def stepwise(self, direction, keep=()):
        terms = range(len(self.terms))
        chosen = set(terms if direction == "backward" else keep)
        while True:
            moves = [chosen ^ {term} for term in terms if term not in keep]
            moves = [m for m in moves if self.is_valid(m)]
            drops = [m for m in moves if m < chosen and direction != "forward"]
            adds = [m for m in moves if m > chosen and direction != "backward"]
            idle = [m for m in drops if self.fit(m)[1] == self.fit(chosen)[1]]
            best = idle[-1] if idle else min([chosen, *drops, *adds], key=self.score)
            if best == chosen:
                return self.columns(chosen)
            chosen = best


@pytest.mark.parametrize("criterion", CRITERIA)
def test_best_subset_is_the_best_of_all(criterion):
    X, y = faint(8, 25, 5)
    expected = [Oracle(*fit, criterion).best_subset() for fit in zip(X, y, strict=True)]
    np.testing.assert_array_equal(fr.best_subset(X, y, criterion).selected, expected)


def test_no_branch_that_is_passed_over_holds_the_best(engine):
    X, y = faint(60, 30, 11)
    subsets = np.array(list(itertools.product([False, True], repeat=11)))
    X0, y0 = X - X.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    gram, products, scores = X0.mT @ X0, X0.mT @ y0[..., None], []
    for s in subsets:
        explained = products[:, s].mT @ np.linalg.solve(gram[:, s][:, :, s], products[:, s])
        scores.append(30 * np.log(np.vecdot(y0, y0) - explained[:, 0, 0]) + 2 * s.sum())
    fit = fr.best_subset(X, y, "aic", engine=engine)
    np.testing.assert_array_equal(fit.selected, subsets[np.argmin(scores, axis=0)])


@pytest.mark.parametrize(
    ("direction", "criterion"),
    [("both", "aic"), ("both", "cp"), ("forward", "bic"), ("backward", "adj_r2")],
)
def test_stepwise_takes_the_steps_of_a_loop(direction, criterion):
    X, y = faint(12, 25, 5)
    expected = [Oracle(*fit, criterion).stepwise(direction) for fit in zip(X, y, strict=True)]
    np.testing.assert_array_equal(fr.stepwise(X, y, direction, criterion).selected, expected)


def test_both_ways_drops_what_later_columns_replace():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((200, 5))
    X[:, 0] = X[:, 1] + X[:, 2] + 0.5 * rng.standard_normal(200)
    y = X[:, 1] + X[:, 2] + 0.1 * rng.standard_normal(200)
    assert fr.stepwise(X, y, "forward", "bic").selected.tolist() == [1, 1, 1, 0, 0]
    assert fr.stepwise(X, y, "both", "bic").selected.tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"intercept": False}, {"weight_type": "frequency"}]
)
def test_result_is_ols_on_the_chosen_columns(options):
    X, y = faint(4, 30, 5)
    weights = np.random.default_rng(0).integers(0, 4, y.shape)
    X[0, 3, :2] = y[1, 5] = np.nan
    options = {"weights": weights, "engine": "portable"} | options
    fits = fr.stepwise(X, y, keep=4, **options)
    for i, fit in enumerate(fits):
        complete = np.where(np.isnan(X[i]).any(axis=1), np.nan, y[i])
        ols = fr.ols(X[i][:, fit.selected], complete, **options | {"weights": weights[i]})
        held = np.concat([[True] * options.get("intercept", True), fit.selected]).astype(bool)
        assert fit.ok
        assert fit.selected[4]
        for name in ("coef", "stderr", "pvalue"):
            assert_close(getattr(fit, name)[held], getattr(ols, name))
        for name in ("rank", "df_resid", "adj_r2", "fvalue", "aic", "bic"):
            assert_close(getattr(fit, name), getattr(ols, name))
        assert_close(fit.cov[np.ix_(held, held)], ols.cov)
        assert_close(fit.predict_interval(X[3]), ols.predict_interval(X[3][:, fit.selected]))
        assert (fit.coef[~held] == 0).all()
        assert np.isnan([fit.stderr[~held], fit.pvalue[~held]]).all()


def test_weights_keep_and_no_intercept_bear_on_the_choice():
    X, y = faint(6, 25, 5, seed=2)
    weights = np.random.default_rng(0).uniform(0.1, 5, 25)
    options = {"weights": weights, "intercept": False, "engine": "portable"}
    oracles = [Oracle(*f, "bic", weights=weights, intercept=False) for f in zip(X, y, strict=True)]
    for keep in ([1], "x2", -4, np.arange(5) == 1):
        best = fr.best_subset(X, y, keep=keep, **options)
        np.testing.assert_array_equal(best.selected, [o.best_subset([1]) for o in oracles])
    back = fr.stepwise(X, y, "backward", "bic", keep=[1], **options)
    np.testing.assert_array_equal(back.selected, [o.stepwise("backward", [1]) for o in oracles])
    everything = fr.best_subset(X, y, keep=range(5), **options)
    assert_close(everything.coef, fr.ols(X, y, **options).coef)


@pytest.mark.parametrize("formula", ["x * f + z", "region + f + x + z"])
def test_terms_move_together_and_after_those_they_contain(formula):
    rng = np.random.default_rng(3)
    size, code = 8 * 48, np.arange(8 * 48) % 4
    frame = pd.DataFrame({"g": np.arange(size) // 48, "f": np.array(list("abcd"))[code]})
    frame = frame.assign(x=rng.normal(size=size), z=rng.normal(size=size))
    frame["region"] = np.where(code < 2, "north", "south")
    effects = 0.4 * rng.standard_normal((2, 8, 4))[:, frame.g, code]
    frame["y"] = effects[0] + effects[1] * frame.x + 0.2 * frame.z + rng.normal(size=size)
    design = model_matrix(formula, frame)
    terms = [[j - 1 for j in own] for own in design.model_spec.term_indices.values()][1:]
    needs = {3: [0, 1]} if "*" in formula else {}
    X, y = design.to_numpy()[:, 1:].reshape(8, 48, -1), frame.y.to_numpy().reshape(8, 48)
    oracles = [Oracle(*fit, "aic", terms, needs) for fit in zip(X, y, strict=True)]

    arguments, options = ("y ~ " + formula, frame), {"by": "g", "engine": "portable"}
    best = fr.best_subset(*arguments, "aic", **options)
    np.testing.assert_array_equal(best.selected, [o.best_subset() for o in oracles])
    assert len(np.unique(best.selected, axis=0)) > 2
    for direction in ("both", "backward"):
        fit = fr.stepwise(*arguments, direction, **options)
        np.testing.assert_array_equal(fit.selected, [o.stepwise(direction) for o in oracles])
    if needs:
        kept = fr.stepwise(*arguments, keep="x:f", **options)
        assert kept.selected[:, terms[0] + terms[1] + terms[3]].all()


def test_only_a_chosen_factor_can_lack_its_reference():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat([0, 1, 2], 30), "x": rng.normal(size=90)})
    frame["f"] = list("abc" * 10 + "bc" * 30)
    frame["y"] = frame.x + 5 * (frame.f == "c") * (frame.g < 2) + 0.1 * rng.normal(size=90)
    fit = fr.best_subset("y ~ f + x", frame, by="g", engine="portable")
    assert fit.status.tolist() == [0, fr.Status.RANK_DEFICIENT, 0]
    assert np.isnan(fit.coef).tolist() == [[0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]]


def hard_cases():
    """Each fit's data, and the columns that every search must choose."""
    rng = np.random.default_rng(5)
    a, b, c, noise = rng.standard_normal((4, 32))
    noise -= (basis := np.column_stack([a**0, a, b, c])) @ np.linalg.lstsq(basis, noise)[0]
    cases = [
        ([a, 2 * a, b], a + b + 0.1 * noise, [1, 0, 1]),  # the earlier of two copies
        ([a, a * 0 + 0.1, b], b + 0.1 * noise, [0, 0, 1]),
        ([a, b, c], 0.3 * a + 0.7 * c + 0.1, [1, 0, 1]),  # the smallest exact fit
        ([a, b, c], a * 0 + 3, [0, 0, 0]),
        ([a, b, c], a * 0, [0, 0, 0]),
        ([a, b, c], 1e9 * a + c + 0.01 * noise, [1, 0, 1]),  # far below the rounding of XᵀX
        ([a + 1.7e9, b * 1e-9, c * 1e160], a + c + noise, [1, 0, 1]),
    ]
    X, y, chosen = zip(*cases, strict=True)
    return np.array(X).mT.copy(), np.array(y), np.array(chosen, bool)


@pytest.mark.parametrize(("engine", "criterion"), [("auto", "aic"), ("portable", "cp")])
def test_collinear_and_exact_fits(engine, criterion):
    X, y, chosen = hard_cases()
    for fit in (
        fr.best_subset(X, y, criterion, engine=engine),
        fr.stepwise(X, y, "backward" if criterion == "cp" else "both", criterion, engine=engine),
    ):
        np.testing.assert_array_equal(fit.selected, chosen)
        assert fit.ok.all()
        ols = fr.ols(X * chosen[:, None], y, engine="portable")
        assert_close(fit.coef[:, 1:], np.nan_to_num(ols.coef[:, 1:]), atol=0)
        assert_close(fit.stderr, ols.stderr)


def test_a_column_that_others_explain_can_win():
    X, y = faint(1, 40, 3)
    X[..., 2] = X[..., 0] + X[..., 1]
    fit = fr.best_subset(X, y * 0.01 + X[..., 2], engine="portable")
    assert fit.selected.tolist() == [[0, 0, 1]]


def test_equal_effects_tie_to_the_earlier_column(engine):
    a, b, c = np.array(list(itertools.product([-1.0, 1.0], repeat=3))).T
    X = np.column_stack([a + 0.3 * b, a - 0.3 * b, c]) * 0.1
    for fit in (fr.best_subset(X, a + 0.9 * a * b), fr.stepwise(X, a + 0.9 * a * b, engine=engine)):
        assert fit.selected.tolist() == [1, 0, 0]


@pytest.mark.parametrize("model", ["best_subset", "stepwise"])
@pytest.mark.parametrize("name", ["strict", "jax", "torch", "cupy", "cupy-emulated"])
def test_back_ends_agree_and_bad_fits_harm_no_other(name, model):
    X, y = faint(6, 32, 3)
    X[1, 0, 2], y[2, 4:], X[3, :, 1] = np.inf, np.nan, X[3, :, 0]
    fit, expected = getattr(load(name), model)(X, y), getattr(fr, model)(X, y, engine="portable")
    assert fit.status.tolist() == [0, fr.Status.NONFINITE, fr.Status.TOO_FEW_ROWS, 0, 0, 0]
    assert np.isnan(fit.coef[1:3]).all()
    assert not fit.selected[1:3].any()
    for field in ("selected", "coef", "stderr", "bic"):
        assert_close(getattr(fit, field), getattr(expected, field))


def test_under_jax_transforms():
    jax = pytest.importorskip("jax")
    X, y = faint(6, 32, 3)
    for model in (fr.best_subset, fr.stepwise):
        fit = jax.jit(jax.vmap(model))(X, y)
        assert_close(fit.coef, model(X, y).coef)
    chosen = X[0][:, fit.selected[0]]
    slope = jax.grad(lambda y: fr.stepwise(X[0], y).rss)(y[0])
    assert_close(slope, 2 * fr.ols(chosen, y[0]).residuals(chosen, y[0]))


def test_windows_are_fresh_fits():
    (X,), (y,) = faint(1, 90, 3)
    X[:40, 2] = X[:40, 0]
    views = [np.lib.stride_tricks.sliding_window_view(a, 30, axis=0) for a in (X, y)]
    rolled, fresh = fr.stepwise(X, y, window=30), fr.stepwise(views[0].mT, views[1])
    assert (rolled.status[:29] == fr.Status.TOO_FEW_ROWS).all()
    for field in ("selected", "coef", "stderr"):
        assert_close(getattr(rolled, field)[29:], getattr(fresh, field))


def test_decayed_rows_count_as_their_effective_size():
    (X,), (y,) = faint(1, 60, 3, seed=4)
    rolled = fr.best_subset(X, y, halflife=8, engine="portable")
    for end in (30, 45, 60):
        decay = 0.5 ** (np.arange(end)[::-1] / 8)
        counts = decay * decay.sum() / (decay @ decay)
        options = {"weights": counts, "weight_type": "frequency", "engine": "portable"}
        fresh = fr.best_subset(X[:end], y[:end], **options)
        for field in ("selected", "coef", "stderr", "bic"):
            assert_close(getattr(rolled[end - 1], field), getattr(fresh, field))


def test_reports():
    X, y, _ = hard_cases()
    fits = pickle.loads(pickle.dumps(fr.stepwise(X[:2], y[:2], engine="portable")))
    assert "conditional on the chosen model" in fits.summary()
    assert "x1 50%, x2 0%, x3 100%" in fits.summary()
    assert "Left out: x2." in fits[0].summary()
    assert fits[0].to_frame()["selected"].tolist() == [1, 1, 0, 1]
    assert np.isnan(fits[0].t_test("x2", 1).pvalue)
    assert np.isnan(fits[0].f_test(["x1", "x2"]).pvalue)
    assert np.isnan(fits[0].anova().pvalue).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("predictors", "options", "message"),
    [
        (21, {}, "at most 20 predictors, not 21; use stepwise"),
        (3, {"criterion": "r2"}, "criterion must be one of"),
        (3, {"keep": [3]}, "keep has 3, but there are 3 columns"),
        (3, {"keep": "age"}, "the terms are Intercept, x1, x2, x3"),
        (3, {"keep": [True]}, "one Boolean for each of the 3 columns"),
        (3, {"keep": [0.5]}, "names of terms or positions"),
    ],
)
def test_bad_calls(predictors, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.best_subset(*faint(1, 30, predictors), **options)
