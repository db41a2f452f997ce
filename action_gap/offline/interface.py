"""What passes between a learner and whoever runs it. Learners touch no environment, file or terminal."""

import importlib
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import Field, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DivergenceError, UsageError
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Support
from action_gap.offline.configs import FitConfig
from action_gap.offline.objective import Objective
from action_gap.policy import Policy
from action_gap.spec import Spec

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")
Rows = Callable[[Memory], Any]
_ACTION_KINDS = {"discrete", "continuous"}


class RunawayError(DivergenceError):
    """A phase's check found that its values had left what the logs bear out."""


@dataclass(frozen=True)
class Fitted:
    """What a learner returns.

    Attributes:
        policy: The fitted policy. `fit` stores it, so its class must be a registered kind.
        objective: What the policy's values estimate, or None if its outputs are not values.
        details: JSON values for the run's config and summary.
        warnings: Sentences that are shown now, and again whenever the run is evaluated.
        learner: The name of the learner that made the policy, if it is not the one that was asked for.
        imitates: Whether a policy without values is meant to repeat the logged actions, and so is checked on that.
    """

    policy: Policy
    objective: Objective | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    learner: str | None = field(default=None, kw_only=True)
    imitates: bool = field(default=False, kw_only=True)


class Train(Protocol):
    """What a learner is given besides its config and its rows."""

    @property
    def held_out(self) -> Memory | None:
        """Training episodes that were set aside from the learner's rows, for it to steer by, or None.

        They are never the run's own held-out episodes, which are left untouched for `eval`.
        """

    @property
    def whole(self) -> Memory | None:
        """For a member: all the rows, of which it has half. It may take its scales from them, but must not fit them."""

    @property
    def behaviour(self) -> Support:
        """For discrete actions: the logs' `probabilities(features)` and `supported(features)`, [B, A] at any states.

        The rows' masks already leave out unsupported actions, and the policy will too. It is for imagined states.
        """

    @property
    def value_offset(self) -> float:
        """What was taken out of every value, for a learner that `centers`. It is added back to the policy's."""

    def progress(self, description: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """A context that shows a progress bar. It gives a function that advances the bar by a count.

        Args:
            description: The bar's label.
            total: The count at which it is full, or None if that is unknown.
        """

    def fit(self, learner: str, memory: Memory, **options: Any) -> Fitted:
        """Run another learner, and return its result. It inherits gamma, the irresolution and the seed.

        Args:
            learner: Its name.
            memory: The rows to fit. They are downsampled if it needs them so.
            options: Its options.
        """

    def __call__(
        self,
        phase: str,
        loop: "CompiledLoop",
        steps: int,
        watch: Fitted | None = None,
        rows: Rows | None = None,
        *,
        points: int = 40,
        check: Callable[[int], None] | None = None,
    ) -> None:
        """Run the loop for `steps` more updates, tracing its loss and the errors of `watch` at about `points` steps.

        If the Keras models that `watch`'s policy holds overfit, they end with the weights that did best on
        `held_out`. `rows` makes the loop's data of other episodes, for a dataset that is streamed. By default, it gives
        their transitions. `check` is called with each traced step, and can end the phase with a `DivergenceError`.
        """

    def _nuisances(self, rows: Memory) -> Nuisances:
        """The run's one cross-fitted behaviour, at those of its training rows. Other rows get a fit of their own."""

    def remember(self, compute: Callable[[], T]) -> T:
        """Call `compute`, which gives JSON values or arrays and does not use `train`. A resumed fit gets that result.

        A resumed learner runs from its start, but with the checkpoint's weights after every phase that had ended. So
        whatever it measures between phases in order to decide what to do, such as a held-out loss, goes through here.
        """


@dataclass(frozen=True)
class Learner:
    """A way to fit a policy to logged episodes, and what it can do. Data that it does not suit never reaches it.

    Attributes:
        fit: A function of `(config, memory, train)` that returns `Fitted`. Give it as "module:function" to put off
            a slow import until the learner is used.
        config: The class of its options: `FitConfig`, or a frozen dataclass derived from it.
        actions: The kinds of action that it takes, of "discrete" and "continuous".
        real_features: Whether it takes observations that are not whole numbers.
        pictures: Whether it takes pictures, if actions are discrete. Its `memory.observations` are then `Pictures`.
        sequences: Whether it takes episodes of more than one step.
        masks: Whether it respects each row's allowed actions, so that it suits datasets that have them. Its rows
            may have masks in any case, which then leave out only unsupported actions.
        durations: Whether it takes episodes whose rows last different numbers of steps.
        streams: Whether it can build its model from a sample of a large dataset, and then learn from all of it
            through compiled loops.
        repeats: Whether it holds actions for the irresolution by itself. If so it gets the rows as they are, and
            otherwise downsampled.
        chooses_irresolution: Whether it takes an irresolution of "auto". It must also repeat actions by itself.
        centers: Whether its values rise by a constant when all rewards do. A large constant is then taken out of its
            rewards, held-out ones too, and added back to its policy's values.
        uses_held_out: Whether it steers by `train.held_out`, or has `train` keep its best weights. If not, it is given
            all the training rows.
        needs_held_out: Whether it cannot do without `train.held_out`.
        neural: Whether it makes Keras variables. They are then placed on the device, and saved for resuming.
    """

    fit: Callable[[Any, Memory, Train], Fitted] | str
    config: type[FitConfig] = FitConfig
    actions: tuple[str, ...] = field(default=("discrete",), kw_only=True)
    real_features: bool = field(default=True, kw_only=True)
    pictures: bool = field(default=False, kw_only=True)
    sequences: bool = field(default=True, kw_only=True)
    masks: bool = field(default=False, kw_only=True)
    durations: bool = field(default=False, kw_only=True)
    streams: bool = field(default=False, kw_only=True)
    repeats: bool = field(default=False, kw_only=True)
    chooses_irresolution: bool = field(default=False, kw_only=True)
    centers: bool = field(default=False, kw_only=True)
    uses_held_out: bool = field(default=True, kw_only=True)
    needs_held_out: bool = field(default=False, kw_only=True)
    neural: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not (callable(self.fit) or isinstance(self.fit, str)):
            raise UsageError('A learner\'s fit must be a function of (config, memory, train), or "module:function".')
        if not (isinstance(self.config, type) and issubclass(self.config, FitConfig)):
            raise UsageError("A learner's config must be FitConfig or a class derived from it.")
        if any(isinstance(value, Field) for value in vars(self.config).values()):
            raise UsageError(f"Put @dataclass(frozen=True, kw_only=True) before class {self.config.__name__}.")
        if not self.actions or not _ACTION_KINDS.issuperset(self.actions):
            raise UsageError('A learner\'s actions must be a tuple of "discrete", "continuous" or both.')
        if self.chooses_irresolution and not self.repeats:
            raise UsageError("A learner that chooses its irresolution must also declare repeats=True.")
        if self.streams and not self.neural:
            raise UsageError("Rows are streamed only to compiled loops, so a learner that streams must be neural.")

    def _function(self) -> Callable[[Any, Memory, Train], Fitted]:
        if self.neural:
            importlib.import_module("action_gap.nn")  # its settings must come before the backend loads
        return pkgutil.resolve_name(self.fit) if isinstance(self.fit, str) else self.fit


def objection(learner: Learner, data: Spec | Memory) -> str | None:
    """Why the learner does not suit the data, as the rest of a sentence that starts with its name."""
    spec = data if isinstance(data, Spec) else data.spec
    if spec.picture and not (learner.pictures and "discrete" in learner.actions):
        return "does not take pictures"
    if spec.picture and not spec.discrete:
        return "takes pictures only with discrete actions, and these are continuous. Cut them up with --bins N"
    if spec.discrete and "discrete" not in learner.actions:
        return "needs continuous actions, and these are discrete"
    if not spec.discrete and "continuous" not in learner.actions:
        return "needs discrete actions, and these are continuous. Cut them up with --bins N"
    if isinstance(data, Spec):
        return None
    if not learner.real_features and (data.observations != np.round(data.observations)).any():
        return "needs discrete states, and these are not whole numbers"
    if not learner.sequences and not data.terminated.all():
        return "needs one-step logs, in which every row terminates"
    if not learner.durations and (uneven := _uneven_rows(data)):
        return f"needs steps of one length, but {uneven:,} rows inside episodes do not last {data.irresolution} steps"
    return None


def mask_objection(learner: Learner, rows: Memory) -> str | None:
    """For rows as they were logged. Masks that come only from support stop no learner."""
    return None if learner.masks or rows.allowed is None else "ignores allowed actions, and this dataset has them"


def _uneven_rows(memory: Memory) -> int:
    """An episode's last window may be cut short, and is not counted."""
    inside = memory.usable & ~memory.terminated & ~memory.truncated
    return int((inside & (memory.durations != memory.irresolution)).sum())
