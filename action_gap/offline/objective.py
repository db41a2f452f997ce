"""What a policy's values mean, and so how far they are from their target on any data."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.metrics.gaps import unwidened
from action_gap.policy import ValuePolicy


@dataclass(frozen=True, kw_only=True)
class Objective:
    """What a policy's values estimate.

    Attributes:
        operator: A name for the update that made them, such as "bellman".
        gamma: The discount per environment step.
        horizon: If set, values are sums of that many logged rewards. Otherwise they estimate the optimal Q.
        alpha: The operator subtracts alpha * min(shortfall, clip) from each target, which widens gaps by a known
            amount.
        clip: The largest shortfall that the operator counts.
        slack: The most that the operator adds to, or takes from, the best action's reward.
        scale: The network was fitted to values times this.
        caveat: A sentence that says why its gaps do not estimate the true ones, if they do not.
    """

    operator: str
    gamma: float
    horizon: int | float | None = None
    alpha: float = 0.0
    clip: float = math.inf
    slack: float = 0.0
    scale: float = 1.0
    caveat: str | None = None

    @property
    def target(self) -> str:
        return "bellman" if self.horizon is None else "regression"

    def predictions_and_targets(
        self, policy: ValuePolicy, memory: Memory, rows: slice | np.ndarray = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's value and its target, [N] each in reward units. NaN where a row has none.

        The Bellman target is r + gamma^duration max Q(s') over the allowed actions, from the policy itself.
        """
        allowed = None if memory.allowed is None else memory.allowed[rows]
        values = unwidened(policy.q_values(memory.observations[rows], allowed), self.alpha, self.clip)
        predictions = values[np.arange(len(values)), memory.actions[rows]]
        if self.horizon is not None:
            return _finite(predictions), memory.returns(self.gamma, self.horizon)[rows]
        reached, terminated = memory.next_observations[rows], memory.terminated[rows]
        next_values = np.where(terminated, 0.0, np.nan)
        goes_on = memory.usable[rows] & ~terminated
        allowed = None if memory.next_allowed is None else memory.next_allowed[rows][goes_on]
        next_values[goes_on] = _finite(policy.q_values(reached[goes_on], allowed).max(axis=1))
        return _finite(predictions), memory.rewards[rows] + self.gamma ** memory.durations[rows] * next_values

    def to_json(self) -> dict[str, Any]:
        return {name: "inf" if value == math.inf else value for name, value in asdict(self).items()}


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


CAVEATS = {
    "custom": "A custom operator may widen gaps by any factor, so they are not compared with the true gaps.",
    "pal": "pal widens each gap by a factor of its own, so it has no gap error, and its L1 and L2 are rough.",
}
