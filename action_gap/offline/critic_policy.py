"""An actor that keeps its critics, so that it can value actions other than its own."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions, over_steps
from action_gap.errors import DataError
from action_gap.nn.actor_critic import Actor, Critic
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.archives import load_model, save_model
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.configs import ActorCriticConfig, BootstrapConfig
from action_gap.offline.interface import Fitted, Rows, Train
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import Spec

_CRITICS, _OFFSETS = ("critic_1.keras", "critic_2.keras"), "offsets.npy"
_USUAL, _MOST_ROWS = (0.025, 0.975), 20_000


class CriticPolicy(ActorPolicy, ContinuousValuePolicy):
    """It acts as its actor does. Its values are the mean of two critics', which errs less than their minimum.

    A critic knows only actions like those logged in similar states. So it is trusted within `offsets` [2, A] of the
    actor's action, a band that holds 95% of the logged actions along each dimension.
    """

    kind = "actor-critic"
    caveat = (
        "These critics value a policy that stays near the logs, and only near the logged actions, so their shortfalls "
        "are rough estimates of the optimal ones."
    )

    def __init__(
        self, actor: Actor, critics: Sequence[Critic], irresolution: int, offsets: np.ndarray | None = None
    ) -> None:
        super().__init__(actor, irresolution)
        self.critics = list(critics)
        self._offsets = np.zeros((2, len(actor.range.low))) if offsets is None else offsets
        self.action_range = np.asarray(actor.range.low), np.asarray(actor.range.high)

    def measure_band(self, data: Transitions) -> None:
        """Set the offsets from the logs, once the actor is trained."""
        every = len(data.reward) // _MOST_ROWS + 1
        low, high = np.quantile(data.action[::every] - self.decide(data.observation[::every]), _USUAL, axis=0)
        self._offsets = np.stack([np.minimum(low, 0), np.maximum(high, 0)])

    def trusted_range(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.clip(self.decide(features) + self._offsets[:, None], *self.action_range)
        return low, high

    def _action_values(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._packed_values(np.hstack([features, actions]))

    @cached_property
    def _packed_values(self) -> Any:
        width = len(self.spec.features)

        def mean_value(packed: Tensor) -> Tensor:
            return sum(critic((packed[:, :width], packed[:, width:])) for critic in self.critics) / len(self.critics)

        return numpy_function(mean_value, width + self._offsets.shape[1], self._widest, self.device)

    def save(self, folder: Path) -> None:
        super().save(folder)
        for critic, name in zip(self.critics, _CRITICS, strict=True):
            save_model(critic, folder, name)
        np.save(folder / _OFFSETS, self._offsets)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        actor, critics = ActorPolicy.load(folder, spec, irresolution).model, [load_model(folder, n) for n in _CRITICS]
        offsets = np.load(folder / _OFFSETS, allow_pickle=False)
        are_critics = all(isinstance(critic, Critic) and critic.spec == spec for critic in critics)
        if not are_critics or offsets.shape != (2, len(actor.range.low)) or not np.isfinite(offsets).all():
            raise DataError("its critics are not those of the actor that config.json describes")
        return cls(actor, critics, irresolution, offsets)


def fit_critic_policy(
    policy: CriticPolicy,
    update: Callable[[Any], Tensor],
    config: ActorCriticConfig | BootstrapConfig,
    memory: Memory,
    train: Train,
    rows: Rows | None = None,
) -> Fitted:
    """Train its networks by `update`, on batches of `rows`. By default those are transitions over `n_step` rows."""
    rows = rows or (lambda episodes: over_steps(episodes.transitions(config.gamma), config.n_step)[0])
    data, fitted = rows(memory), Fitted(policy)
    train("actor and critics", CompiledLoop(update, data, config.batch_size, config.seed), config.steps, fitted, rows)
    policy.measure_band(data)
    return fitted
