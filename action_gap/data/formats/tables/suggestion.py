"""The options that a table's columns point to. What cannot be told from the table is left as a blank to fill."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.mapping import NEXT, NO_COLUMNS, PLACEHOLDER, ROLES, SHOWN, likely
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.import_options import ImportOptions
from action_gap.data.reading import match_key
from action_gap.errors import DataError
from action_gap.spec import listing
from action_gap.wording import flag_name

_NUMBERED_STATE = re.compile(r"(obs|observations?|states?)([_.]features?)?[_.]?\d+|observations?(\.state)?|obs")
_NO_FEATURE = re.compile(r"(^|[_.])(id|index|weights?|after|post|final|outcome)($|[_.])")
_MARKS = ("terminated", "truncated", "done", "next_obs", "outcome", "duration", "time")
_MOST_ROWS, _MOST_COLUMNS, _MOST_ARMS, _LEAST_RELATED = 10_000, 64, 8, 0.2


def suggest(source: TableSource, given: Mapping[str, list[str]], options: ImportOptions) -> tuple[dict[str, Any], str]:
    """The options, beside the `given` roles, and what to put in their blanks."""
    # True values are for judging a policy, which must not see them.
    spare, found = [name for name in source.columns if not match_key(name).startswith("true_q")], {}
    spare = [name for name in spare if not any(name in columns for columns in given.values())]
    for role in ROLES[:-1]:
        found[role] = given.get(role) or likely(role, spare)
        spare = [name for name in spare if name not in found[role]]
    if not (found["episode"] and found["step"]) and (keys := _panel_keys(source, found, spare)):
        found |= keys
        spare = [name for name in spare if [name] not in keys.values()]
    if not found["allowed"]:
        found["next_allowed"] = []
    if found["terminated"] or "done" in given:
        found["terminated" if "done" in given else "done"] = []
    if "reward" in given or "outcome" in given or ("cost" in given and "reward" not in map(match_key, found["reward"])):
        found |= {role: given.get(role, []) for role in ("reward", "cost")}
    elif found["reward"] and "cost" not in given:  # the reward may count it already
        found["cost"] = []
    found["obs"] = [] if options.obs else _declared_features(spare, found["next_obs"])
    found["categorical"] = _worded(source, found["obs"])
    has_marks = options.horizon or options.pays_late or options.next_obs or options.history
    is_one_step = not has_marks and _has_one_decision_a_row(source, found)
    if is_one_step and "step" not in given:
        found["step"] = []
    is_unmarked = not (has_marks or any(found[role] for role in ("episode", "step", *_MARKS)))
    if (is_one_step or is_unmarked) and not (options.obs or options.action) and _are_arms(source, found["action"]):
        return _by_stages(found, spare)
    blanks = {"obs": options.obs or (PLACEHOLDER if spare else NO_COLUMNS), "action": PLACEHOLDER}
    blanks |= {} if found["cost"] or found["outcome"] else {"reward": PLACEHOLDER}
    suggestion: dict[str, Any] = {
        role: _pattern(found[role], list(source.columns)) or blanks[role]
        for role in (*SHOWN, "categorical")
        if found[role] or role in blanks
    }
    lack = _what_to_fill(source, suggestion, spare)
    if is_unmarked and not is_one_step:
        lack += "\nIf each row is a whole decision, add --horizon 1. If not, name the episodes' ids with --episode."
    return suggestion | ({"horizon": 1} if is_one_step else {}), lack.lstrip()


def _panel_keys(source: TableSource, found: Mapping[str, list[str]], spare: Sequence[str]) -> dict[str, list[str]]:
    """Columns named id and stage may be anything. They are the episode and the step if only both tell rows apart."""
    by_key = {match_key(name): [name] for name in spare}
    keys = {"episode": found["episode"] or by_key.get("id", []), "step": found["step"] or by_key.get("stage", [])}
    if not all(keys.values()):
        return {}
    ids, steps = (Cells(source, names[0]).labels()[1] for names in keys.values())
    distinct = [len(np.unique(each)) for each in (ids, steps, ids * (steps.max() + 2) + steps)]
    return keys if max(distinct[:2]) < distinct[2] == len(source) else {}


def _are_arms(source: TableSource, actions: Sequence[str]) -> bool:
    head = source.take(np.arange(min(len(source), _MOST_ROWS)))
    columns = (Cells(head, name) for name in actions)
    return len(actions) > 1 and all(not each.holds_lists() and len(each.labels()[0]) <= _MOST_ARMS for each in columns)


def _by_stages(found: Mapping[str, list[str]], spare: Sequence[str]) -> tuple[dict[str, Any], str]:
    """Several actions on a unit's one row were more likely taken in turn than together."""
    suggestion: dict[str, Any] = {"stage": tuple(f"{PLACEHOLDER}:{name}" for name in found["action"])}
    suggestion |= {role: ",".join(found[role]) for role in ("reward", "cost", "outcome", "episode") if found[role]}
    if not {"reward", "cost", "outcome"} & set(suggestion):
        suggestion["reward"] = PLACEHOLDER
    return suggestion, (
        f"Put a column's name for {PLACEHOLDER} after --reward.\n"
        * (suggestion.get("reward") == PLACEHOLDER)
        + f"For {PLACEHOLDER} in each --stage, put the columns that first became known before that decision, with "
        f"commas between, or {NO_COLUMNS}. Choose from: {listing([repr(name) for name in spare], 40)}.\n"
        f"If the actions were chosen together, pass --action {','.join(found['action'])} with --obs and --horizon 1."
    )


def _declared_features(spare: Sequence[str], following: Sequence[str]) -> list[str]:
    """No name or value shows that a column was known before the action. Only the layout of a simulator's log does."""
    stems = {NEXT.sub("", match_key(name)) for name in following}
    found = [name for name in spare if match_key(name) in stems]
    found = found or [name for name in spare if _NUMBERED_STATE.fullmatch(match_key(name))]
    if [match_key(name) for name in spare] == ["state"]:
        return list(spare)
    return [] if any(_NO_FEATURE.search(match_key(name)) for name in found) else found


def _worded(source: TableSource, names: Sequence[str]) -> list[str]:
    return [name for name in names if not Cells(source, name).seems_numeric()]


def _what_to_fill(source: TableSource, suggestion: Mapping[str, Any], spare: Sequence[str]) -> str:
    sentences = []
    if roles := [flag_name(role) for role in ("action", "reward") if suggestion.get(role) == PLACEHOLDER]:
        sentences.append(f"Put a column's name for {PLACEHOLDER} after {' and '.join(roles)}.")
    if suggestion["obs"] == PLACEHOLDER:
        sentences.append(
            f"For {PLACEHOLDER} after --obs, put every column that was known before each action, with commas between, "
            f"or {NO_COLUMNS}. Leave out outcomes, later readings, ids and weights. "
            f"Choose from: {listing([repr(name) for name in spare], 40)}."
        )
        if worded := _worded(source, spare[:40]):
            sentences.append(f"A feature that holds words also goes in --categorical: {listing(worded)}.")
    return "\n".join(sentences)


def _has_one_decision_a_row(source: TableSource, found: Mapping[str, list[str]]) -> bool:
    """Whether no id recurs or, without ids, nothing marks episodes and no row says anything about the next."""
    if any(found[role] for role in _MARKS):
        return False
    if found["episode"]:
        return len(Cells(source, found["episode"][0]).labels()[0]) == len(source) > 1
    head = source.take(np.arange(min(len(source), _MOST_ROWS)))
    ranks = []
    for name in list(source.columns)[:_MOST_COLUMNS]:
        cells = Cells(head, name)
        is_number = cells.seems_numeric()
        try:
            values = cells.numbers().reshape(len(head), -1)[:, 0] if is_number else cells.labels()[1]
        except DataError:
            continue
        distinct, codes = np.unique(values, return_inverse=True)
        is_sorted = (np.diff(codes) >= 0).all() or (np.diff(codes) <= 0).all()
        if name in found["step"] and is_number and not is_sorted and 2 * len(distinct) <= len(head):
            return False  # a count that starts again
        # A row's number, its date and a sorting by a few groups relate neighbours, and yet make no episodes.
        if name not in found["step"] and not (is_sorted and (len(distinct) == len(head) or len(distinct) <= 10)):
            ranks.append((codes - codes.mean()) / (codes.std() or 1))
    if not ranks:
        return False
    related = np.array(ranks)[:, :-1] @ np.array(ranks)[:, 1:].T / len(head)
    return len(head) >= 20 and bool(np.abs(related).max() < max(_LEAST_RELATED, min(4 / len(head) ** 0.5, 0.6)))


def _pattern(chosen: Sequence[str], names: Sequence[str]) -> str:
    stem = re.sub(r"\d+$", "", chosen[0]) if chosen else ""
    if len(chosen) > 3 and re.fullmatch(r"[\w.]+", stem):
        same_stem = [name for name in names if match_key(name).startswith(match_key(stem))]
        if same_stem == list(chosen):
            return f"{stem}*"
    # A comma would split the name, and a control character would not survive copying.
    return ",".join("".join(c if c.isprintable() and c != "," else "?" for c in name) for name in chosen)
