"""A learned model of one step: the change of state, the reward and whether the episode ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from action_gap.nn.descent import smooth_l1
from action_gap.nn.layers import safe_spread
from action_gap.nn.networks import dense_layers
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import taken


class Steps(NamedTuple):
    """States [B, D], actions [B], outcomes [B, D + 1] (the change, then the reward), and endings [B].

    `known` [B, D + 1] is 0 for the change where a log lacks the end state.
    """

    state: Any
    action: Any
    outcome: Any
    known: Any
    ends: Any


@keras.saving.register_keras_serializable("actiongap")
class DynamicsModel(keras.Model):
    """Standardised states [B, D] to [B, A, D + 2]: every action's change, reward and log-odds of ending.

    A continuous action is `action_inputs` more columns of the input, with an `action_count` of 1.
    """

    def __init__(
        self,
        action_count: int,
        outcome_mean: Sequence[float],
        outcome_spread: Sequence[float],
        can_end: bool,
        hidden: Sequence[int],
        seed: int = 0,
        action_inputs: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.action_count, self.can_end, self.action_inputs = action_count, can_end, action_inputs
        # A spread of 0 makes a constant outcome, such as a fixed cost per step, exact.
        self._mean, self._spread = np.array(outcome_mean, np.float32), np.array(outcome_spread, np.float32)
        self.dense = dense_layers(hidden, action_count * (len(self._mean) + 1), "silu", seed)
        self.dense[-1].kernel_initializer = keras.initializers.Zeros()
        self(ops.zeros((1, len(self._mean) - 1 + action_inputs)))

    def _standardised(self, states: Tensor) -> Tensor:
        """[B, D + 2, A]."""
        for layer in self.dense:
            states = layer(states)
        return ops.reshape(states, [-1, len(self._mean) + 1, self.action_count])

    def call(self, states: Tensor) -> Tensor:
        outputs = ops.transpose(self._standardised(states), [0, 2, 1])
        ending = outputs[..., -1:] if self.can_end else ops.full_like(outputs[..., -1:], -np.inf)
        return ops.concatenate([outputs[..., :-1] * self._spread + self._mean, ending], axis=-1)

    def step_loss(self, batch: Steps) -> Tensor:
        """Close to L1, so that walls and speed limits do not spoil the fit elsewhere."""
        outputs = taken(self._standardised(batch.state), batch.action)
        errors = outputs[:, :-1] - (batch.outcome - self._mean) / safe_spread(self._spread)
        loss = ops.sum(batch.known * smooth_l1(errors), axis=1)
        if self.can_end:
            loss += ops.binary_crossentropy(batch.ends, outputs[:, -1], from_logits=True)
        return ops.mean(loss)

    def misfit(self, batch: Steps) -> tuple[Tensor, Tensor]:
        """For fitting means: standardised errors [B, D + 1], and the ending's log loss [B]."""
        outputs = taken(self._standardised(batch.state), batch.action)
        errors = batch.known * (outputs[:, :-1] - (batch.outcome - self._mean) / safe_spread(self._spread))
        ending = ops.binary_crossentropy(batch.ends, outputs[:, -1], from_logits=True)
        return errors, ending if self.can_end else ops.zeros_like(ending)

    def get_config(self) -> dict[str, Any]:
        return {
            "action_count": self.action_count,
            "outcome_mean": self._mean.tolist(),
            "outcome_spread": self._spread.tolist(),
            "can_end": self.can_end,
            "hidden": [layer.units for layer in self.dense[:-1]],
            **({"action_inputs": self.action_inputs} if self.action_inputs else {}),
        }
