"""Code that reads and assigns Keras variables, as the pure functions that JAX needs."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import keras

from action_gap.nn.runtime import Tensor

_is_rehearsal = ContextVar("rehearsal", default=False)


class TrackingScope(keras.StatelessScope):
    """Variables have the given values inside, and assignments stay inside. Any other variable is as it is outside.

    `used` and `assigned` hold variables by their identity, in the order in which they first came up.
    """

    def __init__(self, variables: Sequence[Any] = (), values: Iterable[Tensor] = ()) -> None:
        super().__init__(list(zip(variables, values, strict=True)), collect_losses=True, initialize_variables=False)
        self.used: dict[int, Any] = {}
        self.assigned: dict[int, Any] = {}

    def get_current_value(self, variable: Any) -> Tensor:
        self.used[id(variable)] = variable
        if (value := super().get_current_value(variable)) is not None:
            return value
        if self.original_scope is not None:
            return self.original_scope.get_current_value(variable)
        with keras.StatelessScope():  # Keras's regularizers need a value, and an empty scope shows the stored one
            return variable.value

    def add_update(self, update: tuple[Any, Tensor]) -> None:
        self.used[id(update[0])] = self.assigned[id(update[0])] = update[0]
        super().add_update(update)


class StatefulFunction(NamedTuple):
    """A `function`, with the variables that it `assigns` and those that it only `reads`."""

    function: Callable[..., Any]
    assigns: list[Any]
    reads: list[Any]

    @classmethod
    def rehearsed(cls, function: Callable[..., Any], *example: Any) -> "StatefulFunction":
        """Run it on shapes alone, to see which variables it touches."""
        # Behind a new lambda, as JAX would recall its trace of a function that it knows, and not call it.
        token = _is_rehearsal.set(True)
        try:
            with TrackingScope() as scope:
                jax.eval_shape(lambda *given: function(*given), *example)
        finally:
            _is_rehearsal.reset(token)
        reads = [variable for key, variable in scope.used.items() if key not in scope.assigned]
        return cls(function, list(scope.assigned.values()), reads)

    def pure(self, assigned: Sequence[Tensor], read: Sequence[Tensor], *arguments: Any) -> tuple[list[Tensor], Any]:
        """From the values of both kinds of variable to the new values of the first, and the function's result."""
        given = {id(variable) for variable in (*self.assigns, *self.reads)}
        with TrackingScope([*self.assigns, *self.reads], [*assigned, *read]) as scope:
            result = self.function(*arguments)
            # Any other would be compiled in as a constant, or lose its assignment.
            assert scope.used.keys() <= given and scope.assigned.keys() <= set(map(id, self.assigns))
            return current(self.assigns), result


def is_rehearsal() -> bool:
    """Then only shapes and the variables touched matter, so derivatives and control flow can be skipped."""
    return _is_rehearsal.get()


def current(variables: Iterable[Any]) -> list[Tensor]:
    return [variable.value for variable in variables]
