"""What `evaluate` returns."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from action_gap.ensemble import checking
from action_gap.evaluation import ope
from action_gap.evaluation.ranking import ranking
from action_gap.evaluation.summary import remarks, side_by_side
from action_gap.offline.objective import Objective
from action_gap.results import Block, Part, Result, as_html, as_text

if TYPE_CHECKING:
    import pandas as pd

Interval = Sequence[float | None]


class Errors(Part):
    target: str | None
    rows: int | None
    l1: float | None
    l2: float | None
    scale: float | None
    l1_scaled: float | None
    l2_scaled: float | None


class Returns(Part):
    episodes: int | None
    return_mean: float | None
    return_interval: Interval | None
    normalized_score: float | None
    normalized_interval: Interval | None
    reference_returns: Interval | None
    behaviour_return: float | None
    behaviour_interval: Interval | None
    optimal_return: float | None


class GapSizes(Part):
    operator: str | None
    gap_factor: float | None
    gap_states: int | None
    gap_median: float | None
    gap_quantiles: dict[str, float] | None
    kappa: float | None
    shortfall_median: float | None
    shortfall_quantiles: dict[str, float] | None
    tolerance: float | None
    near_best_share: float | None
    near_best_width: dict[str, float] | None


class Accuracy(Part):
    truth: str | None
    truth_states: int | None
    agreement: float | None
    regret: float | None
    relative_regret: float | None
    gap_error: float | None
    gap_absolute_error: float | None
    true_gap_median: float | None
    shortfall_error: float | None
    true_shortfall_median: float | None
    oracle_error: dict[str, float] | None
    rollout_error: dict[str, Any] | None
    counterfactual: dict[str, Any] | None


class Drawable(NamedTuple):
    """What an evaluation's plots are made of: predictions and targets [N], and the arrays of its `GapReport`."""

    title: str = ""
    objective: Objective | None = None
    outcomes: tuple[np.ndarray, np.ndarray] | None = None
    values: np.ndarray | None = None
    compared: tuple[np.ndarray, np.ndarray] | None = None
    truth: str = ""


class Evaluation(Accuracy, GapSizes, Returns, Errors, Result):
    """What `evaluate` found for one run or policy: a dict of what `eval --json` prints.

    Each key is also an attribute, and what could not be computed is None. The parts below hold the same keys in groups.
    `summary()` gives the text that `eval` prints, and a notebook shows it as a table.
    """

    run: str | None
    algo: str
    learner: str
    irresolution: int
    gamma: float
    device: str
    dataset: str | None
    environment: str | None
    plots: list[str]
    notes: list[str]
    warnings: list[str]
    _drawable = Drawable()  # an attribute, and no key

    @classmethod
    def fields(cls) -> list[str]:
        return [*cls.__annotations__, *super().fields(), *ope.KEYS, *checking.KEYS]

    @property
    def errors(self) -> Errors:
        """The errors of its values on held-out rows, such as `l1`."""
        return Errors(self._only(Errors.fields()))

    @property
    def returns(self) -> Returns:
        """What it earned in the environment, and what the logged episodes did."""
        return Returns(self._only(Returns.fields()))

    @property
    def gaps(self) -> GapSizes:
        """The sizes of its gaps or, for continuous actions, of its shortfalls."""
        return GapSizes(self._only(GapSizes.fields()))

    @property
    def accuracy(self) -> Accuracy:
        """Its scores against the reference, such as `agreement` and `regret`."""
        return Accuracy(self._only(Accuracy.fields()))

    @property
    def validation(self) -> Part:
        """The checks that `validate=True` made."""
        return Part(self._only(checking.KEYS))

    @property
    def off_policy(self) -> Part:
        """The estimates that `ope=True` made."""
        return Part(self._only(ope.KEYS))

    def _only(self, keys: Sequence[str]) -> dict[str, Any]:
        return {key: self[key] for key in keys}

    def blocks(self) -> Iterator[Block]:
        return Evaluations([self]).blocks()

    def to_frame(self) -> "pd.DataFrame":
        """One row, as `Evaluations.to_frame` gives it."""
        return Evaluations([self]).to_frame()


class Evaluations(list[Evaluation]):
    """A list with an `Evaluation` for each run or policy. A notebook shows them side by side."""

    def blocks(self) -> Iterator[Block]:
        yield from side_by_side(self)
        yield from ranking(self)
        yield from remarks(self)

    def summary(self) -> str:
        """The text that `eval` prints."""
        return as_text(self.blocks())

    def to_frame(self) -> "pd.DataFrame":
        """A row for each, and a column for each figure that any has. An interval's two end in `_low` and `_high`."""
        import pandas as pd

        def figures(result: Evaluation) -> Iterator[tuple[str, Any]]:
            for key, value in result.items():
                if key.endswith("_interval"):
                    yield from zip((f"{key}_low", f"{key}_high"), value or (None, None), strict=True)
                elif not isinstance(value, list | tuple):
                    yield key, value

        return pd.json_normalize([dict(figures(result)) for result in self], sep="_").dropna(axis=1, how="all")

    def _repr_html_(self) -> str:
        return as_html(self.blocks())
