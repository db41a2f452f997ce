"""How a fit went: its loss curves, and its predictions against their targets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from action_gap.plots.canvas import new_figure, scatter

_ERRORS = {"l1": "L1 (reward units)", "l2": "L2 (reward units squared)"}
_PANELS_IN_A_ROW = 3
_MOST_PANELS = 24


def loss_curves(rows: Sequence[Mapping[str, Any]], title: str) -> Figure:
    """From the rows of metrics.csv. The phases whose L1 and L2 were traced share two panels.

    Each other phase's training loss is in units of its own, so it has a panel of its own. So has each of an agent's.
    """
    phases: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        if "phase" not in row:
            for name in filter(lambda name: name.endswith("_loss"), row):
                phases.setdefault(name.removesuffix("_loss"), []).append({"step": row["step"], "loss": row[name]})
        elif "loss" in row or "train_l1" in row:
            phases.setdefault(row["phase"], []).append(row)
    unit = "updates" if "phase" in rows[0] else "environment steps"
    traced = [phase for phase, own in phases.items() if any("train_l1" in row for row in own)]
    others = [phase for phase in phases if phase not in traced][-_MOST_PANELS:]
    errors = _ERRORS if traced else {}
    count = len(errors) + len(others)
    figure, axes = new_figure(title, min(count, _PANELS_IN_A_ROW), math.ceil(count / _PANELS_IN_A_ROW))
    for panel, (error, label) in zip(axes, errors.items(), strict=False):
        for index, phase in enumerate(traced):
            for side, part in enumerate(("train", "held out")):
                name = f"{phase} {part}" if len(phases) > 1 else part
                style = f"C{(index if len(traced) > 1 else side) % 10}{'--' if side else '-'}"
                _curve(panel, phases[phase], f"{part}_{error}".replace(" ", "_"), style, name)
        _label(panel, unit, label)
        if panel.lines:
            panel.legend(frameon=False, fontsize="small")
    for panel, phase in zip(axes[len(errors) :], others, strict=False):
        _curve(panel, phases[phase], "loss", "C0-", phase)
        _label(panel, unit, "training loss")
        panel.set_title(phase, fontsize="medium", parse_math=False)
    for panel in axes[count:]:
        panel.remove()
    return figure


def _curve(panel: Any, rows: Sequence[Mapping[str, Any]], column: str, style: str, name: str) -> None:
    if points := [(row["step"], row[column]) for row in rows if row.get(column)]:
        panel.plot(*zip(*points, strict=True), style, label=name)


def _label(panel: Any, unit: str, label: str) -> None:
    is_positive = panel.lines and all(min(line.get_ydata()) > 0 for line in panel.lines)
    panel.set(xlabel=unit, ylabel=label, yscale="log" if is_positive else "linear")


def predicted_against_target(predictions: np.ndarray, targets: np.ndarray, target: str, title: str) -> Figure:
    """The residuals get a panel of their own, since they are too small to see beside the values."""
    figure, (values, residuals) = new_figure(title, 2)
    label = f"{'Bellman' if target == 'bellman' else target} target (reward units)"
    scatter(values, targets, predictions)
    values.axline((np.nanmean(targets),) * 2, slope=1, color="black", linewidth=0.7)
    values.set(xlabel=label, ylabel="predicted")
    scatter(residuals, targets, predictions - targets)
    residuals.axhline(0, color="black", linewidth=0.7)
    residuals.set(xlabel=label, ylabel="predicted - target")
    return figure
