"""Fitted Q evaluation (Le et al. 2019): regression on r + gamma Q(s', pi(s')), for a fixed policy pi.

Several networks are fitted side by side, sharing no weights. The first learns from all episodes, and each of the
others from a bootstrap resample of their clusters (Hao et al. 2021).
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.value_range import value_level, value_range
from action_gap.inference.folds import resampled
from action_gap.nn.actor_critic import ActionRange, action_width, embedded_width
from action_gap.nn.descent import adam, polyak_average
from action_gap.nn.layers import embed, fit_embedding
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.offline.actors import logged_range
from action_gap.offline.value_networks import scale_for
from action_gap.policy import Policy

_HIDDEN, _BATCH, _RATE, _POLYAK = (48, 48), 128, 5e-3, 0.2
_SCALED_VALUE = 10.0
# A backup carries values one row further, and takes a few updates.
_UPDATES_PER_ROW, _FEWEST_UPDATES, _MOST_UPDATES = 100, 1_500, 40_000


class _Rows(NamedTuple):
    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    next_action: Any
    may_hold: Any
    episode: Any
    step: Any


class Ensemble(keras.layers.Layer):
    """Inputs [B, I] to one output from each of `members` separate networks, [M, B]."""

    def __init__(self, members: int, inputs: int, seed: int) -> None:
        super().__init__()
        generator = np.random.default_rng(seed)
        self.kernels, self.biases = [], []
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise([inputs, *_HIDDEN, 1])):
            # The first layer's kinks start spread over the inputs, and every value starts at 0.
            gain = 3.0 if index == 0 else float(index < len(_HIDDEN))
            kernel = gain * math.sqrt(6 / (fan_in + fan_out)) * generator.uniform(-1, 1, (members, fan_in, fan_out))
            self.kernels.append(self._weight(kernel))
            self.biases.append(self._weight((index == 0) * generator.uniform(-1, 1, (members, 1, fan_out))))
        self.built = True

    def _weight(self, start: np.ndarray) -> Any:
        return self.add_weight(start.shape, lambda shape, dtype: ops.convert_to_tensor(start, dtype))

    def call(self, inputs: Tensor) -> Tensor:
        outputs = ops.einsum("bi,mio->mbo", inputs, self.kernels[0]) + self.biases[0]
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            outputs = ops.matmul(ops.relu(outputs), kernel) + bias
        return outputs[..., 0]


@dataclass(frozen=True)
class Problem:
    """The value of `policy` in `memory` or, with no policy, that of the logged behaviour.

    The policy holds each action for `stages` rows, which the logs need not have done. It decides again at once if
    the action becomes forbidden. If every episode ends after so many `decisions`, values depend on the step too.
    """

    memory: Memory
    gamma: float
    policy: Policy | None = None
    decisions: float = math.inf

    @property
    def has_clock(self) -> bool:
        return 1 < self.decisions < math.inf

    @property
    def stages(self) -> int:
        return self.policy.irresolution // self.memory.irresolution if self.policy else 1

    def default_steps(self) -> int:
        """Enough updates for values to travel as far as the discount, or the longest life, lets them matter."""
        memory, discount = self.memory, self.gamma**self.memory.irresolution
        rows = 1 / (1 - discount) if discount < 1 else math.inf
        if discount == 1 or not (memory.truncated & ~memory.terminated).any():
            rows = min(rows, 2 * (int(memory.steps.max()) + 1))
        return int(np.clip(_UPDATES_PER_ROW * rows, _FEWEST_UPDATES, _MOST_UPDATES))

    def decide(self, states: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """The behaviour's values depend on no action, so any will do for it."""
        return self.policy.choose(states, allowed) if self.policy else np.zeros_like(self.memory.actions[: len(states)])


class FittedEvaluation:
    """Run `loop` for `steps` updates, then ask for `values`. Member m has episode e `counts[e, m]` times.

    The networks leave the constant `offset` out of every value, and `typical_reward` is the size of what remains.
    """

    def __init__(self, problem: Problem, steps: int, resamples: int, seed: int) -> None:
        memory, spec = problem.memory, problem.memory.spec
        data = memory.transitions(problem.gamma)
        self.offset = value_level(data)
        data = data._replace(reward=data.reward - self.offset * (1 - data.discount))
        self.typical_reward = float(np.sqrt(np.mean(data.reward**2)))
        self._problem, self._bounds = problem, value_range(data)
        self._embedding = fit_embedding("standard", spec, memory.observations)
        self._range = None if spec.discrete or not problem.policy else ActionRange(*logged_range(memory))
        lookahead = 1 / max(1 - data.discount.mean(), 1 / len(data.reward))
        self._scale = _SCALED_VALUE * scale_for(self.typical_reward * lookahead)

        of_episode = memory.clusters[np.unique(memory.episode_ids, return_index=True)[1]]
        self.counts = np.column_stack([np.ones(len(of_episode)), resampled(of_episode, resamples, seed)])
        self._counts = keras.Variable(self.counts, dtype="float32", trainable=False, name="counts")
        inputs = embedded_width(spec) + bool(problem.policy) * action_width(spec) + problem.stages - 1
        inputs += problem.has_clock
        self._networks, self._targets = (Ensemble(resamples + 1, inputs, seed) for _ in range(2))
        self._minimizer = Minimizer(adam(_RATE, steps), weights_of(self._networks))
        self._random = RandomStream(seed)

        episode = np.unique(memory.episode_ids, return_inverse=True)[1][memory.usable]
        allowed = None if memory.next_allowed is None else memory.next_allowed[memory.usable]
        may_hold = np.ones(len(episode), bool) if allowed is None else allowed[np.arange(len(episode)), data.action]
        next_actions, step = problem.decide(data.next_observation, allowed), memory.steps[memory.usable]
        rows = _Rows(*data[:5], next_actions, may_hold.astype(np.float32), episode, step.astype(np.float32))
        self.loop = CompiledLoop(self._update, rows, _BATCH, seed)
        columns = len(spec.features) + memory.actions[0].size + 2
        widest = (resamples + 1) * max(*_HIDDEN, inputs)
        self._packed_values = numpy_function(self._unpacked, columns, widest, device_of(self._networks))

    def values(self, states: np.ndarray, actions: np.ndarray, steps: Any = 0, stages: Any = 0) -> np.ndarray:
        """Each member's Q [B, M] in reward units at those `steps`, for actions held for `stages` rows already."""
        packed = np.column_stack([states, actions, *(np.broadcast_to(each, len(states)) for each in (steps, stages))])
        return self._packed_values(packed).astype(np.float64) / self._scale + self.offset

    def _unpacked(self, packed: Tensor) -> Tensor:
        width = len(self._problem.memory.spec.features)
        actions = packed[:, width] if self._problem.memory.spec.discrete else packed[:, width:-2]
        return ops.transpose(self._networks(self._inputs(packed[:, :width], actions, packed[:, -2], packed[:, -1])))

    def _inputs(self, states: Tensor, actions: Tensor, steps: Tensor, stages: Tensor) -> Tensor:
        spec = self._problem.memory.spec
        pieces = [embed(states, spec, self._embedding)]
        if self._range:
            pieces.append(self._range.to_unit(actions))
        elif self._problem.policy:
            pieces.append(ops.one_hot(ops.cast(actions, "int32"), action_width(spec)))
        if self._problem.stages > 1:
            pieces.append(ops.one_hot(ops.cast(stages, "int32") - 1, self._problem.stages - 1))
        if self._problem.has_clock:
            pieces.append(4 * (steps[:, None] + 0.5) / self._problem.decisions - 2)
        return ops.concatenate(pieces, axis=1)

    def _update(self, batch: _Rows) -> Tensor:
        stage, next_stage, next_action = None, None, batch.next_action
        if self._problem.stages > 1:
            stage = self._random.integers(_BATCH, self._problem.stages)
            next_stage = (stage + 1) % self._problem.stages
            holds = ops.logical_and(next_stage > 0, batch.may_hold > 0)
            next_action = ops.where(holds if len(next_action.shape) == 1 else holds[:, None], batch.action, next_action)
        next_values = self._targets(self._inputs(batch.next_observation, next_action, batch.step + 1, next_stage))
        next_values = ops.clip(next_values, *(self._scale * bound for bound in self._bounds))
        targets = self._scale * batch.reward + batch.discount * next_values
        inputs = self._inputs(batch.observation, batch.action, batch.step, stage)
        counts = ops.transpose(ops.take(self._counts, batch.episode, axis=0))
        loss = self._minimizer.minimize(lambda: ops.mean(counts * ops.square(self._networks(inputs) - targets)))
        polyak_average(self._targets, self._networks, _POLYAK)
        return loss
