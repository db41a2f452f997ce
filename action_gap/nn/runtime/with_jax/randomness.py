"""The draws that TensorFlow makes under XLA from a key of two whole numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.philox import blocks, mixed_seed


def normal(shape: Any, key: Tensor) -> Tensor:
    """By Box and Muller's method."""
    count = math.prod(shape)
    first, second = uniform([-(-count // 2), 2], key).T
    radius, angle = jnp.sqrt(-2 * jnp.log(jnp.maximum(first, 1e-7))), 2 * math.pi * second
    return _settled(jnp.stack([jnp.sin(angle) * radius, jnp.cos(angle) * radius], 1).ravel()[:count].reshape(shape))


def uniform(shape: Any, key: Tensor) -> Tensor:
    return (_bits(key, tuple(shape)) >> 9).astype(jnp.float32) / 2**23


def integers(shape: Any, key: Tensor, stop: Any) -> Tensor:
    return _settled((_bits(key, tuple(shape)) % jnp.uint32(stop)).astype(jnp.int32))


@jax.jit(static_argnums=1)
def _bits(key: Tensor, shape: tuple[int, ...]) -> Tensor:
    lower, upper = key.astype(jnp.uint32), jnp.zeros(2, jnp.uint32)
    mixed = _settled(jnp.stack(mixed_seed([lower[:1], upper[:1], lower[1:], upper[1:]], jax.lax.mulhi)))
    count = math.prod(shape)
    found = blocks(jnp.arange(-(-count // 4), dtype=jnp.uint32), list(mixed), jax.lax.mulhi)
    return _settled(jnp.stack(found, 1)).ravel()[:count].reshape(shape)


def _settled(values: Tensor) -> Tensor:
    """XLA would otherwise fuse the generator into each use of its numbers, and run it again for each."""
    return jax.lax.optimization_barrier(values)
