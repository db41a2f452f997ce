"""How freely the logs chose among the actions, by a behaviour model that never saw the row's episode."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.behaviour_model import BehaviourModel
from action_gap.data.memory import Memory

# A model of a fixed rule errs only near the rule's edges, and less with more rows. Random choices show everywhere.
_MOST_MISSES, _MISSES_A_ROOT_ROW, _SURE_SHARE, _MOST_SURE_MISSES = 0.12, 2, 0.7, 0.003
_HIGHEST_CUT = 0.25


class EstimatedBehaviour(NamedTuple):
    """`chances` [N, A] are for the rows that the `model` was fitted to, cross-fitted."""

    model: BehaviourModel
    chances: np.ndarray

    @classmethod
    def of(cls, rows: Memory) -> Self:
        model, held_out = BehaviourModel.fit(rows, linear=True)
        chances = np.empty((len(rows), held_out.chances.shape[1]))
        is_unseen = ~np.isin(np.arange(len(rows)), held_out.rows)
        chances[held_out.rows] = held_out.chances
        chances[is_unseen] = model.chances(rows.observations[is_unseen]).mean(axis=0)
        return cls(model, among(chances, rows.allowed))

    def overlap(self, rows: Memory, least: float) -> dict[str, float | bool]:
        """The shares of states in which every action has the `least` chance or only one has, and of actions guessed."""
        offered = np.full(len(rows), self.chances.shape[1]) if rows.allowed is None else rows.allowed.sum(axis=1)
        if not (has_choice := offered > 1).any():
            return {"every_action": 0.0, "one_action": 1.0, "guessed": 1.0, "fixed_rule": True}
        chances = self.chances[has_choice]
        likely = (chances >= self.cuts(rows, least)).sum(axis=1)
        misses = (chances.argmax(axis=1) != rows.actions[has_choice])[np.argsort(-chances.max(axis=1), kind="stable")]
        is_guessed = misses.mean() <= min(_MOST_MISSES, _MISSES_A_ROOT_ROW / len(misses) ** 0.5)
        sure_misses = misses[: max(int(_SURE_SHARE * len(misses)), 1)].mean()
        return {
            "every_action": float(np.mean(likely == offered[has_choice])),
            "one_action": float(np.mean(likely < 2)),
            "guessed": float(1 - misses.mean()),
            "fixed_rule": bool(is_guessed and sure_misses <= _MOST_SURE_MISSES),
        }

    def cuts(self, rows: Memory, least: float) -> np.ndarray:
        """For each action [A], the estimated chance from which the rows show that it really has the `least` chance.

        With few rows, a model gives a few percent even where an action was never taken.
        """
        from scipy.optimize import isotonic_regression

        cuts = np.full(self.chances.shape[1], float(least))
        for action in range(len(cuts) if least else 0):
            offered = np.arange(len(rows)) if rows.allowed is None else np.flatnonzero(rows.allowed[:, action])
            levels, level = np.unique(self.chances[offered, action], return_inverse=True)
            if len(levels):
                counts = np.bincount(level)
                rates = isotonic_regression(
                    np.bincount(level, rows.actions[offered] == action) / counts, weights=counts
                ).x
                cuts[action] = (
                    max(levels[rates >= least].min(initial=_HIGHEST_CUT), least) if rates[0] < least else least
                )
        return cuts


def among(chances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Chances [B, A] shared out among the allowed actions."""
    if allowed is None:
        return chances
    chances = (chances + 1e-12) * allowed
    return chances / chances.sum(axis=1, keepdims=True)
