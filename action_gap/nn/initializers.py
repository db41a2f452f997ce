"""First weights that a seed fixes whatever the backend and the device. Keras's own differ between backends."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.philox import host_uniforms


class _Seeded(keras.initializers.Initializer):
    def __init__(self, size: float, seed: int) -> None:
        self.size, self.seed = size, seed

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return ops.convert_to_tensor(self.draws(tuple(shape)).reshape(shape), dtype or "float32")

    def draws(self, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"size": self.size, "seed": self.seed}


@keras.saving.register_keras_serializable("actiongap")
class Uniform(_Seeded):
    """Even between -size and size."""

    def draws(self, shape: tuple[int, ...]) -> np.ndarray:
        limit = np.float32(self.limit(shape))
        return host_uniforms(self.seed, math.prod(shape)) * (2 * limit) - limit

    def limit(self, shape: tuple[int, ...]) -> float:
        return self.size


@keras.saving.register_keras_serializable("actiongap")
class Glorot(Uniform):
    """For a kernel: even, with `size` times the spread of Glorot and Bengio (2010)."""

    def limit(self, shape: tuple[int, ...]) -> float:
        return self.size * math.sqrt(6 / sum(shape))


@keras.saving.register_keras_serializable("actiongap")
class Normal(_Seeded):
    """With a standard deviation of `size`, by Box and Muller's method."""

    def draws(self, shape: tuple[int, ...]) -> np.ndarray:
        count = math.prod(shape)
        first, second = host_uniforms(self.seed, count + count % 2).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
        return np.column_stack([np.sin(angle) * radius, np.cos(angle) * radius]).ravel()[:count] * np.float32(self.size)
