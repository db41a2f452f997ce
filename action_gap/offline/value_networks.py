"""What the neural value learners share: the model built from the data, and the step towards a target."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.nn.actor_critic import embedded_width
from action_gap.nn.convolution import picture_network
from action_gap.nn.descent import LOSSES, Descent
from action_gap.nn.layers import embed, fit_embedding
from action_gap.nn.runtime import Tensor
from action_gap.nn.user_networks import private_network
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline.configs import TrainingConfig, ValueConfig

# For each input. With fewer, another layer fits more noise than detail.
_PLENTY_OF_ROWS = 5_000


def build_model(
    config: ValueConfig, memory: Memory, actions: np.ndarray, scale: float, rows: int | None = None, **head: Any
) -> CategoricalValuePolicy:
    """`actions` are those of the rows that will be learned from. Any other action gets no value.

    With guards, a model that will iterate targets on that many `rows` of features gets a linear part, and layers to
    suit them.
    """
    is_guarded = rows is not None and config.guards and config.network is None and not memory.spec.picture
    is_deep = is_guarded and (rows or 0) >= _PLENTY_OF_ROWS * embedded_width(memory.spec)
    hidden = config.hidden or TrainingConfig.hidden + TrainingConfig.hidden[-1:] * is_deep
    head |= {"linear_part": True} if is_guarded else {}
    count = memory.spec.discrete_actions("This learner").count
    embedding, network = fit_embedding(config.embedding, memory.spec, memory.observations), None
    outputs = CategoricalValuePolicy.output_count(memory.spec, **head)
    if config.network is not None:
        shape = tuple(embed(ops.zeros((1, *memory.spec.shape), "float32"), memory.spec, embedding).shape[1:])
        network = private_network(
            "network", config.network, shape if memory.spec.picture else shape[0], outputs, config.seed
        )
    elif memory.spec.picture:
        network = picture_network(memory.spec, hidden, outputs, seed=config.seed)
    return CategoricalValuePolicy(
        memory.spec,
        embedding,
        hidden,
        scale=scale,
        unseen=np.setdiff1d(np.arange(count), actions).tolist(),
        wide_start=config.init == "wide",
        seed=config.seed,
        network=network,
        **head,
    )


def scale_for(typical: float) -> float:
    """The multiplier that brings a typical target to 1."""
    return float(1 / typical) if typical > 1e-30 else 1.0


class ValueLearner:
    def __init__(self, config: ValueConfig, model: CategoricalValuePolicy) -> None:
        self.model = model
        self._loss = LOSSES[config.loss]
        self._descent = Descent(model, config.lr, config.steps if config.schedule == "cosine" else None, config.beta2)

    def regress(self, states: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """One step of Q(s, a) towards `targets` [B, stages] in reward units. The loss is in scaled units."""
        scaled = targets * self.model.scale
        return self.descend(lambda: self._loss(taken(self.model.stage_values(states), actions) - scaled))

    def descend(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        return self._descent.minimize(compute_loss)
