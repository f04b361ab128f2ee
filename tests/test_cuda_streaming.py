"""`device="gpu"` passes host arrays through the card."""

from importlib.util import find_spec

import emulator
import numpy as np
import pytest
from oracles import assert_close, gaussian, lstsq

import fastreg as fr


@pytest.fixture
def small_card(monkeypatch):
    """A card of 200 kB, with buffers to match."""
    with emulator.installed():
        from fastreg.engines import cuda
        from fastreg.engines.cuda import streaming, transfers

        monkeypatch.setattr(cuda, "card_bytes", lambda _: 200_000)
        monkeypatch.setattr(streaming, "_PORTION_BYTES", 20_000)
        monkeypatch.setattr(transfers, "_BUFFER_BYTES", 4000)
        monkeypatch.setattr(transfers, "_BYTES_IN_FLIGHT", 30_000)
        monkeypatch.setattr(transfers, "_THREAD_BYTES", 1500)
        yield


def assert_streams(*arguments, **options):
    fit, expected = fr.ols(*arguments, device="gpu", **options), fr.ols(*arguments, **options)
    for name in ("coef", "cov", "nobs", "status"):
        actual, wanted = getattr(fit, name), getattr(expected, name)
        assert (type(actual), actual.dtype) == (type(wanted), wanted.dtype)
        assert_close(actual, wanted, atol=1e-12)
    return fit


def test_a_memory_map_larger_than_the_card(small_card, tmp_path, engine):
    X, y = gaussian(300, 37, 2)
    y[5, :9], y[299] = np.nan, X[299].sum(axis=-1)
    np.save(tmp_path / "X.npy", X.astype(">f8"))
    fit = assert_streams(np.load(tmp_path / "X.npy", mmap_mode="r"), y, engine=engine)
    assert_close(fit.coef, list(map(lstsq, X, y)), atol=1e-12)


def test_strides_masks_and_broadcasting(small_card):
    X, y = gaussian(90, 37, 2)
    assert_streams(np.asfortranarray(X), np.asfortranarray(y))
    assert_streams(X[::-2, ::-1], y[::2])
    assert_streams(np.broadcast_to(X[0], X.shape), y)
    assert_streams(X[:3, None], y[None])
    assert_streams(np.ma.array(X, mask=X > 2), y)
    assert_streams(X[0], y[0])
    assert_streams(X[:0], y[:0])


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_fits_larger_than_the_card(small_card, monkeypatch, cov_type):
    monkeypatch.setattr("fastreg.engines.gathered._DEVICE_VALUES", 8000)
    X, y = gaussian(2, 9000, 2)
    y[0, :2000], y[1] = np.nan, X[1].sum(axis=-1) + 1e-9 * y[1]
    assert_streams(X, y, cov_type=cov_type)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("rows", [500, 9000])
def test_groups(small_card, shuffled, rows):
    X, y = (array[0] for array in gaussian(1, rows, 2))
    keys = np.maximum(np.arange(rows), rows // 2) // 30  # one group holds half the rows
    assert_streams(X, y, by=np.random.default_rng(0).permutation(keys) if shuffled else keys)


def test_copies_overlap_the_work(small_card):
    if emulator.has_card():
        pytest.skip("only the stand-in logs what the host asks for")
    log = emulator.cuda.log
    log.clear()
    fr.ols(*gaussian(300, 37, 2), device="gpu")
    events, streams = zip(*log, strict=True)
    assert "read" not in events
    assert len(set(streams[: events.index("wait")])) == 2  # both were at work before any wait


@pytest.mark.skipif(bool(find_spec("cupy")), reason="CuPy is installed")
def test_without_cupy():
    with pytest.raises(ImportError, match="'cuda12' or the 'cuda13' extra"):
        fr.ols([0, 1, 2], [1, 3, 2], device="gpu")


def test_without_a_card(monkeypatch):
    with emulator.installed() as cupy:
        monkeypatch.setattr(cupy.cuda, "is_available", lambda: False)
        with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
            fr.ols([0, 1, 2], [1, 3, 2], device="gpu")


def test_arrays_of_other_libraries():
    x = pytest.importorskip("jax.numpy").arange(4.0)
    with pytest.raises(ValueError, match="these are jax arrays"):
        fr.ols(x, x, device="gpu")
