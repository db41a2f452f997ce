"""A study's measures against irresolution."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from action_gap.plots.canvas import new_figure

# Okabe and Ito's, which stay distinct to colour-blind readers.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#999999")
_MARKERS = "osD^vPX*"
_DASHES = ("--", ":", "-.")
_SPANS_DECADES = ("gap_median", "regret", "relative_regret", "gap_error")


def against_irresolution(summary: Any, measures: Mapping[str, str], title: str) -> Figure:
    """A panel for each of `measures`, which maps columns of the summary to their names."""
    columns = min(len(measures), 2)
    figure, panels = new_figure(title, columns, -(-len(measures) // columns))
    levels, groups, entries = sorted(set(summary.irresolution)), summary.groupby("series", sort=False), {}
    learners = list(dict.fromkeys(summary.series[~summary.oracle]))
    for panel, (measure, label) in zip(panels, measures.items(), strict=False):
        for number, (name, rows) in enumerate(groups):
            x, y = rows.irresolution.to_numpy(float), rows[measure].to_numpy()
            if np.isnan(y).all():
                continue
            if rows.oracle.all():
                (entries[name],) = panel.plot(x, y, "k_" + _DASHES[number % 3], linewidth=1.2, zorder=5)
                continue
            index = learners.index(name)
            x = x * 1.2 ** ((index + 0.5) / len(learners) - 0.5)  # side by side, so that intervals do not overlap
            style = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
            (entries[name],) = panel.plot(x, y, markersize=4, linewidth=1, **style)
            panel.vlines(x, rows[f"{measure}_low"], rows[f"{measure}_high"], color=style["color"], linewidth=1.2)
        values = summary[measure].dropna()
        if measure in _SPANS_DECADES and values.min() > 0 and values.max() > 10 * values.min():
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.set(xscale="log", xlabel="irresolution (steps that an action is held)", ylabel=label)
        panel.set_xticks(levels, map(str, levels))
        panel.set_xlim(levels[0] / 1.25, levels[-1] * 1.25)
        panel.xaxis.set_minor_locator(NullLocator())
    for panel in panels[len(measures) :]:
        panel.set_visible(False)
    wide = max(map(len, entries)) > 24
    placing: dict[str, Any] = {"loc": "outside lower center", "ncols": columns * (1 if wide else 3), "frameon": False}
    # Set afterwards, as Matplotlib hides a label that starts with an underscore.
    legend = figure.legend(list(entries.values()), ["series"] * len(entries), fontsize="small", **placing)
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * len(entries) / placing["ncols"])
    return figure
