import io
import re
import sys

import pytest
from builders import small_logs
from loky import ProcessPoolExecutor
from rich.console import Console

from action_gap import progress
from action_gap.progress import Step, progress_bar, tracked


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def screen(monkeypatch):
    """Call it to put standard error on a terminal, where even the shortest step shows."""

    def attach():
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_UNSEEN_SECONDS", -1)
    return attach


def test_the_time_left_counts_down_between_advances():
    step = Step("Fitting", 8, started=0, done=2, advanced=60)
    assert [step.timing(now) for now in (60.5, 100.5, 250)] == [
        "25%, 03:00 left",
        "25%, 02:20 left",
        "25%, 04:10 so far",
    ]
    assert Step("Reading", None, started=0).timing(3725) == "1:02:05 so far"


def test_nested_steps_show_together_and_what_is_printed_meanwhile_is_unchanged(screen):
    shown = screen()
    with progress_bar("Waiting"), progress_bar("Members", 4) as advance, progress_bar("Reading [/b]\x07"):
        advance(1)
        print("[bold]x[/b] :smile:", file=sys.stderr)
        Console(file=(frame := io.StringIO()), width=80).print(progress._bars())
    assert "[bold]x[/b] :smile:\n" in shown.getvalue()
    assert re.fullmatch(r"Members .* 25%, .*\nReading \[/b\] .* so far *\n", frame.getvalue())


def test_items_that_are_never_finished_leave_no_bar_behind(screen):
    screen()
    with progress_bar("Importing"):
        blocks = tracked(["abc", "de", "f"], "Reading rows", 6, len)
        assert [next(blocks), next(blocks)] == ["abc", "de"] and progress._steps[-1].done == 3
    assert not progress._steps and list(blocks) == ["f"]


def test_only_a_terminal_sees_progress(cli, screen, monkeypatch):
    small_logs().save("logs.parquet")
    monkeypatch.setenv("FORCE_COLOR", "1")
    piped = cli("info", "logs.parquet", "--json")
    shown = screen()
    assert cli("info", "logs.parquet", "--json").json == piped.json and not piped.err
    assert "\x1b[" in shown.getvalue()


@pytest.mark.ci
def test_a_worker_never_draws_over_its_parent():
    def work():
        sys.stderr = io.StringIO()
        sys.stderr.isatty = lambda: True
        with progress_bar("Fitting", 2):
            return sys.stderr.getvalue()

    with ProcessPoolExecutor(1, env={"TERM": "xterm"}) as pool:
        assert pool.submit(work).result() == ""
