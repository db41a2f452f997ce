"""Draws that depend only on a key of two whole numbers."""

from typing import Any

import jax
import jax.numpy as jnp

from action_gap.nn.runtime import Tensor


def normal(shape: Any, key: Tensor) -> Tensor:
    return jax.random.normal(_typed(key), shape, jnp.float32)


def uniform(shape: Any, key: Tensor) -> Tensor:
    return jax.random.uniform(_typed(key), shape, jnp.float32)


def integers(shape: Any, key: Tensor, stop: Any) -> Tensor:
    return jax.random.randint(_typed(key), shape, 0, stop, jnp.int32)


def _typed(key: Tensor) -> Tensor:
    return jax.random.wrap_key_data(key.astype(jnp.uint32), impl="threefry2x32")
