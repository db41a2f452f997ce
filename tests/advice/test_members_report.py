import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import NEXT, REWARDS, noisy_walks, one_step_logs, table_spec, words_of

import action_gap
from action_gap import DataError, Memory
from action_gap.ensemble import jobs, running
from action_gap.inference.estimate import Estimate
from action_gap.inference.rules import Rule

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    logs = one_step_logs(3000)
    return action_gap.gaps(logs, algo="trees", out=tmp_path_factory.mktemp("gaps") / "run")


def test_the_verdicts_are_those_of_the_known_problem(advised):
    assert advised["learner"] == "trees" and advised["decided_share"] > 0.85
    assert advised["beaten_share"] == pytest.approx(0.47, abs=0.05)
    assert advised["loss_interval"][0] < 2 < advised["loss_interval"][1]
    assert advised["improvement_interval"][0] < 1 < advised["improvement_interval"][1]
    assert advised["drivers"][0]["feature"] == "x" and advised["drivers"][0]["share"] > 0.9
    assert advised["checks"]["validated"] and set(advised["check_results"].values()) == {"passed"}


def test_members_keep_a_finding_from_states_where_they_value_its_action_below_the_practice(advised):
    policy = action_gap.load_policy(advised["run"])
    policy._findings = [Rule((), 1, 1.0, Estimate(1, 0.1, 99), (0.5, 1.5))]
    policy._evidence = replace(policy._evidence, p_values=np.ones(9))  # no single state stands out
    assert policy.cautious().act([[-1, 0], [1, 0]], usual=[0, 0]).tolist() == [0, 1]


def test_a_report_of_single_decisions_speaks_of_no_later_step(advised):
    text = words_of(advised)
    assert advised["improvement_horizon"] == 1 and "the reward of one decision" in text
    assert not re.search("step|discount|later|total", text)


def test_verdicts_checks_and_report_follow_the_level(blank_plots):
    logs, results = noisy_walks(20, seed=1), []
    for level in (0.6, 0.99999):
        results.append(found := action_gap.gaps(logs, algo="tabular", gamma=0.7, level=level, workers=1))
        assert found["verdicts"] == {name: found[f"{name}_share"] for name in found["verdicts"]}
        assert "95% interval" not in words_of(found) and f"{100 * level:g}% intervals" in words_of(found)
        assert "for ever, past the logs' 20 steps, and counts as about 3.333 steps" in words_of(found)
    loose, strict = results
    assert np.ptp(strict["checks"]["calibration_interval"]) > 4 * np.ptp(loose["checks"]["calibration_interval"])
    assert loose["decided_share"] > strict["decided_share"] == 0
    assert "told from noise" in words_of(strict) and "told from noise" not in words_of(loose)
    assert "Too little data to tell" in words_of(strict) and "predict --level 0.6" in words_of(loose)
    verdicts = action_gap.load_policy(strict["run"]).gap_intervals(logs.observations, level=0.6).verdict
    assert np.mean(verdicts == "decided") == pytest.approx(loose["decided_share"], abs=0.05)


def test_gaps_that_one_member_distorts_are_never_given_as_true_ones(monkeypatch, blank_plots):
    real, calls = jobs.fit_member, []

    def distorting_the_third(job, packs):
        calls.append(member := real(job, packs))
        return member._replace(objective=replace(member.objective, caveat="It bends them." * (len(calls) == 3) or None))

    monkeypatch.setattr(running, "fit_member", distorting_the_third)
    logs = noisy_walks(300)
    result = action_gap.gaps(logs, algo="tabular", gamma=0.7, members=4, workers=1)
    assert (result["decided_share"], result["beaten_share"], result["checks"]["validated"]) == (0, 0, None)
    assert "cannot say which action is best. It bends them." in words_of(result)
    table = action_gap.predict(result["run"], logs)
    assert np.isinf(table[["gap_low", "gap_high"]]).all(axis=None) and set(table.verdict) == {"undecided"}


UNKNOWABLE = {
    "too few episodes": lambda: noisy_walks(3),
    "are 1. Log more": lambda: noisy_walks(1, length=500),
    "only one action": lambda: Memory.from_arrays(
        np.arange(99.0), np.zeros(99, int), np.ones(99), episode=np.arange(99) // 3
    ),
    "fixed function of the state": lambda: one_step_logs(400, chances=lambda states: states[:, 0] > 0),
}


@pytest.mark.parametrize("reason", UNKNOWABLE)
def test_logs_that_can_show_no_gap_get_a_report_that_says_so(cli, reason):
    UNKNOWABLE[reason]().save("logs.parquet")
    result = cli("gaps", "logs.parquet", "--json").json
    assert (result["decided_share"], result["improvement"], result["learner"], result["findings"]) == (
        0,
        None,
        None,
        [],
    )
    assert all(each["estimate"] is None and reason in each["unknown"] for each in result["effects"])
    assert reason in result["warnings"][0] and reason in Path(result["report"]).read_text()
    table = action_gap.predict(result["run"], "logs.parquet")
    assert set(table.verdict) == {"unsupported"} and table.gap.isna().all()
    assert cli("eval", "--dataset", "logs.parquet", "--validate", "--no-plots", "--json").json[0]["gap_median"] is None


def test_an_interrupted_run_keeps_its_finished_members(monkeypatch):
    logs, options, fitted, real = noisy_walks(100), {"algo": "tabular", "gamma": 0.7}, [], jobs.fit_member
    whole = action_gap.gaps(logs, out="whole", **options)

    def stopping_at_the_fourth(job, packs):
        fitted.append(job.config.seed)
        if len(fitted) == 4:
            raise KeyboardInterrupt
        return real(job, packs)._replace(seconds=60.0)

    monkeypatch.setattr(running, "fit_member", stopping_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        action_gap.gaps(logs, **options)
    with pytest.raises(DataError, match=r"`level` was 0\.95"):
        action_gap.gaps(logs, resume=True, level=0.9, **options)
    resumed = action_gap.gaps(logs, resume=True, **options)
    assert Path(resumed["report"]).read_text() == Path(whole["report"]).read_text()
    assert action_gap.gaps(logs, resume=True, out=resumed["run"], **options) == resumed
    assert len(fitted) == 10 and len(set(fitted)) == 9


def held_walks(moves, rewards, hold=4):
    rng = np.random.default_rng(0)
    actions = np.repeat(rng.integers(2, size=(400, 6)), hold, axis=1)
    states = np.tile(rng.integers(4, size=(400, 1)), 6 * hold + 1)
    for step in range(6 * hold):
        states[:, step + 1] = moves[states[:, step], actions[:, step]]
    left, taken, ids = states[:, :-1].ravel(), actions.ravel(), np.repeat(range(400), 6 * hold)
    paid = rewards[left, taken] + 0.3 * rng.normal(size=len(left))
    return Memory.from_arrays(
        left, taken, paid, next_observations=states[:, 1:].ravel(), episode=ids, spec=table_spec(4, 2)
    )


def test_holding_is_not_recommended_where_it_loses_value(cli):
    held_walks(NEXT, REWARDS).save("logs.parquet")
    result = cli("gaps", "logs.parquet", "--algo", "tabular", "--gamma", 0.8, "--irresolution", "1,4", "--json").json
    each, held = np.zeros(4), np.zeros(4)
    for _ in range(100):
        each, ahead = (REWARDS + 0.8 * each[NEXT]).max(axis=1), np.tile(held[:, None], 2)
        for _ in range(4):
            ahead = REWARDS + 0.8 * ahead[NEXT, [0, 1]]
        held = ahead.max(axis=1)
    assert result["irresolution"] == action_gap.load_policy(result["run"]).irresolution == 1
    assert result["irresolutions"][1]["value_lost"] == pytest.approx((each - held).mean(), abs=0.1)
    assert "How long to hold" in Path(result["report"]).read_text()


def test_auto_chooses_on_one_member_and_falls_back_if_a_later_one_fails(monkeypatch):
    real = jobs.fit_member

    def failing_after_the_first(job, packs):
        calls.append(job.learner)
        return jobs.Refusal("DataError", "No.") if len(calls) == 3 else real(job, packs)

    calls = []
    monkeypatch.setattr(running, "fit_member", failing_after_the_first)
    options = {"algo": "auto", "learners": ["tabular", "trees"], "members": 2, "gamma": 0.7}
    record = action_gap.learn(noisy_walks(100), **options).record
    assert record.details["refused"] == {calls[2]: "No."} and record.learner == calls[3] != calls[2]
    assert sorted(calls[:2]) == ["tabular", "trees"]


def test_a_learner_that_refuses_is_not_tried_again_and_leaves_nothing(monkeypatch):
    calls = []
    monkeypatch.setattr(running, "fit_member", lambda job, packs: calls.append(job) or jobs.Refusal("DataError", "No."))
    monkeypatch.setattr("action_gap.runs.workspace.Workspace.is_due", lambda space: True)
    with pytest.raises(DataError, match="That was for a member"):
        action_gap.gaps(noisy_walks(50), algo="tabular", out="run")
    assert len(calls) == 1 and not list(Path().iterdir())
