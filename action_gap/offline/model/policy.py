"""The model learner's policies: one step in the model, with the same noise for every action, then the value network."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

import action_gap.nn  # noqa: F401  (its settings must come before Keras loads)

# isort: split
import numpy as np
from keras import ops

from action_gap.nn.archives import load_model, save_model
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.stochastic import Draws, StochasticModel
from action_gap.offline.model.units import Units
from action_gap.policy import ContinuousValuePolicy, ValuePolicy
from action_gap.spec import Spec

_ARRAYS = "values.npz"


class _LookAhead:
    """`unseen` lists the discrete actions that the logs never took."""

    neural = True

    def __init__(
        self, spec: Spec, irresolution: int, model: StochasticModel, units: Units, draws: Draws, unseen: np.ndarray
    ) -> None:
        self.spec, self.irresolution, self.model = spec, irresolution, model
        self._units, self._draws, self._unseen = units, draws, unseen
        self.device, features = device_of(model), len(spec.features)
        shared = Draws(
            *(part.astype(np.float32) for part in (draws.residuals[None], draws.uniforms[None], draws.weights))
        )

        def look_ahead(batch: Tensor) -> Tensor:
            return model.look_ahead(
                model.value, batch[:, :features], batch[:, features:], shared, enumerate_categories=True
            )

        passes = model.action_count * len(draws.weights) + model.enumerated
        self._look_ahead = self._compiled(look_ahead, features + model.action_inputs, passes)

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        np.savez(folder / _ARRAYS, unseen=self._unseen, **self._units._asdict(), **self._draws._asdict())

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / _ARRAYS, allow_pickle=False) as arrays:
            units, draws = (kind(*(arrays[name] for name in kind._fields)) for kind in (Units, Draws))
            return cls(spec, irresolution, load_model(folder), units, draws, arrays["unseen"])  # type: ignore[arg-type]

    def _compiled(self, function: Callable[[Tensor], Tensor], inputs: int, passes: int) -> Callable[..., np.ndarray]:
        return numpy_function(function, inputs, passes * max(self.model.width, *self.model.hidden), self.device)

    def _in_reward_units(self, inputs: np.ndarray) -> np.ndarray:
        offset = self._units.reward_offset / (1 - self.model.discount) if self._units.reward_offset else 0.0
        return self._look_ahead(inputs).astype(np.float64) * self._units.reward_unit + offset


class ModelPolicy(_LookAhead, ValuePolicy):
    kind = "model"

    def _values(self, features: np.ndarray) -> np.ndarray:
        values = self._in_reward_units(self._units.states(features))
        values[:, self._unseen] = -np.inf
        return values


class ContinuousModelPolicy(_LookAhead, ContinuousValuePolicy):
    kind = "continuous-model"

    def __init__(
        self, spec: Spec, irresolution: int, model: StochasticModel, units: Units, draws: Draws, unseen: np.ndarray
    ) -> None:
        super().__init__(spec, irresolution, model, units, draws, unseen)
        self.action_range = units.action_range[0], units.action_range[1]
        self._actor = self._compiled(lambda states: ops.tanh(model.actor(model.encoded(states))), len(spec.features), 1)

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self._units.logged_actions(self._actor(self._units.states(features)))

    def _action_values(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._in_reward_units(np.hstack([self._units.states(features), self._units.actions(actions)]))[:, 0]
