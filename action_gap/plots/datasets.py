"""A dataset at a glance: returns, episode lengths, and which actions it covers."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from action_gap.data.columns import action_names
from action_gap.data.memory import Memory
from action_gap.plots.canvas import new_figure
from action_gap.plots.pictures import samples
from action_gap.spec import DiscreteActions

_BINS = 40
_MOST_LABELS = 16
_PICTURES = 6


def overview(memory: Memory, name: str) -> Figure:
    pictures = samples(memory, _PICTURES)
    title = f"{name}: {memory.episode_count:,} episodes, {len(memory):,} rows"
    figure, panels = new_figure(title, columns=3, rows=2 if pictures else 1)
    if pictures:
        _picture_row(panels[3:], pictures)
    starts = np.flatnonzero(np.append(True, np.diff(memory.episode_ids) != 0))
    terminated = memory.terminated[np.append(starts[1:], len(memory)) - 1]
    _by_ending(panels[0], memory.episode_returns(), terminated, "episode return")
    _by_ending(panels[1], np.add.reduceat(memory.durations, starts), terminated, "episode length (steps)")
    panels[1].legend(frameon=False, fontsize="small")
    if isinstance(memory.spec.actions, DiscreteActions):
        _action_shares(panels[2], memory.actions, memory.spec.actions)
    else:
        _action_ranges(panels[2], memory)
    return figure


def _picture_row(replaced: list[Any], pictures: dict[int, np.ndarray]) -> None:
    figure, grid = replaced[0].figure, replaced[0].get_gridspec()
    grid.set_height_ratios([3, 2])
    figure.set_figheight(6.2)
    for panel in replaced:
        panel.remove()
    places = grid[1, :].subgridspec(1, len(pictures)).subplots(squeeze=False).flat
    for panel, (row, colours) in zip(places, pictures.items(), strict=True):
        panel.imshow(colours, interpolation="nearest")
        panel.set(xticks=[], yticks=[], xlabel=f"row {row:,}")


def _edges(values: np.ndarray) -> np.ndarray:
    """Whole numbers get bins of whole width, as others would hold unequal numbers of them."""
    low, high = float(values.min()), float(values.max())
    if (values == np.round(values)).all() and max(-low, high) < 2**40:
        width = (high - low) // _BINS + 1
        return np.arange(low - 0.5, high + width, width)
    margin = max(abs(low), abs(high)) / 100 if np.isclose(low, high, atol=0) else 0
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _by_ending(panel: Any, values: np.ndarray, terminated: np.ndarray, label: str) -> None:
    edges = _edges(values)
    groups = {"terminated": values[terminated], "truncated": values[~terminated]}
    labels = [f"{ending} ({len(group):,})" for ending, group in groups.items()]
    panel.hist(list(groups.values()), edges, stacked=True, color=["C1", "C0"], label=labels)
    panel.set(xlabel=f"{label}, mean {values.mean():,.6g}", ylabel="episodes")
    panel.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(edges) < 10:
        panel.set_xlim(edges[0] - 5, edges[-1] + 5)
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _action_shares(panel: Any, actions: np.ndarray, space: DiscreteActions) -> None:
    shares = np.bincount(actions, minlength=space.count) / len(actions)
    unseen = int((shares == 0).sum())
    if space.count <= _MOST_LABELS:
        labels = [DiscreteActions((value,)).describe().partition("(")[2][:-1][:14] for value in space.values]
        crowded: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, labels)) * space.count > 36 else {}
        panel.bar(range(space.count), shares, color="C2")
        panel.set_xticks(range(space.count), labels, parse_math=False, **crowded)
    else:
        panel.stairs(shares, np.arange(space.count + 1) - 0.5, fill=True, color="C2")
    axis = "action" if space.count <= _MOST_LABELS else "action index"
    panel.set(xlabel=axis + (f" ({unseen:,} never taken)" if unseen else ""), ylabel="share of rows")


def _action_ranges(panel: Any, memory: Memory) -> None:
    """One dimension is a histogram. Several are a row of shading each, over the dimension's own logged range."""
    names, actions = action_names(memory.spec), memory.actions.astype(np.float64)
    if len(names) == 1:
        panel.hist(actions[:, 0], _edges(actions[:, 0]), weights=np.full(len(actions), 1 / len(actions)), color="C2")
        panel.set_xlabel(names[0], parse_math=False)
        panel.set_ylabel("share of rows")
        return
    span = np.ptp(actions, axis=0)
    scaled = np.where(span > 0, (actions - actions.min(axis=0)) / np.where(span > 0, span, 1), 0.5)
    shares = np.array([np.histogram(column, _BINS // 2, (0, 1))[0] for column in scaled.T]) / len(actions)
    image = panel.imshow(
        np.ma.masked_equal(shares, 0),
        aspect="auto",
        norm="log",
        extent=(0, 1, len(names) - 0.5, -0.5),
        interpolation="none",
    )
    panel.figure.colorbar(image, ax=panel, label="share of rows (white: none)")
    panel.set(xlabel="action, from least to greatest logged", ylabel="dimension")
    if len(names) <= _MOST_LABELS:
        panel.set_yticks(range(len(names)), [name.removeprefix("action_")[:14] for name in names], parse_math=False)
