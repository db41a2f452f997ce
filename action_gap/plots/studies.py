"""A study's measures against irresolution, and its learning curves."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator, StrMethodFormatter

from action_gap.plots.canvas import add_legend, new_figure

# Okabe and Ito's, which stay distinct to colour-blind readers.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#999999")
_MARKERS = "osD^vPX*"
_DASHES = ("--", ":", "-.")
_SPANS_DECADES = ("gap_median", "regret", "relative_regret", "gap_error")


def against_irresolution(summary: Any, measures: Mapping[str, str], title: str) -> Figure:
    """A panel for each task and each of `measures` that it has. They map columns of the summary to their names."""
    tasks = list(summary.groupby("task", sort=False))
    shown = [(task, rows, measure) for measure in measures for task, rows in tasks if rows[measure].notna().any()]
    figure, panels = _panels(title, len(shown), len(tasks) if len(tasks) > 1 else 2)
    learners, entries = list(dict.fromkeys(summary.series[~summary.oracle])), {}
    for panel, (task, points, measure) in zip(panels, shown, strict=True):
        known = points.dropna(subset=measure)
        for number, (name, rows) in enumerate(points[points.series.isin(known.series)].groupby("series", sort=False)):
            x, y = rows.irresolution.to_numpy(float), rows[measure].to_numpy()
            if rows.oracle.all():
                (entries[name],) = panel.plot(x, y, "k_" + _DASHES[number % 3], linewidth=1.2, zorder=5)
                continue
            index = learners.index(name)
            x = x * 1.2 ** ((index + 0.5) / len(learners) - 0.5)  # side by side, so that intervals do not overlap
            (entries[name],) = panel.plot(x, y, markersize=4, linewidth=1, **_style(index))
            panel.vlines(x, rows[f"{measure}_low"], rows[f"{measure}_high"], _style(index)["color"], linewidth=1.2)
        if measure in _SPANS_DECADES and 0 < 10 * known[measure].min() < known[measure].max():
            panel.set_yscale("log")
            ticks = LogLocator(subs=(1, 3))
            panel.yaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_formatter=NullFormatter())
        levels = sorted(set(points.irresolution))
        panel.set(xscale="log", xlabel="irresolution (steps that an action is held)", ylabel=measures[measure])
        panel.set_xticks(levels, map(str, levels))
        panel.set_xlim(levels[0] / 1.25, levels[-1] * 1.25)
        panel.xaxis.set_minor_locator(NullLocator())
        if len(tasks) > 1:
            panel.set_title(task, fontsize="medium", parse_math=False)
    add_legend(figure, entries)
    return figure


def against_steps(curves: Any, name: str, title: str) -> Figure:
    """A panel for each task and irresolution. `curves` has those, the series, and a step's value, low and high."""
    shown = list(curves.groupby(["task", "irresolution"], sort=False))
    figure, panels = _panels(title, len(shown), max(min(curves.irresolution.nunique(), 4), 2))
    learners, entries = list(dict.fromkeys(curves.series)), {}
    for panel, ((task, irresolution), points) in zip(panels, shown, strict=True):
        for series, rows in points.groupby("series", sort=False):
            style = _style(learners.index(series))
            (entries[series],) = panel.plot(rows.step, rows.value, markersize=3, linewidth=1, **style)
            panel.fill_between(rows.step, rows.low, rows.high, color=style["color"], alpha=0.12, linewidth=0)
        panel.set(xlabel="updates, or an agent's steps", ylabel=name)
        panel.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
        panel.set_title(f"{task}, irresolution {irresolution}", fontsize="medium", parse_math=False)
    add_legend(figure, entries)
    return figure


def _style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _panels(title: str, count: int, across: int) -> tuple[Figure, list[Any]]:
    columns = min(count, across, 4)
    figure, panels = new_figure(title, columns, -(-count // columns))
    for panel in panels[count:]:
        panel.set_visible(False)
    return figure, panels[:count]
