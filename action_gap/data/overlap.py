"""How freely the logs chose among the actions, by a behaviour model that never saw the row's episode."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.behaviour_model import BehaviourModel
from action_gap.data.memory import Memory

# The actions follow a fixed rule if the model guesses this share of them, and leaves that share of states no choice.
_GUESSED, _FORCED = 0.97, 0.8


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
        likely = (chances >= least).sum(axis=1)
        guessed, forced = float(np.mean(chances.argmax(axis=1) == rows.actions[has_choice])), float(np.mean(likely < 2))
        return {
            "every_action": float(np.mean(likely == offered[has_choice])),
            "one_action": forced,
            "guessed": guessed,
            "fixed_rule": guessed >= _GUESSED and forced > _FORCED,
        }


def among(chances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Chances [B, A] shared out among the allowed actions."""
    if allowed is None:
        return chances
    chances = (chances + 1e-12) * allowed
    return chances / chances.sum(axis=1, keepdims=True)
