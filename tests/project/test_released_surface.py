"""Today's product still has all that released/v1/ lists. It may have more."""

import inspect
import re
import runpy
import shlex
from pathlib import Path
from pkgutil import resolve_name

import pytest
from builders import PROJECT
from project.released import surface

import action_gap

RELEASED = PROJECT / "tests/project/released/v1"
NAMES, COMMANDS, JSON_KEYS = (
    surface.sections(RELEASED / f"{name}.txt") for name in ("python", "commands", "json_keys")
)
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
GATHERING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Defaults that now depend on the input. Each has a test below that the release's inputs still get the release's value.
NOW_CHOSEN = {"action_gap.oracle": ["gamma defaults to None, not 0.99"]}


def broken_calls(released, function):
    """How a call that suited the signature `released`, such as "(a, *, b=1)", could now go wrong."""
    today, keyword_only, faults = surface.signature(function).parameters, False, []
    positions = [name for name, parameter in today.items() if parameter.kind in POSITIONAL]
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in today.values())
    parts = [part.partition("=") for part in re.split(r", (?![^(]*\))", released[1:-1]) if part]
    for position, (name, _, default) in enumerate(parts):
        if name == "*":
            keyword_only = True
        elif name.startswith("**"):
            faults += [f"{name} is gone"] * (not takes_any and not hasattr(function, "keywords"))
        elif name not in today or today[name].kind is Parameter.POSITIONAL_ONLY:
            faults.append(f"{name} cannot be passed by name")
        elif not keyword_only and positions[position : position + 1] != [name]:
            faults.append(f"{name} is no longer at position {position}")
        elif default and repr(today[name].default) != default:
            faults.append(f"{name} defaults to {today[name].default!r}, not {default}")
    known = {name for name, _, _ in parts}
    required = (name for name, p in today.items() if p.default is Parameter.empty and p.kind not in GATHERING)
    return faults + [f"{name} is new and required" for name in required if name not in known]


@pytest.mark.parametrize(
    ("function", "suits"),
    [
        (lambda a, b=(1, 2), new=0, *, c=3, **options: None, True),
        (lambda a, b=(1, 2), c=3, **others: None, True),
        (lambda a, new=0, b=(1, 2), *, c=3, **options: None, False),
        (lambda a, *, b=(1, 2), c=3, **options: None, False),
        (lambda a, /, b=(1, 2), *, c=3, **options: None, False),
        (lambda a, b=(1, 2), *, c=4, **options: None, False),
        (lambda a, b=(1, 2), *, c=3, new, **options: None, False),
        (lambda a, b=(1, 2), *, c=3: None, False),
    ],
)
def test_the_comparison_tells_additions_from_breaks(function, suits):
    assert (not broken_calls("(a, b=(1, 2), *, c=3, **options)", function)) == suits


def split_signature(line):
    name, bracket, rest = line.partition("(")
    return name, bracket + rest


def test_python_names_keep_their_members_and_arguments():
    instances, faults = surface.examples(), {}
    for heading, members in NAMES.items():
        name, signature = split_signature(heading)
        thing = resolve_name(name)
        faults[name] = signature and broken_calls(signature, thing)
        for member, signature in map(split_signature, members):
            if member[1:] not in surface.members(name, instances):
                faults[name + member] = ["is gone"]
            elif signature:
                faults[name + member] = broken_calls(signature, getattr(thing, member[1:]))
    assert {name: found for name, found in faults.items() if found} == NOW_CHOSEN


@pytest.mark.parametrize("env", ["pendulum", "mountaincar", "FrozenLake-v1", "CliffWalking-v1"])
def test_an_oracle_keeps_its_default_gamma(env):
    grid = {"grid": 8} if env.islower() else {}
    assert action_gap.oracle(env, **grid).summary["gamma"] == 0.99


def test_star_imports_give_every_name():
    names = [split_signature(heading)[0].rpartition(".") for heading in NAMES]
    assert [f"{module}.{name}" for module, _, name in names if name not in resolve_name(module).__all__] == []


def traits_by_name(lines):
    return {name: set(traits.split(", ")) for name, traits in (line.split(": ") for line in lines)}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_keep_their_arguments_and_flags(command):
    released, today = traits_by_name(COMMANDS[command]), traits_by_name(surface.parameters(command))
    lost = {name: traits - {"required"} - today.get(name, set()) for name, traits in released.items()}
    assert {name: traits for name, traits in lost.items() if traits} == {}
    assert [name for name, traits in today.items() if "required" in traits - released.get(name, set())] == []


@pytest.mark.ci
def test_commands_keep_their_json_keys(cli, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **style: Path(path).touch())
    surface.write_inputs()
    lost = {
        line: set(keys) - surface.key_paths(cli(*shlex.split(line), "--json").json) for line, keys in JSON_KEYS.items()
    }
    assert {line: keys for line, keys in lost.items() if keys} == {}


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
@pytest.mark.tensorflow
def test_a_program_written_for_the_release_runs_unchanged(blank_plots):
    runpy.run_path(str(RELEASED / "program.py"), run_name="__main__")
