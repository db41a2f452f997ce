import numpy as np

from action_gap import Memory, Policy
from action_gap.data.decisions import decisions_of
from action_gap.evaluation.logged_paths import LoggedPaths
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap


class AlwaysLast(Policy):
    irresolution = 1

    def decide(self, features):
        return np.ones(len(features), int)


def test_importance_sampling_judges_the_actions_that_support_leaves_a_policy():
    states = np.tile([0, 1], 1000)
    actions = (states == 0) * np.random.default_rng(0).integers(2, size=2000)
    memory = Memory.from_arrays(states, actions, np.zeros(2000), episode=np.arange(2000) // 20)
    policy = AlwaysLast()
    policy.spec, policy._support = memory.spec, Overlap(Nuisances.of(decisions_of(memory, 0.9), 0), 0.05).support
    np.testing.assert_array_equal(LoggedPaths.of(memory, 0.9).actions_of(policy), states == 0)
