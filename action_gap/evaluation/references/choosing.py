"""From what a user gives as `truth` or `oracle` to a `Reference`, and the names that stand for one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from action_gap.data.memory import Memory
from action_gap.envs.tasks import Task
from action_gap.errors import DataError, UsageError
from action_gap.evaluation.references.columns import ColumnReference, CounterfactualReference
from action_gap.evaluation.references.functions import FunctionReference
from action_gap.evaluation.references.interface import Reference
from action_gap.evaluation.references.oracles import find_oracle
from action_gap.evaluation.references.policies import another_policy
from action_gap.evaluation.references.rollouts import DEFAULT_STATES, Rollouts
from action_gap.evaluation.subject import Subject
from action_gap.files import PathLike
from action_gap.options import whole
from action_gap.policy import Policy
from action_gap.registry import Registry
from action_gap.runs.sources import TRUTH_PREFIX

Truth = Reference | type[Reference] | Callable[..., Any] | Policy | PathLike | Sequence[str]

ROLLOUTS, ROLLOUT_STATES = whole(2, 100_000), whole(1, 100_000)
# These are made anew for each policy that they judge.
_BUILT_IN = {"oracle": find_oracle, "rollouts": Rollouts, "counterfactual": CounterfactualReference}


def _check(name: str, reference: Any) -> None:
    is_class = isinstance(reference, type)
    if not (issubclass(reference, Reference) if is_class else isinstance(reference, Reference) or callable(reference)):
        raise UsageError(
            f"The reference {name} must be a Reference, a subclass of it or a function, not {reference!r}."
        )


REFERENCES: Registry[Any] = Registry("reference", "actiongap.references", _check, _BUILT_IN)


def register_reference(name: str, reference: Reference | type[Reference] | Callable[..., Any]) -> None:
    """Let `name` stand for a source of true action values, in `evaluate(truth=name)` and in a study's `[eval]`.

    An installed package can do the same with an entry point in the group `actiongap.references`, which also reaches
    `actiongap eval --truth NAME`.

    Args:
        name: Small letters, digits, `_`, `-` and points.
        reference: A `Reference`, a subclass that takes no arguments, or a function as `evaluate` takes for `truth`.
    """
    REFERENCES.register(name, reference)


@dataclass(frozen=True)
class Choice:
    """The truth that was asked for. `wanted` is a built-in's name, columns, a run or policy, a reference, or None.

    Unless it `is_named`, it is the oracle that is tried by default, whose absence is only worth a note.
    """

    wanted: str | tuple[str, ...] | Subject | Reference | None
    is_named: bool = True
    must_be_oracle: bool = False
    rollouts: tuple[int | None, int, int] = (None, DEFAULT_STATES, 0)  # how many, at how many states, what seed

    @classmethod
    def of(
        cls,
        truth: Truth | None,
        oracle: PathLike | bool,
        rollouts: int | None,
        states: int | None,
        seed: int,
        device: str,
    ) -> Self:
        wanted = None if truth is None else _meant(truth, device)
        if wanted != "rollouts" and (rollouts, states) != (None, None):
            raise UsageError("--rollouts and --rollout-states need --truth rollouts.")
        if not isinstance(oracle, bool):
            if truth is not None:
                raise UsageError("Give either --truth or --oracle, not both.")
            return cls(Subject.of(oracle, device), must_be_oracle=True)
        if truth is None:
            return cls("oracle" if oracle else None, is_named=False)
        return cls(wanted, rollouts=(rollouts, states or DEFAULT_STATES, seed))

    @property
    def gamma(self) -> float | None:
        """The gamma that the truth holds for, if it says."""
        if isinstance(self.wanted, Subject):
            return self.wanted.record.gamma if self.wanted.states_gamma else None
        return self.wanted.gamma if isinstance(self.wanted, Reference) else None

    @property
    def reads_extras(self) -> bool:
        """Whether it may read columns of the user's, which a run does not store."""
        if isinstance(self.wanted, tuple):
            return not all(pattern.startswith(TRUTH_PREFIX) for pattern in self.wanted)
        return isinstance(self.wanted, Reference) and not isinstance(self.wanted, FunctionReference)

    def reference(self, subject: Subject, task: Task | None, memory: Memory | None) -> Reference | None:
        """The reference that judges `subject`, whose environment is `task` and whose held-out data is `memory`."""
        wanted = self.wanted
        if wanted is None or isinstance(wanted, Reference):
            return wanted
        if isinstance(wanted, Subject):
            if self.must_be_oracle or wanted.record.is_oracle:
                return find_oracle(subject, task, wanted)
            return another_policy(wanted, subject, task)
        if wanted == "oracle":
            return find_oracle(subject, task)
        if wanted == "rollouts":
            return Rollouts(subject, task, *self.rollouts)
        if memory is None:
            raise DataError(
                f"--truth names no run or registered reference, and {subject} has no held-out data to hold such "
                "columns. Name some with --dataset."
            )
        if wanted == "counterfactual":
            return CounterfactualReference(memory, subject.objective, subject.irresolution)
        return ColumnReference(wanted, memory, subject.irresolution)


def _meant(truth: Any, device: str) -> str | tuple[str, ...] | Subject | Reference:
    """Text is a registered name, else a folder, else columns."""
    if isinstance(truth, str):
        if truth in _BUILT_IN:
            return truth
        if truth in REFERENCES:
            truth = REFERENCES[truth]
        elif not (truth and os.path.isdir(truth)):  # noqa: PTH112 (a long list of columns is no error here)
            return tuple(pattern.strip() for pattern in truth.split(","))
    if isinstance(truth, str | os.PathLike | Policy):
        return Subject.of(truth, device)
    if isinstance(truth, Sequence) and truth and all(isinstance(name, str) for name in truth):
        return tuple(truth)
    _check("given as truth", truth)
    truth = truth() if isinstance(truth, type) else truth
    return truth if isinstance(truth, Reference) else FunctionReference(truth)
