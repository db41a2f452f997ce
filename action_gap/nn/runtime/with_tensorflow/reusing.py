"""Running an earlier member's compiled loop on this member's variables, as compiling takes longer than a fit does."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

# Each program, with its own variables by their places among its member's. A worker fits one member after another.
_programs: dict[Hashable, tuple[Any, dict[int, tf.Variable]]] = {}
_MOST_KEPT = 32


def reused(trace: Callable[[], Any], key: Hashable, variables: Sequence[tf.Variable]) -> Callable[..., Any]:
    """What `trace()` gives, or else an earlier program of that `key`. `variables` are all that this member has made."""
    key = key, tuple((variable.dtype, tuple(variable.shape)) for variable in variables)
    if key not in _programs:
        program = trace()
        places = {id(variable.handle): place for place, variable in enumerate(variables)}
        used = [places[id(handle)] for handle in program.captured_inputs]
        _programs[key] = program, {place: variables[place] for place in used}
        if len(_programs) > _MOST_KEPT:
            del _programs[next(iter(_programs))]
        return program
    program, theirs = _programs[key]
    pairs = [(variable, variables[place]) for place, variable in theirs.items()]

    def call(*arguments: Any) -> Any:
        _exchange(pairs)
        try:
            return program(*arguments)
        finally:
            _exchange(pairs)

    return call


def _exchange(pairs: Sequence[tuple[tf.Variable, tf.Variable]]) -> None:
    for pair in pairs:
        values = [tf.raw_ops.ReadVariableOp(resource=each.handle, dtype=each.dtype) for each in pair]
        for each, value in zip(pair, reversed(values), strict=True):
            tf.raw_ops.AssignVariableOp(resource=each.handle, value=value)
