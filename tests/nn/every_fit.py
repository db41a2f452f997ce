"""A hundred updates of each learner and agent. As a program, it takes a folder and names, and needs no TensorFlow."""

import math
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from keras import ops

import action_gap
from action_gap import Memory
from action_gap.nn.runtime.active import backend

SMALL = {"steps": 100, "batch_size": 32, "hidden": (8,), "lr": 1e-3, "gamma": 0.8, "min_support": 0, "guards": False}
VALUES = SMALL | {"trace_every": 20}
CONTINUOUS = SMALL | {"min_support": None}
LEARNERS = {
    **dict.fromkeys(("fqi", "regression", "al", "pal", "munchausen", "dau", "cql", "bcq"), VALUES),
    "pfqi": VALUES | {"irresolution": 2},
    "bc": SMALL,
    "planner": SMALL | {"support": 100, "noise": False, "reduce": False},
    "model": SMALL,
    **dict.fromkeys(("td3bc", "iql", "rebrac", "cql continuous"), CONTINUOUS),
    "iql discrete": VALUES | {"beta": 1.0, "n_step": 2},
}
PLAYING = {"hidden": (8,), "batch_size": 16, "lr": 1e-3, "eval_episodes": 0, "eval_every": 1000}
REPLAY = PLAYING | {"steps": 140, "warmup": 40, "rollout": 10, "update_ratio": 1.0}
ON_POLICY = PLAYING | {"steps": 160, "envs": 2, "rollout": 16, "baseline_epochs": 10}


def own_network(inputs, outputs):
    """With variables that a training pass assigns, and penalties. Keras's own draws would differ between backends."""
    starts = [np.sin(np.arange(size) + 1.0) for size in (4 * inputs, 4 * outputs)]
    penalties = {"kernel_regularizer": "l2", "activity_regularizer": "l1", "use_bias": False}
    network = keras.Sequential(
        [
            keras.Input((inputs,)),
            keras.layers.Dense(4, "tanh", **penalties),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.Dense(outputs),
        ]
    )
    for layer, start in zip(network.layers[::2], starts, strict=True):
        layer.kernel.assign(start.reshape(layer.kernel.shape))
    return network


AGENTS = {
    **dict.fromkeys(("ddpg", "td3", "sac", "dpg"), REPLAY),
    "svg": REPLAY | {"model_hidden": (8,)},
    "dqn": REPLAY | {"critic_network": own_network},
    "ppo": ON_POLICY,
    "trpo": ON_POLICY | {"cg_steps": 2},
}


def logs(continuous):
    rng = np.random.default_rng(0)
    states, pushes = rng.normal(size=(2000, 2)), rng.uniform(-1, 1, (2000, 1))
    pushes = pushes if continuous else np.sign(pushes)
    actions, reached = pushes if continuous else (pushes[:, 0] > 0).astype(int), states / 2 + pushes / 2
    rewards, ends = 1 - np.square(reached).sum(axis=1), np.ones(2000, bool)
    return Memory.from_arrays(
        states, actions, rewards, next_observations=reached, terminated=ends & (rewards > 0.9), truncated=ends
    )


def residues(shape, key):
    """From 0 to 32,748, by whole-number arithmetic that no backend rounds."""
    key = ops.cast(ops.convert_to_tensor(key) % 32_749, "int32")
    numbers = ops.reshape(ops.arange(math.prod(shape), dtype="int32"), shape)
    for part in (key[0], key[1], 1):
        numbers = (numbers * numbers + 7919 * numbers + part) % 32_749
    return numbers


def first_weights(initializer, shape, dtype=None):
    size = getattr(initializer, "stddev", 0.5)
    return ops.convert_to_tensor(np.random.default_rng(initializer.seed).uniform(-size, size, shape), "float32")


@contextmanager
def same_draws():
    """Each backend has its own generator, so a crude one takes the place of both."""
    draws = {
        "integers": lambda shape, key, stop: residues(shape, key) % stop,
        "uniform": lambda shape, key: ops.cast(residues(shape, key), "float32") / 2**15,
        "normal": lambda shape, key: ops.cast(residues(shape, key), "float32") / 2**13 - 2,
    }
    with (
        mock.patch.multiple(backend, **draws),
        mock.patch.object(backend.loop, "integers", draws["integers"]),
        mock.patch.object(keras.initializers.VarianceScaling, "__call__", first_weights),
        mock.patch.object(keras.initializers.RandomUniform, "__call__", first_weights),
        mock.patch.object(keras.initializers.RandomNormal, "__call__", first_weights),
    ):
        yield


def fit(name, folder):
    """Write the run, and beside it what its policy answers."""
    with warnings.catch_warnings(action="ignore"), mock.patch("matplotlib.figure.Figure.savefig"), same_draws():
        if name in AGENTS:
            run = action_gap.train(name, "cartpole" if name == "dqn" else "pendulum", out=folder / name, **AGENTS[name])
        else:
            options = LEARNERS[name]
            run = action_gap.fit(logs(options is CONTINUOUS), algo=name.split()[0], out=folder / name, **options)
    np.save(folder / f"{name}.npy", answers(run))


def answers(run):
    policy = action_gap.load_policy(run)
    states = np.random.default_rng(1).uniform(-1, 1, (10, len(policy.spec.features)))
    return policy.q_values(states) if hasattr(policy, "q_values") else policy.act(states)


if __name__ == "__main__":
    folder, theirs, *names = sys.argv[1:]
    for name in names:
        fit(name, Path(folder))
        np.save(Path(theirs, f"{name}-as-loaded.npy"), answers(Path(theirs, name)))
