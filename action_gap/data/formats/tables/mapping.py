"""Which columns play which role: as the user says, by standard names, or as a suggestion."""

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import TableSource, is_text, natural_order
from action_gap.data.import_options import ImportOptions, MappingNeeded
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, UsageError
from action_gap.options import flag_name
from action_gap.spec import listing

# Role to its columns, and each of those to the name that it will have in the dataset.
Roles = dict[str, dict[str, str]]

# A column with one of these names has that role unasked.
_STANDARD = ("reward", "episode", "step", "terminated", "truncated", "action_prob", "action")
_ONE_COLUMN = ("episode", "step", "terminated", "truncated", "done", "action_prob", "outcome", "duration", "time")
# A glob takes only what the roles before it have left.
ROLES = ("reward", "cost", *_ONE_COLUMN, "next_allowed", "allowed", "action", "next_obs", "obs")
_SHOWN = ("obs", "action", "reward", "cost", *_ONE_COLUMN, "next_obs", "allowed", "next_allowed")
NO_COLUMNS, PLACEHOLDER = "none", "COLUMN"
_FEW = 20
_NEXT = re.compile(r"^(next|new)_|_(next|new)(?=_|$)|'$")
# Only ever suggested. The more telling names come first.
_LIKELY_NAMES = {
    "reward": (r"(next\.)?rewards?", "r|rew", "outcome|payoff|profit|revenue|score"),
    "cost": ("costs?",),
    "duration": ("durations?|dt|delta_t|elapsed(_time)?",),
    "episode": (
        "(episode|eps?|traj|trajectory|rollout)(_?(id|index|number))?",
        "(session|stay|game|run)(_?id)?",
        "(patient|user|customer|subject)(_?id)?",
    ),
    "step": (
        "(time_?)?step|(step|transition|frame)_(id|index|number)",
        "t|visit|turn",
        "timestamp|time|datetime|date|day",
    ),
    "terminated": ("terminateds?|terminals?|terminations?|is_terminal|game_over",),
    "truncated": ("truncateds?|truncations?|time_?outs?",),
    "done": (r"(next\.)?dones?|is_done|is_last",),
    "action_prob": ("action_prob|propensity", "(all_)?action_probabilit(y|ies)", "prob|probability|chance"),
    "allowed": (r"(allowed|action_mask|legal_actions?)([_.].+|\d*)", "can_.+"),
    "next_allowed": (r"next_(allowed|action_mask|legal_actions?)([_.].+|\d*)", "next_can_.+"),
    "action": ("actions?|act|a", r"(actions?|act|a)[_.]?\d+", "actions?[_.].+", "dose|treatment|decision|choice|arm"),
}
_LIKELY_OBSERVATION = re.compile(r"(obs|observations?|states?)([_.].*|\d*)|s_?\d+")


def assign_roles(
    source: TableSource, options: ImportOptions, layout: Mapping[str, Sequence[str]], notes: Notes
) -> Roles:
    """`layout` holds the columns that a known layout gives each role. The user's choices come before it."""
    names = list(source.columns)
    wanted = {role: getattr(options, role) for role in ROLES if getattr(options, role) is not None}
    by_key = {match_key(name): name for name in names}
    roles: Roles = {}
    if wanted.get("obs") == NO_COLUMNS and NO_COLUMNS not in by_key:
        wanted["obs"] = ()
    for role, patterns in wanted.items():
        if role not in ("obs", "next_obs"):
            roles[role] = _select(role, patterns, by_key, _taken(roles))
    standard = {role: [by_key[role]] for role in _STANDARD if role in by_key}
    named = {*_taken(roles), *(by_key.get(match_key(p)) for p in _split(wanted.get("obs", ()), by_key))}
    for role, columns in {**standard, **layout}.items():
        overruled = (role == "terminated" and "done" in wanted) or (role == "next_obs" and "obs" in wanted)
        overruled |= role == "done" and "terminated" in wanted
        overruled |= role == "next_allowed" and "allowed" in wanted
        if role not in wanted and not overruled and not named & set(columns):
            roles[role] = {name: name for name in columns}
    if "obs" not in wanted and not layout:
        if not wanted or set(names) - _taken(roles):
            raise MappingNeeded(
                names, _suggestion(source, {role: list(roles[role]) for role in wanted if role in roles})
            )
        roles["obs"] = {}
    for role in ("next_obs", "obs"):
        if role in wanted:
            roles[role] = _select(role, wanted[role], by_key, _taken(roles))
    settled = {*roles, *(["reward"] if {"cost", "outcome"} & set(roles) else [])}
    if missing := [flag_name(role) for role in ("action", "reward") if role not in settled]:
        raise UsageError(f"Say which column is which with {' and '.join(missing)}. There are: {listing(names, 40)}.")
    if "next_obs" in roles:
        roles["next_obs"] = _paired(roles["obs"], roles["next_obs"])
    if "next_allowed" in roles:
        roles["next_allowed"] = _paired(roles.get("allowed", {}), roles["next_allowed"])
    notes.append("Columns: " + "; ".join(f"{r} from {listing(list(roles[r]))}" for r in _SHOWN if roles.get(r)) + ".")
    _note_overlooked([name for name in names if not (layout and name == "duration")], roles, notes)
    return roles


def select_categorical(roles: Roles, options: ImportOptions) -> Collection[str]:
    by_key = {match_key(name): name for name in roles["obs"]}
    return _select("categorical", options.categorical, by_key, ()) if options.categorical else ()


def spelt_out(options: ImportOptions, roles: Roles, categorical: Collection[str]) -> ImportOptions:
    """The options with the columns that each role got, and no pattern or default left to find."""
    chosen = {role: tuple(roles.get(role, ())) or None for role in ROLES} | {"categorical": tuple(categorical) or None}
    chosen["action"] = tuple(roles["action"].values())  # as the user spelt them, which names the dimensions
    named: dict[str, Any] = {role: each[0] if each and role in _ONE_COLUMN else each for role, each in chosen.items()}
    named |= {"obs": named["obs"] or NO_COLUMNS, "ends": options.ends or ("terminated" if options.outcome else None)}
    return replace(options, **named)


def _taken(roles: Roles) -> set[str]:
    return {name for columns in roles.values() for name in columns}


def _split(patterns: str | Sequence[str], by_key: Mapping[str, str]) -> list[str]:
    if not isinstance(patterns, str):
        return list(patterns)
    return [patterns] if match_key(patterns) in by_key else [part for part in patterns.split(",") if part.strip()]


def _select(
    role: str, patterns: str | Sequence[str], by_key: Mapping[str, str], taken: Collection[str]
) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for pattern in _split(patterns, by_key):
        key = match_key(pattern)
        if key in by_key:
            chosen[by_key[key]] = re.sub(r"\s+", "_", pattern.strip())
            continue
        # A struct's name stands for its members.
        found = [n for k, n in by_key.items() if fnmatch.fnmatchcase(k, key) or k.startswith(f"{key}.")]
        found = [name for name in found if name not in taken]
        if not found:
            raise DataError(
                f"There is no column {pattern!r} for {flag_name(role)}. "
                f"The columns are: {listing([repr(name) for name in by_key.values()], 40)}."
            )
        if len({re.sub(r"\d+", "", name) for name in found}) == 1:
            found.sort(key=natural_order)
        chosen |= {name: name for name in found}
    if role in _ONE_COLUMN and len(chosen) > 1:
        raise UsageError(f"{flag_name(role)} takes one column, not {listing(list(chosen))}.")
    return chosen


def _paired(observations: dict[str, str], following: dict[str, str]) -> dict[str, str]:
    """Next observations in the order of the observations: by name where the names tell, else as given."""
    by_stem = {_NEXT.sub("", match_key(name)): name for name in following}
    stems = [match_key(name) for name in observations]
    if len(by_stem) == len(following) and sorted(by_stem) == sorted(stems):
        return {by_stem[stem]: following[by_stem[stem]] for stem in stems}
    return following


def _likely(role: str, names: Sequence[str]) -> list[str]:
    if role == "next_obs":
        keys = set(map(match_key, names))
        return [n for n in names if _NEXT.search(match_key(n)) and _NEXT.sub("", match_key(n)) in keys]
    for pattern in _LIKELY_NAMES.get(role, ()):
        if found := [name for name in names if re.fullmatch(pattern, match_key(name))]:
            return found[:1] if role in (*_ONE_COLUMN, "reward") else found
    return []


def _note_overlooked(names: Sequence[str], roles: Roles, notes: Notes) -> None:
    """A column that says where episodes end, or what order rows are in, should not pass unnoticed as an extra."""
    taken = _taken(roles)
    spare = [name for name in names if name not in taken]
    settled = {*roles, *(["done"] if "terminated" in roles else []), *(["terminated"] if "done" in roles else [])}
    for role in (
        "episode",
        "step",
        "terminated",
        "truncated",
        "done",
        "next_obs",
        *([] if "time" in roles else ["duration"]),
    ):
        found = _likely(role, [*spare, *roles["obs"]] if role == "next_obs" else spare)
        if role not in settled and found:
            notes.caution(f"{listing(found)} was not used. If it should be, pass it as {flag_name(role)}.")


def _suggestion(source: TableSource, given: Mapping[str, list[str]]) -> dict[str, str]:
    """A column that has a `given` role, or is named like the outcome of an action, is never made a feature."""
    # True values are for judging a policy, which must not see them.
    spare, found = [name for name in source.columns if not match_key(name).startswith("true_q")], {}
    spare = [name for name in spare if not any(name in columns for columns in given.values())]
    for role in ROLES[:-1]:
        found[role] = given.get(role) or _likely(role, spare)
        spare = [name for name in spare if name not in found[role]]
    if not found["allowed"]:
        found["next_allowed"] = []
    if found["terminated"]:
        found["done"] = []
    stems = {_NEXT.sub("", match_key(name)) for name in found["next_obs"]}
    found["obs"] = (
        [name for name in spare if match_key(name) in stems]
        or [name for name in spare if _LIKELY_OBSERVATION.fullmatch(match_key(name))]
        or [name for name in spare if not name.startswith("column_") and Cells(source, name).seems_numeric()]
    )
    if not found["obs"]:
        found["obs"] = [
            name for name in spare if is_text(column := source.columns[name]) and 1 < len(column.unique()) <= _FEW
        ]
    found["categorical"] = [name for name in found["obs"] if not Cells(source, name).seems_numeric()]
    if "reward" in given or "outcome" in given or ("cost" in given and "reward" not in map(match_key, found["reward"])):
        found |= {role: given.get(role, []) for role in ("reward", "cost")}
    elif found["reward"] and "cost" not in given:  # the reward may count it already
        found["cost"] = []
    blanks = {"obs": NO_COLUMNS, "action": PLACEHOLDER} | (
        {} if found["cost"] or found["outcome"] else {"reward": PLACEHOLDER}
    )
    return {
        role: _pattern(found[role], list(source.columns)) or blanks[role]
        for role in (*_SHOWN, "categorical")
        if found[role] or role in blanks
    }


def _pattern(chosen: Sequence[str], names: Sequence[str]) -> str:
    stem = re.sub(r"\d+$", "", chosen[0]) if chosen else ""
    if len(chosen) > 3 and re.fullmatch(r"[\w.]+", stem):
        same_stem = [name for name in names if match_key(name).startswith(match_key(stem))]
        if same_stem == list(chosen):
            return f"{stem}*"
    # A comma would split the name, and a control character would not survive copying.
    return ",".join("".join(c if c.isprintable() and c != "," else "?" for c in name) for name in chosen)
