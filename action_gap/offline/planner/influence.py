"""Which features bear on the gap, found by shuffling a model's inputs on rows that it has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from action_gap.offline.model.units import Rows

# In standard errors. Hundreds of links are tested, and each false one costs a dimension.
_SIGNIFICANT = 4.0
# A link counts if cutting it costs this many nats a row: it then explains about twice that share of the variance.
_WEAKEST_LINK = 0.005
_WEAKEST_JOINT_LINK = 0.02
# Of the variance of the reward's kept part, and of its noise.
_WEAKEST_INTERACTION, _WEAKEST_IN_NOISE = 1e-3, 0.01
# Errors below this share of a change's variance are taken for the model's own.
_LEAST_VARIANCE = 1e-3


class Prediction(NamedTuple):
    """Changes and their noise's variance [B, D], rewards [B], and the chances [B] of going on."""

    change: np.ndarray
    variance: np.ndarray
    reward: np.ndarray
    survival: np.ndarray


class Influence:
    """`predict` maps states and actions to a `Prediction`. A set of features is a boolean array [D]."""

    def __init__(
        self, predict: Callable[[np.ndarray, np.ndarray], Prediction], rows: Rows, rng: np.random.Generator
    ) -> None:
        self._predict, self._rows, self._order = predict, rows, rng.permutation(len(rows.state))
        self._count, self._goes_on = rows.state.shape[1], rows.discount > 0
        self._change, self._usual = rows.reached - rows.state, predict(rows.state, rows.action)
        self._none = np.zeros(self._count, bool)
        spread = self._change[self._goes_on].var(axis=0) if self._goes_on.any() else 0
        # An error matters only next to the noise and to what the action itself does.
        effect = np.mean(np.square(self._shuffled(self._none, True).change - self._usual.change), axis=0)
        self._floor = _LEAST_VARIANCE * spread + effect + 1e-12
        self._reward_error = float(np.mean(np.square(rows.reward - self._usual.reward)))
        self._usual_losses = self._losses(self._usual)

    def features_that_matter(self, room: int, most: int) -> tuple[np.ndarray, bool]:
        """The features that the gaps depend on, and whether any reward lies outside them.

        Up to `room` features cost nothing to keep, and the search stops past `most`.
        """
        count, single = self._count, np.eye(self._count, dtype=bool)
        harm = np.stack([self._harm(feature) for feature in single])
        drives = harm > _WEAKEST_LINK
        moved = self._harm(self._none, with_action=True) > 0
        reached = _closure(moved[:count], drives[:, :count])
        rewarding, ending = drives[:, count], drives[:, count + 1]
        # An action that can end the episode forfeits every reward, wherever it comes from.
        can_forfeit = bool(moved[count + 1] or (ending & reached).any())
        kept = ending | rewarding & (reached | can_forfeit)
        for feature in np.flatnonzero((harm[:, count] > 0) & ~kept):
            kept[feature] = self._interacts(single[feature], kept & reached)
        if not (kept & reached).any() and not moved[count:].any():  # too few rows to show how control pays, if it does
            return np.ones(count, bool), False
        # A rare reward can hide among the controlled features, so all of them stay if there is room.
        if _closure(kept | reached, drives[:, :count].T).sum() <= room:
            kept |= reached
        kept[np.argmax(harm[:, count])] |= not kept.any()  # a planner needs a dimension
        while True:
            kept = _closure(kept, drives[:, :count].T)
            if kept.all() or kept.sum() > most:
                return kept, False
            # Links that are each too weak to count can add up.
            outcomes = np.append(kept, [can_forfeit, True])
            if self._harm(~kept)[outcomes].max() > _WEAKEST_JOINT_LINK:
                strength = harm[:, outcomes].sum(axis=1)
            elif self._interacts(~kept, kept & reached):
                strength = harm[:, count]
            else:
                return kept, not can_forfeit
            kept[np.argmax(np.where(kept, -1, strength))] = True

    def _shuffled(self, features: np.ndarray, with_action: bool = False) -> Prediction:
        states, actions = self._rows.state, self._rows.action
        return self._predict(
            np.where(features, states[self._order], states), actions[self._order] if with_action else actions
        )

    def _losses(self, predicted: Prediction) -> np.ndarray:
        """In nats [B, D + 2]: for each feature's change, the reward and the ending."""
        variance = predicted.variance + self._floor
        errors = np.square(self._change - predicted.change) + self._floor
        change = self._goes_on[:, None] * (errors / variance + np.log(variance)) / 2
        reward_variance = self._reward_error + _LEAST_VARIANCE * self._rows.reward.var() + 1e-12
        reward = np.square(self._rows.reward - predicted.reward) / reward_variance / 2
        chance = np.where(self._goes_on, predicted.survival, 1 - predicted.survival).clip(1e-4)
        # Endings are rare and weighty, so their loss is counted by the ending and not by the row.
        return np.column_stack([change, reward, -np.log(chance) / max(np.mean(~self._goes_on), 1e-4)])

    def _harm(self, features: np.ndarray, with_action: bool = False) -> np.ndarray:
        """What shuffling them adds to each outcome's loss [D + 2], or 0 where chance could explain it."""
        added = self._losses(self._shuffled(features, with_action)) - self._usual_losses
        mean = added.mean(axis=0)
        # The error is over rows, not clusters: a false link costs only a dimension, and a missed one the gaps.
        return np.where(mean > _SIGNIFICANT * added.std(axis=0) / len(added) ** 0.5 + 1e-5, mean, 0)

    def _interacts(self, features: np.ndarray, controlled: np.ndarray) -> bool:
        """Whether the features change what the action and the `controlled` ones earn, and not just add to it."""
        own_part = self._usual.reward - self._shuffled(controlled, True).reward
        elsewhere = self._shuffled(features).reward - self._shuffled(features | controlled, True).reward
        least = max(_WEAKEST_INTERACTION * own_part.var(), _WEAKEST_IN_NOISE * self._reward_error, 1e-10)
        return bool(np.var(own_part - elsewhere) / 2 > least)


def _closure(start: np.ndarray, leads_to: np.ndarray) -> np.ndarray:
    """The features in `start`, and all to which a chain of `leads_to` [from, to] leads."""
    while (grown := start | leads_to[start].any(axis=0)).sum() > start.sum():
        start = grown
    return grown
