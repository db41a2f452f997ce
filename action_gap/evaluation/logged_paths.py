"""Logged episodes as off-policy estimators read them: from the first step, beside what a policy would have done."""

from typing import Self

import numpy as np

from action_gap.data.downsampling import decision_rows
from action_gap.data.memory import Memory
from action_gap.inference.behaviour import CERTAIN
from action_gap.policy import Policy


class NoEstimate(Exception):
    """The logs cannot give an estimate. The message says why, as a clause."""


class LoggedPaths:
    """Each episode from step 0 to its first flag. `discounts` [N] carry a row's reward back to that start.

    `kept` picks those rows from the ones that were given.
    """

    def __init__(self, memory: Memory, gamma: float, kept: np.ndarray | slice = slice(None)) -> None:
        self.memory, self.gamma, self.kept = memory, gamma, kept
        self.first = np.flatnonzero(memory.steps == 0)
        self.last = np.append(self.first[1:], len(memory)) - 1
        self.episode = np.cumsum(memory.steps == 0) - 1
        elapsed = np.cumsum(memory.durations) - memory.durations
        self.discounts = float(gamma) ** (elapsed - elapsed[self.first][self.episode])

    @classmethod
    def of(cls, memory: Memory, gamma: float) -> Self:
        """Leaving out the episodes that have holes would bias every mean, so any hole is refused."""
        opens = np.append(True, np.diff(memory.episode_ids) != 0)
        first, episode = np.flatnonzero(opens), np.cumsum(opens) - 1
        flagged = memory.terminated | memory.truncated
        earlier_flags = np.cumsum(flagged) - flagged
        kept = earlier_flags == earlier_flags[first][episode]
        in_place = memory.steps == np.arange(len(memory)) - first[episode]
        if not in_place[kept].all() or flagged[kept].sum() < len(first):
            raise NoEstimate("rows are missing from some episodes")
        return cls(memory if kept.all() else memory.select(kept), gamma, kept)

    def returns(self) -> np.ndarray:
        """The discounted return [E] of each episode, as far as it was logged."""
        return np.add.reduceat(self.discounts * self.memory.rewards, self.first)

    def chances(self, estimated: np.ndarray) -> np.ndarray:
        """The chance [N] of each row's action given all that came before it. It is 1 while a decision is held.

        Where the logs do not record it, it is taken from those `estimated` for the rows that were given.
        """
        rows, metadata = self.memory, self.memory.metadata
        if metadata.hold % metadata.irresolution and metadata.irresolution % metadata.hold:
            raise NoEstimate("the data's windows cut across the behaviour's decisions")
        chances = rows.extras["action_prob"] if has_chances(rows) else estimated[self.kept]
        if chances.dtype.kind not in "iuf":
            raise NoEstimate("action_prob does not hold numbers")
        chances = np.where(decision_rows(rows.steps, metadata), chances, 1.0)
        if (bad := ~((chances > 0) & (chances <= 2 - CERTAIN))).any():
            row = int(bad.argmax())
            raise NoEstimate(
                f"action_prob is missing, 0 or above 1 on {bad.sum():,} row(s), such as step {rows.steps[row]} of "
                f"episode {rows.episode_ids[row]}"
            )
        return chances

    def stages(self, policy: Policy) -> np.ndarray:
        """For how many rows [N] the policy would already have held its action."""
        return self.memory.steps % (policy.irresolution // self.memory.irresolution)

    def actions_of(self, policy: Policy) -> np.ndarray:
        """What the policy would do on each row, having chosen at the start of the window.

        Where the action that it holds is forbidden, it chooses again.
        """
        states, allowed, stages = self.memory.observations, self.memory.allowed, self.stages(policy)
        if allowed is None:
            return policy.choose(states[stages == 0])[np.cumsum(stages == 0) - 1]
        actions = np.array(policy.choose(states, allowed))
        for stage in range(1, int(stages.max()) + 1):
            rows = np.flatnonzero(stages == stage)
            held = actions[rows - 1]
            actions[rows] = np.where(allowed[rows, held], held, actions[rows])
        return actions

    def refuse_impossible(self, followed: np.ndarray, probabilities: np.ndarray) -> None:
        """Weights cannot make up for a path that the behaviour had no chance of taking."""
        leaves = ~followed & (np.roll(followed, 1) | (self.memory.steps == 0))
        if (leaves & (probabilities >= CERTAIN)).any():
            raise NoEstimate(
                "the policy departs from the logs where the behaviour had no choice, as inside a held decision"
            )


def has_chances(memory: Memory) -> bool:
    return "action_prob" in memory._columns.extras


def refuse_without_values(memory: Memory, gamma: float) -> None:
    if not memory.usable.any():
        raise NoEstimate("no row has a next observation or terminates")
    if gamma == 1 and not memory.terminated.any():
        raise NoEstimate("with gamma 1 and no episode that terminates, values are unbounded")


def in_windows(memory: Memory, irresolution: int, gamma: float) -> Memory:
    """One row for each of the policy's decisions if that is exact, since values then have less far to travel."""
    exact = memory.exact_irresolutions()
    if (exact is None or irresolution in exact) and memory.metadata.gamma in (None, gamma):
        windows = memory.downsample(irresolution, gamma=gamma)
        return windows if windows.usable.any() else memory
    return memory
