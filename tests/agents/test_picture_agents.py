from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from keras import ops
from picture_tasks import STEPS, Drift, drift

import action_gap
from action_gap.agents.picture_replay import PictureReplay
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task

ENVS, ROLLOUT, CAPACITY = 2, 10, 300


class Noise(Drift):
    """No two pictures are alike, and each reward names its step. Later episodes are short, and need more frames."""

    played = 0

    def step(self, action):
        self.played, self.time = self.played + 1, self.time + 1
        return self.picture(), self.np_random.random(), False, self.time >= (30 if self.played < 100 else 1), {}

    def picture(self):
        return self.np_random.integers(200, size=(5, 7), dtype=np.uint8)


def stacking_noise():
    return gym.wrappers.FrameStackObservation(Noise(), 3)


def filled_replay(make, frames, hold, rounds):
    """With all the decisions that it was given, oldest first."""
    stream = Stream(Task.named(make), ENVS, hold, 0.9, 0, frames=frames)
    played = [stream.play(ROLLOUT, lambda *_: (np.zeros(ENVS, int), np.zeros(ENVS))) for _ in range(rounds)]
    replay = PictureReplay(stream.spec, CAPACITY, ENVS, 0, False, played[0], ENVS * ROLLOUT)
    for rollout in played[1:]:
        replay.add(*map(ops.convert_to_tensor, replay.message(rollout)))
    columns = zip(*(rollout.steps for rollout in played), strict=True)
    return replay, played[0].steps._make(np.concatenate([row for part in column for row in part]) for column in columns)


@pytest.mark.parametrize(("make", "frames", "hold"), [(lambda: Noise(), 3, 1), (stacking_noise, 1, 2)])
def test_replay_gives_back_the_newest_steps_as_they_were_after_its_frames_wrap_round(make, frames, hold):
    replay, steps = filled_replay(make, frames, hold, rounds=30)
    drawn = steps._make(map(ops.convert_to_numpy, replay.draw(5000)))
    rows = np.abs(drawn.reward[:, None] - steps.reward.astype(np.float32)).argmin(axis=1)
    np.testing.assert_array_equal(drawn.observation, steps.observation[rows])
    np.testing.assert_array_equal(drawn.next_observation, steps.next_observation[rows])
    assert set(rows) == set(range(rows.min(), len(steps.reward)))
    assert CAPACITY / 3 < len(set(rows)) < CAPACITY  # some rows left with their frames


@pytest.mark.parametrize(("make", "frames"), [(lambda: Noise(), 3), (stacking_noise, 1)])
def test_replay_holds_each_frame_once(make, frames):
    replay, _ = filled_replay(make, frames, 1, rounds=2)
    assert (replay._frames.dtype, replay._frames.shape[1]) == ("uint8", 5 * 7)
    assert replay.state()["written"] == ENVS * (2 * ROLLOUT + 1)


def test_a_replay_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e4))
    with pytest.raises(action_gap.UsageError, match="replay_size"):
        filled_replay(drift, 1, 1, rounds=1)


def test_an_agent_that_cannot_take_pictures_says_which_can():
    with pytest.raises(action_gap.DataError, match="Only dqn takes pictures"):
        action_gap.train("ppo", drift)


@pytest.mark.slow
def test_dqn_learns_motion_from_stacks_and_resumes_exactly():
    options = {"steps": 2000, "frames": 2, "gamma": 0.5, "replay_size": 500, "eval_every": 1000, "hidden": (16,)}
    whole = action_gap.train("dqn", drift, out="whole", **options)
    assert action_gap.measure_returns(whole.policy(), drift, 50).min() >= STEPS - 1
    with pytest.raises(ZeroDivisionError), pytest.warns(action_gap.ActionGapWarning):
        action_gap.train("dqn", drift, out="cut", callbacks=lambda _: 1 / 0, **options)
    resumed = action_gap.train("dqn", drift, out="cut", resume=True, **options)
    np.testing.assert_equal(resumed.policy().model.get_weights(), whole.policy().model.get_weights())
