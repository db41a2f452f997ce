"""What follows from a picture's shape: its height and width, which no space names, and the defaults that suit it."""

import math
from itertools import pairwise
from typing import Any, NamedTuple, Self

from action_gap.options import option, whole
from action_gap.spec import MAX_FRAMES, Spec

_LARGEST_GRID, _LARGE = 16 * 16, 64 * 64


class Layout(NamedTuple):
    """`plane` is the axis of the height in `spec.shape`, and the width's follows it. All others are channels."""

    plane: int
    sides: tuple[int, int]

    @classmethod
    def of(cls, spec: Spec) -> Self | None:
        """The two neighbouring axes whose shorter is longest, and of those a square. None for one axis."""
        shape = spec.unstacked().shape
        if not (pairs := list(pairwise(shape))):
            return None
        sides = max(pairs, key=lambda pair: (min(pair), pair[0] == pair[1], max(pair)))
        return cls(pairs.index(sides) + len(spec.shape) - len(shape), sides)


def is_grid(sides: tuple[int, int]) -> bool:
    """Whether it is so small that each pixel is likely to be a cell of its own."""
    return math.prod(sides) <= _LARGEST_GRID


def is_large(sides: tuple[int, int]) -> bool:
    return math.prod(sides) >= _LARGE


def frames_option() -> Any:
    return option(1, whole(1, MAX_FRAMES), "For pictures: stack those of this many decisions, so that motion shows.")


def usual_hidden(spec: Spec) -> tuple[int, ...]:
    """The dense layers that follow the convolutions."""
    layout = Layout.of(spec)
    return (512,) if layout and is_large(layout.sides) else (128,)
