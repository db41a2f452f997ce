"""Wrote the listings in v1/. Run it with the Python of the release, 7a121e5, and the path of its checkout."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shlex
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import surface

from action_gap.cli.guide import COMMANDS
from action_gap.cli.main import run

MODULES = ("", ".metrics", ".tabular", ".offline.operators", ".agents.pieces")
SPECIAL = ("__len__", "__call__", "__fspath__", "__iter__", "__getitem__", "_values")
# Members that the manual does not name, and that a program still needs in order to use their class.
IMPLIED = ("flatten", "flatten_batch", "discrete", "count", "decode", "sample", "reset", "mode", "to_json", "from_json")
SESSION = """
gen-dataset FrozenLake-v1 --name lake --episodes 30 --eval-episodes 10
gen-dataset pendulum --episodes 3 --eval-episodes 2
import log.csv log.parquet --obs level
info log.parquet --plot
check log.parquet
downsample datasets/pendulum_train.parquet coarse.parquet --irresolution 10
split coarse.parquet a.parquet b.parquet --fraction 0.4
merge a.parquet b.parquet whole.parquet
export whole.parquet whole.csv
oracle pendulum --grid 16 --irresolution 10 --gamma 0.9 --out runs/oracle
fit datasets/lake_train.parquet --algo tabular --gamma 0.5 --out runs/table
fit datasets/pendulum_train.parquet --preset reference --irresolution 10 --steps 1 --hidden 4 --out runs/network
eval runs/network --oracle none --episodes 2 --no-plots
eval runs/oracle --oracle runs/oracle --dataset datasets/pendulum_eval.parquet --episodes 2 --no-plots
eval runs/table --episodes 2 --ope --ope-steps 2 --no-plots
predict runs/table datasets/lake_eval.parquet values.csv
export-policy runs/network model
export-policy actor actor-model
sweep study.toml --workers 1
report
devices
"""


def manual(checkout):
    return "".join(page.read_text() for page in (checkout / "README.md", *checkout.glob("docs/*.md")))


def documented_words(checkout):
    pages = manual(checkout)
    return set(re.findall(r"\w+", " ".join(re.findall(r"```py.*?```|(?<!`)`[^`\n]+`", pages, re.DOTALL))))


def spelt(name, thing):
    is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
    return f"{name}{surface.signature(thing)}" if callable(thing) and not is_error else name


def python_names(words):
    instances = surface.examples()
    for module in (f"action_gap{suffix}" for suffix in MODULES):
        for name in (f"{module}.{name}" for name in sorted(resolve_name(module).__all__)):
            thing = resolve_name(name)
            yield (
                spelt(name, thing),
                list(class_members(name, thing, instances, words)) if inspect.isclass(thing) else [],
            )


def class_members(name, owner, instances, words):
    ours = [base for base in owner.__mro__ if base.__module__.startswith("action_gap")]
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    fields += getattr(owner, "_fields", ())
    own = {*fields, *(member for base in ours for member in vars(base)), *getattr(instances.get(name), "__dict__", ())}
    for member in sorted(own & surface.members(name, instances)):
        if member in SPECIAL or (member[0] != "_" and member in (*fields, *words, *IMPLIED)):
            thing = getattr(owner, member, None)
            yield spelt(f".{member}", thing if inspect.isroutine(thing) else None)


def commands():
    for name in ("actiongap", *(f"actiongap {command}" for command in COMMANDS)):
        yield name, surface.parameters(name)


def json_keys(checkout):
    words = set(re.findall(r"\w+", manual(checkout)))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        surface.write_inputs()
        for line in SESSION.strip().splitlines():
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                assert run([*shlex.split(line), "--json"]) == 0, line
            paths = surface.key_paths(json.loads(printed.getvalue()))
            yield line, sorted(path for path in paths if set(re.findall(r"\w+", path)) <= words)


def write(name, title, entries):
    body = "".join(f"{heading}\n" + "".join(f"    {line}\n" for line in lines) for heading, lines in entries)
    (surface.HERE / "v1" / name).write_text(f"# {title}\n# Recorded from 7a121e5. Never edit it.\n\n{body}")


if __name__ == "__main__":
    write("python.txt", "Public names, and the members of classes.", python_names(documented_words(Path(sys.argv[1]))))
    write("commands.txt", "Commands, with their arguments and flags.", commands())
    write(
        "json_keys.txt",
        "Commands, run in this order with --json, and those of their keys that a manual has named.",
        json_keys(Path(sys.argv[1])),
    )
