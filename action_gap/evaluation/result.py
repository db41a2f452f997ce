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
        """The errors of its values on held-out rows, such as `l1`.

        `l1` and `l2` are the mean absolute and mean squared distance from the `target`, in reward units. `l1_scaled`
        and `l2_scaled` are in the network's own. A run that held nothing out has none.
        """
        return Errors(self._only(Errors.fields()))

    @property
    def returns(self) -> Returns:
        """What it earned in the environment, and what the logged episodes did.

        `return_mean` and `behaviour_return` are undiscounted, with a 95% `return_interval` and `behaviour_interval`.
        `optimal_return` is the oracle's from the same starts. `normalized_score`, with its `normalized_interval`, is
        100 (return - low) / (high - low) for the `reference_returns` of `dataset`, or else the run's.
        """
        return Returns(self._only(Returns.fields()))

    @property
    def gaps(self) -> GapSizes:
        """The sizes of its gaps or, for continuous actions, of its shortfalls.

        Gaps have a `gap_median`, `gap_quantiles` and the `operator` that made them. `kappa` is the standard deviation
        of log10 gap over those that are not 0 (van Seijen et al. 2019).

        `shortfall_median` and `shortfall_quantiles` are of the logged actions, in up to 5,000 rows. `near_best_share`
        of those are within the `tolerance`, and `near_best_width` is the median leeway along each dimension. A critic
        is searched only in the band around the policy's action that holds 95% of the logged ones, and the leeway stops
        there.
        """
        return GapSizes(self._only(GapSizes.fields()))

    @property
    def accuracy(self) -> Accuracy:
        """Its scores against the reference, such as `agreement` and `regret`.

        `truth` names the reference, which had values at `truth_states` states. Only allowed actions count, and a state
        where the policy has no value for one of the truly best two has the worst `gap_error`. A `regression` learns the
        behaviour's gaps, so its gap error is only against another regression or, at gamma 1, the dataset's
        counterfactual columns.

        For continuous actions, `true_shortfall_median` is the reference's, and `shortfall_error` the median of each
        row's error over its true shortfall. Rollouts measure a shortfall from the policy's own action, and neither they
        nor a column can give a regret.

        `oracle_error` scores a grid oracle against a finer one. `rollout_error` has the `standard_error` of a state's
        gap, the same over the median gap as `relative_error`, the `resolved_share` of states whose gap is over twice
        that error, the mean number of `rollouts` and their most `steps`.
        """
        return Accuracy(self._only(Accuracy.fields()))

    @property
    def validation(self) -> Part:
        """The checks that `validate=True` made.

        `check_results` says of each that it "passed", "failed" or is "inconclusive". `validated` is True if
        calibration, score, placebo and values pass, False if one of them fails, and otherwise None. The figures are
        `calibration_slope`, `gap_score`, `placebo_slope`, `history_share`, and `high_value`, which a tenth of logged
        states reach, against `most_earned`. `overlap` has the shares of states in which `every_action`, or only
        `one_action`, had a real chance. A run that held nothing out repeats the checks of its members.
        """
        return Part(self._only(checking.KEYS))

    @property
    def off_policy(self) -> Part:
        """The estimates that `ope=True` made.

        `fqe_value`, `dr_value` and `wpdis_value` are those of fitted Q evaluation, the doubly robust estimate and
        weighted per-decision importance sampling. Their intervals come from resampling clusters, with ten more networks
        for the first. `improvement` and `cautious_improvement` are as in an `Answer`.

        There is no `fqe_value` if `unsupported_visits`, the share of the policy's decisions that lie far from all
        logged ones, is over 5%, or if the last two quarters of the fit disagree, so that `fqe_settled` is False.
        Importance sampling is withheld under 10 `effective_episodes`, or if the `mean_weight` is far from 1.
        """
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
