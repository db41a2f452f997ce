"""Standardising by statistics that grow with the data."""

from typing import Any

import keras
from keras import ops

from action_gap.nn.runtime import Tensor


@keras.saving.register_keras_serializable("actiongap")
class RunningScale(keras.layers.Layer):
    """(x - mean) / spread for each of `width` columns, over all rows observed so far. The statistics are weights."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((width,), "zeros", trainable=False, name="variance")
        self.built = True

    @property
    def spread(self) -> Tensor:
        """1 for a column that has not varied by more than rounding."""
        spread = ops.sqrt(self.variance)
        return ops.where(spread > 1e-5 * ops.abs(self.mean) + 1e-12, spread, 1.0)

    def observe(self, rows: Tensor) -> None:
        """Merge the moments of rows [B, width] (Chan et al. 1979)."""
        count = ops.cast(ops.shape(rows)[0], "float32")
        mean, variance = ops.moments(rows, [0])
        share, shift = count / (self.count + count), mean - self.mean
        self.variance.assign((1 - share) * (self.variance + share * ops.square(shift)) + share * variance)
        self.mean.assign_add(share * shift)
        self.count.assign_add(count)

    def call(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.spread

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width}
