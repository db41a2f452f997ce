"""Realised against predicted gaps."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from action_gap.plots.canvas import new_figure


def by_fifths(fifths: Sequence[Mapping[str, Any]], title: str, level: float = 0.95) -> Figure:
    """Each fifth has its mean `predicted` gap, and the `realised` one with its `interval` unless that is unknown."""
    figure, (panel,) = new_figure(title)
    known = [fifth for fifth in fifths if fifth["interval"]]
    predicted, realised = ([fifth[name] for fifth in known] for name in ("predicted", "realised"))
    halves = [(high - low) / 2 for low, high in (fifth["interval"] for fifth in known)]
    end = 1.1 * max(predicted, default=0.0) or 1.0
    panel.plot([0, end], [0, end], color="black", linewidth=0.8, label="gaps are as predicted")
    panel.plot([0, end], [0, 0], color="grey", linewidth=0.8, linestyle="--", label="no action matters")
    label = f"each fifth of the states, {100 * level:g}% interval"
    panel.errorbar(predicted, realised, halves, fmt="o", capsize=3, label=label)
    panel.set(xlabel="predicted gap (reward units)", ylabel="realised gap", xlim=(-0.03 * end, end))
    panel.legend(frameon=False, fontsize="small")
    return figure
