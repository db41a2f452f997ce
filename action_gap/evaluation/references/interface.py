"""`Reference`: the true action values that a policy is judged against."""

from collections.abc import Callable
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.spec import Spec


class NoTruth(DataError):
    """Says why a comparison cannot be made."""


class Reference:
    """True action values at a dataset's rows. A subclass writes `values`, or `shortfalls` for continuous actions.

    A policy whose gamma or irresolution differs from the reference's is refused. Where the reference's are None, the
    result notes that they were taken on trust.

    Attributes:
        gamma: The discount that the values hold for.
        irresolution: The number of steps for which they take each action to be held.
    """

    gamma: float | None = None
    irresolution: int | None = None

    def values(self, rows: Memory) -> np.ndarray:
        """The true value [B, A] of each discrete action, in reward units.

        NaN or -inf marks a forbidden action, and a row that has no value at all is left out.

        Args:
            rows: The rows to value. Features and actions are in the dataset's own order.
        """
        raise NoTruth(f"The reference {self} gives no values for discrete actions.")

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        """How far [B] the true value of each continuous action is below the best at its row. NaN leaves a row out.

        Args:
            rows: The rows to value.
            actions: One action [B, A] for each.
        """
        raise NoTruth(f"The reference {self} gives no shortfalls for continuous actions.")

    def __str__(self) -> str:
        return type(self).__name__

    # The rest is for the built-in references.

    _actions: tuple[Any, ...] | None = None  # what each column of `values` means, if not the dataset's actions
    _horizon: float | None = None  # set if values are sums of the logged behaviour's rewards, as a regression's are
    _reads: Spec | None = None  # set if it takes stacks of pictures as that policy does, and not single ones
    _logged_only = False  # whether `shortfalls` knows only the rows' own actions
    _follows_policy = False  # whether values are those of the judged policy, and shortfalls are from its action

    def _rows(self, rows: Memory) -> Memory:
        """The rows to compare at, given those at which the policy would decide."""
        return rows

    def _accuracy(self, rows: Memory) -> dict[str, Any]:
        """Result keys that say how exact the values at those rows were, with any "notes"."""
        return {}


def answer_of(reference: Reference, function: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """What a user's function returns, as numbers."""
    answer = function(*arguments)
    try:
        return np.array(answer, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The reference {reference} must return an array of numbers, not {answer!r:.60}.") from error
