"""Showing a fit's policy, as it goes, to what measures it and to callbacks. Nothing flows back but a stop."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from action_gap.offline.interface import Fitted
from action_gap.policy import Policy
from action_gap.runs.record import Record, attach
from action_gap.training.callbacks import Callback
from action_gap.training.preparation import Prepared
from action_gap.training.supporting import apply_support


class Interrupted(BaseException):
    """Carries an onlooker's `error` past the learner, which might take it for a failure of its own and go on."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def past_the_learner() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Interrupted(error) from error


class Stopped(BaseException):
    """Ends a learner that would go on to further work after a callback has stopped it."""


@dataclass
class Stop:
    """Where a callback stopped the fit, and what it was shown there."""

    step: int
    fitted: Fitted


@dataclass(frozen=True)
class Audience:
    """`measure` gives a policy's figures after `every` updates. Without it, callbacks come at each row of the trace."""

    record: Callable[[Fitted], Record]
    callbacks: Sequence[Callback] = ()
    measure: Callable[[Policy], dict[str, Any]] | None = None
    every: int | None = None

    def as_stored(self, fitted: Fitted, data: Prepared, offset: float = 0.0) -> Policy:
        """A twin that shares the weights, with the support and the `offset` that the fit's end would give it."""
        policy = copy.copy(fitted.policy)
        Policy._raise_values(policy, offset)  # a subclass's own would change the shared model
        attach(self.record(apply_support(replace(fitted, policy=policy), data)), policy)
        return policy
