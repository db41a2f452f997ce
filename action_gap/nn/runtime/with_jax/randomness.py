"""The draws that TensorFlow makes under XLA from a key of two whole numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.philox import blocks, mixed_seed

# XLA makes one kernel of a tiny loop, in which it cannot compile a barrier.
_LEAST_BEHIND_A_BARRIER = 128


def normal(shape: Any, key: Tensor) -> Tensor:
    """By Box and Muller's method."""
    count = math.prod(shape)
    first, second = uniform([-(-count // 2), 2], key).T
    radius, angle = jnp.sqrt(-2 * jnp.log(jnp.maximum(first, 1e-7))), 2 * math.pi * second
    return jnp.stack([jnp.sin(angle) * radius, jnp.cos(angle) * radius], 1).ravel()[:count].reshape(shape)


def uniform(shape: Any, key: Tensor) -> Tensor:
    return (_bits(key, tuple(shape)) >> 9).astype(jnp.float32) / 2**23


def integers(shape: Any, key: Tensor, stop: Any) -> Tensor:
    return _settled((_bits(key, tuple(shape)) % jnp.uint32(stop)).astype(jnp.int32), math.prod(shape))


@jax.jit(static_argnums=1)
def _bits(key: Tensor, shape: tuple[int, ...]) -> Tensor:
    lower, upper = key.astype(jnp.uint32), jnp.zeros(2, jnp.uint32)
    count = math.prod(shape)
    mixed = _settled(jnp.stack(mixed_seed([lower[:1], upper[:1], lower[1:], upper[1:]], jax.lax.mulhi)), count)
    found = blocks(jnp.arange(-(-count // 4), dtype=jnp.uint32), list(mixed), jax.lax.mulhi)
    return _settled(jnp.stack(found, 1), count).ravel()[:count].reshape(shape)


def _settled(values: Tensor, draws: int) -> Tensor:
    """XLA would otherwise fuse the generator into each use of its numbers, and run it again for each."""
    return jax.lax.optimization_barrier(values) if draws >= _LEAST_BEHIND_A_BARRIER else values
