"""The door's functions under TensorFlow. `export` and `onnx_export` have no twin under JAX."""

from action_gap.nn.runtime.with_tensorflow.compiling import compiled, predictor, update_if, update_while
from action_gap.nn.runtime.with_tensorflow.devices import (
    device_holding,
    error_on,
    is_out_of_memory,
    placed_on,
    present_devices,
    why_absent,
)
from action_gap.nn.runtime.with_tensorflow.gradients import gradients, pull_back
from action_gap.nn.runtime.with_tensorflow.loop import Loop
from action_gap.nn.runtime.with_tensorflow.randomness import integers, normal, uniform
from action_gap.nn.runtime.with_tensorflow.variables import COUNTER, INDEX, collecting
