"""TensorFlow's variables, which are the storage of Keras's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

# An int32 variable would stay on the host, out of a GPU's reach.
COUNTER = INDEX = "int64"


@contextmanager
def collecting(variables: list[Any]) -> Iterator[None]:
    def note(create: Callable[..., Any], **arguments: Any) -> Any:
        variables.append(create(**arguments))
        return variables[-1]

    with tf.variable_creator_scope(note):
        yield
