"""Average effects as a forest plot, and the gain from a scarce action against its share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from action_gap.plots.canvas import new_figure

_BLUE, _GREY, _LONGEST_NAME = "#0072b2", "#8a949c", 44
_MOST_DRAWN = 24


def drawn_effects(effects: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Those that are known, thinned evenly if they are many."""
    known = [each for each in effects if each["interval"] or each["on_treated"]["interval"]]
    return known[:: math.ceil(len(known) / _MOST_DRAWN) or 1]


def forest(names: Sequence[str], effects: Sequence[Mapping[str, Any]], level: float) -> Figure:
    """Each effect has its `estimate` and `interval`, and the same `on_treated`. Either may be unknown."""
    figure, (panel,) = new_figure("")
    figure.set_size_inches(6.4, 1.25 + 0.45 * len(effects))
    panel.axvline(0, color="black", linewidth=0.8)
    for parts, shift, style in (
        (effects, -0.13, {"color": _BLUE, "fmt": "o", "label": "on average"}),
        ([each["on_treated"] for each in effects], 0.13, {"color": _GREY, "fmt": "s", "label": "on those who got it"}),
    ):
        known = [(place, each["estimate"], *each["interval"]) for place, each in enumerate(parts) if each["interval"]]
        if known:
            places, values, lows, highs = zip(*known, strict=True)
            reach = [[abs(value - end) for value, end in zip(values, ends, strict=True)] for ends in (lows, highs)]
            panel.errorbar(values, [place + shift for place in places], xerr=reach, markersize=5, **style)
    short = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in names]
    panel.set_yticks(range(len(names)), short, parse_math=False)
    panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"effect in reward units, with its {100 * level:g}% interval")
    panel.spines["left"].set_visible(False)
    panel.tick_params(left=False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize="small")
    return figure


def gain_by_share(curve: Sequence[Mapping[str, Any]], budget: float) -> Figure:
    """Each point has a `share`, the `gain` with its `interval`, and the gain `at_random`."""
    figure, (panel,) = new_figure("")
    known = [point for point in curve if point["interval"]]
    shares, gains, lots = ([point[name] for point in known] for name in ("share", "gain", "at_random"))
    lows, highs = ([point["interval"][end] for point in known] for end in (0, 1))
    panel.axhline(0, color="black", linewidth=0.8)
    panel.fill_between(shares, lows, highs, color=_BLUE, alpha=0.15, linewidth=0)
    panel.plot(shares, gains, color=_BLUE, marker="o", markersize=3, label="in the advised order")
    panel.plot(shares, lots, color=_GREY, linestyle="--", label="at random")
    panel.axvline(budget, color="#d55e00", linewidth=1, label="the budget")
    panel.set(xlabel="share of rows that get the action", ylabel="gain for each row (reward units)", xlim=(0, 1.02))
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize="small")
    return figure
