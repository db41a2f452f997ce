"""An actor as a `Policy`, and its file in a run folder."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from action_gap.errors import DataError
from action_gap.nn import scaling  # noqa: F401  (registers a layer that saved actors may hold)
from action_gap.nn.actor_critic import CATEGORICAL, Actor
from action_gap.nn.archives import load_model, save_model
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.policy import Policy, best_allowed
from action_gap.spec import Spec


class ActorPolicy(Policy):
    """The greedy actions of a Keras `model`. It computes on `device`, where the model's weights live."""

    kind, neural = "actor", True

    def __init__(self, model: Actor, irresolution: int) -> None:
        self.model, self.spec, self.irresolution = model, model.spec, irresolution
        self.device = device_of(model)
        self._widest = max(max(weight.shape, default=1) for weight in model.weights)
        self._greedy = numpy_function(model, self.spec.shape, self._widest, self.device)

    def decide(self, features: np.ndarray) -> np.ndarray:
        actions = self._greedy(features)
        if self.model.head == CATEGORICAL:
            return actions
        return np.clip(actions, self.model.range.low, self.model.range.high)  # rounding can pass a bound

    def _second_choice(self, features: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return best_allowed(self._logits(features), allowed)

    @cached_property
    def _logits(self) -> Callable[[np.ndarray], np.ndarray]:
        return numpy_function(self.model.outputs_at, self.spec.shape, self._widest, self.device)

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        model = load_model(folder)
        if not isinstance(model, Actor) or model.spec != spec:
            raise DataError("it is not the actor that config.json describes")
        return cls(model, irresolution)
