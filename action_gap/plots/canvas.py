"""Figures that need no display and touch none of pyplot's global state."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from action_gap.files import Output

_MOST_POINTS = 30_000


class _ShownFigure(Figure):
    """A notebook learns how to show figures only when pyplot is first used, so this one shows itself."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def new_figure(title: str, columns: int = 1, rows: int = 1) -> tuple[Figure, list[Any]]:
    """A figure and its axes, row by row. The title may hold users' text, so `$` is not read as mathematics."""
    figure = _ShownFigure(figsize=(max(4.4 * columns, 6), 3.6 * rows + 0.3), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    """Below the panels. The names may be users' text, which Matplotlib would hide if it began with an underscore."""
    columns = max(int(figure.get_figwidth() / (0.075 * max(map(len, entries)) + 0.7)), 1)
    placing: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": "small"}
    legend = figure.legend(list(entries.values()), ["name"] * len(entries), **placing)
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * len(entries) / columns)


def scatter(panel: Any, x: np.ndarray, y: np.ndarray, total: int | None = None, **style: Any) -> None:
    """Points, thinned evenly if the panel's `total` is too many to draw."""
    total = total or len(x)
    stride = total // _MOST_POINTS + 1
    size, alpha = (3, 0.3) if total > 1000 else (12, 0.7)
    panel.scatter(x[::stride], y[::stride], s=size, alpha=alpha, linewidths=0, rasterized=True, **style)


def save_figure(figure: Figure, output: Output) -> None:
    with output.draft() as draft:
        figure.savefig(draft)
