"""Environments of other packages."""

from contextlib import closing

import numpy as np
import pytest

from action_gap import import_dataset
from action_gap.envs.tasks import Task


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_a_seed_gives_the_same_minatar_episode_whatever_came_before(game):
    task = Task.named(f"MinAtar/{game}-v1", {"sticky_action_prob": 0.9})

    def episode(env, seed, action):
        first, _ = env.reset(seed=seed)
        return np.array([first, *(env.step(action)[0] for _ in range(40))])

    with closing(task.make()) as used:
        for seed in range(3):
            episode(used, 100 + seed, 1)
            np.testing.assert_array_equal(episode(used, seed, 2), episode(task.make(), seed, 2))


def test_freeway_is_played_to_its_end():
    env = Task.recorded("MinAtar/Freeway-v1", {}).make()
    env.reset(seed=0)
    ends = [env.step(0)[2:4] for _ in range(2501)]
    assert ends[-1] == (True, False) and not np.any(ends[:-1])


def test_the_door_dataset_says_how_to_play_it(public_data):
    metadata = import_dataset(public_data / "minari/D4RL/door/human-v2").metadata
    assert metadata.environment is None
    assert metadata.reference_returns == pytest.approx((-45.80706, 2940.57837))
    notes = " ".join(metadata.notes)
    assert "`pip install 'gymnasium-robotics>=1.2.4'`" in notes
    assert "`actiongap eval RUN --env gymnasium_robotics:AdroitHandDoor-v1 --env-kwargs" in notes
