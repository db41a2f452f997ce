"""Reading a study's TOML file into cells. Every key and value is checked here, before any work."""

import dataclasses
import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from action_gap.agents import AGENT, AGENTS
from action_gap.envs.generated_files import generate_dataset
from action_gap.envs.recipe import BEHAVIOURS, Recipe
from action_gap.envs.tasks import Task
from action_gap.errors import DataError, UsageError, brief, with_flags
from action_gap.evaluation.evaluating import evaluate
from action_gap.evaluation.references.choosing import REFERENCES, Choice
from action_gap.files import PathLike
from action_gap.jobs.fitting import fit
from action_gap.keywords import rules_of
from action_gap.offline import LEARNERS, learner_rule
from action_gap.options import COUNT, FLAG, Options, Rule, one_of
from action_gap.runs.folder import Run
from action_gap.training.choices import CONFIGS, learner_config, with_preset
from action_gap.training.own_learners import bring_in

MAX_CELLS = 100_000
DATASET_KEYS = ("dataset", "eval_dataset")
_AS_THE_CELL = "irresolution"
_TEXT = Rule(str, lambda value: isinstance(value, str) and bool(value), "text", "TEXT")
_TABLE = Rule(str, lambda value: isinstance(value, dict), "a table", "TABLE")
_TABLES = Rule(str, lambda value: isinstance(value, tuple) and all(map(_TABLE.accepts, value)), "[[grid]] tables", "")
_PLACE = {"env": _TEXT, "env_kwargs": _TABLE}
_STUDY = {"title": _TEXT, "versus": _TEXT, "datasets": _TABLE, "eval": _TABLE, "grid": _TABLES}
_GENERATION = _PLACE | rules_of(generate_dataset, "episodes", "eval_episodes") | {"behaviour": one_of(*BEHAVIOURS)}
_EVALUATION = _PLACE | {"oracle": FLAG, "truth": _TEXT}
_EVALUATION |= rules_of(evaluate, "episodes", "ope", "ope_steps", "seed", "rollouts", "rollout_states", "tolerance")
_FIT = dict.fromkeys(("label", "dataset", "algo", "eval_dataset"), _TEXT)
_FIT |= rules_of(fit, "preset", "holdout", "max_memory", "eval_every", "eval_episodes")
_TRAIN = {"label": _TEXT, "agent": AGENT} | _PLACE


@dataclass(frozen=True)
class Cell:
    """One run: the arguments of `train` if they name an agent, and else of `fit`.

    `written` has the file's own name for a dataset that is made once for each irresolution.
    """

    label: str | None
    settings: dict[str, Any]
    written: dict[str, str] = field(default_factory=dict)

    @property
    def learner(self) -> str:
        return self.settings.get("agent") or self.settings["algo"]


@dataclass(frozen=True)
class Study:
    """`datasets` has the arguments of `generate_dataset` by name. Paths are relative to `path`'s folder."""

    path: Path
    text: str
    title: str
    versus: str | None
    datasets: dict[str, dict[str, Any]]
    evaluation: dict[str, Any]
    cells: list[Cell]


def read_study(path: PathLike) -> Study:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{path} cannot be read as UTF-8 text ({brief(error)}).") from error
    try:
        found = _checked(tomllib.loads(text), _STUDY, "the file")
        datasets = {name: _dataset(name, table) for name, table in found.get("datasets", {}).items()}
        evaluation = _evaluation(found.get("eval", {}), Path(path).parent)
        datasets, cells = _at_each_irresolution(datasets, _cells(found.get("grid", ()), Path(path).parent))
        if versus := found.get("versus"):
            one_of(*dict.fromkeys(cell.label or cell.learner for cell in cells)).check("versus", versus)
        tables = [*datasets.values(), evaluation, *(cell.settings for cell in cells)]
        for env in dict.fromkeys(table["env"] for table in tables if "env" in table):
            Task.named(env, beside=Path(path).parent)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not TOML: {brief(error)}.") from error
    except UsageError as error:
        raise UsageError(f"{path}: {with_flags(error)}") from error
    for name in {cell.settings[key] for cell in cells for key in DATASET_KEYS if key in cell.settings}:
        if name not in datasets and not (Path(path).parent / name).exists():
            hint = f" The nearest name is {_nearest(name, datasets)!r}." if datasets else ""
            raise DataError(f"{path}: the dataset {name!r} is neither under [datasets] nor a file beside it.{hint}")
    return Study(Path(path), text, found.get("title", Path(path).stem), versus, datasets, evaluation, cells)


def _dataset(name: str, table: Any) -> dict[str, Any]:
    if not re.fullmatch(r"\w[\w.-]{0,80}", name):
        raise UsageError(f"The name in [datasets.{name}] may hold only letters, digits, _, - and points.")
    place = f"[datasets.{name}]"
    rules = _GENERATION | _rules(Recipe) | {"hold": COUNT.or_word(_AS_THE_CELL, _AS_THE_CELL)}
    if is_trained := isinstance(_TABLE.check(place, table).get("behaviour"), dict):
        rules["behaviour"] = _TABLE
    settings = _checked(table, rules, place)
    _required(settings, "env", place)
    if is_trained:
        settings["behaviour"] = _agent_settings(table["behaviour"], {"agent": AGENT}, f"the behaviour of {place}")
    return settings


def _at_each_irresolution(
    datasets: dict[str, dict[str, Any]], cells: list[Cell]
) -> tuple[dict[str, dict[str, Any]], list[Cell]]:
    """A dataset whose hold is "irresolution" gives way to one for each that its cells have. So does its agent."""
    varying = {name for name, settings in datasets.items() if settings.get("hold") == _AS_THE_CELL}
    made, changed = {name: settings for name, settings in datasets.items() if name not in varying}, []
    for cell in cells:
        written = {key: cell.settings[key] for key in DATASET_KEYS if cell.settings.get(key) in varying}
        hold = cell.settings.get("irresolution", 1)
        for name in written.values():
            if not isinstance(hold, int):
                raise UsageError(f"[datasets.{name}] holds as long as the irresolution, which cannot then be {hold}.")
            if f"{name}-k{hold}" in datasets:
                raise UsageError(f"[datasets.{name}] makes a dataset named {name}-k{hold}. Rename the other one.")
            made[f"{name}-k{hold}"] = settings = dict(datasets[name])
            settings["hold"] = hold
            if isinstance(settings.get("behaviour"), dict):
                settings["behaviour"] = {"irresolution": hold} | settings["behaviour"]
        names = {key: f"{name}-k{hold}" for key, name in written.items()}
        changed.append(replace(cell, settings=cell.settings | names, written=written))
    return made, changed


def _evaluation(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A `truth` that names a folder beside the study's file becomes that `Run`."""
    settings = _checked(table, _EVALUATION, "[eval]")
    truth = settings.get("truth")
    if truth and truth not in REFERENCES and os.path.isdir(folder / truth):  # noqa: PTH112 (it may be too long a name)
        settings["truth"] = truth = Run((folder / truth).resolve())
    Choice.of(truth, True, settings.get("rollouts"), settings.get("rollout_states"), 0, "auto")
    return settings


def _cells(grids: Iterable[dict[str, Any]], folder: Path) -> list[Cell]:
    cells: dict[str, Cell] = {}
    for number, grid in enumerate(grids, 1):
        place = f"[[grid]] number {number}"
        learners: list[Any] = grid["algo"] if isinstance(grid.get("algo"), list) else [grid.get("algo")]
        for name in learners:
            bring_in(name, folder)
        lists = _list_options(learners)
        axes = {key: _axis(key, value, key in lists, place) for key, value in grid.items()}
        if len(cells) + math.prod(map(len, axes.values())) > MAX_CELLS:
            raise UsageError(f"A study may have {MAX_CELLS:,} cells, and {place} passes that. Split it.")
        for cell in _grid(axes, place):
            cells.setdefault(json.dumps(dataclasses.astuple(cell), sort_keys=True, default=str), cell)
    if not cells:
        raise UsageError("There is no [[grid]], so there is nothing to run.")
    return list(cells.values())


def _list_options(named: list[Any]) -> set[str]:
    """Options whose one value is a list, so that an axis of them is a list of lists."""
    configs: list[type[Options]] = [LEARNERS[name].config for name in named if name in LEARNERS]
    configs = configs or [*CONFIGS.values(), *(kind.config for kind in AGENTS.values())]
    return {name for config in configs for name, rule in _rules(config).items() if rule.is_list}


def _axis(key: str, value: Any, is_list: bool, place: str) -> list[Any]:
    if value == []:
        raise UsageError(f"{key} in {place} is an empty list, which would leave no cell.")
    is_axis = isinstance(value, list) and (not is_list or isinstance(value[0], list))
    return value if is_axis else [value]


def _grid(axes: dict[str, list[Any]], place: str) -> Iterator[Cell]:
    for values in itertools.product(*axes.values()):
        given = dict(zip(axes, values, strict=True))
        if given.get("algo") in LEARNERS and given["algo"] not in LEARNERS.built_in:
            # So that a user's learner can join a grid as it stands, it is spared the options that only the others have.
            others = {key for name in axes["algo"] if name in LEARNERS for key in _rules(LEARNERS[name].config)}
            spared = others - set(_rules(LEARNERS[given["algo"]].config))
            given = {key: value for key, value in given.items() if key not in spared}
        settings = _agent_settings(given, _TRAIN, place) if "agent" in given else _learner_settings(given, place)
        yield Cell(settings.pop("label", None), settings)


def _agent_settings(given: dict[str, Any], own: dict[str, Rule], place: str) -> dict[str, Any]:
    """`own` has the keys that are not the agent's options."""
    kind = AGENTS[AGENT.check(f"agent in {place}", _required(given, "agent", place))].config
    settings = _checked(given, own | _rules(kind), f"{place}, for {given['agent']}")
    if "env" in own:
        _required(settings, "env", place)
    kind(**{key: value for key, value in settings.items() if key not in own})
    return settings


def _learner_settings(given: dict[str, Any], place: str) -> dict[str, Any]:
    rules = _FIT | {"algo": learner_rule()}
    named = {key: rules[key].check(f"{key} in {place}", given[key]) for key in ("algo", "preset") if key in given}
    algo = with_preset(named.get("algo"), named.get("preset"), {})[0]
    rules |= {"agent": AGENT} | _rules(LEARNERS[algo or "fqi"].config)
    settings = _checked(given, rules, f"{place}, for {algo}" if algo else place)
    _required(settings, "dataset", place)
    settings["algo"] = algo or _required(settings, "algo", place)
    learner_config(settings["algo"], {key: value for key, value in settings.items() if key not in _FIT})
    return settings


def _rules(kind: type[Options]) -> dict[str, Rule]:
    return {each.name: each.metadata["rule"] for each in dataclasses.fields(kind) if "rule" in each.metadata}


def _checked(table: Mapping[str, Any], rules: Mapping[str, Rule], place: str) -> dict[str, Any]:
    for key in table:
        if key not in rules:
            raise UsageError(f"Unknown key {key!r} in {place}. The nearest valid one is {_nearest(key, rules)!r}.")
    return {key: rules[key].check(f"{key} in {place}", _meant(key, value)) for key, value in table.items()}


def _meant(key: str, value: Any) -> Any:
    """The words that the command line takes for a value."""
    words = {("horizon", "inf"): math.inf, ("counterfactual", "none"): ()}
    return words.get((key, value), value) if isinstance(value, str) else value


def _required(settings: Mapping[str, Any], key: str, place: str) -> Any:
    if key not in settings:
        raise UsageError(f"{place} needs the key {key!r}.")
    return settings[key]


def _nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]
