"""`gaps` on logs for which a plain reading of its figures would be wrong."""

import numpy as np
import pandas as pd
import pytest
from builders import printed, words_of

import action_gap
from action_gap import DataError, Memory
from action_gap.advice.naming import Names
from action_gap.evaluation.horizon import Horizon
from action_gap.inference.worth import KEEP

pytestmark = pytest.mark.usefixtures("blank_plots")


def decisions(features, treated, rewards, chances=None):
    extras = None if chances is None else {"action_prob": chances}
    return Memory.from_arrays(features, treated * 1, rewards, terminated=np.ones(len(treated)), extras=extras)


def cut_off(units, leaving=(0.0, 0.0)):
    """Three decisions, in which action 1 adds 1. After each action, that share of the units is `leaving`."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(units, 3))
    leaves = rng.random(actions.shape) < np.take(leaving, actions)
    is_logged = leaves.cumsum(axis=1) == leaves
    actions, episodes = actions[is_logged], np.nonzero(is_logged)[0]
    state, noise = rng.normal(size=(2, len(actions)))
    return Memory.from_arrays(state[:, None], actions, actions + noise, episode=episodes)


def test_rows_with_no_return_neither_narrow_a_finding_nor_use_up_a_budget():
    answer = action_gap.gaps(cut_off(150), gamma=0.5, budget="1=0.15")
    (finding,), (tier,) = answer.findings, answer.budget["tiers"]
    assert (finding.when, finding.share, finding.only) == ("in all cases", 1, None)
    assert (tier["share"], tier["portion"]) == (1, 0.15) and answer.budget["gain"] == pytest.approx(0.15, abs=0.04)


def test_with_no_future_the_improvement_is_said_to_be_the_first_decisions():
    assert "first decision" in Horizon.of(cut_off(5), 0).measure


@pytest.mark.parametrize(("leaving", "is_said"), [((0.05, 0.3), True), ((0.2, 0.2), False)])
def test_losses_that_depend_on_the_action_are_said(leaving, is_said):
    answer = action_gap.gaps(cut_off(200, leaving), gamma=0.5)
    assert ("cut off more often after action 1" in printed(answer)) == is_said


@pytest.mark.parametrize("is_feature", [True, False])
def test_a_finding_is_followed_only_if_the_features_tell_whom_it_is_for(is_feature):
    """Half of the rows could never be treated, as the logged chances show."""
    rng = np.random.default_rng(0)
    is_eligible, (other, noise) = rng.random(300) < 0.5, rng.normal(size=(2, 300))
    treated, features = is_eligible & (rng.random(300) < 0.5), (is_eligible if is_feature else other)[:, None] * 1.0
    answer = action_gap.gaps(decisions(features, treated, 2 * treated + noise, np.where(is_eligible, 0.5, 1)))
    advised = action_gap.load_policy(answer.run).cautious().act(features, usual=np.zeros(300))
    assert [each.action for each in answer.findings] == [1]
    assert (advised == (is_eligible & is_feature)).all()
    assert ("leave it out" in printed(answer)) != is_feature
    assert (answer.cautious_improvement > 0) == is_feature


def test_the_chance_of_treatment_is_not_taken_for_that_of_the_logged_action():
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.1, 0.4, 500)
    with pytest.raises(DataError, match="cannot be the chance"):
        action_gap.gaps(decisions(chances[:, None], rng.random(500) < chances, rng.normal(size=500), chances))


@pytest.fixture(scope="module")
def little_overlap(tmp_path_factory):
    """Group 0 is never treated and group 2 always. Those in group 1 are treated by lot."""
    rng = np.random.default_rng(0)
    groups = np.repeat([0.0, 1.0, 2.0], [720, 180, 100])
    treated = rng.random(1000) < groups / 2
    logs = decisions(groups[:, None], treated, treated + rng.normal(size=1000), np.where(groups == 1, 0.5, 1))
    return action_gap.gaps(logs, budget="1=0.05", out=tmp_path_factory.mktemp("gaps") / "run")


def test_an_effect_on_some_of_the_treated_says_so(little_overlap):
    (effect,) = little_overlap.effects
    assert effect.estimate is None and effect.on_treated.share == pytest.approx(90 / 190, abs=0.06)
    assert f"on those who got it is for {effect.on_treated.share:.0%} of them" in printed(little_overlap)


def test_a_budget_that_is_already_spent_is_not_called_a_loss(little_overlap):
    assert little_overlap.budget["withheld"].startswith("10% of rows got it")
    assert "seems to lose" not in words_of(little_overlap)


def test_nothing_found_does_not_speak_for_a_rare_action_by_a_common_one():
    rng = np.random.default_rng(0)
    actions = rng.permutation(np.repeat([0, 1, 2], [200, 180, 20]))
    answer = action_gap.gaps(decisions(rng.normal(size=(400, 1)), actions, rng.normal(size=400)))
    common, rare = (each.detectable["size"] for each in answer.effects)
    assert rare > 2 * common and f"{rare:.3g} where they measure worst" in printed(answer)
    assert "for 1 against 0. Others would have to be larger" in words_of(answer)


def test_a_compared_feature_keeps_its_blanks():
    table = pd.DataFrame({"rule": [1, None, 1, 0, None, 1], "action": [0, 1] * 3, "reward": range(6)})
    logs = action_gap.import_dataset(table, horizon=1, obs=["rule"], missing="indicate")
    assert Names(logs).actions_in("rule").tolist() == [1, KEEP, 1, 0, KEEP, 1]


def test_an_irresolution_that_was_not_used_is_said():
    rng = np.random.default_rng(0)
    state, rewards = rng.normal(size=(2, 140))
    logs = Memory.from_arrays(state[:, None], rng.integers(2, size=140), rewards, episode=np.arange(140) // 20)
    with pytest.warns(action_gap.ActionGapWarning, match="every figure is for an irresolution of 1"):
        action_gap.gaps(logs, gamma=0.5, irresolution=5)
