"""Running replicates here, in local processes, or on the user's executor."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, as_completed

import cloudpickle
import numpy as np

from bayescheck.checks.calibration import Replicate
from bayescheck.cores import available_cores, one_core
from bayescheck.progress import progress, without_progress
from bayescheck.workflow.calibration_replicates import Job

# A new process takes seconds to import PyMC and load the compiled density.
SECONDS_WORTH_PROCESSES = 20.0
TIMED_REPLICATES = 5
MOST_BATCHES = 200


def run_replicates(job: Job, count: int, executor: Executor | None) -> tuple[Replicate, ...]:
    # The first runs here, so that every local worker finds the density already compiled.
    done = [job.replicate(0)]
    with progress(f"Refitting {count:,} simulated tables", count) as advance:
        advance()
        seconds: list[float] = []
        while len(done) < count and executor is None and not _is_long(seconds, count - len(done)):
            started = time.perf_counter()
            with without_progress():
                done.append(job.replicate(len(done)))
            seconds.append(time.perf_counter() - started)
            advance()
        numbers = range(len(done), count)
        if executor is not None:
            done += _on_executor(executor, job, numbers, advance)
        elif numbers:
            done += _in_local_processes(job, numbers, advance)
    return tuple(done)


def _is_long(seconds: list[float], left: int) -> bool:
    return (
        available_cores() > 1
        and len(seconds) >= TIMED_REPLICATES
        and float(np.median(seconds)) * left > SECONDS_WORTH_PROCESSES
    )


def _in_local_processes(job: Job, numbers: range, advance: Callable[..., None]) -> list[Replicate]:
    # loky's workers do not import __main__, so a script needs no guard and a notebook works.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(min(available_cores(), len(numbers)))
    try:
        return _on_executor(pool, job, numbers, advance)
    finally:
        pool.shutdown(kill_workers=True)


def _on_executor(
    executor: Executor, job: Job, numbers: range, advance: Callable[..., None]
) -> list[Replicate]:
    # Plain pickle, which some executors use, cannot carry a user's family or class.
    packed, size = cloudpickle.dumps(job), -(-len(numbers) // MOST_BATCHES)
    batches = [tuple(numbers[at : at + size]) for at in range(0, len(numbers), size)]
    futures = [executor.submit(_run_batch, packed, batch) for batch in batches]
    try:
        for future in as_completed(futures):
            advance(len(future.result()))
    finally:
        for future in futures:
            future.cancel()
    return [replicate for future in futures for replicate in future.result()]


def _run_batch(packed: bytes, numbers: tuple[int, ...]) -> list[Replicate]:
    job = cloudpickle.loads(packed)
    with one_core(), without_progress():
        return [job.replicate(number) for number in numbers]
