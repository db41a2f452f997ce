"""Rows that are picked out to judge gaps at keep the stacks that they had in their episodes."""

import numpy as np
import pytest

import action_gap as ag
from action_gap.jobs import measured_fits
from action_gap.training.choices import learner_config
from action_gap.training.preparation import prepare

LENGTH = 12


def clock_logs():
    """Each picture shows its step."""
    steps = np.tile(np.arange(LENGTH), 5)
    pictures = (steps[:, None, None] * np.ones((4, 4))).astype(np.uint8)
    episode = np.arange(len(steps)) // LENGTH
    return ag.Memory.from_arrays(pictures, episode % 2, np.zeros(len(steps)), episode=episode)


class Elapsed(ag.ValuePolicy):
    """Its gap is 1 more than the steps that its stack spans."""

    def __init__(self, spec, frames, hold):
        self.spec, self.irresolution = spec.stacked(frames, hold), hold

    def _values(self, features):
        spans = np.ptp(np.reshape(features, (len(features), -1)), axis=1)
        return np.column_stack([np.zeros(len(spans)), 1.0 + spans])


@pytest.mark.parametrize("flattened", [False, True])
@pytest.mark.parametrize(("frames", "judge_frames"), [(3, 2), (2, 3), (1, 3), (3, 3)])
def test_a_policy_that_holds_its_actions_and_its_judge_each_see_their_own_stacks(frames, judge_frames, flattened):
    logs = clock_logs()
    policy, judge = (Elapsed(logs.spec, count, 2) for count in (frames, judge_frames))
    logs = logs.conform(logs.spec.flattened()) if flattened else logs
    (found,) = ag.evaluate(policy, dataset=logs, truth=judge, gamma=1)
    assert (found["gap_median"], found["true_gap_median"]) == (2 * frames - 1, 2 * judge_frames - 1)


def test_a_function_is_shown_the_dataset_s_own_pictures():
    logs = clock_logs()
    (found,) = ag.evaluate(
        Elapsed(logs.spec, 3, 2), dataset=logs, truth=lambda seen: np.outer(seen[:, 0, 0], [0, 1]), gamma=1
    )
    assert found["true_gap_median"] == np.median(np.arange(0, LENGTH, 2))


def test_a_curve_with_nothing_held_out_is_measured_on_real_stacks(monkeypatch):
    monkeypatch.setattr(measured_fits, "_MOST_TRAINING_STATES", 30)
    config = learner_config("fqi", {"frames": 3, "irresolution": 1, "gamma": 0.9})
    data = prepare(clock_logs(), "fqi", config, None, 0, 2)
    rows = measured_fits._training_states(data).memory.conform(data.traced["train"].spec)
    assert len(rows) == 30
    np.testing.assert_array_equal(rows.observations[:, :, 0, 0], np.maximum(rows.steps[:, None] - [2, 1, 0], 0))
