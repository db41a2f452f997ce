"""Policies judged against every kind of reference, on problems small enough to score by hand."""

from dataclasses import replace

import numpy as np
import pytest
from builders import small_logs, small_mdp, table_spec

import action_gap
from action_gap import ActionGapWarning, DataError, DiscreteActions, Memory, Reference, UsageError, evaluate, fit
from action_gap.evaluation.references.choosing import REFERENCES
from action_gap.tabular import solve

SCORES = ("agreement", "regret", "relative_regret", "gap_error")
TRUE = np.array([[3.0, 1, 2], [0, 4, 2], [5, 1, 0], [1, 2, 6]])
LEARNED = np.array([[3.5, 1, 2], [0, 1, 2], [5, 2, 0], [1, 2, 6]])
# One wrong choice costs 2. A random action costs 1, 2, 3 and 3. The gaps 1, 2, 4, 4 are out by 0.5, 3, 1 and 0.
BY_HAND = (0.75, 0.5, 2 / 9, 0.75 / 3)


class Table(action_gap.ValuePolicy):
    def __init__(self, values, spec=None, irresolution=1):
        self.table, self.spec, self.irresolution = values, spec or table_spec(*values.shape), irresolution

    def _values(self, features):
        return self.table[features[:, 0].astype(int)]


class Known(Reference):
    gamma, irresolution = 0.9, 1

    def values(self, rows):
        return TRUE[rows.observations[:, 0].astype(int)]


def logs(true=TRUE, names=None, spec=None, **more):
    """A row for each state, which takes its truly best action."""
    count, names = len(true), names or [f"true_q_{action}" for action in range(true.shape[1])]
    return Memory.from_arrays(
        np.arange(count),
        np.nan_to_num(true, nan=-np.inf).argmax(axis=1),
        np.zeros(count),
        terminated=np.ones(count, bool),
        extras=dict(sorted(zip(names, true.T, strict=True))),
        spec=spec or table_spec(*true.shape),
        **more,
    )


def scores(policy, truth, dataset=None, **options):
    (result,) = evaluate(policy, dataset=dataset or logs(), truth=truth, plots=False, **options)
    return pytest.approx(tuple(result[key] for key in SCORES)), " ".join(result["notes"])


@pytest.mark.ci
@pytest.mark.parametrize(
    "truth",
    [
        "true_q_*",
        "true_q_0, true_q_1,true_q_2",
        ["true_q_0", "true_q_[12]"],
        Known,
        Known(),
        Table(TRUE),
        lambda observations: TRUE[observations[:, 0].astype(int)].tolist(),
    ],
)
def test_every_kind_of_reference_gives_the_scores_worked_by_hand(truth):
    assert scores(Table(LEARNED), truth)[0] == BY_HAND


def test_a_registered_name_stands_for_its_reference(monkeypatch):
    monkeypatch.setattr(REFERENCES, "registered", {})
    action_gap.register_reference("known", Known)
    assert scores(Table(LEARNED), "known")[0] == BY_HAND
    for name, reference in (("rollouts", Known), ("other", dict), ("other", 3)):
        with pytest.raises(UsageError):
            action_gap.register_reference(name, reference)


def test_the_tenth_column_follows_the_ninth():
    true = np.random.default_rng(0).normal(size=(20, 12))
    assert scores(Table(true), "true_q_*", logs(true))[0] == (1, 0, 0, 0)


def test_columns_follow_the_datasets_actions_however_the_policy_numbers_them():
    def spec(*labels):
        return replace(table_spec(4, 3), actions=DiscreteActions(labels))

    dataset = logs(names=["q_sell", "q_hold", "q_buy"], spec=spec("sell", "hold", "buy"))
    policy = Table(LEARNED[:, [1, 2, 0]], spec("hold", "buy", "sell"))
    assert scores(policy, "q_*", dataset)[0] == BY_HAND


@pytest.mark.parametrize(
    ("labels", "truth"),
    [
        (("buy", "hold", "sell"), "q_sell,q_buy,q_hold"),
        ((-2, 0, 2), "q_*"),
        ((-12, -11, -10), "q_*"),
        ((0.25, 0.5, 1.0), "q_*"),
        ((0, 1, 2), "q_2,q_0,q_1"),
    ],
)
def test_columns_named_after_the_actions_may_come_in_any_order(labels, truth):
    spec = replace(table_spec(4, 3), actions=DiscreteActions(labels))
    dataset = logs(names=[f"q_{label}" for label in labels], spec=spec)
    assert scores(Table(LEARNED, spec), truth, dataset)[0] == BY_HAND


def test_columns_named_otherwise_are_taken_in_order_with_a_warning():
    with pytest.warns(ActionGapWarning, match="low, mid, high are not named after the actions"):
        assert scores(Table(LEARNED), "low,mid,high", logs(names=["low", "mid", "high"]))[0] == BY_HAND
    with pytest.raises(DataError, match="List them"):  # a glob would put them in alphabetical order
        scores(Table(LEARNED), "q_*", logs(names=["q_low", "q_mid", "q_high"]))


@pytest.mark.parametrize("marker", [np.nan, -np.inf, "mask"])
def test_a_forbidden_action_is_neither_chosen_nor_a_runner_up(marker):
    allowed = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 0], [1, 1, 1]], bool)
    if marker == "mask":
        dataset = logs(np.where(allowed, TRUE, np.nan), allowed=allowed)
        found, notes = scores(Table(LEARNED[:, ::-1]), Known, dataset)
    else:
        found, notes = scores(Table(LEARNED[:, ::-1]), "true_q_*", logs(np.where(allowed, TRUE, marker)))
    # It chooses 0, 0, 1, 0, at a cost of 0, 4, 0, 5 against 1, 2, 0, 3. The gaps 2, 4, 4 are taken for 1, -1, -1.
    assert found == (0.5, 9 / 4, 9 / 6, 5 / 4)
    assert "Only one action is allowed at 1 of 4" in notes
    assert ("At 2 states the policy prefers an action that" in notes) == (marker != "mask")


def test_rows_with_no_true_value_are_left_out_and_counted():
    true = TRUE.copy()
    true[1] = np.nan
    found, notes = scores(Table(LEARNED), "true_q_*", logs(true))
    assert found == (1, 0, 0, 0.5 / 4)
    assert "only 3 of 4 states" in notes


def test_a_policy_without_values_is_judged_by_its_choices():
    class First(action_gap.Policy):
        spec, irresolution = table_spec(4, 3), 1

        def decide(self, features):
            return np.zeros(len(features), int)

    assert scores(First(), Known)[0] == (0.5, 9 / 4, 1, None)


def test_another_gamma_or_irresolution_is_refused_or_said():
    with pytest.raises(DataError, match=r"gamma 0\.9 against 0\.5"):
        scores(Table(LEARNED), Known, gamma=0.5)
    with pytest.raises(DataError, match="irresolution 1 against 2"):
        scores(Table(LEARNED, irresolution=2), Known)
    assert (
        "taken to hold for the policy's gamma 0.5 and irresolution 1" in scores(Table(LEARNED), "true*", gamma=0.5)[1]
    )
    with pytest.warns(ActionGapWarning, match="holds each action for 2 steps"):
        scores(Table(LEARNED, irresolution=2), "true_q_*")


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("truth_*", "no column of the dataset.*true_q_0"),
        ("true_q_[01]", "each of 3 actions"),
        (lambda observations: np.full((4, 3), np.inf), r"\+inf"),
        (lambda observations: np.full((4, 3), np.nan), "no value at any row"),
        (lambda observations: "high", "array of numbers"),
        (Reference, "no values for discrete actions"),
        ("rollouts", "needs an environment"),
        ("oracle", "no oracle"),
    ],
)
def test_a_truth_that_cannot_be_used_is_an_error(truth, message):
    with pytest.raises(DataError, match=message):
        scores(Table(LEARNED), truth)


def test_a_run_is_a_reference_for_another_at_the_same_gamma(cli, blank_plots):
    small_logs().save("logs.parquet")
    exact, hasty = (fit(small_logs(), algo="tabular", gamma=gamma, holdout=0) for gamma in (0.9, 0.1))
    true = solve(small_mdp(0.9))
    assert scores(Table(true[:, ::-1]), exact, small_logs())[0] == (0, np.ptp(true, axis=1).mean(), 2, 2)
    (result,) = cli("eval", exact, "--dataset", "logs.parquet", "--truth", exact, "--json").json
    assert (result["truth"], result["truth_states"], result["relative_regret"]) == (str(exact), 8, 0)
    assert "relative to a random policy" in cli("eval", exact, "--dataset", "logs.parquet", "--truth", exact).out
    assert "gamma 0.1 against 0.9" in cli("eval", exact, "--dataset", "logs.parquet", "--truth", hasty).err
    assert cli("eval", exact, "--truth", exact, "--oracle", exact).status == 2


@pytest.mark.filterwarnings("ignore:This is the data")
def test_a_loaded_policy_keeps_the_meaning_of_its_run(blank_plots):
    run = fit(small_logs(), algo="tabular", gamma=0.9, holdout=0)
    options = {"dataset": small_logs(), "truth": Table(solve(small_mdp(0.9)) ** 2), "plots": False}
    by_run, by_policy = evaluate(iter([run, run.policy()]), **options)
    assert by_policy == by_run | {"run": None, "notes": by_policy["notes"]}
    with pytest.raises(UsageError, match=r"fitted with gamma 0\.9"):
        evaluate(run.policy(), gamma=0.5, **options)
