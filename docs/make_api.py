"""Write api.md, beside this file, from the public names' signatures and docstrings. `make api` runs it."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import gymnasium

from action_gap.cli.guide import COMMANDS
from action_gap.cli.main import actiongap
from action_gap.envs.tasks import SHORT_NAMES
from action_gap.keywords import config_keywords

PAGE = Path(__file__).with_name("api.md")
MODULES = ("", ".metrics", ".tabular", ".offline.operators", ".agents.pieces", ".options")
# For the commands that do not name the function that they call.
CALLS = {"info": "Memory.info", "check": "check_dataset", "merge": "Memory.merge"}
# Members and keyword-only fields that only the package itself uses. Members without a docstring are left out too.
INTERNAL = {
    "CategoricalValuePolicy.output_count",
    "CategoricalValuePolicy.stage_values",
    "CautiousPolicy.__init__",
    "DpgLearner.targets",
    "Episodes.cleaned",
    "Fitted.imitates",
    "Fitted.learner",
    "Learner.chooses_irresolution",
    "Learner.streams",
    "MDP.expected",
    "Memory.__init__",
    "MembersPolicy.__init__",
    "Metadata.bootstrap_gamma",
    "Metadata.common",
    "Objective.clip",
    "Objective.predictions_and_targets",
    "Objective.scale",
    "Objective.slack",
    "Picture.cast",
    "Picture.of",
    "Picture.span",
    "Picture.stack_of",
    "Pictures.__init__",
    "Run.newest",
    "SoftHot.from_data",
    "Spec.flattened",
    "Train.__call__",
    "Train.__init__",
    "Train.behaviour",
    "Train.remember",
}
INTRODUCTION = """\
# Reference

<!-- Generated from the docstrings by `make api`. Edit those, and not this page. -->

This page lists the public interface, which keeps working in later releases. Anything that it leaves out is internal.
Besides Python's names, it has the [commands](#commands) and the [built-in tasks](#built-in-tasks).

Square brackets give an array's shape: B is the rows of a batch, N those of a dataset, D the features, A the discrete
actions or the dimensions of a continuous one, S the states, E the episodes and T the time steps. In formulas, V(s) is
the largest Q(s, a), G(s, a) is V(s) - Q(s, a), and s' is the next state. A list will do for a tuple. An option
that is None has its default.
"""


def page() -> str:
    contents, sections = [], []
    for suffix in MODULES:
        module = importlib.import_module("action_gap" + suffix)
        prefix = f"{suffix.split('.')[-1]}." if suffix else ""
        names = sorted(module.__all__, key=str.lower)
        # `Train` and `train` would share an anchor, and each renderer tells such twins apart in its own way.
        headings = {name: prefix + name + " (class)" * (name.istitle() and name.lower() in names) for name in names}
        contents.append(f"- `{module.__name__}`: {', '.join(_link(*each) for each in headings.items())}")
        sections.append(f"## {module.__name__}")
        for name, heading in headings.items():
            sections += [f"### {heading}", *_entries(prefix + name, getattr(module, name))]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *_commands(), *_tasks(), *sections]) + "\n"


def _link(text: str, heading: str) -> str:
    return f"[{text}](#{re.sub(r'[.()]', '', heading).replace(' ', '-').lower()})"


def _commands() -> Iterator[str]:
    yield "## Commands"
    yield "`--help` explains a command's options. So does its Python call, which spells them with underscores."
    root, lines = click.Context(actiongap, **actiongap.context_settings), []
    for name, guide in COMMANDS.items():
        command: Any = actiongap.get_command(root, name)
        options = [each for each in command.get_params(click.Context(command, root)) if isinstance(each, click.Option)]
        flags = sorted(flag for each in options if "--help" not in each.opts for flag in _flags(each, root))
        call = CALLS.get(name) or getattr(command, "calls", None)
        sentences = [
            guide.summary,
            call and f"In Python it is {_link(call, call)}.",
            flags and f"Options: {', '.join(f'`{flag}`' for flag in flags)}.",
        ]
        lines.append(f"- **{name}**: {' '.join(filter(None, sentences))}")
    yield "\n".join(lines)


def _flags(option: click.Option, context: click.Context) -> list[str]:
    """With its choices, if it has some."""
    metavar = option.make_metavar(context)
    choices = metavar.strip("[]") if "|" in metavar else ""
    return [f"{flag} {choices}".strip() for flag in option.opts + option.secondary_opts]


def _tasks() -> Iterator[str]:
    yield "## Built-in tasks"
    yield "The arguments are their `env_kwargs`. `gymnasium.make` takes `action_gap.envs.tasks:` followed by the id."
    for name, env_id in SHORT_NAMES.items():
        if env_id.startswith("actiongap/"):
            spec = gymnasium.spec(env_id)
            task = gymnasium.envs.registration.load_env_creator(str(spec.entry_point))
            yield f"### {name}"
            yield _call(name + str(inspect.Signature(_parameters(task))))
            yield f"Its id is `{env_id}`, and its time limit is {spec.max_episode_steps} steps."
            yield from _prose(task.__doc__, {})


def _call(text: str) -> str:
    return f"```text\n{textwrap.fill(text, 110, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def _entries(name: str, thing: Any) -> Iterator[str]:
    if not callable(thing):
        yield f"The rule for an option that is {thing.wanted}."
        return
    yield from _described(name, thing)
    if inspect.isclass(thing):
        for member_name, member in vars(thing).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__doc__ and _is_public(thing, member_name):
                yield f"#### {name}.{member_name}"
                if isinstance(member, property):
                    yield from _prose(function.__doc__, {})
                else:
                    owner = thing.__name__ if isinstance(member, classmethod) else thing.__name__.lower()
                    yield from _described(f"{owner}.{member_name}".removesuffix(".__call__"), function)


def _is_public(owner: type, name: str) -> bool:
    written_by_users = name in getattr(owner, "__abstractmethods__", ())
    return f"{owner.__name__}.{name}" not in INTERNAL and (written_by_users or name == "__call__" or name[0] != "_")


def _described(name: str, thing: Any) -> Iterator[str]:
    types, text = _types(thing), inspect.cleandoc(thing.__doc__)
    for internal in _internal_names(thing):
        text = re.sub(rf"\n    {internal}: .*(\n {{8}}.*)*", "", text)
    if dataclasses.is_dataclass(thing) and (options := config_keywords({name: thing})):
        text += "\n\nAttributes:" + "".join(each.documented(key) for key, each in options.items())
    if (parameters := _parameters(thing)) is not None:
        if missing := [p.name for p in parameters if not re.search(rf"^    {p.name}: \S", text, re.MULTILINE)]:
            raise ValueError(f"The docstring of {name} does not explain {', '.join(missing)}.")
        call = name + str(inspect.Signature(parameters)) + (f" -> {types['return']}" if "return" in types else "")
        yield _call(call)
    if bases := [base for base in getattr(thing, "__bases__", ()) if base.__name__ in ("ActionGapError", "Policy")]:
        yield f"Derived from [{bases[0].__name__}](#{bases[0].__name__.lower()})."
    yield from _prose(text, types)


def _parameters(thing: Any) -> list[inspect.Parameter] | None:
    """None for a class that users do not call with arguments of its own."""
    if inspect.isclass(thing):
        has_constructor = "__init__" in vars(thing) or issubclass(thing, tuple)
        if not has_constructor or f"{thing.__name__}.__init__" in INTERNAL:
            return None
    return [
        parameter.replace(annotation=parameter.empty, default=_shown_default(parameter.default))
        for name, parameter in inspect.signature(thing).parameters.items()
        if name not in ("self", "cls", *_internal_names(thing))
    ]


def _internal_names(thing: Any) -> list[str]:
    return [name.partition(".")[2] for name in INTERNAL if name.startswith(f"{thing.__name__}.")]


class _Name(str):
    __repr__ = str.__str__


def _shown_default(default: Any) -> Any:
    if default is not inspect.Parameter.empty and callable(default):
        return _Name(default.__name__)
    return _Name("...") if repr(default) == "<factory>" else default


def _types(thing: Any) -> dict[str, str]:
    """Annotations as the source spells them, since their reprs change with the versions of Python and NumPy."""
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    if isinstance(definition, ast.ClassDef):
        found = {ast.unparse(n.target): n.annotation for n in definition.body if isinstance(n, ast.AnnAssign)}
        functions = [node for node in definition.body if getattr(node, "name", "") == "__init__"]
    else:
        found, functions = {"return": definition.returns}, [definition]
    for function in functions:
        found |= {node.arg: node.annotation for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    spelt = {name: ast.unparse(annotation).strip("'") for name, annotation in found.items() if annotation}
    for name in getattr(thing, "keywords", ()):  # those of configs are not in the function's source
        spelt.setdefault(name, _field_type(inspect.signature(thing).parameters[name].annotation))
    return {name: text for name, text in spelt.items() if text not in ("Any", "Any | None", "Optional[Any]")}


def _field_type(annotation: Any) -> str:
    return re.sub(r"\b(?:[a-z]+\.)+", "", inspect.formatannotation(annotation))


def _prose(docstring: str, types: dict[str, str]) -> Iterator[str]:
    """Paragraphs stay as they are, and an `Args:`, `Attributes:` or `Returns:` section becomes a list."""
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title not in ("Args", "Attributes", "Returns"):
            yield _escaped(paragraph)
            continue
        yield f"**{title.replace('Args', 'Arguments')}**"
        items = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", body, re.MULTILINE)
        lines = [
            f"- `{key}`{f' (`{types[key]}`)' if key in types else ''}: {_escaped(' '.join(meaning.split()))}"
            for key, meaning in items
        ]
        yield "\n".join(lines) or _escaped(textwrap.dedent(body))


def _escaped(text: str) -> str:
    """Outside code spans, Markdown would take a formula's asterisks for emphasis."""
    return re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", text)


if __name__ == "__main__":
    PAGE.write_text(page())
