"""Looks at whichever actiongap is installed: the release when a listing is recorded, and today's in the tests."""

import dataclasses
import inspect
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import click

import action_gap
from action_gap import tabular
from action_gap.cli.main import actiongap

HERE = Path(__file__).resolve().parent


def sections(path):
    """A listing as {heading: its indented lines}."""
    found = {}
    for line in path.read_text().splitlines():
        if line.startswith(" "):
            found[next(reversed(found))].append(line.strip())
        elif line and not line.startswith("#"):
            found[line] = []
    return found


def examples():
    """An instance of each class whose constructor sets public attributes."""
    dataset = HERE.parent / "stored/v1/windows.parquet"
    return {
        "action_gap.Memory": action_gap.Memory.load(dataset),
        "action_gap.Dataset": action_gap.Dataset(dataset),
        "action_gap.Run": action_gap.Run(HERE.parent / "stored/v1/table"),
        "action_gap.tabular.MDP": tabular.MDP([[[1.0]]], [[0.0]], 0.5),
    }


def members(name, instances):
    owner = resolve_name(name)
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    return {*dir(instances.get(name, owner)), *fields}


class Spelt(str):
    """A default that has no literal, such as a function."""

    __repr__ = str.__str__


def signature(function):
    """The signature without annotations, which may change freely."""
    found = inspect.signature(function.__init__ if _hides_its_constructor(function) else function)
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_plain(parameter.default))
        for parameter in found.parameters.values()
        if parameter.name != "self"
    ]
    return inspect.Signature(parameters)


def _hides_its_constructor(function):
    """Keras gives every layer a `__new__(*args, **kwargs)`."""
    return inspect.isclass(function) and hasattr(function, "add_weight")


def _plain(default):
    return Spelt(default.__name__) if inspect.isfunction(default) else default


def parameters(name):
    """A line for each argument and each flag of a command."""
    context = click.Context(actiongap, **actiongap.context_settings)
    command = actiongap if name == "actiongap" else actiongap.get_command(context, name.split()[1])
    lines = []
    for position, argument in enumerate(item for item in command.params if isinstance(item, click.Argument)):
        count = "many" if argument.nargs == -1 else "one"
        lines.append(f"argument {position + 1}: {count}, {'required' if argument.required else 'optional'}")
    for option in (
        item for item in command.get_params(click.Context(command, context)) if isinstance(item, click.Option)
    ):
        traits = ["switch" if option.is_flag else "value"]
        traits += ["required"] * option.required + ["repeatable"] * option.multiple
        traits += [
            f"default {text}" for text in re.findall(r"\[default: ([^]]*)\]", option.get_help_record(context)[1])
        ]
        words = option.make_metavar(context).strip("[]").split("|")
        traits += [f"takes {word}" for word in words if word.islower()]
        lines += [f"{flag}: {', '.join(traits)}" for flag in (*option.opts, *option.secondary_opts)]
    return lines


def key_paths(document, path=""):
    """Every key of a JSON document, as `.outer[].inner`."""
    if isinstance(document, list):
        return {found for item in document for found in key_paths(item, f"{path}[]")}
    if isinstance(document, dict):
        return {
            found for key, item in document.items() for found in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))
        }
    return set()


def write_inputs():
    """What the commands of json_keys.txt read, besides one another's outputs."""
    rows = [f"{row // 4},{row % 4},{row * 7 % 5 / 2},{row % 2},{row % 3},{row in (3, 7)}" for row in range(12)]
    shutil.copytree(HERE.parent / "stored/v1/sac", "actor")
    Path("log.csv").write_text("\n".join(["episode,step,level,action,reward,terminated", *rows]))
    grid = 'dataset = "datasets/lake_train.parquet"\nalgo = "tabular"'
    Path("study.toml").write_text(f"[eval]\nepisodes = 2\n\n[[grid]]\n{grid}\n")
