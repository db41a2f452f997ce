"""From the declarations of a public function's options to its checks, its signature and its docstring."""

import dataclasses
import functools
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, TypeVar

from action_gap.errors import ActionGapError, UsageError
from action_gap.options import Options, Rule
from action_gap.wording import RULES, flag_name, in_python, options_of

Function = TypeVar("Function", bound=Callable[..., Any])
Configs = Mapping[str, type[Options]]


@dataclasses.dataclass(frozen=True)
class Keyword:
    """An option of a public function. `fields` has its declaration by each owner, such as a learner."""

    fields: Mapping[str, dataclasses.Field]
    owner_count: int = 1

    @property
    def first(self) -> dataclasses.Field:
        return next(iter(self.fields.values()))

    @property
    def rules(self) -> list[Rule]:
        """An option that takes an object has none, and so no flag."""
        return [field.metadata["rule"] for field in self.fields.values() if "rule" in field.metadata]

    @property
    def help(self) -> str:
        if self.owner_count == 1 and "[default: " in self.first.metadata["help"]:
            return self.first.metadata["help"]
        return " ".join(
            f"For {', '.join(owners)}: " * (len(owners) <= self.owner_count / 2) + text
            for owners, text in self.meanings.items()
        )

    @property
    def meanings(self) -> dict[tuple[str, ...], str]:
        """Each help, with its defaults, by the owners that give it."""
        by_text: dict[str, dict[str, Any]] = {}
        for owner, field in self.fields.items():
            by_text.setdefault(field.metadata["help"], {})[owner] = field.default
        return {tuple(defaults): _with_defaults(text, defaults) for text, defaults in by_text.items()}

    def documented(self, name: str) -> str:
        """Its line in a docstring."""
        return f"\n    {name}: {in_python(self.help)}"


def config_keywords(configs: Configs) -> dict[str, Keyword]:
    owners: dict[str, dict[str, dataclasses.Field]] = {}
    for owner, config in configs.items():
        for field in dataclasses.fields(config):
            if "help" in field.metadata:
                owners.setdefault(field.name, {})[owner] = field
    return {name: Keyword(fields, len(configs)) for name, fields in owners.items()}


def with_options(configs: Configs | None = None, only: Collection[str] = ()) -> Callable[[Function], Function]:
    """Make a public function of one whose arguments have `option(...)` as their defaults.

    Each such argument arrives checked, or as its declared default if it was left out or None. The fields of `configs`,
    or `only` some of them, arrive in `**options` if they were given, for the config to check. Any other name is
    refused, unless the docstring explains `**options` itself. The result lists all its options in `keywords`.
    """

    def decorate(function: Function) -> Function:
        written, docstring = inspect.signature(function), inspect.cleandoc(function.__doc__ or "")
        own = {n: p.default for n, p in written.parameters.items() if isinstance(p.default, dataclasses.Field)}
        passed_on = {name: each for name, each in config_keywords(configs or {}).items() if name in only or not only}
        keywords = {name: Keyword({"": field}) for name, field in own.items()} | passed_on
        shown = _signature(written, own, passed_on, docstring)
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in shown.parameters.values())

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not takes_any and (unknown := [name for name in kwargs if name not in shown.parameters]):
                raise UsageError(
                    f"`{unknown[0]}` does not apply to {function.__name__}, whose options are {', '.join(keywords)}."
                )
            bound = written.bind(*args, **{n: v for n, v in kwargs.items() if v is not None or n not in passed_on})
            for name, field in own.items():
                bound.arguments[name] = _checked(name, field, bound.arguments.get(name))
            try:
                return function(*bound.args, **bound.kwargs)
            except ActionGapError as error:
                error.options = None if takes_any else options_of(call)
                raise

        for name, each in keywords.items():
            RULES[name] += [rule for rule in each.rules if rule not in RULES[name]]
        call.__doc__ = _docstring(docstring, keywords)
        vars(call).update(__signature__=shown, keywords=keywords)
        return call  # type: ignore[return-value]

    return decorate


def rules_of(function: Any, *names: str) -> dict[str, Rule]:
    """The rules of those options of a public function."""
    return {name: function.keywords[name].rules[0] for name in names}


def _checked(name: str, field: dataclasses.Field, value: Any) -> Any:
    if value is None and field.default is not dataclasses.MISSING:
        return field.default
    return field.metadata["rule"].check(flag_name(name), value)


def _signature(
    written: inspect.Signature, own: Mapping[str, dataclasses.Field], passed_on: Mapping[str, Keyword], docstring: str
) -> inspect.Signature:
    """As users see it: with plain defaults, and with the configs' options by name."""
    parameters = [
        each.replace(default=Parameter.empty if own[name].default is dataclasses.MISSING else own[name].default)
        if name in own
        else each
        for name, each in written.parameters.items()
        if each.kind is not Parameter.VAR_KEYWORD or f"\n    {name}: " in docstring
    ]
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=operator.or_(each.first.type, None))
        for name, each in passed_on.items()
    ]
    return written.replace(parameters=sorted(parameters, key=lambda each: each.kind))


def _docstring(written: str, keywords: Mapping[str, Keyword]) -> str:
    """Each option's help joins the `Args:` section, which only `Returns:` may follow."""
    before, *returns = written.partition("\n\nReturns:")
    lines = [each.documented(name) for name, each in keywords.items()]
    return "".join([before, "\n\nArgs:" * ("\nArgs:" not in before), *lines, *returns])


def _with_defaults(text: str, defaults: Mapping[str, Any]) -> str:
    spelt = {
        owner: ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for owner, value in defaults.items()
        if value not in (None, (), dataclasses.MISSING) and (value is not False or any(defaults.values()))
    }
    if not spelt:
        return text
    text, _, stated = text.partition(" [default: ")  # words for the owners whose default is chosen later
    usual = stated.removesuffix("]") or Counter(spelt.values()).most_common(1)[0][0]
    others = "".join(f"; {owner} {own}" for owner, own in spelt.items() if own != usual)
    return f"{text} [default: {usual}{others}]"
