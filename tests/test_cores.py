import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bayescheck as bc
from bayescheck import cores


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def set_blas_threads(count):
    """From a thread that then ends, since threadpoolctl heeds only one living thread."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, count, "blas").result()


@pytest.mark.parametrize(
    ("stated", "expected"), [("1", 1), ("3,2", 3), ("64", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_omp_num_threads_caps_the_workers(stated, expected, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delitem(sys.modules, "distributed", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    assert cores.available_cores() == expected


def test_the_cap_that_dask_leaves_behind_for_its_workers_is_not_ours(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "_stated_at_import", "4")
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert cores.available_cores() == 4


def test_fits_that_overlap_leave_blas_as_they_found_it(monkeypatch, request):
    # The suite holds the real limit throughout.
    monkeypatch.setattr(cores, "_shared_limit", cores._SharedLimit())
    first_in, second_in, first_out, seen = (*(threading.Event() for _ in range(3)), [])

    class Waiting(bc.Exact):
        def run(self, workspace, rng):
            is_first = not first_in.is_set()
            (first_in if is_first else second_in).set()
            assert (second_in if is_first else first_out).wait(120)
            seen.append(blas_threads())
            return super().run(workspace, rng)

    set_blas_threads(2)
    request.addfinalizer(lambda: set_blas_threads(1))
    before = blas_threads()
    # A pool keeps both threads alive, as a server would.
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(bc.fit, bc.Coin(3, 4), method=Waiting())
        assert first_in.wait(120)
        second = pool.submit(bc.fit, bc.Coin(3, 4), method=Waiting())
        first.result()
        first_out.set()
        second.result()
        assert seen == [{1}, {1}]
        assert blas_threads() == before != {1}
