"""Observations that are pictures, as images to look at."""

import numpy as np
from matplotlib import colormaps

from action_gap.data.memory import Memory
from action_gap.picture_layout import Layout


def samples(memory: Memory, count: int) -> dict[int, np.ndarray]:
    """Colours [H, W, 3] from 0 to 1, by row, at rows that are evenly apart. Empty if there is nothing to show."""
    if not memory.spec.picture or not (layout := Layout.of(memory.spec)):
        return {}
    rows = np.unique(((np.arange(count) + 0.5) * len(memory) / count).astype(int))
    pictures = np.moveaxis(np.asarray(memory.observations[rows]), (layout.plane + 1, layout.plane + 2), (1, 2))
    channels = pictures.reshape(*pictures.shape[:3], -1)
    if channels.dtype == bool and channels.shape[3] > 1:  # each channel marks a kind of thing
        kinds = np.where(channels, np.arange(1, channels.shape[3] + 1), 0).max(axis=3)
        colours = np.where(kinds[..., None] > 0, colormaps["tab10"]((kinds - 1) % 10)[..., :3], 0.0)
    else:  # a stack shows its newest frame
        shown = channels[..., -3:] if pictures.shape[-1] == 3 and pictures.ndim > 3 else channels[..., [-1] * 3]
        colours = (shown - float(shown.min())) / (float(shown.max()) - float(shown.min()) or 1.0)
    return dict(zip(rows.tolist(), colours, strict=True))
