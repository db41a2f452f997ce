"""Gradient steps with any Keras optimizer."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from action_gap.errors import UsageError
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import update_while
from action_gap.nn.runtime.gradients import gradients
from action_gap.nn.training_mode import training_pass


class Minimizer:
    """An optimizer bound to its variables. It is built here, since XLA cannot create variables."""

    def __init__(self, optimizer: keras.optimizers.Optimizer, variables: Sequence[Any]) -> None:
        refuse_unless_new(optimizer)
        self.optimizer, self.variables = optimizer, list(variables)
        optimizer.build(self.variables)

    def minimize(self, compute_loss: Callable[[], Any]) -> Any:
        """One step on these variables alone. Returns `compute_loss`'s loss, or its tuple that starts with one."""
        outputs, found = self.gradients(compute_loss)
        self.apply(found)
        return outputs

    def gradients(self, compute_loss: Callable[[], Any]) -> tuple[Any, list[Tensor]]:
        """What `compute_loss` returns in training mode, and the gradients of its loss plus any regularizers."""
        (_, outputs), found = gradients(lambda: training_pass(compute_loss, self.variables), self.variables)
        return outputs, found

    def apply(self, gradients: Sequence[Tensor]) -> None:
        self.optimizer.apply(list(gradients), self.variables)


def refuse_unless_new(optimizer: Any) -> None:
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise UsageError(f"An optimizer must be one of keras.optimizers, not {type(optimizer).__name__}.")
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) and keras.config.backend() == "jax":
        raise UsageError("A LossScaleOptimizer cannot run under JAX, and float32 needs none. Pass the one inside it.")
    if optimizer.built:
        raise UsageError("An optimizer is already in use. Give each network, in each run, a new one.")


def weights_of(*models: keras.Model) -> list[Any]:
    return [variable for model in models for variable in model.trainable_variables]


def clip_by_norm(gradients: Sequence[Tensor], largest: float) -> tuple[list[Tensor], Tensor]:
    """The gradients, shrunk together so that their joint length is at most `largest`, and that length before."""
    norm = ops.sqrt(ops.sum(ops.stack([ops.sum(ops.square(gradient)) for gradient in gradients])))
    factor = largest * ops.minimum(1 / norm, 1 / largest)
    return [gradient * factor for gradient in gradients], norm


def mean_over(step: Callable[[Tensor], Tensor], batches: Tensor) -> Tensor:
    """Run `step` on each of `batches` in turn, inside the graph, and average the numbers that it returns."""

    def add_step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        return index + 1, total + step(batches[index])

    count = batches.shape[0]
    return update_while(lambda index, total: index < count, add_step, (0, 0.0))[1] / count
