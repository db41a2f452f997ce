"""The policy of a network with a value for each discrete action."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

import action_gap.nn.constraint  # noqa: F401  (it registers the other models that this kind of policy saves)

# isort: split
from keras import ops

from action_gap.errors import DataError
from action_gap.nn.archives import load_model, save_model
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.value_policy import CategoricalValuePolicy
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec


class NetworkPolicy(ValuePolicy):
    """A Keras `model` behind the NumPy interface. It computes on `device`, where the model's weights live."""

    kind, neural = "network", True

    def __init__(self, model: CategoricalValuePolicy, irresolution: int) -> None:
        self.irresolution = irresolution
        self.use(model)

    def use(self, model: CategoricalValuePolicy) -> None:
        self.model, self.spec = model, model.spec
        self.device, self._offset = device_of(model), model.offset
        self._widest = max(max(weight.shape, default=1) for weight in model.weights)
        self._scaled = numpy_function(
            lambda states: model.stage_values(states)[:, -1], self.spec.shape, self._widest, self.device
        )

    def _raise_values(self, amount: float) -> None:
        super()._raise_values(amount)
        self.model.offset = self._offset  # so that the model's own outputs are in reward units too

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self._scaled(features).astype(np.float64) / self.model.scale

    def _values_among(self, features: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if mask is None or not hasattr(self.model, "values_among"):
            return super()._values_among(features, mask)
        return np.where(mask, self._constrained(features, mask).astype(np.float64), -np.inf)

    @cached_property
    def _constrained(self) -> Callable[..., np.ndarray]:
        """For a model whose own constraint depends on the mask, as bcq's does. Rows are features and then flags."""
        split, width = math.prod(self.spec.shape), self.spec.discrete_actions("A mask").count
        return numpy_function(
            lambda rows: self.model.values_among(
                ops.reshape(rows[:, :split], [-1, *self.spec.shape]), rows[:, split:] > 0
            ),
            split + width,
            self._widest,
            self.device,
        )

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        if (model := load_model(folder)).spec != spec:
            raise DataError("it was fitted to other features or actions than config.json names")
        return cls(model, irresolution)
