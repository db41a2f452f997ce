"""Choosing among learners. Most candidates here are hand-made policies, so that the right choice is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from builders import table_spec

import action_gap
from action_gap import DataError, Fitted, Learner, Memory, Objective, ValuePolicy, learn
from action_gap.data.decisions import decisions_of
from action_gap.inference.behaviour import Behaviour
from action_gap.inference.nuisances import Nuisances
from action_gap.offline import LEARNERS
from action_gap.offline.auto.scores import Residuals, lead, residuals, score

GAMMA = 0.8


def walk(seed=0, episodes=300):
    """x' = x / 2 +- 0.5 plus noise, and a step pays sin(x) less gamma times its best mean next, so that V = sin."""
    rng = np.random.default_rng(seed)
    rows = 20 * episodes
    position = 2 * rng.normal(size=rows)
    action = (rng.random(rows) < chances(position[:, None])[:, 1]).astype(int)
    reached = position / 2 + action - 0.5 + 0.2 * rng.normal(size=rows)
    rewards = np.sin(position) - later(position).max(axis=1) + 0.2 * rng.normal(size=rows)
    return Memory.from_arrays(
        position[:, None], action, rewards, next_observations=reached[:, None], episode=np.arange(rows) // 20
    )


def chances(features, allowed=None):
    return np.where(features > 0, [0.8, 0.2], [0.3, 0.7])


def later(position):
    return GAMMA * np.exp(-0.02) * np.sin(position[:, None] / 2 + [-0.5, 0.5])


@dataclass
class Scaled(ValuePolicy):
    """The true values, with the gaps multiplied by `factor`."""

    spec: object
    factor: float
    irresolution: int = 1

    def _values(self, features):
        future = later(features[:, 0])
        return np.sin(features) + self.factor * (future - future.max(axis=1, keepdims=True))


def fitted(memory, factor, kind=Scaled):
    return Fitted(kind(memory.spec, factor), Objective(operator="hand", gamma=GAMMA))


def residuals_of(logs, factor, kind=Scaled):
    """With the behaviour's true chances."""
    rows, known = decisions_of(logs, GAMMA), chances(logs.observations)
    taken = rows.of_taken(known) if rows.logged_chances is None else rows.logged_chances
    nuisances = Nuisances(rows, rows.episodes % 2, Behaviour(None, known, known, known, taken), 0)
    return residuals(fitted(logs, factor, kind), logs, nuisances, GAMMA, 0)


@pytest.fixture(autouse=True)
def hand_made(monkeypatch):
    def refuse(config, memory, train):
        raise DataError("It wants other data.")

    def scaled(factor):
        return lambda config, memory, train: fitted(memory, factor)

    monkeypatch.setattr(LEARNERS, "registered", {})
    for name, function in {"true": scaled(1), "flat": scaled(0.3), "wide": scaled(2), "picky": refuse}.items():
        action_gap.register_learner(name, Learner(function))


def test_the_true_gaps_win_from_any_place_in_the_list():
    logs = walk()
    for learners in (["true", "flat", "wide"], ["wide", "picky", "flat", "true"]):
        record = learn(logs, algo="auto", learners=learners, gamma=GAMMA, holdout=0).record
        assert record.learner == "true"
        assert all(row["behind"] > 2 * row["error"] for row in record.details["comparison"] if not row["kept"])
    assert record.details["refused"] == {"picky": "It wants other data."}


def test_the_score_is_the_share_of_variance_that_the_action_explains():
    logs = walk(episodes=2000)
    position, weights = logs.observations[:, 0], chances(logs.observations)
    signal = np.mean(weights.prod(axis=1) * np.diff(later(position))[:, 0] ** 2)
    noise = 0.04 + GAMMA**2 * 0.04 * np.mean(np.cos(logs.next_observations) ** 2)
    assert score(residuals_of(logs, 1)) == pytest.approx(signal / (signal + noise), abs=0.02)
    assert score(residuals_of(logs, 0)) == pytest.approx(0, abs=1e-9)


def test_a_logged_chance_removes_what_the_behaviour_knew_and_the_features_do_not():
    """A hidden mood adds to the reward and favours action 1, which itself does nothing."""
    rng, rows = np.random.default_rng(0), 20_000
    features, mood = rng.normal(size=(rows, 1)), rng.choice([-1, 1], rows)
    chance = chances(features)[:, 1] + 0.15 * mood
    action = (rng.random(rows) < chance).astype(int)

    class Fooled(Scaled):
        def _values(self, features):
            return np.tile([0, self.factor], (len(features), 1))

    def scored(extras):
        logs = Memory.from_arrays(features, action, 1.0 * mood, terminated=np.ones(rows, bool), extras=extras)
        return score(residuals_of(logs, 0.8, Fooled))

    assert scored({}) > 0.05 > -0.05 > scored({"action_prob": np.where(action, chance, 1 - chance)})


def test_smooth_values_do_not_win_by_making_their_own_outcomes_quiet():
    logs = walk()
    true = residuals_of(logs, 1)
    # Gaps of a tenth of the true size, which one backup would double, and outcomes with little noise.
    smooth = Residuals(true.advantage / 10, true.outcome / 5)
    ahead, error, _ = lead(true, smooth, logs.episode_ids)
    assert ahead > 3 * error


def test_a_leads_standard_error_matches_its_spread_over_fresh_logs():
    leads = []
    for seed in range(100):
        logs = walk(seed, episodes=30)
        leads.append(lead(residuals_of(logs, 1), residuals_of(logs, 0.5), logs.episode_ids)[:2])
    found, errors = np.transpose(leads)
    assert errors.mean() == pytest.approx(found.std(), rel=0.2)


@pytest.mark.usefixtures("blank_plots")
def test_the_command_prints_the_comparison_and_stores_the_winner_as_its_own_kind(cli):
    rng = np.random.default_rng(0)
    state, action = rng.integers(3, size=2000), rng.integers(2, size=2000)
    Memory.from_arrays(state, action, 1.0 * (action == state % 2), terminated=state >= 0, spec=table_spec(3, 2)).save(
        "logs.parquet"
    )
    printed = cli("fit", "logs.parquet", "--algo", "auto", "--learners", "tabular,picky", "--out", "run").out
    assert "kept" in printed
    assert "Left out picky. It wants other data." in printed
    assert action_gap.load_policy("run").act([0, 1, 2]).tolist() == [0, 1, 0]


def test_an_unknown_learner_too_few_episodes_and_no_willing_learner_are_errors():
    with pytest.raises(action_gap.UsageError, match="no learner named 'tree'"):
        learn(walk(episodes=20), algo="auto", learners=["true", "tree"])
    with pytest.raises(DataError, match="too few"):
        learn(walk().select([0]), algo="auto")
    with pytest.raises(DataError, match=r"No learner could be fitted\. picky: It wants"):
        learn(walk(episodes=20), algo="auto", learners=["picky"])


@pytest.mark.ci
def test_a_table_that_lacks_most_held_out_rows_loses_a_tie():
    logs = action_gap.generate("inventory", 20)
    details = learn(logs, algo="auto", learners=["tabular", "trees"], holdout=0.2).record.details
    table, trees = details["comparison"]
    assert "no value for" in table["warnings"][0]
    assert trees["kept"]
