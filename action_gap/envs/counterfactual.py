"""What each action would have earned: force it for one decision, then follow the behaviour policy."""

import itertools
from collections.abc import Sequence

import numpy as np

from action_gap.envs.batch import CANNOT_COPY, Batch
from action_gap.envs.collector import Choose, Step, play
from action_gap.errors import DataError
from action_gap.spec import Spec


def column_name(horizon: int, action: int) -> str:
    return f"return_h{horizon}_a{action}"


class Counterfactuals:
    """Stands in for the behaviour policy, and branches the environment before each of its decisions."""

    def __init__(self, batch: Batch, spec: Spec, behaviour: Choose, hold: int, horizons: Sequence[int]) -> None:
        self._batch, self._spec, self._behaviour, self._hold = batch, spec, behaviour, hold
        self._horizons = sorted(set(horizons))
        self._action_count = spec.discrete_actions("--counterfactual").count
        self._rows: list[np.ndarray] = []
        self._returns: list[np.ndarray] = []

    def __call__(
        self, rows: np.ndarray, decision: int, features: np.ndarray, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if allowed is None or decision % self._hold == 0:
            branches = [self._branch(rows, decision, features, action) for action in range(self._action_count)]
            returns = np.stack(branches, axis=2)
            self._rows.append(rows)
            self._returns.append(returns if allowed is None else np.where(allowed[:, None], returns, np.nan))
        return self._behaviour(rows, decision, features, allowed)

    def _branch(self, rows: np.ndarray, decision: int, features: np.ndarray, action: int) -> np.ndarray:
        """Reward sums [B, horizons]."""

        def choose(
            alive: np.ndarray, later: int, seen: np.ndarray, allowed: np.ndarray | None = None
        ) -> tuple[np.ndarray, np.ndarray]:
            if later > 0:
                return self._behaviour(rows[alive], decision + later, seen, allowed)
            # A forbidden action is never stepped, and the sums of its stand-in are thrown away.
            forced = np.full(len(alive), action)
            return forced if allowed is None else np.where(allowed[:, action], forced, allowed.argmax(axis=1)), np.ones(
                len(alive)
            )

        lengths = np.array(self._horizons) * self._hold
        sums = np.zeros((len(rows), len(lengths)))
        steps = play(self._batch.fork(rows), features, self._spec, choose, self._hold)
        for step in itertools.islice(steps, lengths[-1]):
            sums[step.row] += step.reward[:, None] * (step.time[:, None] < lengths)
        return sums

    def columns(self, log: Step) -> dict[str, np.ndarray]:
        """Columns for the rows of `log`: NaN wherever an action was being held, not decided, or is forbidden."""
        decided = np.flatnonzero(log.time % self._hold == 0)
        returns = np.concatenate(self._returns)[np.argsort(np.concatenate(self._rows), kind="stable")]
        self._check_against(log, decided, returns)
        table = np.full((len(log.row), *returns.shape[1:]), np.nan)
        table[decided] = returns
        return {
            column_name(horizon, action): table[:, index, action]
            for index, horizon in enumerate(self._horizons)
            for action in range(self._action_count)
        }

    def _check_against(self, log: Step, decided: np.ndarray, returns: np.ndarray) -> None:
        """The branch that took the logged action must have relived the log, or the copy was not faithful."""
        episode_end = np.searchsorted(log.row, log.row[decided], side="right")
        earned = np.append(0.0, np.cumsum(log.reward))
        logged = earned[np.minimum(decided + self._horizons[-1] * self._hold, episode_end)] - earned[decided]
        relived = returns[np.arange(len(decided)), -1, log.action[decided]]
        if not np.allclose(relived, logged, rtol=1e-6, atol=1e-9 * np.abs(earned).max()):
            raise DataError(CANNOT_COPY.format("a copy did not repeat what the original did"))
