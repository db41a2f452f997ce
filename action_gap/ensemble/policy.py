"""The policy that members make up."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from action_gap.documents import typed
from action_gap.ensemble.cautious import Advised, CautiousPolicy
from action_gap.ensemble.verdicts import DECIDED, Evidence, GapIntervals, MemberValues
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.half_samples import mean_values
from action_gap.inference.rules import Rule, advised
from action_gap.inference.value_model import ValueModel
from action_gap.options import LEVEL
from action_gap.policy import ValuePolicy
from action_gap.runs.storage import read_arrays, read_part, write_policy
from action_gap.spec import Spec

_LIST, _WHOLE, _FINDINGS, _MODEL = "members.json", "whole", "findings.json", "values_{}.npz"
_CELLS_AT_ONCE = 4_000_000


class MembersPolicy(ValuePolicy):
    """A policy that says how sure it is of each gap. `fit` and `learn` make one if they are given `members`.

    Its values are the mean of its members', each of which was fitted to half of the episodes. A table is fitted once
    more to all of them instead. One that `gaps` made also has that run's findings, and if the logs were small, it has
    no members.

    Attributes:
        members: The members, as value policies.
    """

    kind = "members"

    def __init__(
        self,
        spec: Spec,
        irresolution: int,
        members: Sequence[ValuePolicy],
        evidence: Evidence,
        whole: ValuePolicy | None = None,
    ) -> None:
        self.spec, self.irresolution, self.members = spec, irresolution, list(members)
        self._evidence, self._whole = evidence, whole
        self._findings: list[Rule] = []
        self.device = getattr(members[0], "device", "/CPU:0") if members else "/CPU:0"

    def gap_intervals(self, observations: Any, allowed: Any = None, *, level: float = 0.95) -> GapIntervals:
        """An interval for the gap at each state, and a verdict on whether the best action is known.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            allowed: A flag for each action, either [B, A] or one row [A] for all observations.
            level: The confidence. About that share of intervals hold the true gap, and at least that share of decided
                states have the right action.
        """
        (features, masks, unknown), level = self._read(observations, allowed), LEVEL.check("--level", level)
        parts = [
            vars(self._evidence.judge(self.spec, states, mask, self._member_values(states, mask), level))
            for states, mask in self._batches(features, masks)
        ]
        return GapIntervals(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]}).without(
            unknown
        )

    def cautious(self, level: float = 0.95, *, seed: int = 0) -> CautiousPolicy:
        """The policy that departs from the logged behaviour only where the verdict is "decided" or a finding applies.

        Args:
            level: The confidence of the verdicts. Findings keep that of their run.
            seed: The seed of its draws from the estimated behaviour.
        """
        return CautiousPolicy(self, LEVEL.check("--level", level), seed)

    def _advice(
        self, features: np.ndarray, allowed: np.ndarray | None, level: float, found: GapIntervals | None = None
    ) -> Advised:
        """A finding speaks for a group. Members that can decide speak for one state, so they may overrule it there."""
        evidence, finding = self._evidence, np.full(len(features), -1)
        found = (found or self.gap_intervals(features, allowed, level=level)) if evidence.rules.decides(level) else None
        if self._findings:
            is_open = evidence.tried(self.spec, features, allowed)
            is_open &= evidence.favoured(features, allowed, found.values) if found else True
            finding = advised(self._findings, features, is_open)
        action = np.array([*(rule.action for rule in self._findings), -1])[finding]
        if found:
            is_overruled = (found.verdict == DECIDED) & (found.best != action)
            action, finding = np.where(is_overruled, found.best, action), np.where(is_overruled, -1, finding)
        return Advised(action, finding + 1)

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self._allowed_values(features, None)

    def _allowed_values(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return np.concatenate([self._member_values(*batch).values for batch in self._batches(features, allowed)])

    def _batches(self, features: np.ndarray, allowed: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray | None]]:
        size = max(_CELLS_AT_ONCE // (max(len(self.members), 1) * self.spec.discrete_actions("").count), 1)
        allowed = self._evidence.offered(features, allowed)
        batches = [slice(first, first + size) for first in range(0, max(len(features), 1), size)]
        return [(features[rows], None if allowed is None else allowed[rows]) for rows in batches]

    def _member_values(self, features: np.ndarray, allowed: np.ndarray | None) -> MemberValues:
        kept = self._kept(features, allowed)
        found = self._member_values_among(features, kept)
        # Support only narrows a choice: it gives way where none of its actions has a value.
        if kept is not allowed and kept is not None and (stuck := np.isneginf(found.values).all(axis=1)).any():
            kept[stuck] = True if allowed is None else allowed[stuck]
            found = self._member_values_among(features, kept)
        return found

    def _member_values_among(self, features: np.ndarray, mask: np.ndarray | None) -> MemberValues:
        views = [view_of(member, features, mask) for member in self.members]
        return joined(views, view_of(self._whole, features, mask) if self._whole else None)

    def save(self, folder: Path) -> None:
        parts = {f"{number}": member for number, member in enumerate(self.members)}
        parts |= {_WHOLE: self._whole} if self._whole else {}
        for name in parts:
            (folder / "members" / name).mkdir(parents=True)
        kinds = {name: write_policy(part, folder / "members" / name) for name, part in parts.items()}
        (folder / _LIST).write_text(json.dumps(kinds, indent=2) + "\n")
        (folder / _FINDINGS).write_text(json.dumps(self._findings) + "\n")
        self._evidence.save(folder)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        kinds = typed(dict[str, str], json.loads((folder / _LIST).read_bytes()))

        def part(name: str) -> Any:
            return read_part(folder / "members" / name, kinds[name], spec, irresolution)

        members = [part(f"{number}") for number in range(len(kinds) - (_WHOLE in kinds))]
        policy = cls(
            spec, irresolution, members, Evidence.load(folder, spec), part(_WHOLE) if _WHOLE in kinds else None
        )
        if (folder / _FINDINGS).exists():
            policy._findings = typed(list[Rule], json.loads((folder / _FINDINGS).read_bytes()))
        return policy


class NeuralMembersPolicy(MembersPolicy):
    kind, neural = "neural-members", True


class FindingsPolicy(MembersPolicy):
    """For logs too small to judge state by state. It has one model of the values, or one for each stage."""

    kind = "findings"
    _models: list[ValueModel]

    def _member_values_among(self, features: np.ndarray, mask: np.ndarray | None) -> MemberValues:
        schedule, values = self._evidence.schedule, np.empty((len(features), len(self._evidence.cuts)))
        stages = schedule.stages(features) if schedule and len(self._models) > 1 else np.zeros(len(features))
        for stage, model in enumerate(self._models):
            values[stages == stage] = model.values(features[stages == stage])
        values = np.where(self._evidence.behaviour.within > 0, values, -np.inf)
        values = values if mask is None else np.where(mask, values, -np.inf)
        return MemberValues(values, values[None])

    def save(self, folder: Path) -> None:
        super().save(folder)
        for number, model in enumerate(self._models):
            np.savez_compressed(folder / _MODEL.format(number), **model.arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        policy = super().load(folder, spec, irresolution)
        schedule, kinds = policy._evidence.schedule, FeatureKinds.of(spec)
        count = len(schedule.marks) if schedule and (folder / _MODEL.format(1)).exists() else 1
        policy._models = [ValueModel.from_arrays(kinds, read_arrays(folder / _MODEL.format(n))) for n in range(count)]
        return policy


class NoMembersPolicy(MembersPolicy):
    """For logs that can show no gap. No action has a value, and it repeats the likeliest logged one."""

    kind = "no-members"

    def _member_values_among(self, features: np.ndarray, mask: np.ndarray | None) -> MemberValues:
        nothing = np.full((len(features), self.spec.discrete_actions("").count), -np.inf)
        return MemberValues(nothing, nothing[None])

    def choose(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        return self._evidence.chances(features, allowed).argmax(axis=1)

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self.choose(features)


def view_of(policy: ValuePolicy, features: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """One fit's values [1, B, A], followed by the layers of its `_unshrunk` if it has any."""
    values, unshrunk = np.asarray(policy.q_values(features, mask), np.float64)[None], policy._unshrunk(features)
    return values if unshrunk is None else np.concatenate([values, unshrunk])


def joined(views: Sequence[np.ndarray], whole: np.ndarray | None) -> MemberValues:
    """From each member's `view_of` the same states, and that of a table which was fitted to all episodes."""
    if whole is None:
        members = np.stack([view[0] for view in views])
        return MemberValues(mean_values(members), members)
    return MemberValues(whole[0], np.stack([view[1] for view in views]), whole[1:])
