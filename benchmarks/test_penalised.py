"""Penalised and component models on 100,000 fits of 100 rows and 4 predictors."""

import numpy as np
import polars as pl
import polars_ds as pds
import pytest
from sklearn.linear_model import Ridge

import fastreg as fr

FITS, ROWS, PREDICTORS = 100_000, 100, 4


def problems(fits, rows, predictors):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((fits, rows, predictors))
    slopes = rng.standard_normal((fits, predictors, 1))
    return X, (X @ slopes)[..., 0] + rng.standard_normal((fits, rows))


@pytest.fixture(scope="module")
def data():
    return problems(FITS, ROWS, PREDICTORS)


@pytest.mark.parametrize(
    ("model", "setting"),
    [("ridge", 1.0), ("ridge", "gcv"), ("pcr", 2), ("pls", 2), ("lasso", 0.1), ("lasso", "bic")],
)
def test_against_ols(race, data, model, setting):
    fit = race(lambda: getattr(fr, model)(*data, setting), others={"ols": lambda: fr.ols(*data)})
    assert fit.ok.all()


def test_lasso_by_group(race, data):
    X, y = data
    columns = {f"x{j}": X[..., j].ravel() for j in range(PREDICTORS)}
    table = pl.DataFrame({"y": y.ravel(), "key": np.repeat(np.arange(FITS), ROWS), **columns})
    lasso = pds.lin_reg(*columns, target="y", add_bias=True, l1_reg=0.1)

    def peer():
        return table.group_by("key").agg(coef=lasso)

    formula = f"y ~ {' + '.join(columns)}"
    coef = race(lambda: fr.lasso(formula, table, 0.1, by="key").coef, {"polars-ds": peer}, rounds=2)
    expected = np.array(peer().sort("key")["coef"].to_list())
    np.testing.assert_allclose(np.roll(coef, -1, axis=1), expected, atol=1e-3)


def test_ridge_with_more_columns_than_rows(race):
    X, y = problems(200, 50, 1000)

    def peer():
        return [Ridge(1.0).fit(*pair).coef_ for pair in zip(X, y, strict=True)]

    coef = race(lambda: fr.ridge(X, y, 1.0).coef, {"scikit-learn": peer}, rounds=2)
    np.testing.assert_allclose(coef[:, 1:], peer(), atol=1e-10)
