from dataclasses import replace

import numpy as np
import pytest
from builders import one_step, scored

from action_gap import Memory
from action_gap.data.decisions import decisions_of
from action_gap.inference import returns
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.outcome import regression
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores
from action_gap.inference.value_model import ValueModel
from action_gap.spec import DiscreteActions, Feature, Spec

GAMMA, KEPT, SECOND_LESS_FIRST = 0.9, 0.7, np.array([-1.0, 1.0])
# The second action pays 1 at once, and adds 1 to a debt that fades, and costs 0.5 a step.
EFFECT = 1 - 0.5 * GAMMA / (1 - GAMMA * KEPT)


def borrowing(units, length, seed=0, hold=1):
    """Episodes that are cut off. Each unit has a level of its own, which is not logged."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(units, length // hold)).repeat(hold, axis=1)
    debts = np.full((units, length + 1), 0.5 / (1 - KEPT)) + rng.normal(size=(units, 1))
    for step in range(length):
        debts[:, step + 1] = KEPT * debts[:, step] + actions[:, step]
    rewards = actions - 0.5 * debts[:, :-1] + rng.normal(size=(units, 1)) / 2 + rng.normal(size=actions.shape) / 2
    memory = Memory.from_arrays(
        debts[:, :-1].reshape(-1, 1), actions.ravel(), rewards.ravel(), episode=np.arange(units).repeat(length)
    )
    return replace(decisions_of(memory, GAMMA), next_features=np.float32(debts[:, 1:].reshape(-1, 1)))


def scores_of(rows):
    return Scores.of(Overlap(Nuisances.of(rows, 0)))


def effect(scores):
    return scores.mean(SECOND_LESS_FIRST, scores.shown.all(axis=1))


@pytest.mark.parametrize("kind", ["whole", "no last state", "holes", "held", "lone transitions"])
def test_long_episodes_give_the_effect_on_all_that_follows(kind):
    rows = borrowing(3000, 1) if kind == "lone transitions" else borrowing(40, 80, hold=4 if kind == "held" else 1)
    if kind in ("no last state", "holes"):
        rows = replace(rows, next_features=None)
    if kind == "holes":
        rows = rows.select(rows.steps % 7 != 3)
    scores = scores_of(rows)
    assert effect(scores).p_value(EFFECT) > 0.01 and effect(scores).error < 0.2
    assert (scores.shown.any(axis=1) == ((rows.next_features is not None) | np.roll(rows.follows, -1))).all()


def test_the_error_of_the_fitted_value_is_the_spread_of_whole_refits(monkeypatch):
    monkeypatch.setattr(returns, "_MOST_TERMS", 1)  # hinges would move with the rows
    rows = borrowing(10, 60)
    logs = Nuisances.of(rows, 0)
    past, blocks = returns.past_means(logs), scores_of(rows).blocks(0)
    whole, kept = returns.returns_of(logs, past), blocks != 3
    without = returns.returns_of(logs.select(kept), past[kept])
    own = logs.folds[kept] == 1
    moved = without.for_fold(1)[0][own] - whole.for_fold(1)[0][kept][own]
    assert whole.shifts[kept, 3][own] == pytest.approx(moved, abs=0.05 * np.abs(moved).max())
    scores = scores_of(rows)
    assert effect(scores).error > 1.2 * effect(scores._replace(shifts=scores.shifts[:, :0])).error


def test_a_folds_values_never_see_its_own_rewards_and_parts_do_not_matter(monkeypatch):
    def values(rows):
        logs = Nuisances.of(rows, 0)
        return logs.folds, returns.returns_of(logs, returns.past_means(logs)).for_fold(1)

    folds, (advantages, weights) = values(rows := borrowing(10, 30))
    _, (others, same) = values(replace(rows, rewards=np.where(folds == 1, -rows.rewards, rows.rewards)))
    assert same == pytest.approx(weights) and others[folds != 1] == pytest.approx(advantages[folds != 1])
    monkeypatch.setattr(returns, "_ROWS_AT_ONCE", 70)
    assert values(rows)[1][0] == pytest.approx(advantages)


def test_short_episodes_are_summed_as_logged():
    ends = np.tile([False, False, True], 2)
    scores = scored(Memory.from_arrays(np.zeros(6), [0, 1] * 3, [1, 2, 4, 8, 16, 32], terminated=ends), 0.5)
    assert scores.returns.tolist() == [3, 4, 4, 24, 32, 32] and not scores.shifts.size


@pytest.mark.parametrize("rows", [decisions_of(one_step(np.arange(90), np.arange(90) % 2, np.zeros(90)), 1), None])
def test_an_outcome_that_never_varies_gives_no_interval(rows):
    rows = rows or replace(borrowing(10, 20), rewards=np.full(200, -1, np.float32))
    assert effect(scores_of(rows)).interval(0.95) is None


@pytest.mark.parametrize(
    "shape",
    [
        lambda x, a: x[0] * x[1],
        lambda x, a: x[0] ** 2 + a * x[1],
        lambda x, a: 3.0 * ((x[0] > 0.3) & (x[1] < 0.5)),
        lambda x, a: np.sign(x[0] * x[1]) + 2 * a * (x[5] == 7),
        lambda x, a: x[5] % 3 + 2 * a * (x[2] > 0.6),
    ],
)
def test_a_few_hundred_rows_show_products_steps_and_categories_and_the_model_is_stored_whole(shape):
    rng = np.random.default_rng(0)
    states, actions = np.c_[rng.normal(size=(800, 5)), rng.integers(3, 9, 800)], rng.integers(2, size=800)
    spec = Spec((*map(Feature, "abcde"), Feature("kind", 6, 3)), DiscreteActions((0, 1)))
    rows = decisions_of(one_step(states, actions, shape(states.T, actions) + rng.normal(size=800) / 4, spec=spec), 1)
    model = regression(rows, np.arange(400), rows.rewards, np.empty((800, 0)), 0, by_action=True)
    values, truth = model.values(rows.features[400:]), np.c_[shape(states[400:].T, 0), shape(states[400:].T, 1)]
    assert np.var(values - truth) < 0.08 * np.var(truth)
    assert (ValueModel.from_arrays(rows.kinds, model.arrays()).values(rows.features[400:]) == values).all()
