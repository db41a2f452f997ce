"""Learning curves: the return, and the gaps' accuracy, against the steps of a fit or of an agent's training."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from action_gap.plots.canvas import add_legend, new_figure

Rows = Sequence[Mapping[str, Any]]

_PANELS = {
    "eval_return": "mean return of an episode",
    "normalized_score": "score (0 random, 100 expert)",
    "agreement": "states with the truly best action",
    "regret": "regret (lower is better)",
    "gap_error": "gap error (lower is better)",
    "gap_median": "median gap (reward units)",
}
_LEVELS = {"behaviour_return": ("the logs", ":"), "optimal_return": ("the oracle", "--")}


def learning_curves(runs: Sequence[tuple[str, Rows]], title: str) -> Figure:
    """From each run's label and rows of metrics.csv. Runs of one label share a colour. A lone run has more detail."""
    known = {name for _, rows in runs for row in rows for name, value in row.items() if value is not None}
    columns = [name for name in _PANELS if name in known] or ["eval_return"]
    width = 2 if len(columns) == 4 else min(len(columns), 3)
    figure, panels = new_figure(title, width, math.ceil(len(columns) / width))
    labels = list(dict.fromkeys(label for label, _ in runs))
    entries: dict[str, Any] = {}
    units = dict.fromkeys("updates" if rows and "phase" in rows[0] else "environment steps" for _, rows in runs)
    for panel, column in zip(panels, columns, strict=False):
        for label, rows in runs:
            own = _draw_run(panel, rows, column, f"C{labels.index(label) % 10}")
            if len(runs) == 1:
                entries |= own | _draw_details(panel, rows, column)
            elif own:
                entries[label] = next(iter(own.values()))
        panel.set(xlabel=" or ".join(units), ylabel=_PANELS[column], xlim=(0, None))
        panel.xaxis.set(
            major_locator=MaxNLocator(6, steps=[1, 2, 5, 10], integer=True), major_formatter=EngFormatter(sep="")
        )
        if column == "agreement":
            panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        if not any(_has_steps(rows) for _, rows in runs):
            panel.set(xticks=[], xlabel="measured only at the end of the fit")
    for panel in panels[len(columns) :]:
        panel.remove()
    if entries:
        add_legend(figure, entries)
    else:
        panels[0].text(
            0.5, 0.5, "No episode ended, and none was evaluated.", ha="center", transform=panels[0].transAxes
        )
    return figure


def _has_steps(rows: Rows) -> bool:
    return any("phase" not in row or row.get("attempt") for row in rows)


def _draw_run(panel: Any, rows: Rows, column: str, colour: str) -> dict[str, Any]:
    """The attempt that was kept, and the stored policy, which may have earlier weights or no steps at all."""
    kept, final = _attempts(rows)[-1], [row for row in rows if row.get("phase") == "final"]
    drawn = {}
    if points := _points(kept, column):
        name = "as fitted so far" if "phase" in kept[0] else "greedy"
        (drawn[name],) = panel.plot(*points, "o-", color=colour, markersize=3)
    if (stored := _points(final, column)) and points:
        (drawn["the stored policy"],) = panel.plot(*stored, "*", color=colour, markersize=12, markeredgecolor="black")
    elif stored:
        drawn["the stored policy"] = panel.axhline(stored[1][0], color=colour)
    return drawn


def _draw_details(panel: Any, rows: Rows, column: str) -> dict[str, Any]:
    *dropped, kept = _attempts(rows)
    drawn = {}
    for number, attempt in enumerate(dropped, 2):
        if points := _points(attempt, column):
            style = {"color": f"C{number % 10}", "linewidth": 0.8, "alpha": 0.6}
            (drawn[f"not kept: {attempt[0]['phase']}"],) = panel.plot(*points, ".-", **style)
    if column != "eval_return":
        return drawn
    if (interval := _points(kept, "eval_low", "eval_high")) and interval[1] != interval[2]:
        drawn["95% interval of the mean"] = panel.fill_between(*interval, color="C0", alpha=0.2, linewidth=0)
    if training := _points(rows, "train_return"):
        (drawn["training, with exploration"],) = panel.plot(*training, ".-", color="C1", linewidth=0.8, markersize=3)
    for name, (label, dashes) in _LEVELS.items():
        if levels := _points(rows, name):
            drawn[label] = panel.axhline(levels[1][-1], color="black", linestyle=dashes, linewidth=1)
    return drawn


def _attempts(rows: Rows) -> list[Rows]:
    """The measured rows of each attempt. The one that was kept is last, and is empty if it had no steps."""
    numbered = [row for row in rows if row.get("attempt") is not None]
    if not numbered:
        return [rows]
    found: dict[int, list[Mapping[str, Any]]] = {}
    for row in numbered:
        if row["phase"] != "final":
            found.setdefault(row["attempt"], []).append(row)
    kept = found.pop(numbered[-1]["attempt"], [])
    return [*found.values(), kept]


def _points(rows: Rows, *columns: str) -> list[Any]:
    known = [row for row in rows if all(row.get(column) is not None for column in columns)]
    return [[row[column] for row in known] for column in ("step", *columns)] if known else []
