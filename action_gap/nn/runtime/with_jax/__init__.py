"""The door's functions under JAX."""

from action_gap.nn.runtime.with_jax.compiling import compiled, update_if, update_while
from action_gap.nn.runtime.with_jax.devices import (
    device_holding,
    error_on,
    is_out_of_memory,
    placed_on,
    present_devices,
    why_absent,
)
from action_gap.nn.runtime.with_jax.gradients import gradients, pull_back
from action_gap.nn.runtime.with_jax.loop import Loop
from action_gap.nn.runtime.with_jax.prediction import predictor
from action_gap.nn.runtime.with_jax.randomness import integers, normal, uniform
from action_gap.nn.runtime.with_jax.variables import COUNTER, INDEX, collecting
