"""Gaps span orders of magnitude, so their axes are logarithmic."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from action_gap.plots.canvas import add_legend, new_figure, scatter


def distribution(curves: Sequence[tuple[str, np.ndarray]], title: str) -> Figure:
    """The cumulative distribution of each set of gaps. Ties, which a logarithmic axis cannot show, lift its start."""
    figure, (panel,) = new_figure(title)
    shares, entries = np.linspace(0.002, 1, 500), {}
    for label, gaps in curves:
        if len(gaps := gaps[~np.isnan(gaps)]):
            quantiles = np.quantile(gaps, shares)
            (line,) = panel.plot(quantiles[quantiles > 0], shares[quantiles > 0])
            entries[f"{label}: median {np.median(gaps):.3g}"] = line
    panel.set(xscale="log", xlabel="action gap (reward units)", ylabel="share of states at or below", ylim=(0, 1))
    add_legend(figure, entries)
    return figure


def learned_against_true(learned: np.ndarray, true: np.ndarray, truth: str, title: str) -> Figure:
    """`learned` is the signed difference between the truly best and second-best actions: below 0, they are swapped."""
    figure, (panel,) = new_figure(title)
    swapped = learned < 0
    scatter(panel, true[~swapped], learned[~swapped], len(true), label="ranked rightly")
    scatter(panel, true[swapped], learned[swapped], len(true), color="C3", label=f"swapped ({swapped.mean():.1%})")
    sizes = true[true > 0] if true.any() else np.abs(learned[np.abs(learned) > 0])
    linear = 10 ** np.floor(np.log10(np.median(sizes))) if len(sizes) else 1.0
    panel.set_xscale("symlog", linthresh=linear)
    panel.set_yscale("symlog", linthresh=linear)
    panel.plot([0, true.max()], [0, true.max()], color="black", linewidth=0.7, label="exact")
    panel.set(xlabel=f"true gap ({truth})", ylabel="learned difference", xlim=(-0.05 * linear, None))
    for marker in panel.legend(loc="lower right", fontsize="small", markerscale=3).legend_handles:
        marker.set_alpha(1)
    return figure
