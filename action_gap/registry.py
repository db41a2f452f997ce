"""Things found by name: ours, those that installed packages declare as entry points, and those registered by a call."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from action_gap.errors import ActionGapError, UsageError, brief, warn, with_flags

T = TypeVar("T")
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,59}")


class PluginError(ActionGapError):
    """An installed package declares something that does not load."""


class Registry(Generic[T]):
    """The `noun`s of the entry-point `group`. A name is only ever a key: nothing is imported because of what it says.

    A value may be given as "module:attribute", which is imported on first use. `check(name, value)` raises for a
    value of the wrong sort. Built-in names cannot be taken, and a registered name comes before an installed one.
    """

    def __init__(
        self, noun: str, group: str, check: Callable[[str, Any], None], built_in: Mapping[str, T | str]
    ) -> None:
        self.noun, self.group, self.check = noun, group, check
        self.built_in = dict(built_in)
        self.registered: dict[str, T] = {}

    def register(self, name: str, value: T) -> None:
        """Registering a name again replaces it, as when a notebook's cell is run twice."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UsageError(f"A {self.noun}'s name is up to 60 small letters, digits, _, - and points, not {name!r}.")
        if name in self.built_in:
            raise UsageError(f"{name} is a built-in {self.noun}. Choose another name.")
        self.check(name, value)
        self.registered[name] = value

    def __iter__(self) -> Iterator[str]:
        return iter({**self.built_in, **self.registered, **self._installed})

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self.built_in or name in self.registered or name in self._installed)

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise UsageError(f"There is no {self.noun} named {name!r}. Choose one of {', '.join(self)}.")
        if name in self.built_in:
            value = self.built_in[name]
            return pkgutil.resolve_name(value) if isinstance(value, str) else value
        return self.registered[name] if name in self.registered else self._load(name)

    def working(self) -> dict[str, T]:
        """Every value, with a warning in place of each that does not load."""
        values = {}
        for name in self:
            try:
                values[name] = self[name]
            except PluginError as error:
                warn(with_flags(error))
        return values

    @cached_property
    def _installed(self) -> dict[str, list[EntryPoint]]:
        found: dict[str, list[EntryPoint]] = {}
        for point in entry_points(group=self.group):
            if _NAME.fullmatch(point.name):
                found.setdefault(point.name, []).append(point)
        return found

    def _load(self, name: str) -> T:
        points = self._installed[name]
        packages = " and ".join(point.dist.name if point.dist else point.module for point in points)
        if len({point.value for point in points}) > 1:
            raise PluginError(f"The packages {packages} each have a {self.noun} named {name}. Uninstall all but one.")
        try:
            value = points[0].load()
            self.check(name, value)
        except (Exception, SystemExit) as error:  # another's code can raise anything
            raise PluginError(
                f"The {self.noun} {name} of the package {packages} does not load "
                f"({type(error).__name__}: {brief(error)}). Repair or uninstall that package."
            ) from error
        return value
