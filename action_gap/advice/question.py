"""What `gaps` was asked, and of which logs. All that can be refused is refused here, before anything is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from action_gap.advice.naming import Names, label_text
from action_gap.advice.with_members import learner_for_size
from action_gap.data.dataset import opened
from action_gap.data.decisions import with_offered_arms
from action_gap.data.formats.screening import trust_note
from action_gap.data.memory import Memory
from action_gap.data.stages import refuse_unmarked_schedule
from action_gap.data.stated_chances import StatedChances
from action_gap.ensemble.plan import refuse_members, too_few_clusters
from action_gap.errors import DataError, UsageError
from action_gap.files import PathLike
from action_gap.offline.configs import FitConfig
from action_gap.options import Rule, anything, plain_json
from action_gap.runs import sources
from action_gap.runs.alignment import decision_windows
from action_gap.runs.sources import DatasetSource
from action_gap.training.choices import learner_and_config
from action_gap.training.preparation import Prepared, prepare

_USUAL_MEMBERS = 8
# It takes any discrete log and does not stream, so it serves to read the rows.
_ANY_LEARNER = "trees"


def _budget_pair(given: Any) -> tuple[Any, float] | None:
    """From "LABEL=SHARE", a pair, or a dict of one label. None if it is none of those."""
    try:
        pair = given.rsplit("=", 1) if isinstance(given, str) else given
        label, share = next(iter(pair.items())) if isinstance(pair, Mapping) and len(pair) == 1 else pair
        share = float(share[:-1]) / 100 if isinstance(share, str) and share.endswith("%") else float(share)
    except (TypeError, ValueError):
        return None
    return (label, share) if 0 < share <= 1 else None


LABEL = anything("LABEL")
BUDGET = Rule(
    str, lambda given: _budget_pair(given) is not None, "a label and a share above 0, as in coach=0.2", "LABEL=SHARE"
)


@dataclass(frozen=True)
class Question:
    """`fits` has a config and its rows for each irresolution. `budget` is the action, its baseline, and its share."""

    algo: str
    fits: list[tuple[FitConfig, Prepared]]
    level: float
    versus: int
    compare: str | None
    budget: tuple[int, int, float] | None
    warnings: list[str]

    @classmethod
    def of(
        cls,
        dataset: PathLike | Memory | None,
        options: dict[str, Any],
        *,
        learner: tuple[str | None, int | None],
        irresolution: int | Sequence[int] | None,
        held_out: tuple[PathLike | Memory | None, float | None],
        gigabytes: float,
        asked: dict[str, Any],
    ) -> Self:
        data = opened(sources.only_training_set() if dataset is None else dataset)
        if data.spec.picture:
            raise DataError(
                "gaps words its findings in features, and this dataset has pictures. For each state's gap and its "
                "interval, use `actiongap fit --members 8`, and then `actiongap predict`."
            )
        (algo, members), (eval_dataset, holdout) = learner, held_out
        config = learner_and_config(data, algo or "auto", options)[1]  # a wrong name fails before the rows are read
        if not config.bins:
            data.spec.discrete_actions("gaps")
        has_sibling = not isinstance(data, Memory) and sources.eval_sibling(data.path)
        if eval_dataset is None and holdout is None and not has_sibling:
            holdout = 0

        def prepared(name: str, config: FitConfig) -> Prepared:
            found = prepare(data, name, config, eval_dataset, holdout, gigabytes, staged=True)
            return replace(found, traced=found.traced | {"train": with_offered_arms(found.traced["train"])})

        logs = prepared(_ANY_LEARNER, config)
        refuse_unmarked_schedule(logs.source.memory)
        _refuse_contradicted_chances(logs.source.memory)
        rows, holds = logs.traced["train"], sorted(set(np.atleast_1d(irresolution or config.irresolution).tolist()))
        needs_members = len(holds) > 1 or not decision_windows(rows, holds[0], config.gamma, config.mixed)
        algo = algo or ("auto" if members or needs_members else learner_for_size(rows, config.gamma))
        lacking = algo and too_few_clusters(rows)
        if not algo or lacking:
            algo, config = "auto", replace(config, irresolution=rows.irresolution if needs_members else holds[0])
            fits = [(config, logs)]
        else:
            algo, config = learner_and_config(data, algo, options | {"members": members or _USUAL_MEMBERS})
            fits = [(each := replace(config, irresolution=hold), prepared(algo, each)) for hold in holds]
            for each, its_rows in fits:
                refuse_members(its_rows, each)
        instead = f", so every figure is for an irresolution of {rows.irresolution}" * needs_members
        warnings = [f"No members were fitted{instead}. {lacking}"] if lacking else []
        return cls(algo, fits, asked["level"], *_actions_asked(rows, asked), warnings)

    @property
    def has_members(self) -> bool:
        return bool(self.fits[0][0].members)

    @property
    def gamma(self) -> float:
        return self.fits[0][0].gamma

    @property
    def source(self) -> DatasetSource:
        return self.fits[0][1].source

    @property
    def units(self) -> str:
        """The word for the groups of rows that are independent."""
        logs = self.source.memory
        return "clusters" if logs.metadata.cluster else "episodes" if logs.steps.any() else "rows"

    @property
    def paths(self) -> list[Any]:
        held_out = self.fits[0][1].held_out
        return [self.source.path, held_out and held_out.path]

    @property
    def hashes(self) -> dict[str, Any]:
        held_out = self.fits[0][1].held_out
        return {"dataset": self.source.hash, "held-out set": held_out and held_out.hash}

    @property
    def identity(self) -> dict[str, Any]:
        """What a resumed run must be asked again."""
        settings = {name: value for name, value in self.fits[0][0].to_json().items() if name != "irresolution"}
        labels = [label_text(each) for each in Names(self.fits[0][1].traced["train"]).actions]
        budget = self.budget and f"{labels[self.budget[0]]}={self.budget[2]}"
        asked = {"level": self.level, "versus": labels[self.versus], "compare": self.compare, "budget": budget}
        holds = [config.irresolution for config, _ in self.fits]
        return plain_json({"algo": self.algo, **settings, **asked, "irresolutions": holds, **self.hashes})


def _refuse_contradicted_chances(logs: Memory) -> None:
    """As `import` does, which logs that were built from arrays never went through."""
    if logs.irresolution > logs.metadata.hold or trust_note("action_prob") in logs.metadata.notes:
        return
    chances = StatedChances()
    chances.add(logs._columns, logs.spec)
    if found := chances.found():
        raise DataError(f"Column action_prob {found.message} Correct it, or leave it out to have it estimated.")


def _actions_asked(rows: Memory, asked: dict[str, Any]) -> tuple[int, str | None, tuple[int, int, float] | None]:
    names, by_count = Names(rows), np.argsort(-np.bincount(rows.actions, minlength=2), kind="stable").tolist()
    versus = by_count[0] if asked["versus"] is None else names.action_named(asked["versus"], "--versus")
    if asked["compare"] is not None:
        names.actions_in(asked["compare"])
    if not (pair := _budget_pair(asked["budget"])):
        return versus, asked["compare"], None
    scarce = names.action_named(pair[0], "--budget")
    if asked["versus"] is not None and scarce == versus:
        raise UsageError(f"--budget and --versus both name {label_text(pair[0])}. The others must get another action.")
    otherwise = versus if versus != scarce else by_count[1]
    return versus, asked["compare"], (scarce, otherwise, pair[1])
