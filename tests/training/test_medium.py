"""Logs of a partly trained agent."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from action_gap import DataError, UsageError, generate_medium_dataset
from action_gap.training import medium


class Aim(gym.Env):
    """One step, which pays 1 for an action equal to the state. An action of 0 earns about 0."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.choice([-0.8, 0.8])])
        return self.state, {}

    def step(self, action):
        return self.state, float(1 - abs(action - self.state)[0] / 0.8), True, False, {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "reference_returns"),
        ({"reference_returns": (0, 1), "episodes": 0}, "episodes"),
        ({"reference_returns": (0, 1), "behaviour": "uniform"}, "does not apply"),
    ],
)
def test_bad_options_are_refused_before_any_training(options, message):
    with pytest.raises(UsageError, match=message):
        generate_medium_dataset(Aim, **options)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_an_easy_task_is_stopped_part_way_and_trained_once(monkeypatch, blank_plots):
    monkeypatch.setattr(medium, "_TRAINING", medium._TRAINING | {"steps": 800, "eval_every": 400})
    monkeypatch.setattr(medium, "_SAC", {"hidden": (16,), "batch_size": 32, "warmup": 40, "lr": 3e-3})
    options = {"reference_returns": (0, 1), "episodes": 100, "eval_episodes": 0}
    (logs,) = generate_medium_dataset(Aim, **options).values()
    assert 0.28 < logs.info()["mean_return"] < 0.5
    assert logs.metadata.reference_returns == (0, 1)
    weights = {path: path.stat().st_mtime_ns for path in Path("runs").glob("*/model.keras")}
    generate_medium_dataset(Aim, name="again", **options)
    assert {path: path.stat().st_mtime_ns for path in Path("runs").glob("*/model.keras")} == weights
    with pytest.raises(DataError, match="did not reach a return of 2"):
        generate_medium_dataset(Aim, **options | {"reference_returns": (0, 6)})
