"""Functions that make environments: finding one by its name, naming one, and checking what it returns."""

import importlib
import inspect
import operator
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from action_gap.envs.plugins import install_hint
from action_gap.errors import DataError, UsageError, brief

Maker = Callable[..., gym.Env]

EXAMPLE = '`lambda: MyWrapper(gymnasium.make("CartPole-v1"))`'
_DEFINITION = '`def make(): return MyWrapper(gymnasium.make("CartPole-v1"))`'
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
# The folder in which each top-level module of a user's was found.
_homes: dict[str, str] = {}


def is_importable(name: str) -> bool:
    """Whether it has the form of `module:function` or `module:Id-v0`, in a module that another process could find."""
    return bool(re.fullmatch(rf"{_DOTTED}:[\w./-]+", name)) and not name.startswith("__main__:")


def without_module(name: str) -> str:
    """`Id-v0` for `module:Id-v0`, which means the same once the module is imported. Any other name stays."""
    return found[1] if (found := re.fullmatch(r"[^:]*:([\w./-]*[/-][\w./-]*)", name)) else name


def imported(name: str, folders: tuple[Path, ...]) -> Maker | None:
    """The function that `module:name` stands for, or None if it is an id that the module registers.

    The module is looked for in `folders`, and then where Python looks. Call this only with a name that a user gave.
    """
    module_name, _, attribute = name.partition(":")
    if not re.fullmatch(_DOTTED, module_name) or module_name.endswith(".py"):
        meant = f"{module_name.removesuffix('.py').replace('/', '.').lstrip('.')}:{attribute}"
        raise UsageError(
            f"{name!r} must be MODULE:FUNCTION or MODULE:ID, such as my_envs:make for `make` in my_envs.py."
            + f" Did you mean {meant}?" * (is_importable(meant) and not module_name.startswith(("/", "..")))
        )
    module = imported_module(module_name, folders)
    try:
        function = operator.attrgetter(attribute)(module)
    except AttributeError:
        if any(attribute in (spec.id, spec.id.removesuffix(f"-v{spec.version}")) for spec in gym.registry.values()):
            return None
        raise UsageError(
            f"The module {module_name} has no function {attribute!r}, and registers no such id. Check the spelling."
        ) from None
    return checked_function(function, name, _DEFINITION)


def imported_module(name: str, folders: tuple[Path, ...]) -> ModuleType:
    top, before = name.partition(".")[0], sys.path.copy()
    importlib.invalidate_caches()
    home = next((str(folder) for folder in folders if PathFinder.find_spec(top, [str(folder)])), None)
    if home and (top in _homes or top not in sys.modules):
        if _homes.get(top, home) != home:  # another study's module of the same name
            for loaded in [each for each in sys.modules if each.partition(".")[0] == top]:
                del sys.modules[loaded]
        _homes[top] = home
    sys.path[:0] = [home] if home else []
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:  # another's code can raise anything
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            where = "beside the study's file" if len(folders) > 1 else "in the current folder"
            way_out = install_hint(name) or f" Put {name.replace('.', '/')}.py {where}, or install its package."
            raise UsageError(f"There is no module {name}.{way_out}") from error
        raise DataError(f"Importing {name} raised {type(error).__name__}: {brief(error)}. Repair it.") from error
    finally:
        if home:  # it goes last, where it serves the module's later imports and hides none of ours
            sys.path.remove(home)
            sys.path += [home] * (home not in before)


def checked_function(given: Any, called: str, example: str = EXAMPLE) -> Maker:
    if isinstance(given, gym.Env | gym.vector.VectorEnv):
        raise UsageError(
            f"{called} is an environment, but several are needed, each with its own state. Pass a function that makes "
            f"a new one each time, such as {example}."
        )
    if not callable(given):
        raise UsageError(
            f"{called} is of type {type(given).__name__}. Pass an environment's id, or a function that makes one, "
            f"such as {example}."
        )
    return given


def name_of(function: Maker) -> tuple[str, bool]:
    """`module:function`, and whether that names it alone, as it does not a lambda, a closure or a partial."""
    inner: Any = function
    while isinstance(inner, partial):
        inner = inner.func
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    name = f"{inner.__module__}:{inner.__qualname__}"
    return name, inner is function and "<" not in name and not inspect.ismethod(function)


def takes(function: Maker, argument: str) -> bool:
    try:
        return argument in inspect.signature(function).parameters
    except ValueError:  # compiled code may have no signature
        return False


def checked_env(made: Any, name: str) -> gym.Env:
    if isinstance(made, gym.vector.VectorEnv):
        raise DataError(f"{name} returned a vector of environments. Return a single one: it is called for each copy.")
    if not isinstance(made, gym.Env):
        what = "None" if made is None else f"an object of type {type(made).__module__}.{type(made).__name__}"
        raise DataError(
            f"{name} returned {what}, which is no environment. It must return a `gymnasium.Env`, as {_DEFINITION} does."
        )
    if lacking := [space for space in ("observation_space", "action_space") if getattr(made, space, None) is None]:
        raise DataError(f"The environment of {name} has no `{lacking[0]}`. Set it in the constructor.")
    return made
