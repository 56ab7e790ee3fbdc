import io
import sys
import threading

import pytest

import bayescheck as bc
from bayescheck import progress as display
from bayescheck.progress import progress, without_progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def write(self, text):
        count = super().write(text)
        self.written.set()
        return count


def test_a_step_that_never_advances_is_shown_once_it_is_long(monkeypatch, study_table):
    monkeypatch.setattr(display, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal=False))
    wait = lambda _: screen.written.wait(120)  # noqa: E731
    monkeypatch.setattr("bayescheck.models.additive.presets.require_proper", wait)
    bc.graph(bc.Regression("y ~ x"), study_table)
    assert screen.getvalue() == "Preparing the model ...\n"


def test_short_or_hidden_work_shows_nothing(capsys):
    with progress("Short", quiet_seconds=3600) as advance:
        advance()
    with without_progress(), progress("Hidden", quiet_seconds=0):
        pass
    assert capsys.readouterr() == ("", "")


def test_nested_bars_share_a_terminal_and_give_its_cursor_back(monkeypatch, request):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal=True))
    display._bars.cache_clear()
    request.addfinalizer(display._bars.cache_clear)
    outer, inner = (progress(name, 2, quiet_seconds=0) for name in ("Outer", "Inner"))
    with pytest.raises(KeyboardInterrupt), outer, inner:
        raise KeyboardInterrupt
    shown = screen.getvalue()
    assert "Outer" in shown and "Inner" in shown
    assert (shown.count("\x1b[?25l"), shown.count("\x1b[?25h")) == (1, 1)
    assert sys.stderr is screen
