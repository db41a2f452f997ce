"""Stopping an import whose rows would mislead a learner. The verdict is on the whole source, however it was cut up."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from action_gap.data.columns import action_names, observation_names
from action_gap.data.formats.copies import copies
from action_gap.data.formats.endings import Endings
from action_gap.data.formats.log import Converted
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.stated_chances import StatedChances
from action_gap.data.wild_values import WildValues
from action_gap.spec import Spec, listing

# A feature that float32 rounds to fewer values than this over its whole range has lost too much, unless what it
# lost is so small that it may be a constant's own rounding error.
_FEWEST_LEVELS, _NOISE = 30, 0.01


def trust_note(column: str) -> str:
    """By this note, `check` knows that the user has vouched for a column of the dataset."""
    return f"The values of {column} are kept as logged, as --trust says."


class Screening:
    """An import's `Notes` hold one, and judge it when they are finished."""

    def __init__(self) -> None:
        self._endings, self._wild, self._chances = Endings(), WildValues(), StatedChances()
        self._gaps = Endings()
        self._copies: dict[str, str] | None = None
        # The lowest and highest value of each feature that every piece has blurred.
        self._blurred: dict[str, tuple[float, float]] | None = None
        self._sources: dict[str, list[str]] = {}
        self._options, self._lacks_limit = ImportOptions(), False

    def add(
        self,
        rows: Converted,
        spec: Spec,
        options: ImportOptions,
        sources: Mapping[str, str],
        blurred: Sequence[str] = (),
    ) -> None:
        """The actions are as stored. `sources` has the table's column for each feature, where those differ."""
        columns, names = rows.columns, [sources.get(name, name) for name in observation_names(spec) if spec.features]
        self._options, self._lacks_limit = options, rows.lacks_limit
        self._sources |= {name: [column] for name, column in sources.items()}
        self._sources["reward"] = _listed(options.reward) + _listed(options.cost) + _listed(options.outcome)
        self._sources["action_prob"] = _listed(options.action_prob)
        self._sources |= dict.fromkeys(action_names(spec), _listed(options.action))
        self._endings.add(columns, spec, names, rows.unflagged)
        if options.step:
            self._gaps.add_gaps(columns, spec)
        if not options.like:  # a few later rows may span little of a feature's range
            self._add_blurred(
                {f"obs_{name}": columns.observation[:, spec.feature_names.index(name)] for name in blurred}
            )
        self._wild.add(columns, spec, lambda name, row: rows.where(row, name == "reward"))
        self._chances.add(columns, spec)
        known_before = {*_listed(options.allowed), *_listed(options.step), *_listed(options.time)}
        if names and (found := copies(columns, spec, names, known_before)) is not None:
            self._copies = found if self._copies is None else dict(found.items() & self._copies.items())

    def _add_blurred(self, features: Mapping[str, np.ndarray]) -> None:
        """A piece's values of the features that float32 blurs, by their names in the dataset."""
        earlier = dict.fromkeys(features, (np.inf, -np.inf)) if self._blurred is None else self._blurred
        self._blurred = {
            name: (min(low, features[name].min()), max(high, features[name].max()))
            for name, (low, high) in earlier.items()
            if name in features
        }

    def judge(self, notes: Notes) -> None:
        for column, (low, high) in (self._blurred or {}).items():
            rounding = np.spacing(np.float32(max(abs(low), abs(high))))
            if rounding > max((high - low) / _FEWEST_LEVELS, _NOISE) and (names := self._doubted(column, notes)):
                raise ChoiceNeeded(
                    f"Features are stored as float32, which would round {listing(names)} to steps of {rounding:.3g} "
                    "and lose most of its differences. Subtract an offset from it or, if it is a code, name it in "
                    "--categorical.",
                    {"those differences do not matter": self._options.trusting(names)},
                )
        copied = {name: role for name, role in sorted((self._copies or {}).items()) if not self._options.trusts([name])}
        if copied:
            roles, names = " or the ".join(sorted(set(copied.values()))), list(copied)
            raise ChoiceNeeded(
                f"The feature{'s' * (len(names) > 1)} {listing(names)} only restate{'s' * (len(names) == 1)} the "
                f"{roles} of the same row, which cannot be known before the action. Leave that out of the features.",
                {"it really was known before the action": self._options.trusting(names)},
            )
        for column, wild in self._wild.found().items():
            if names := self._doubted(column, notes):
                count = f" There are {len(wild.rows)} such rows." * (len(wild.rows) > 1)
                raise ChoiceNeeded(
                    f"Column {listing(names)} has a wild value at {wild.place}: {wild.message}{count} "
                    "Correct it, or remove the row.",
                    {"the value is real": self._options.trusting(names)},
                )
        if (found := self._chances.found()) and (names := self._doubted("action_prob", notes)):
            readings: dict[str, dict[str, Any]] = {}
            if found.treatment is not None and self._options.action_prob and self._options.prob_of is None:
                readings[f"it is the chance of action {found.treatment} on every row"] = {"prob_of": found.treatment}
            readings["it is right, and rows were left out by their action or reward"] = self._options.trusting(names)
            advice = "Correct it, with 1 wherever there was no choice. Without it, the chances are estimated."
            raise ChoiceNeeded(f"Column {names[0]} {found.message} {advice}", readings)
        if (step := self._options.step) and (cause := self._gaps.gaps_depend_on()) and not self._options.trusts([step]):
            raise ChoiceNeeded(
                f"Where {step} skips a step depends on the {cause} before it. Taken as followed by missing rows, those "
                "rows would be left out of Bellman targets.",
                {
                    "each row is the next decision, however long the wait": {"ignore_gaps": True},
                    "the wait should be discounted": {"time": step},
                    "rows really are missing, and cannot be had": self._options.trusting([step]),
                },
            )
        if self._lacks_limit:
            self._endings.refuse_done_at_limit()
        self._endings.judge(self._options, notes)

    def _doubted(self, column: str, notes: Notes) -> list[str]:
        """The user's names for a column of the dataset, unless they are trusted."""
        names = self._sources.get(column) or [column]
        if self._options.trusts(names):
            notes.append(trust_note(column))
            return []
        return names


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
