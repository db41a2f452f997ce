"""`gaps` on logs of the size that people have."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from builders import noisy_walks, one_step_logs, printed, words_of

import action_gap
from action_gap import DataError, DiscreteActions, Memory, UsageError
from action_gap.advice.naming import Names
from action_gap.ensemble.cautious import _indices
from action_gap.inference.behaviour import Behaviour
from action_gap.inference.conditions import Condition
from action_gap.inference.worth import KEEP

pytestmark = pytest.mark.usefixtures("blank_plots")


def study(rows, seed=0):
    """Coaching adds 2 over the age of 50 and costs 1 under it. The north is coached more, and does worse."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"Age": rng.integers(21, 81, rows), "site": rng.choice(["North", "South", "East"], rows)})
    is_coached = rng.random(rows) < np.where(table.site == "North", 0.7, 0.3)
    score = is_coached * np.where(table.Age > 50, 2, -1) - 3 * (table.site == "North") + rng.normal(size=rows)
    return table.assign(plan=np.where(is_coached, "coach", "wait"), score=score, mine="COACH")


def imported(table):
    roles = {"obs": ["Age", "site"], "categorical": ["site"], "action": "plan", "reward": "score"}
    return action_gap.import_dataset(table, horizon=1, **roles)


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    out = tmp_path_factory.mktemp("gaps") / "run"
    return action_gap.gaps(imported(study(1200)), versus="Wait", compare="mine", budget="coach=25%", out=out)


def holds(interval, truth):
    return interval[0] < truth < interval[1] and interval[1] - interval[0] < 0.6


def test_the_effect_allows_for_who_was_coached(answer):
    (effect,) = answer.effects
    assert (effect.action, effect.versus, effect.stage) == ("coach", "wait", None)
    assert holds(effect.interval, 0.5) and holds(effect.on_treated.interval, 0.5)
    coached, waiting = (each["mean_reward"] for each in answer["actions"])
    assert coached < waiting


@pytest.mark.filterwarnings("ignore:1 row had")
def test_findings_are_in_the_users_columns_and_the_policy_follows_them(answer):
    first = answer.findings[0]
    assert first.action == "coach" and first.when.startswith("where Age is over")
    assert first.conditions[0]["value"] == pytest.approx(50, abs=3) and first.robustness["feature"] == "site"
    fresh = pd.DataFrame({"Age": [25, 75, 500], "site": "East"})
    assert list(action_gap.load_policy(answer.run).cautious().act(fresh, usual=[0, 1, 1])) == ["wait", "coach", "wait"]
    table = action_gap.predict(answer.run, fresh)
    assert table.advice[:2].tolist() == ["wait", "coach"] and table.finding[1] == 1
    assert "decided" not in set(table.verdict)


def test_what_each_rule_is_worth(answer):
    coached = (0.7 + 0.3 + 0.3) / 3
    assert holds(answer["cautious_improvement_interval"], 1 - 0.5 * coached)
    assert holds(answer.compared["interval"], 0.5 * (1 - coached))
    assert holds(answer.budget["interval"], 0.25 * 2) and answer.budget["tiers"][0]["when"].startswith(
        "where Age is over"
    )


def test_the_answer_is_its_json_and_shows_itself(answer):
    assert json.loads(json.dumps(answer))["findings"][0]["gain"] == answer.findings[0].gain
    assert answer.to_frame().estimate.tolist()[:2] == [
        answer.effects[0].estimate,
        answer.effects[0].on_treated.estimate,
    ]
    assert "Finding 1: where Age" in printed(answer) and "<table>" in answer._repr_html_()


@pytest.mark.ci
def test_a_small_log_loads_no_backend():
    one_step_logs(300).save("logs.parquet")
    program = """import sys, action_gap
run = action_gap.gaps("logs.parquet").run
action_gap.predict(run, "logs.parquet"), action_gap.evaluate(run, plots=False)
assert not {"keras", "tensorflow", "jax"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_behaviour_is_fitted_once(monkeypatch):
    calls, real = [], Behaviour.of
    monkeypatch.setattr(Behaviour, "of", lambda *given: calls.append(1) or real(*given))
    assert action_gap.gaps(noisy_walks(40), gamma=0.7, workers=1).learner == "tabular"
    assert len(calls) == 1


def test_the_last_stage_gets_its_own_advice():
    """Action 1 costs 1 now and pays 3 at the next step, which no feature tells."""
    rng = np.random.default_rng(0)
    actions, noise = rng.integers(2, size=(300, 2)), rng.normal(size=(2, 600))
    before = np.column_stack([np.zeros(300), actions[:, 0]]).ravel()
    table = pd.DataFrame({"unit": np.arange(600) // 2, "term": np.arange(600) % 2 + 1, "x": noise[0]})
    table = table.assign(action=actions.ravel(), reward=3 * before - actions.ravel() + noise[1])
    logs = action_gap.import_dataset(table, episode="unit", step="term", obs=["x"], ends="terminated")
    answer = action_gap.gaps(logs, gamma=1, versus=0)
    assert [each.estimate for each in answer.effects] == pytest.approx([2, -1], abs=0.45)
    assert {(each.when, each.action) for each in answer.findings} == {("where term is 1", 1), ("where term is 2", 0)}
    last = pd.DataFrame({"unit": [7], "term": [2], "x": [0.0]})
    assert action_gap.load_policy(answer.run).cautious().act(last, usual=[1]) == [0]


def test_an_arm_that_a_stage_never_offers_is_no_rival_there():
    """After `text`, coaching adds 3. After `app`, it costs 1. So `text` leads by 2 as logged, and by 3 at best."""
    rng = np.random.default_rng(0)
    first, second = rng.choice(["app", "text"], 400), rng.choice(["coach", "wait"], 400)
    final = (second == "coach") * np.where(first == "text", 3, -1) + 0.5 * rng.normal(size=400)
    stages = [{"first": "none", "arm": first, "reward": 0}, {"first": first, "arm": second, "reward": final}]
    table = pd.concat(pd.DataFrame({"id": range(400), "stage": at, **each}) for at, each in enumerate(stages))
    roles = {"obs": ["first"], "categorical": ["first"], "action": "arm", "episode": "id", "step": "stage"}
    table["x"] = rng.normal(size=800)
    answer = action_gap.gaps(
        action_gap.import_dataset(table, ends="terminated", **roles | {"obs": ["first", "x"]}), gamma=1, versus="app"
    )
    opening, _ = answer.effects
    assert (opening.action, opening.estimate) == ("text", pytest.approx(2, abs=0.4))
    assert opening.with_best_later["estimate"] == pytest.approx(3, abs=0.4)
    assert answer["unsupported_share"] < 0.02 and answer.check_results["overlap"] == "passed"
    scored = action_gap.predict(answer.run, table[table.stage == 0].drop(columns=["arm", "reward"]))
    assert scored.gap.median() == pytest.approx(3, abs=0.4) and set(scored.advice.dropna()) == {"text"}
    assert np.isneginf(action_gap.load_policy(answer.run).q_values(table[:5])[:, [1, 3]]).all()


def test_a_few_randomised_rows_among_those_of_a_rule_give_an_effect_on_the_treated():
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    chances = np.where(x < 0.1, 0.5, 1.0)
    actions = np.where(x < 0.1, rng.integers(2, size=1000), x > 0.9).astype(int)
    given = {"terminated": np.ones(1000), "extras": {"action_prob": chances}}
    (effect,) = action_gap.gaps(Memory.from_arrays(x, actions, actions + 0.3 * rng.normal(size=1000), **given)).effects
    assert effect.estimate is None and holds(effect.on_treated.interval, 1)


def plain_logs(rows=200, features=2, actions=None, rewards=None):
    rng = np.random.default_rng(0)
    actions, rewards = np.arange(rows) % 2 if actions is None else actions, rewards or rng.normal(size=rows)
    return Memory.from_arrays(rng.normal(size=(rows, features)), actions, rewards, terminated=np.ones(rows))


LIMITED = {
    "Action 2 was taken only 3 time": lambda: plain_logs(actions=np.where(np.arange(200) < 3, 2, np.arange(200) % 2)),
    "The outcome never varies": lambda: plain_logs(rewards=[1.0] * 200),
    "60 features and only 40 rows": lambda: plain_logs(40, 60),
}


@pytest.mark.parametrize("statement", LIMITED)
def test_what_cannot_be_known_is_said_beside_the_rest(statement):
    answer = action_gap.gaps(LIMITED[statement]())
    assert statement in printed(answer) and statement in words_of(answer) and not answer.findings
    assert (answer.effects[0].estimate is None) == ("never varies" in statement)


def test_nothing_found_comes_with_what_the_logs_could_have_shown():
    answer = action_gap.gaps(plain_logs(400))
    shown = answer.effects[0].detectable
    assert shown["size"] == pytest.approx(2.8 * 2 / 400**0.5, rel=0.15)
    assert shown["units_for_half"] == pytest.approx(1600, rel=0.02)
    assert "Nothing found" in words_of(answer) and "about 1,600 rows" in words_of(answer)


@pytest.mark.parametrize(
    ("asked", "error", "message"),
    [
        ({"versus": "rest"}, UsageError, "not one of the actions: coach, wait"),
        ({"budget": "coach=2"}, UsageError, "a label and a share"),
        ({"budget": "coach=0.2", "versus": "coach"}, UsageError, "both name coach"),
        ({"compare": "yours"}, DataError, "other columns are mine, Age, site"),
        ({"compare": 3}, DataError, "other columns are"),
        ({"compare": "age"}, DataError, "must hold an action"),
    ],
)
def test_a_bad_question_is_refused(asked, error, message):
    with pytest.raises(error, match=message):
        action_gap.gaps(imported(study(60)), **asked)


def test_a_condition_on_a_label_names_the_label():
    logs = imported(study(60))
    north = logs.spec.feature_names.index("site_north")
    words = [Names(logs).when([Condition(north, relation, 0.5), Condition(0, "<=", 40.0)]) for relation in (">", "<=")]
    assert words == [f"where site is {word}North and Age is at most 40" for word in ("", "not ")]


@pytest.mark.parametrize("labels", [("no", "yes"), ("F", "T"), ("wait", "coach"), (10, 20)])
@pytest.mark.parametrize("as_feature", [False, True])
def test_a_compared_column_is_read_in_the_actions_labels(labels, as_feature):
    table = study(60).replace({"plan": dict(zip(("wait", "coach"), labels, strict=True))}).infer_objects()
    table.assign(mine=table.plan[::-1].astype(str).mask(table.index < 6).to_numpy()).to_csv("logs.csv", index=False)
    as_asked = (
        {"obs": ["Age", "mine"], "categorical": ["mine"], "missing": "indicate"} if as_feature else {"obs": "Age"}
    )
    logs = action_gap.import_dataset("logs.csv", horizon=1, action="plan", reward="score", **as_asked)
    assert Names(logs).actions_in("mine").tolist() == [KEEP] * 6 + logs.actions[::-1][6:].tolist()


@pytest.mark.filterwarnings("ignore:2 rows had")
def test_the_usual_action_may_be_a_label_unless_that_could_be_an_index(answer):
    policy = action_gap.load_policy(answer.run).cautious()
    unfamiliar = pd.DataFrame({"Age": [500, 500], "site": "East"})
    assert list(policy.act(unfamiliar, usual=pd.Series(["wait", "coach"]))) == ["wait", "coach"]
    with pytest.raises(DataError, match=r"In that order, the actions are 2 discrete \(1, 2"):
        _indices(np.array([1, 2]), DiscreteActions((1, 2)), 2)


def test_a_resume_that_asks_otherwise_is_refused_in_labels(answer):
    with pytest.raises(DataError, match=r"was wait, not coach.*was coach=0\.25"):
        action_gap.gaps(imported(study(1200)), versus="coach", compare="mine", out=answer.run, resume=True)


def test_a_constant_outcome_gives_a_budget_no_gain():
    answer = action_gap.gaps(plain_logs(rewards=[1.0] * 200), budget={1: 0.3})
    assert answer.budget["interval"] is None and "never varies" in answer.budget["withheld"]
