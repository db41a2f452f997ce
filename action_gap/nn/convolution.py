"""The default network for pictures, whose convolutions are chosen from the picture's size alone."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.dense import IN_FLOAT32, Dense, Glorot
from action_gap.nn.networks import dense_layers
from action_gap.nn.runtime import Tensor
from action_gap.picture_layout import Layout, is_grid, is_large
from action_gap.spec import Spec

# Strides halve a picture until it has at most this many places.
_LAST_AREA = 100


@keras.saving.register_keras_serializable("actiongap")
class ChannelsLast(keras.layers.Layer):
    """Pictures to [B, height, width, channels]. `plane` is the axis of the height, counted without the batch's."""

    def __init__(self, plane: int, **kwargs: Any) -> None:
        super().__init__(**IN_FLOAT32 | kwargs)
        self.plane = plane

    def call(self, pictures: Tensor) -> Tensor:
        sides = [self.plane + 1, self.plane + 2]
        others = [axis for axis in range(1, len(pictures.shape)) if axis not in sides]
        shape = [*(pictures.shape[axis] for axis in sides), math.prod(pictures.shape[axis] for axis in others)]
        return ops.reshape(ops.transpose(pictures, [0, *sides, *others]), [-1, *shape])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "plane": self.plane}


@keras.saving.register_keras_serializable("actiongap")
class Convolution(Dense):
    """A convolution of [B, height, width, channels] without padding, as patches times a matrix.

    Inside a compiled loop on a CPU, XLA's own convolution and its gradients take 5 to 10 times as long.
    """

    def __init__(self, units: int, size: int, stride: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.size, self.stride = size, stride

    def build(self, input_shape: tuple[Any, ...]) -> None:
        rows, columns = (windows(side, self.size, self.stride) for side in input_shape[1:3])
        self._pixels = rows[:, None, :, None] * input_shape[2] + columns[None, :, None, :]
        super().build((None, self._pixels[0, 0].size * input_shape[3]))
        self.input_spec = None

    def call(self, pictures: Tensor, training: bool | None = None) -> Tensor:
        _, height, width, channels = pictures.shape
        pixels = ops.reshape(pictures, [-1, height * width, channels])
        patches = ops.take(pixels, self._pixels.ravel().astype(np.int32), axis=1)
        outputs = super().call(ops.reshape(patches, [-1, self.kernel.shape[0]]))
        return ops.reshape(outputs, [-1, *self._pixels.shape[:2], self.units])

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape[0], *(len(windows(side, self.size, self.stride)) for side in input_shape[1:3]), self.units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size, "stride": self.stride}


def windows(side: int, size: int, stride: int) -> np.ndarray:
    """The places [count, size] that each window covers. The last one ends at the edge, so no pixel goes unseen."""
    size = min(size, side)
    return np.arange(0, side - size + stride, stride).clip(max=side - size)[:, None] + np.arange(size)


def convolutions_for(sides: tuple[int, int]) -> list[tuple[int, int, int]]:
    """Filters, size and stride: those of Young and Tian (2019) for a grid, and of Mnih et al. (2015) at 84 x 84."""
    if is_grid(sides):
        return [(16, 3, 1)]
    layers, filters = ([(32, 8, 4)], 64) if is_large(sides) else ([(16, 4, 2)], 32)
    while True:
        height, width = (len(windows(side, *layers[-1][1:])) for side in sides)
        if height * width <= _LAST_AREA:
            return [*layers, (filters, 3, 1)]
        layers, sides = [*layers, (filters, 4, 2)], (height, width)


def picture_network(
    spec: Spec,
    hidden: Sequence[int],
    outputs: int,
    *,
    activation: str = "relu",
    seed: int = 0,
    output_gain: float = 1.0,
    name: str | None = None,
) -> keras.Sequential:
    """From [B, *spec.shape] through convolutions to dense layers. A picture of one axis gets only those."""
    encoder: list[keras.layers.Layer] = []
    if layout := Layout.of(spec):
        encoder.append(ChannelsLast(layout.plane, name="channels_last"))
        seeds = np.random.default_rng([seed, 1])
        for number, sizes in enumerate(convolutions_for(layout.sides), 1):
            start = Glorot(1.0, int(seeds.integers(2**31)))
            encoder.append(
                Convolution(*sizes, activation=activation, kernel_initializer=start, name=f"convolution{number}")
            )
    flatten = keras.layers.Flatten("channels_last", name="flatten", **IN_FLOAT32)
    dense = dense_layers(hidden, outputs, activation, seed)
    network = keras.Sequential([keras.Input(spec.shape, dtype="float32"), *encoder, flatten, *dense], name=name)
    dense[-1].kernel.assign(output_gain * dense[-1].kernel)
    return network
