"""The Philox generator (Salmon et al. 2011), keyed as TensorFlow keys it, so that others can repeat its draws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], np.uint32)
_KEY_STEPS = np.outer(np.arange(10), [0x9E3779B9, 0xBB67AE85]).astype(np.uint32)
_MIXING_KEY = np.array([0x3EC8F720, 0x02461E29], np.uint32)

# Two uint32 arrays to the upper half of their product.
UpperHalf = Callable[[Any, Any], Any]


def mixed_seed(seed: Sequence[Any], upper_half: UpperHalf) -> list[Any]:
    """From the four uint32 words of two 64-bit numbers, lower halves first, to the four that `blocks` takes."""
    return _rounds(seed, _MIXING_KEY, upper_half)


def blocks(numbers: Any, mixed: Sequence[Any], upper_half: UpperHalf) -> list[Any]:
    """Four uint32 arrays like `numbers`. Block n holds the draws from 4n to 4n + 3."""
    return _rounds([numbers, np.uint32(0), *mixed[2:]], mixed[:2], upper_half)


def host_uniforms(seed: int, count: int) -> np.ndarray:
    """float32 [count] from 0 up to 1, as a Keras initializer with that seed draws them under TensorFlow."""

    def upper_half(first: Any, second: Any) -> np.ndarray:
        return (np.multiply(first, second, dtype=np.uint64) >> 32).astype(np.uint32)

    mixed = mixed_seed(list(np.array([[seed % (2**31 - 2)], [0], [0], [0]], np.uint32)), upper_half)
    bits = np.stack(blocks(np.arange(-(-count // 4), dtype=np.uint32), mixed, upper_half), axis=1).ravel()[:count]
    return (bits & 0x7FFFFF).astype(np.float32) / 2**23


def _rounds(words: Sequence[Any], key: Any, upper_half: UpperHalf) -> list[Any]:
    a, b, c, d = words
    for step in _KEY_STEPS[:, :, None]:
        a, b, c, d = (
            upper_half(c, _MULTIPLIERS[1]) ^ b ^ (key[0] + step[0]),
            c * _MULTIPLIERS[1],
            upper_half(a, _MULTIPLIERS[0]) ^ d ^ (key[1] + step[1]),
            a * _MULTIPLIERS[0],
        )
    return [a, b, c, d]
