"""Playing episodes by a recipe. Each depends only on the seed and its own number, whoever plays it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from action_gap import common_options as common
from action_gap.data.binning import even_levels
from action_gap.data.columns import Columns
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.parquet import ROW_GROUP
from action_gap.data.spaces import feature_bounds
from action_gap.envs import pendulum
from action_gap.envs.batch import Batch
from action_gap.envs.behaviour import Behaviour, Chances, Greedy, RandomNetworks
from action_gap.envs.collector import TRAIN_STREAM, Step, collect, episode_seeds
from action_gap.envs.counterfactual import Counterfactuals
from action_gap.envs.matching import check_fit
from action_gap.envs.recipe import BEHAVIOURS, RANDOM_NET, UNIFORM, USUAL, Recipe
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import DataError, UsageError
from action_gap.keywords import with_options
from action_gap.options import COUNT, anything, one_of, option
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.spec import ContinuousActions, Spec

RECIPE = {"generation": Recipe}
_BALANCE = (0.33, 0.66)
_MOST_TRIES_PER_EPISODE = 200
_TRIES_PER_JOB = 1024
# The most that the pictures of the episodes which are played side by side may come to.
_WAVE_BYTES = 2**28

BEHAVIOUR = option(
    None,
    anything("|".join([*BEHAVIOURS, "RUN"])),
    f"Who acts: {RANDOM_NET}, {UNIFORM}, {USUAL} (a noisy task's own) or a run. In Python, a run is a `Run` or a "
    f"`Policy`. [default: {RANDOM_NET} for pendulum, {USUAL} for the noisy tasks, else {UNIFORM}]",
)
EPISODES = option(120, COUNT, "Training episodes.")


@with_options(RECIPE)
def generate(
    env: Environment | Task,
    episodes: int = EPISODES,
    *,
    behaviour: Any = BEHAVIOUR,
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    **options: Any,
) -> Memory:
    """Play episodes of an environment, and write no file. These are the training episodes of `generate_dataset`.

    `action_prob` is recorded wherever the action has a probability or a density. It is missing for a continuous action
    that has no noise, or was clipped to a bound.

    Args:
        env: A short name such as "pendulum", which selects the reference recipe; any Gymnasium id; a function that
            makes an environment; or "module:function".
    """
    generator = Generator(env, env_kwargs, behaviour, options)
    chosen = generator.choose(episodes, TRAIN_STREAM)
    return generator.memory(list(generator.waves(chosen, TRAIN_STREAM, 0)))


class Generator:
    def __init__(
        self, env: Environment | Task, env_kwargs: dict[str, Any] | None, behaviour: Any, options: dict[str, Any]
    ) -> None:
        self.task = Task.named(env, env_kwargs)
        reference = isinstance(env, str) and env.lower() == "pendulum"
        self._arguments = *((env, env_kwargs) if reference else (self.task, None)), behaviour, options
        behaviour = behaviour.policy() if hasattr(behaviour, "provenance") else behaviour  # a Run
        self.policy = behaviour if isinstance(behaviour, Policy) else None
        default = RANDOM_NET if reference else USUAL if self.task.known else UNIFORM
        self.kind = "policy" if self.policy else one_of(*BEHAVIOURS).check("--behaviour", behaviour or default)
        self.usual = self.task.known if self.kind == USUAL else None
        if self.usual:
            options = {"noise": self.usual.usual_noise, **options}
        elif self.kind == USUAL:
            raise UsageError(f"{self.task.id} has no usual behaviour. Use {UNIFORM}, {RANDOM_NET} or a run.")
        self.recipe = Recipe(**options).completed(reference, self.kind, self.policy)
        self.hold = self.recipe.hold or 1
        self.spec = self._spec()
        stacked = self.policy and self.policy.spec.picture
        self._shown = replace(self.spec, picture=stacked) if stacked else self.spec  # as the behaviour sees the states
        if self.kind == RANDOM_NET and self.spec.flattened().picture:
            raise UsageError(f"{RANDOM_NET} cannot read pictures this large. Use --behaviour {UNIFORM}, or a run.")
        if self.usual and self.recipe.bins:
            raise UsageError(f"The usual behaviour has continuous actions. With --bins, use --behaviour {UNIFORM}.")
        if self.recipe.noise and (self.spec.discrete or self.kind == UNIFORM):
            raise UsageError(
                "--noise is for the continuous actions of a run or of random-net. Otherwise use --epsilon."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, self._arguments  # a worker builds its own environments and networks

    def _spec(self) -> Spec:
        spec = self.task.spec
        if self.policy:
            self.policy_features = check_fit(self.policy.spec, self.task)
            return replace(spec, actions=self.policy.spec.actions)
        if isinstance(spec.actions, ContinuousActions):
            return replace(spec, actions=even_levels(spec.actions, self.recipe.bins)) if self.recipe.bins else spec
        if self.recipe.bins or self.recipe.continuous:
            raise UsageError(f"{self.task.id} has discrete actions, so --bins and --continuous do not apply.")
        return spec

    def choose(self, episodes: int, stream: int, each: Callable[..., Iterable[list[int]]] = map) -> Sequence[int]:
        """The numbers of the first episodes that pass the filter. Only those are played with counterfactuals."""
        if not self.recipe.balance:
            return range(episodes)
        kept: list[int] = []
        tried = 0
        while len(kept) < episodes:
            most = _MOST_TRIES_PER_EPISODE * (len(kept) + 5)
            if tried >= most:
                raise DataError(f"Only {len(kept)} of {tried:,} episodes had balanced actions. Pass --no-balance.")
            trying = range(tried, min(tried + 5 * (episodes - len(kept)) + 16, most))
            jobs = [trying[first : first + _TRIES_PER_JOB] for first in range(0, len(trying), _TRIES_PER_JOB)]
            kept += [number for passed in each(partial(self._balanced, stream), jobs) for number in passed]
            tried = trying.stop
        return kept[:episodes]

    def waves(self, chosen: Sequence[int], stream: int, first_id: int) -> Iterator[Columns]:
        with closing(self.task.batch()) as batch, progress_bar(f"Playing {self.task.id}", len(chosen)) as advance:
            size = batch.capacity
            if picture := self.spec.picture:
                size = min(size, max(_WAVE_BYTES // (picture.nbytes * self.task.time_limit), 1))
            for first in range(0, len(chosen), size):
                wave = chosen[first : first + size]
                yield self._columns(batch, wave, stream, first_id + first)
                advance(len(wave))

    def parts(self, chosen: Sequence[int], stream: int, first_id: int) -> Iterator[Memory]:
        """The waves, joined until each would fill a row group."""
        waiting: list[Columns] = []
        for wave in self.waves(chosen, stream, first_id):
            waiting.append(wave)
            if sum(map(len, waiting)) >= ROW_GROUP or self.spec.picture:
                yield self.memory(waiting)
                waiting = []
        if waiting:
            yield self.memory(waiting)

    def memory(self, waves: list[Columns]) -> Memory:
        behaviour = {"kind": self.kind, "epsilon": self.recipe.epsilon, "balance": bool(self.recipe.balance)}
        metadata = Metadata(
            environment=self.task.id,
            env_kwargs=self.task.kwargs,
            behaviour=behaviour | ({"noise": self.recipe.noise} if self.recipe.noise else {}),
            hold=1 if waves[0].masked else self.hold,  # with masks, each row has its own probability
            seed=self.recipe.seed,
            reference_returns=self.recipe.reference_returns,
        )
        return Memory(Columns.concatenate(waves), self.spec, metadata)

    def _balanced(self, stream: int, numbers: range) -> list[int]:
        top, kept = max(self.spec.discrete_actions("--balance").count - 1, 1), []
        with closing(self.task.batch()) as batch:
            for first in range(0, len(numbers), batch.capacity):
                wave = numbers[first : first + batch.capacity]
                features, behaviour = self._start(batch, wave, stream)
                log = collect(batch, features, self._shown, behaviour, self.hold)
                mean = np.bincount(log.row, log.action) / np.bincount(log.row) / top
                kept += [wave[row] for row in np.flatnonzero((mean >= _BALANCE[0]) & (mean <= _BALANCE[1]))]
        return kept

    def _start(self, batch: Batch, wave: Sequence[int], stream: int) -> tuple[np.ndarray, Behaviour]:
        env_seeds, behaviour_seeds = episode_seeds(self.recipe.seed, stream, wave)
        generators = [np.random.default_rng(seed) for seed in behaviour_seeds]
        if self.usual and self.spec.discrete:
            return batch.reset(env_seeds), Chances(self.spec, generators, self.usual.usual, self.recipe.epsilon)
        behaviour = Behaviour(self.spec, generators, self._greedy(generators), self.recipe.epsilon, self.recipe.noise)
        return batch.reset(env_seeds), behaviour

    def _greedy(self, generators: list[np.random.Generator]) -> Greedy | None:
        if policy := self.policy:
            shape, dtype, order = (-1, *policy.spec.shape), policy.spec.dtype, self.policy_features
            return lambda rows, seen, allowed: policy.choose(np.asarray(seen, dtype).reshape(shape)[:, order], allowed)
        if task := self.usual:
            return lambda rows, features, allowed: task.usual(features)
        if self.kind == UNIFORM:
            return None
        if self.task.id == pendulum.ID:  # as published, although the speed's real range is -8 to 8
            return RandomNetworks(self.spec, generators, np.array([[-1, 1], [-1, 1], [0, 2 * np.pi]]), np.ones(3))
        bounds = feature_bounds(self.task.sample.observation_space)
        bounds[~((np.abs(bounds) < 1e6).all(axis=1) & (bounds[:, 0] < bounds[:, 1]))] = (-3, 3)
        return RandomNetworks(self.spec.flattened(), generators, bounds, (np.ptp(bounds, axis=1) / 4) ** 2)

    def _columns(self, batch: Batch, wave: Sequence[int], stream: int, first_id: int) -> Columns:
        features, behaviour = self._start(batch, wave, stream)
        horizons = self.recipe.counterfactual
        branching = Counterfactuals(batch, self._shown, behaviour, self.hold, horizons) if horizons else None
        log: Step = collect(batch, features, self._shown, branching or behaviour, self.hold)
        return log.columns(first_id, branching.columns(log) if branching else None)
