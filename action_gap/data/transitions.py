"""The batch that learners consume."""

from typing import Any, NamedTuple

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.episodes import trace_ends
from action_gap.pictures import known_or, unknown


class Transitions(NamedTuple):
    """A batch of rows as learners take them. Each field is an array or a tensor.

    Attributes:
        observation: The states [B, D] that the rows leave.
        action: Indices [B], or continuous values [B, A].
        reward: What each action earned, [B].
        discount: The weight [B] of the next state's value: gamma**duration, and 0 at termination.
        next_observation: The states [B, D] that the rows reach.
        last: True [B] where the following row does not continue this one, so that a multi-step return must stop.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    last: Any


def lacks_next_state(columns: Columns) -> np.ndarray:
    """Rows after which something follows, but the log does not say what."""
    return ~columns.terminated & unknown(columns.next_observation)


def usable(columns: Columns) -> np.ndarray:
    """Rows with a Bellman target: the next observation and its allowed actions are known, or nothing follows."""
    known = ~lacks_next_state(columns)
    return known if columns.next_allowed is None else known & (columns.terminated | columns.next_allowed.any(axis=1))


def to_transitions(columns: Columns, gamma: float) -> Transitions:
    keep = usable(columns)
    # An unknown end state is multiplied by a discount of 0, but NaN would survive that.
    next_observation = known_or(columns.next_observation, columns.observation)
    return Transitions(
        observation=columns.observation[keep],
        action=columns.action[keep],
        reward=columns.reward[keep],
        discount=np.where(columns.terminated, 0.0, float(gamma) ** columns.duration)[keep],
        next_observation=next_observation[keep],
        last=(trace_ends(columns) | ~np.append(keep[1:], False))[keep],
    )


def over_steps(data: Transitions, count: int) -> tuple[Transitions, np.ndarray]:
    """Each row joined to those that follow it, `count` in all, and the index [N] of the final one.

    A join stops early at a row that is `last`, and so reaches that row's next state, with that row's ending.
    """
    final = np.arange(len(data.reward))
    if count == 1:
        return data, final
    reward, discount, going = data.reward.astype(np.float64), data.discount.copy(), final.copy()
    for _ in range(count - 1):
        going = going[~data.last[final[going]]]
        final[going] += 1
        reward[going] += discount[going] * data.reward[final[going]]
        discount[going] *= data.discount[final[going]]
    return data._replace(reward=reward, discount=discount, next_observation=data.next_observation[final]), final
