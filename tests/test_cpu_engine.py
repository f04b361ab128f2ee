"""The fused engine reads any memory layout, at any size, on any vector width."""

import tracemalloc

import numpy as np
import pytest
from oracles import assert_close, gaussian, lstsq

import fastreg as fr
from fastreg import engines
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.seams import Ranges, Rows
from fastreg.engines import chunks
from fastreg.engines.cpu import cache, machine, sweep
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "strided": lambda a: np.repeat(a, 3, axis=-1)[..., ::3],
    "rows first": lambda a: np.moveaxis(np.moveaxis(a, 1, 0).copy(), 0, 1),
    "unaligned": unaligned,
    **{
        t: lambda a, t=t: a.astype(t)
        for t in (">f8", ">f4", ">i2", "f4", "f2", "i8", "u1", "g", "O")
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_types(layout):
    X, y = (np.round(np.abs(array) * 9) for array in gaussian(11, 13, 3))
    fit = fr.ols(LAYOUTS[layout](X), LAYOUTS[layout](y))
    single = layout in (">f4", "f4", "f2")
    assert fit.coef.dtype == (np.float32 if single else np.float64)
    assert_close(fit.coef, list(map(lstsq, X, y)), rtol=1e-6 if single else 1e-10)


def test_booleans_masks_and_dates(engine):
    X, y = gaussian(9, 20, 2)
    gaps, keep = X > 2, y < 5
    fit = fr.ols(np.ma.array(X, mask=gaps), y, weights=keep, engine=engine)
    assert_close(fit.coef, list(map(lstsq, np.where(gaps, np.nan, X), np.where(keep, y, np.nan))))
    shared = fr.ols(X[0], list(np.ma.array(y, mask=~keep)), engine=engine)
    assert_close(shared.coef, [lstsq(X[0], row) for row in np.where(keep, y, np.nan)])
    dates = np.array(["1970-01-02", "NaT", "1970-01-04", "1970-01-05T12"], "M8[ns]")
    assert_close(fr.ols(dates, [3, 0, 7, 10], engine=engine).coef, [1, 2])


def test_memory_maps_are_not_copied(tmp_path):
    X, y = gaussian(2000, 500, 2)
    np.save(tmp_path / "X.npy", X.astype(">f4"))
    mapped, y = np.load(tmp_path / "X.npy", mmap_mode="r"), np.round(y).astype(np.int16)
    fr.ols(mapped, y)
    tracemalloc.start()
    fit = fr.ols(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 10
    assert_close(fit.coef[-1], lstsq(mapped[-1], y[-1]))


@pytest.mark.parametrize(
    ("x_batch", "y_batch"),
    [((3, 1), (1, 9)), ((2, 1, 3), (5, 1)), ((4,), ()), ((), (2, 5)), ((2, 3), (2, 3))],
)
def test_leading_axes_broadcast(engine, x_batch, y_batch):
    rng = np.random.default_rng(0)
    X, y = rng.random((*x_batch, 9, 2)), rng.random((*y_batch, 9))
    y.flat[3] = np.nan
    fit = fr.ols(X, y, engine=engine)
    assert_close(fit.coef, np.vectorize(lstsq, signature="(n,k),(n)->(p)")(X, y))


@pytest.mark.parametrize(
    ("fits", "rows", "predictors"),
    [
        (1, 7, 1),
        (9, 129, 2),
        (5, 333, 7),
        (3, 4097, 3),
        (1, 30_011, 2),
        (6, 70, 30),
        (2, 5000, 25),
        (2, 260, 100),
    ],
)
@pytest.mark.parametrize("noise", [1, 1e-9])
def test_sizes_across_every_path(fits, rows, predictors, noise):
    X, y = gaussian(fits, rows, predictors)
    y = X.sum(axis=-1) + noise * y
    y[:, : rows // 3] = np.nan
    assert_close(fr.ols(X, y).coef, list(map(lstsq, X, y)), atol=1e-11)


def test_a_finish_too_long_to_optimise(monkeypatch):
    monkeypatch.setattr(sweep, "_LARGE_BATCH", 1)
    X, y = gaussian(5, 60, 26)
    assert_close(fr.ols(X, y).coef, list(map(lstsq, X, y)))


@pytest.mark.parametrize("shape", [(2, 16), (2, 32), (8, 32)])
def test_other_vector_widths(monkeypatch, shape):
    X, y = gaussian(19, 40, 5)
    y[::3] = X[::3].sum(axis=-1) + 1e-9 * y[::3]
    calls = [(X, y), (X[1], y), (X.astype("f4"), y)]
    expected = [fr.ols(*call, weights=np.arange(40)) for call in calls]
    monkeypatch.setattr(machine, "host", lambda: machine.Machine(*shape))
    for call, wanted in zip(calls, expected, strict=True):
        fit = fr.ols(*call, weights=np.arange(40))
        for name in ("coef", "stderr", "loglik"):
            assert_close(getattr(fit, name), getattr(wanted, name))


@pytest.mark.parametrize("shared", [False, True])
def test_a_fit_does_not_depend_on_its_place_in_the_batch(monkeypatch, engine, shared):
    X, y = gaussian(50, 12, 2)
    X[7, :, 1] = 2 * X[7, :, 0]
    y[30, 2], y[41] = np.nan, X[41 * (not shared)] @ [1, 2]
    X = X[0] if shared else X
    whole = fr.ols(X, y, cov_type="HC1", engine=engine)
    monkeypatch.setattr(chunks.Batch, "chunk_size", lambda *_: 7)
    flipped = fr.ols(X if shared else X[::-1], y[::-1], cov_type="HC1", engine=engine)
    np.testing.assert_array_equal(flipped.coef[::-1], whole.coef)
    np.testing.assert_array_equal(flipped.cov[::-1], whole.cov)


@pytest.mark.parametrize("ordered", [False, True])
def test_ranges_of_rows(engine, ordered):
    X, y = (array[0] for array in gaussian(1, 6000, 2))
    order = np.random.default_rng(0).permutation(6000) if ordered else None
    for start, length in [([0, 6000, 3, 3, 50], [9, 0, 40, 5, 200]), ([10, 0], [20, 6000])]:
        columns = {"x": (X[None, :, :1], X[None, :, 1:]), "y": (y[None, :, None],)}
        rows = Rows(columns, Ranges(np.array(start), np.array(length), order))
        plan = ols_plan(LinearModel(Design(), Precision()), 2, share_design=False)
        coef = engines.run(np, plan, rows, portable=engine == "portable")["coef"]
        for actual, first, count in zip(coef, start, length, strict=True):
            used = np.arange(first, first + count)
            used = order[used] if ordered else used
            assert_close(actual, lstsq(X[used], y[used]) if count else np.nan)


def test_cache_survives_damage_and_an_unusable_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTREG_CACHE_DIR", str(tmp_path))
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"first"
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"third") == b"third"
    monkeypatch.setenv("FASTREG_CACHE_DIR", str(entry / "below a file"))
    assert cache.cached("key", lambda: b"fourth") == b"fourth"


def test_cache_drops_its_own_stalest_entries(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTREG_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 400)
    others = [tmp_path / f"{digit:x}.txt" for digit in range(16)]
    for path in others:
        path.write_bytes(bytes(1000))
    for key in range(200):
        cache.cached(str(key), lambda: bytes(68))
        assert cache.cached("in use", lambda key=key: bytes([key])) == bytes([0])
    assert all(path.exists() for path in others)
    assert len(list(tmp_path.iterdir())) <= 16 * (1 + 5) + 1
