"""Acting in NumPy from copied weights, since one call into a backend costs more than a small network does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.curvature import flatten
from action_gap.nn.dense import Dense
from action_gap.nn.layers import embed, real_columns
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.spec import Spec

_ACTIVATIONS: dict[Any, Callable[[np.ndarray], np.ndarray]] = {
    keras.activations.linear: lambda values: values,
    keras.activations.relu: lambda values: np.maximum(values, 0),
    keras.activations.tanh: np.tanh,
    keras.activations.silu: lambda values: values * (0.5 + 0.5 * np.tanh(0.5 * values)),
}


class ActingCopy:
    """Features [B, D] to the outputs of `layers`, after an `embedding` that has a mean and a spread, or none.

    A compiled update returns `pack()`, and `load` takes it. `extras` are other variables to copy along with it.
    Anything but plain dense layers stays in Keras, and is called there.
    """

    def __init__(self, spec: Spec, embedding: Any, layers: Sequence[Any], extras: Sequence[Any] = ()) -> None:
        layers = [inner for layer in layers for inner in (layer.layers if type(layer) is keras.Sequential else [layer])]
        layers = [layer for layer in layers if type(layer) is not keras.layers.Dropout]  # it acts only in training
        self._spec, self._embedding, self._layers, self._extras = spec, embedding, layers, list(extras)
        self._real = real_columns(spec)
        self.in_numpy = not spec.picture and all(map(_is_plain_dense, layers))
        shapes = [tuple(source.shape) for source in self._sources()]
        sizes = [math.prod(shape) for shape in shapes]
        self._vector = np.zeros(sum(sizes), np.float32)
        views = [part.reshape(s) for part, s in zip(np.split(self._vector, np.cumsum(sizes)), shapes, strict=False)]
        self.extras, views = views[: len(extras)], views[len(extras) :]
        if self.in_numpy:
            self._scaler = [] if embedding is None else views[:2]
            views = views[len(self._scaler) :]
            self._dense = [
                (views[2 * i], views[2 * i + 1], _ACTIVATIONS[layer.activation]) for i, layer in enumerate(layers)
            ]
        else:
            device = device_of(next(weight for layer in layers for weight in layer.weights))
            self._traced = numpy_function(self._in_keras, spec.shape, 1, device)
        self.refresh()

    def refresh(self) -> None:
        self.load(ops.convert_to_numpy(self.pack()))

    def _sources(self) -> list[Any]:
        if not self.in_numpy:
            return self._extras
        scaler = [] if self._embedding is None else [self._embedding.mean, self._embedding.spread]
        return [*self._extras, *scaler, *(weight for layer in self._layers for weight in (layer.kernel, layer.bias))]

    def pack(self) -> Tensor:
        return flatten([ops.zeros((0,), "float32"), *self._sources()])

    def load(self, vector: np.ndarray) -> None:
        self._vector[:] = vector

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if not self.in_numpy:
            return self._traced(features)
        values = self._embedded(features)
        for kernel, bias, activation in self._dense:
            values = activation(values @ kernel + bias)
        return values

    def _embedded(self, features: np.ndarray) -> np.ndarray:
        all_real = len(self._real) == features.shape[1]
        real = features if all_real else features[:, self._real]
        if self._scaler:
            real = (real - self._scaler[0]) / self._scaler[1]
        if all_real:
            return real
        one_hots = [
            values[:, None] == feature.start + np.arange(feature.categories)
            for feature, values in zip(self._spec.features, features.T, strict=True)
            if feature.categories
        ]
        return np.hstack([real, *one_hots], dtype=np.float32)

    def _in_keras(self, features: Tensor) -> Tensor:
        values = embed(features, self._spec, self._embedding)
        for layer in self._layers:
            values = layer(values)
        return values


def _is_plain_dense(layer: Any) -> bool:
    is_dense = type(layer) in (Dense, keras.layers.Dense) and layer.dtype_policy.name == "float32"
    return is_dense and layer.use_bias and layer.activation in _ACTIVATIONS
