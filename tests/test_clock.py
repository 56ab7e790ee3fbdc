"""The time limit and Ctrl-C, by a clock that the tests move."""

import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck import clock
from bayescheck.errors import OutOfTime
from bayescheck.models.additive import presets
from bayescheck.terms.gp.process import Process

HOUR = 3600


@pytest.fixture
def skip_ahead(monkeypatch):
    """Calling it moves the clock on by two hours."""
    skipped = []
    fake = SimpleNamespace(monotonic=lambda: time.monotonic() + 2 * HOUR * len(skipped))
    monkeypatch.setattr(clock, "time", fake)
    return lambda: skipped.append(True)


@pytest.fixture
def long_call(skip_ahead):
    """Like LAPACK, it outlasts the limit and looks at no clock. It ends with the test."""
    over = threading.Event()

    def call(*_, **__):
        skip_ahead()
        assert over.wait(120), "the caller waited for it"
        clock.check_time()

    yield call
    over.set()
    clock._wait_for_work_left_behind()


def test_work_within_the_limit_gives_its_result_or_its_own_error():
    assert clock.within(time.monotonic() + HOUR, lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        clock.within(time.monotonic() + HOUR, lambda: 1 / 0)


def test_ctrl_c_reaches_the_caller_and_ends_work_that_retries_every_error():
    ended = threading.Event()

    def stubborn():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            while True:
                try:
                    clock.check_time()
                except Exception:
                    continue
                time.sleep(0.001)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        clock.interruptible(stubborn)
    assert ended.wait(120)
    clock.check_time()


@pytest.mark.parametrize("step", ["require_proper", "Design.fit"])
def test_the_limit_stops_a_wide_design_inside_one_long_call(
    step, long_call, monkeypatch, study_table
):
    monkeypatch.setattr(f"{presets.__name__}.{step}", long_call)
    fit = bc.fit(bc.Regression("y ~ x"), study_table, time_limit=HOUR)
    assert fit.verdict == "failed"
    assert "time limit while reading the table and preparing" in repr(fit).replace("\n", " ")
    assert clock.has_work_left_behind()


def test_a_comparison_stopped_while_reading_fails_every_method_and_still_reports(
    long_call, monkeypatch, study_table, tmp_path
):
    monkeypatch.setattr(bc.Regression, "source", long_call)
    comparison = bc.compare(bc.Regression("y ~ x"), study_table, ["exact", "nuts"], time_limit=HOUR)
    assert comparison.table()["verdict"].to_dict() == {"exact": "failed", "nuts": "failed"}
    assert "time limit" in comparison.report(tmp_path).read_text()


def test_the_limit_stops_a_method_with_many_classes_inside_its_pilot(
    long_call, monkeypatch, study_table
):
    monkeypatch.setattr("bayescheck.terms.laplace.Likelihood.expand", long_call)
    model = bc.Regression("grade ~ x", family="categorical")
    fit = bc.fit(model, study_table, "nuts", time_limit=HOUR)
    assert fit.verdict == "failed"
    assert "time limit" in fit.reasons[0]


def test_a_gps_search_makes_no_further_step_past_the_limit(skip_ahead, monkeypatch):
    steps, log_marginal = [], Process.log_marginal

    def counted(*arguments):
        steps.append(skip_ahead())
        return log_marginal(*arguments)

    monkeypatch.setattr(Process, "log_marginal", counted)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("yabc"))
    with clock.until(time.monotonic() + HOUR), pytest.raises(OutOfTime):
        bc.GP("y ~ .").bind(table)
    assert len(steps) == 1
