"""What a policy's values mean, and so how far they are from their target on any data."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.metrics import l1_l2
from action_gap.metrics.gaps import unwidened
from action_gap.policy import ContinuousValuePolicy, ValuePolicy


@dataclass(frozen=True, kw_only=True)
class Objective:
    """What a policy's values estimate.

    Attributes:
        operator: A name for the update that made them, such as "bellman".
        gamma: The discount per environment step.
        horizon: If set, values are sums of that many logged rewards. Otherwise they estimate the optimal Q.
        alpha: The operator subtracts alpha times an action's shortfall from each target, which widens gaps by a known
            amount.
        clip: The largest shortfall that the operator counts in that.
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
        """Each row's value and its target, [N] each in reward units. NaN where a row has none."""
        values = unwidened(policy.q_values(*states_at(memory, rows)), self.alpha, self.clip)
        predictions = values[np.arange(len(values)), memory.actions[rows]]
        if self.horizon is not None:
            return _finite(predictions), memory.returns(self.gamma, self.horizon)[rows]
        return _finite(predictions), bellman_targets(policy, memory, self.gamma, rows)

    def to_json(self) -> dict[str, Any]:
        return {name: "inf" if value == math.inf else value for name, value in asdict(self).items()}


def bellman_targets(
    policy: ValuePolicy | ContinuousValuePolicy, memory: Memory, gamma: float, rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    """r + gamma^duration V(s') [N] from the policy's own values, or NaN where a row has none.

    V is the value of the best allowed action if actions are discrete, and otherwise of the policy's own action.
    """
    terminated = memory.terminated[rows]
    next_values = np.where(terminated, 0.0, np.nan)
    if (goes_on := memory.usable[rows] & ~terminated).any():
        reached = memory.next_observations[rows][goes_on]
        if not isinstance(policy, ContinuousValuePolicy):
            allowed = None if memory.next_allowed is None else memory.next_allowed[rows][goes_on]
            next_values[goes_on] = _finite(policy.q_values(reached, allowed).max(axis=1))
        elif np.isfinite(actions := np.asarray(policy.decide(reached), np.float32)).all():
            next_values[goes_on] = policy.action_values(reached, actions)
    return memory.rewards[rows] + gamma ** memory.durations[rows] * next_values


def known_errors(predictions: np.ndarray, targets: np.ndarray) -> tuple[float, float] | None:
    """The L1 and L2 at the rows that have both, if any has."""
    with np.errstate(invalid="ignore"):
        residuals = predictions - targets
    return l1_l2(known) if len(known := residuals[np.isfinite(residuals)]) else None


def states_at(memory: Memory, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Those rows' features and allowed actions, as a policy takes them."""
    return memory.observations[rows], None if memory.allowed is None else memory.allowed[rows]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


CAVEATS = {
    "custom": "A custom operator may widen gaps by any factor, so they are not compared with the true gaps.",
    "pal": "pal widens each gap by a factor of its own, so it has no gap error, and its L1 and L2 are rough.",
}
