"""Input layers. Their statistics are plain lists in the config, so they travel inside the `.keras` file."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from action_gap.errors import DataError, UsageError
from action_gap.inference.folds import some_rows
from action_gap.nn.dense import IN_FLOAT32
from action_gap.nn.runtime import Tensor
from action_gap.picture_layout import Layout
from action_gap.spec import Spec

_SAMPLED_VALUES, _FEWEST_SAMPLED = 2**22, 32


@keras.saving.register_keras_serializable("actiongap")
class SoftHot(keras.layers.Layer):
    """A Keras layer that spreads each feature over a row of bumps, as a smooth form of a one-hot code.

    It maps features [B, D] to [B, D * bumps], each exp(-(x - centre)^2 / variance).

    Args:
        bounds: Each feature's (low, high). The centres cover that range evenly, widened by 5% at each end.
        variance: Each feature's variance, which sets the width of its bumps.
        bumps: The number of centres for each feature.
        kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, bounds: Any, variance: Any, bumps: int = 20, **kwargs: Any) -> None:
        super().__init__(**IN_FLOAT32 | kwargs)
        bounds, variance = np.array(bounds, np.float64), np.array(variance, np.float64)
        if bounds.shape != (len(variance), 2) or not (variance >= 0).all() or not np.isfinite(bounds).all():
            raise DataError("SoftHot needs a finite (low, high) pair and a variance of 0 or more for each feature.")
        low, high = bounds.T
        margin = 0.05 * (high - low)
        self._centres = np.linspace(low - margin, high + margin, bumps, axis=1).astype(np.float32)
        self._width = safe_spread(np.sqrt(variance))[:, None].astype(np.float32)
        self._arguments = bounds, variance, bumps

    @classmethod
    def from_data(cls, features: np.ndarray, bumps: int = 20) -> Self:
        """A layer with the bounds and variances of some data.

        Args:
            features: Flattened observations [N, D].
            bumps: The number of centres for each feature.
        """
        bounds = np.stack([features.min(axis=0), features.max(axis=0)], axis=1)
        return cls(bounds, features.var(axis=0, dtype=np.float64), bumps)

    def call(self, features: Tensor) -> Tensor:
        bumps = ops.exp(-ops.square((features[:, :, None] - self._centres) / self._width))
        return ops.reshape(bumps, [-1, self._centres.size])

    def get_config(self) -> dict[str, Any]:
        bounds, variance, bumps = self._arguments
        return {**super().get_config(), "bounds": bounds.tolist(), "variance": variance.tolist(), "bumps": bumps}


@keras.saving.register_keras_serializable("actiongap")
class Standardize(keras.layers.Layer):
    """(x - mean) / spread for each feature."""

    def __init__(self, mean: Any, spread: Any, **kwargs: Any) -> None:
        super().__init__(**IN_FLOAT32 | kwargs)
        self.mean, self.spread = np.array(mean, np.float32), safe_spread(np.array(spread, np.float32))

    @classmethod
    def from_data(cls, features: np.ndarray) -> Self:
        return cls(features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64))

    def call(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mean": self.mean.tolist(), "spread": self.spread.tolist()}


def safe_spread(spread: np.ndarray) -> np.ndarray:
    """1 in place of a constant feature's spread, and of one so small that float32 would flush it to 0."""
    return np.where(spread > 1e-30, spread, np.ones_like(spread))


def real_columns(spec: Spec) -> list[int]:
    return [index for index, feature in enumerate(spec.features) if not feature.categories]


def fit_embedding(kind: str, spec: Spec, features: np.ndarray) -> keras.layers.Layer | None:
    """The layer for pictures, or for the real-valued features. Categories are always one-hot."""
    if spec.picture and kind != "none":
        if kind == "soft-hot":
            raise UsageError("--embedding soft-hot is for features, and these are pictures. Leave it out.")
        return _picture_scale(spec, features)
    columns = real_columns(spec)
    if kind == "none" or not columns:
        return None
    return (SoftHot if kind == "soft-hot" else Standardize).from_data(features[:, columns])


def _picture_scale(spec: Spec, pictures: np.ndarray) -> Standardize:
    """One mean and spread for all of an image. Only channels of real numbers may be in units of their own."""
    count = max(_SAMPLED_VALUES // math.prod(spec.shape), _FEWEST_SAMPLED)
    sample = np.asarray(pictures[some_rows(len(pictures), count, 0)], np.float32)
    axes = set(range(sample.ndim))
    if np.issubdtype(spec.dtype, np.floating):
        layout = Layout.of(spec)
        axes = {*range(1 + len(spec.shape) - len(spec.unstacked().shape))}
        axes |= {layout.plane + 1, layout.plane + 2} if layout else set()
    over = tuple(axes)
    return Standardize(sample.mean(over, np.float64, keepdims=True)[0], sample.std(over, np.float64, keepdims=True)[0])


def embed(features: Tensor, spec: Spec, embedding: keras.layers.Layer | None) -> Tensor:
    if spec.picture:
        pictures = ops.cast(features, "float32")
        return pictures if embedding is None else embedding(pictures)
    columns = real_columns(spec)
    pieces: Sequence[Tensor] = [
        ops.one_hot(ops.cast(features[:, index], "int32") - feature.start, feature.categories)
        for index, feature in enumerate(spec.features)
        if feature.categories
    ]
    if columns:
        real = ops.take(features, columns, axis=1) if pieces else features
        pieces = [real if embedding is None else embedding(real), *pieces]
    return ops.concatenate(pieces, axis=1)
