"""Threads, forks, interrupts and imports."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest
from oracles import assert_close, gaussian, lstsq

import fastreg as fr


def run(script, **environment):
    command = [
        sys.executable,
        "-c",
        "import fastreg as fr, numpy as np, os, sys\n" + dedent(script),
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_calls_from_several_threads():
    problems = [gaussian(3000, 20, 1 + seed % 3, seed) for seed in range(12)]
    with ThreadPoolExecutor(6) as pool:
        fits = list(pool.map(lambda problem: fr.ols(*problem, min_rows=11), problems))
    for (X, y), fit in zip(problems, fits, strict=True):
        assert_close(fit.coef[-1], lstsq(X[-1], y[-1]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_calls_after_a_fork():
    script = """
        y = np.random.default_rng(0).random((50_000, 30))
        before = fr.linregress(y**2, y).coef
        if os.fork() == 0:
            os._exit(int(not np.allclose(fr.polyfit(y**2, y, 1, min_rows=5).coef, before)))
        print(os.wait()[1])
    """
    assert run(script, FASTREG_NUM_THREADS="3") == "0"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_call_that_would_take_minutes():
    script = """
        import signal, threading
        y = np.broadcast_to(np.random.default_rng(0).random(4000), (10**6, 4000))
        X = np.broadcast_to(np.random.default_rng(1).random((4000, 12)), (10**6, 4000, 12))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            fr.ols(X, y)
        except KeyboardInterrupt:
            print(fr.ols(None, [1, 3]).coef)
    """
    assert run(script) == "[2.]"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count():
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        counts = [fr.get_num_threads()]
        os.environ["FASTREG_NUM_THREADS"] = "3"
        for count in (None, 5):
            fr.set_num_threads(count)
            counts.append(fr.get_num_threads())
        print(counts)
    """
    assert run(script, FASTREG_NUM_THREADS="") == "[1, 3, 5]"


def test_import_loads_nothing_heavy():
    script = """
        public = [getattr(fr, name) for name in fr.__all__]
        print({"scipy", "llvmlite", "jax", "torch", "cupy", "pandas"} & set(sys.modules))
    """
    assert run(script) == "set()"


def test_progress_bar(capsys):
    fr.ols(*gaussian(5, 10, 1))
    assert capsys.readouterr().err == ""
    fr.ols(*gaussian(5, 10, 1), progress=True)
    assert "5 of 5 fits" in capsys.readouterr().err
