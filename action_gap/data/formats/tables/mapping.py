"""Which columns play which role: as the user says, by standard names, or as a suggestion."""

import fnmatch
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import TableSource, natural_order
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, UsageError
from action_gap.spec import listing
from action_gap.wording import flag_name

# Role to its columns, and each of those to the name that it will have in the dataset.
Roles = dict[str, dict[str, str]]

# A column with one of these names has that role unasked.
_STANDARD = ("reward", "episode", "step", "terminated", "truncated", "action_prob", "action")
_ONE_COLUMN = (
    "episode", "step", "terminated", "truncated", "done", "action_prob", "outcome", "duration", "time",
    "cluster", "count",
)  # fmt: skip
# A glob takes only what the roles before it have left.
ROLES = ("reward", "cost", *_ONE_COLUMN, "next_allowed", "allowed", "action", "next_obs", "obs")
SHOWN = ("obs", "action", "reward", "cost", *_ONE_COLUMN, "next_obs", "allowed", "next_allowed")
NO_COLUMNS, PLACEHOLDER = "none", "COLUMN"
NEXT = re.compile(r"^(next|new)_|_(next|new)(?=_|$)|'$")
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
        "t|visit|turn|decision_point",
        "timestamp|time|datetime|date|day",
    ),
    "terminated": ("terminateds?|terminals?|terminations?|is_terminal|game_over",),
    "truncated": ("truncateds?|truncations?|time_?outs?",),
    "done": (r"(next\.)?dones?|is_done|is_last",),
    "action_prob": ("action_prob|propensity", "(all_)?action_probabilit(y|ies)", "(rand_)?prob|probability|chance"),
    "allowed": (r"(allowed|action_mask|legal_actions?)([_.].+|\d*)", "can_.+", "avail"),
    "next_allowed": (r"next_(allowed|action_mask|legal_actions?)([_.].+|\d*)", "next_can_.+"),
    "action": (
        "actions?|act|a",
        r"(actions?|act|a|treatment|trt|arm)[_.]?\d+",
        "actions?[_.].+",
        "dose|treat(ment|ed)?|trt|intervention|decision|choice|arm",
    ),
}
# Roles that one column may have together: a clock that is also a feature, a trait that stays as it is, a success that
# pays and ends the episode, a wait that is chosen or costs, or a site that is a feature as well as the cluster.
_MAY_SHARE = (
    {"step", "time", "obs"}, {"obs", "next_obs", "allowed", "next_allowed"}, {"action", "duration"},
    *({"cluster", other} for other in ("obs", "next_obs", "episode", "step", "time")),
    *({paid, other} for paid in ("reward", "cost", "outcome") for other in ("terminated", "done", "duration")),
)  # fmt: skip


def wanted_names(options: ImportOptions) -> tuple[str, ...]:
    """The names and globs that the options give, and the names that have a role unasked."""
    given = [*(getattr(options, role) or () for role in ROLES), *(part for stage in options.stages for part in stage)]
    return (*(name for patterns in given for name in _split(patterns, {})), *_STANDARD)


def given_roles(source: TableSource, options: ImportOptions) -> Roles:
    """Those that the options name, but for the observations, which take what is left."""
    by_key = {match_key(name): name for name in source.columns}
    roles: Roles = {}
    for role in ROLES[:-2]:
        if (patterns := getattr(options, role)) is not None and (role, patterns) != ("cluster", NO_COLUMNS):
            roles[role] = _select(
                role, patterns, by_key, _taken(roles), len(options.stages) if role == "action_prob" else 0
            )
    if options.stage:
        actions = [_select("stage", [action], by_key, (), 1) for _, action in options.stages]
        roles["action"] = {name: spelt for each in actions for name, spelt in each.items()}
        if len(roles["action"]) < len(actions):
            raise UsageError("Two stages have the same action's column. Give each --stage its own.")
    return roles


def stage_columns(source: TableSource, roles: Roles, options: ImportOptions) -> list[dict[str, str]]:
    """The columns that become known before each decision, without the earlier actions, which always do."""
    by_key, stages = {match_key(name): name for name in source.columns}, []
    taken, known = _taken({role: each for role, each in roles.items() if role != "obs"}), set[str]()
    for (patterns, _), action in zip(options.stages, roles["action"], strict=True):
        is_empty = patterns in ("", NO_COLUMNS) and patterns not in by_key
        chosen = {} if is_empty else _select("stage", patterns, by_key, taken)
        stages.append({name: spelt for name, spelt in chosen.items() if name not in known})
        known |= {*chosen, action}
    return stages


def lacks_features(source: TableSource, options: ImportOptions) -> bool:
    """Whether the options leave it open which columns are the observations."""
    return options.obs is None and not set(source.columns) <= _taken(_with_standard(source, options, {}))


def _with_standard(source: TableSource, options: ImportOptions, layout: Mapping[str, Sequence[str]]) -> Roles:
    by_key, roles = {match_key(name): name for name in source.columns}, given_roles(source, options)
    wanted = {role for role in ROLES if getattr(options, role) is not None}
    standard = {role: [by_key[role]] for role in _STANDARD if role in by_key}
    if options.stage:
        roles["obs"] = {name: spelt for each in stage_columns(source, roles, options) for name, spelt in each.items()}
        standard, layout = {role: standard[role] for role in ("reward",) if role in standard}, {}
    named = {*_taken(roles), *(by_key.get(match_key(p)) for p in _split(options.obs or (), by_key))}
    for role, columns in {**standard, **layout}.items():
        overruled = (role == "terminated" and "done" in wanted) or (role == "next_obs" and "obs" in wanted)
        overruled |= role == "done" and "terminated" in wanted
        overruled |= role == "next_allowed" and "allowed" in wanted
        if role not in wanted and not overruled and not named & set(columns):
            roles[role] = {name: name for name in columns}
    return roles


def assign_roles(
    source: TableSource, options: ImportOptions, layout: Mapping[str, Sequence[str]], notes: Notes
) -> Roles:
    """`layout` holds the columns that a known layout gives each role. The user's choices come before it."""
    names, by_key = list(source.columns), {match_key(name): name for name in source.columns}
    roles = _with_standard(source, options, layout)
    roles.setdefault("obs", {})
    for role in ("next_obs", "obs"):
        patterns = getattr(options, role)
        if patterns is not None and not (role == "obs" and patterns == NO_COLUMNS and NO_COLUMNS not in by_key):
            roles[role] = _select(role, patterns, by_key, _taken(roles))
    _refuse_shared(roles, options)
    settled = {*roles, *(["reward"] if {"cost", "outcome"} & set(roles) else [])}
    if missing := [flag_name(role) for role in ("action", "reward") if role not in settled]:
        if twice := [name for name in roles["obs"] if flag_name(match_key(name)) in missing]:
            raise UsageError(f"Column {twice[0]} is in --obs. Leave it out there, or give another as {missing[0]}.")
        raise UsageError(f"Say which column is which with {' and '.join(missing)}. There are: {listing(names, 40)}.")
    if options.prob_of is not None and "action_prob" not in roles:
        raise UsageError("--prob-of needs --action-prob, the column that holds that action's chance.")
    if "next_obs" in roles:
        roles["next_obs"] = _paired(roles["obs"], roles["next_obs"])
    if "next_allowed" in roles:
        roles["next_allowed"] = _paired(roles.get("allowed", {}), roles["next_allowed"])
    notes.append("Columns: " + "; ".join(f"{r} from {listing(list(roles[r]))}" for r in SHOWN if roles.get(r)) + ".")
    if not options.stage:
        _note_overlooked(source, roles, options, bool(layout), notes)
    return roles


def select_categorical(source: TableSource, roles: Roles, options: ImportOptions) -> list[str]:
    """Those that are named, and those in which every value has a label. An earlier stage's action always is."""
    by_key = {match_key(name): name for name in (*roles["obs"], *(roles["action"] if options.stage else ()))}
    named = _select("categorical", options.categorical, by_key, ()) if options.categorical else {}
    labelled = [name for name, each in source.value_labels.items() if each.complete and not options.trusts([name])]
    return [name for name in dict.fromkeys([*named, *labelled]) if name in roles["obs"]]


def spelt_out(options: ImportOptions, roles: Roles, categorical: Collection[str]) -> ImportOptions:
    """The options with the columns that each role got, and no pattern or default left to find."""
    chosen = {role: tuple(roles.get(role, ())) or None for role in ROLES} | {"categorical": tuple(categorical) or None}
    chosen["action"] = tuple(roles["action"].values())  # as the user spelt them, which names the dimensions
    named: dict[str, Any] = {role: each[0] if each and role in _ONE_COLUMN else each for role, each in chosen.items()}
    after_outcome = ("terminated" if "truncated" in roles else "all-terminated") if options.outcome else None
    named |= {"obs": named["obs"] or NO_COLUMNS, "ends": options.ends or after_outcome}
    if options.stage:  # which names its own columns, and ends its own episodes
        named = {role: each for role, each in named.items() if role not in ("obs", "action", "action_prob", "ends")}
    named["cluster"] = named["cluster"] or options.cluster
    return replace(options, **named)


def _taken(roles: Roles) -> set[str]:
    return {name for columns in roles.values() for name in columns}


def _split(patterns: str | Sequence[str], by_key: Mapping[str, str]) -> list[str]:
    if not isinstance(patterns, str):
        return list(patterns)
    return [patterns] if match_key(patterns) in by_key else [part for part in patterns.split(",") if part.strip()]


def _select(
    role: str, patterns: str | Sequence[str], by_key: Mapping[str, str], taken: Collection[str], count: int = 0
) -> dict[str, str]:
    """`count` is how many columns there must be, if the role does not tell."""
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
    if (count := count or role in _ONE_COLUMN) and len(chosen) != count:
        wanted = "one column" if count == 1 else "a column for each stage"
        raise UsageError(f"{flag_name(role)} takes {wanted}, not {listing(list(chosen))}.")
    return chosen


def _paired(observations: dict[str, str], following: dict[str, str]) -> dict[str, str]:
    """Next observations in the order of the observations: by name where the names tell, else as given."""
    by_stem = {NEXT.sub("", match_key(name)): name for name in following}
    stems = [match_key(name) for name in observations]
    if len(by_stem) == len(following) and sorted(by_stem) == sorted(stems):
        return {by_stem[stem]: following[by_stem[stem]] for stem in stems}
    return following


def likely(role: str, names: Sequence[str]) -> list[str]:
    if role == "next_obs":
        keys = set(map(match_key, names))
        return [n for n in names if NEXT.search(match_key(n)) and NEXT.sub("", match_key(n)) in keys]
    for pattern in _LIKELY_NAMES.get(role, ()):
        if found := [name for name in names if re.fullmatch(pattern, match_key(name))]:
            return found[:1] if role in (*_ONE_COLUMN, "reward") else found
    return []


def _refuse_shared(roles: Roles, options: ImportOptions) -> None:
    may_share = [*_MAY_SHARE, *([{"obs", "reward"}, {"obs", "cost"}] if options.pays_late else [])]
    may_share += [{"obs", "action"}] if options.shift_actions else []
    may_share += [{"action", "cost"}] if "reward" in roles or "outcome" in roles else []
    for (first, columns), (second, others) in itertools.combinations(roles.items(), 2):
        shared, pair = [name for name in columns if name in others], {first, second}
        if shared and not any(pair <= each for each in may_share):
            advice = "Give it one role."
            if "obs" in pair and pair & {"action", "reward", "cost", "outcome"}:
                advice = "A feature must be known before the action, so leave it out of --obs."
            if "obs" in pair and pair & {"reward", "cost"}:
                advice += " If it is a state, and an action earns its next value, pass --shift-rewards."
            if options.stage and "obs" in pair:
                raise UsageError(
                    f"Column {shared[0]} is among the features of a --stage, and is also the {min(pair - {'obs'})}. "
                    "A feature must be known before that stage's action, so leave it out there."
                )
            raise UsageError(f"Column {shared[0]} is both {flag_name(first)} and {flag_name(second)}. {advice}")


def _note_overlooked(source: TableSource, roles: Roles, options: ImportOptions, is_known: bool, notes: Notes) -> None:
    """A column that says where episodes end should not pass unnoticed as an extra. `is_known` is for a layout."""
    taken = _taken(roles)
    spare = [name for name in source.columns if name not in taken and not (is_known and name == "duration")]
    settled = {*roles, *(["done"] if "terminated" in roles else []), *(["terminated"] if "done" in roles else [])}
    settled |= {"duration"} if "time" in roles else set()
    is_open = not (is_known or options.ends or options.outcome or options.horizon == 1)
    for role in ("terminated", "truncated", "done", "next_obs", "duration"):
        found = likely(role, [*spare, *roles["obs"]] if role == "next_obs" else spare)
        if role in settled or not found:
            continue
        if is_open and role in ("terminated", "done") and _marks_real_ends(Cells(source, found[0])):
            raise ChoiceNeeded(
                f"Column {found[0]} has no role, but seems to flag where the task ended.",
                {"it does": {role: found[0]}, "only the recording stopped": {"ends": "truncated"}},
            )
        notes.caution(f"{listing(found)} was not used. If it should be, pass it as {flag_name(role)}.")


def _marks_real_ends(cells: Cells) -> bool:
    """LeRobot's and RLDS's flags of the last row say only that the recording stopped."""
    try:
        return match_key(cells.name) not in ("next.done", "is_last") and bool((cells.flags() == 1).any())
    except DataError:
        return False
