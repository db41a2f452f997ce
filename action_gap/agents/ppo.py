"""Proximal policy optimisation: a clipped surrogate (Schulman et al. 2017) or a KL penalty (Heess et al. 2017)."""

from typing import Any

import keras
from keras import ops

from action_gap.agents.configs import PpoConfig
from action_gap.agents.on_policy import Experience
from action_gap.agents.parts import AgentParts
from action_gap.nn.actor_critic import Actor
from action_gap.nn.optimizing import Minimizer, clip_by_norm, mean_over, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.randomness import RandomStream

# The penalty doubles or halves when a round's KL misses the target by more than this factor.
_TOLERANCE = 1.5
_PENALTY_RANGE = (1e-3, 1e3)


class Ppo:
    def __init__(self, config: PpoConfig, parts: AgentParts, actor: Actor) -> None:
        self._config, self.actor = config, actor
        self._minimizer, self._random = (
            Minimizer(parts.actor_optimizer(), weights_of(actor)),
            RandomStream(parts.seed()),
        )
        self.penalty = keras.Variable(1.0, dtype="float32", trainable=False, name="kl_penalty")

    def update(self, experience: Experience) -> dict[str, Tensor]:
        config, old = self._config, experience.distribution(self.actor)

        def step(rows: Tensor) -> Tensor:
            batch = keras.tree.map_structure(
                lambda column: None if column is None else ops.take(column, rows, axis=0), (experience, old)
            )
            loss, gradients = self._minimizer.gradients(lambda: self.loss(*batch))
            self._minimizer.apply(clip_by_norm(gradients, config.max_gradient)[0])
            return loss

        loss = mean_over(
            step, self._random.minibatches(experience.advantage.shape[0], config.batch_size, config.epochs)
        )
        new = experience.distribution(self.actor)
        kl = ops.mean(old.kl(new))
        losses = {"actor_loss": loss, "kl": kl, "entropy": ops.mean(new.entropy())}
        return losses | ({"kl_penalty": self.adapt_penalty(kl)} if config.surrogate == "kl" else {})

    def loss(self, batch: Experience, old: Any) -> Tensor:
        """`old` is the distribution that drew the batch's actions."""
        config, new = self._config, batch.distribution(self.actor)
        ratio = ops.exp(new.log_likelihood(batch.action) - old.log_likelihood(batch.action))
        bonus = config.entropy * ops.mean(new.entropy())
        if config.surrogate == "clip":
            clipped = ops.clip(ratio, 1 - config.clip, 1 + config.clip)
            return -ops.mean(ops.minimum(ratio * batch.advantage, clipped * batch.advantage)) - bonus
        kl = ops.mean(old.kl(new))
        hinge = config.hinge * ops.square(ops.maximum(kl - 2 * config.target_kl, 0.0))
        return -ops.mean(ratio * batch.advantage) + self.penalty * kl + hinge - bonus

    def adapt_penalty(self, kl: Tensor) -> Tensor:
        target = self._config.target_kl
        factor = ops.where(kl > target * _TOLERANCE, 2.0, ops.where(kl < target / _TOLERANCE, 0.5, 1.0))
        penalty = ops.clip(self.penalty * factor, *_PENALTY_RANGE)
        self.penalty.assign(penalty)
        return penalty
