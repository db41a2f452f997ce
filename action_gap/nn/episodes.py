"""Batches of episodes, padded to one length."""

from typing import Any, NamedTuple

from keras import ops

from action_gap.errors import DataError
from action_gap.nn.runtime import Tensor


class Episodes(NamedTuple):
    """A batch of B episodes, padded at the end to T steps.

    Attributes:
        observation: The states [B, T, D].
        action: The actions [B, T, A].
        reward: The rewards [B, T].
        discount: [B, T], and 0 where an episode terminates. A single number serves episodes that never do.
        next_observation: The states [B, T, D] that the steps reach.
        weight: Each step's weight [B, T]. Padding has 0.
        last: True [B, T] where an episode ends. It is needed only if a row holds more than one.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    weight: Any
    last: Any = False

    def cleaned(self) -> "Episodes":
        """As tensors of full shape, with zeros for whatever the padding held, and `last` set before the padding."""
        weight = _floats(self.weight)
        columns = dict(zip(self._fields[:5], map(_floats, self), strict=False))
        if ops.ndim(columns["discount"]) == 0:
            columns["discount"] = ops.broadcast_to(columns["discount"], ops.shape(weight))
        for name, column in columns.items():
            rank = 2 if name in ("reward", "discount") else 3
            if ops.ndim(column) != rank or not same_shape(column.shape[:2], weight.shape):
                wanted = "[B, T]" if rank == 2 else "[B, T, width]"
                raise DataError(f"{name} must be {wanted} beside weights {weight.shape}, not {column.shape}.")
        real = weight > 0
        kept = {n: ops.where(real if ops.ndim(c) == 2 else real[..., None], c, 0.0) for n, c in columns.items()}
        goes_on = ops.concatenate([real[:, 1:], ops.zeros_like(real[:, :1])], axis=1)
        return Episodes(**kept, weight=weight, last=ops.cast(self.last, "bool") | ~goes_on)


def steps_as_rows(steps: Tensor) -> Tensor:
    """[B, T, ...] to [B * T, ...], as networks take them."""
    return ops.reshape(steps, [-1, *steps.shape[2:]])


def swap_batch_and_time(steps: Tensor) -> Tensor:
    """[B, T, ...] to [T, B, ...], or back."""
    return ops.transpose(steps, [1, 0, *range(2, len(steps.shape))])


def same_shape(first: Any, second: Any) -> bool:
    """A length that is not known while tracing matches any."""
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


def _floats(values: Any) -> Tensor:
    return ops.cast(values, "float32")
