"""Three terms. Coaching costs 0.5 now and pays 2 in the next term, so it is right in all but the last."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, Spec
from action_gap.data.stages import refuse_unmarked_schedule, stages_of, with_stage, with_stage_for

RIGHT = np.array(["coach", "coach", "wait"])
ROLES = {"obs": "level", "categorical": "level", "action": "arm", "reward": "score", "episode": "pupil"}


def stage_count(rows):
    return None if (stages := stages_of(rows)) is None else stages.max() + 1


def terms(numbers=(1, 2, 3), pupils=300, column="term"):
    random = np.random.default_rng(0)
    coached = random.integers(2, size=(pupils, 3))
    level = np.column_stack([random.integers(2, size=pupils), coached[:, :2]])
    return pd.DataFrame(
        {
            "pupil": np.repeat(np.arange(pupils), 3),
            column: np.broadcast_to(numbers, (pupils, 3)).ravel(),
            "place": np.tile(np.arange(3), pupils),
            "level": level.ravel(),
            "arm": np.where(coached, "coach", "wait").ravel(),
            "score": (2 * level - 0.5 * coached + 0.1 * random.normal(size=level.shape)).ravel(),
        }
    )


def imported(table, **options):
    return action_gap.import_dataset(table, **ROLES | {"step": table.columns[1], "ends": "terminated"} | options)


def learned(logs, **options):
    return action_gap.learn(with_stage(logs), algo="tabular", gamma=1, holdout=0, **options)


def lasting(lengths, terminated=True):
    ends = np.zeros(sum(lengths), bool)
    ends[np.cumsum(lengths) - 1] = True
    flags = {"terminated" if terminated else "truncated": ends}
    return Memory.from_arrays(np.random.default_rng(0).random((len(ends), 1)), 0 * ends, 1.0 * ends, **flags)


def test_only_a_schedule_makes_stages():
    random = np.random.default_rng(0)
    assert stage_count(lasting([3] * 30)) == 3
    assert stage_count(lasting(random.geometric(0.1, 500).clip(max=12))) == 12  # some leave early
    assert stage_count(lasting([1] * 120 + [2] * 80)) == 2
    assert stage_count(lasting([3] * 200 + [4])) == 4
    assert stage_count(lasting([1] * 100)) is stage_count(lasting([3] * 100, terminated=False)) is None
    assert stage_count(lasting([3] * 2)) is None
    for hazard in (0.1, 0.5, 0.9):
        assert stage_count(lasting(random.geometric(hazard, 2000))) is None
    assert stage_count(lasting(2 + random.binomial(5, 0.5, 2000))) is None  # the walks to a goal from several starts


def test_the_stage_is_added_once_and_only_if_no_feature_tells_it():
    table = terms().assign(left=lambda t: 3 - t.term, name=lambda t: t.term.map(" abc".__getitem__), stage=0.5)
    for teller in ("term", "left", "name"):
        logs = imported(table, obs=["level", teller], categorical=teller if teller == "name" else None)
        assert with_stage(logs) is logs and stage_count(logs) == 3
    staged = with_stage(imported(table, obs=["level", "stage"], step=None))
    assert staged.spec.feature_names == ["level", "stage", "episode_stage"] and with_stage(staged) is staged
    assert Spec.from_json(staged.spec.to_json()) == staged.spec
    np.testing.assert_array_equal(staged.next_observations[:3, -1], [1, 2, np.nan])


def test_downsampling_before_or_after_gives_the_same_stage():
    logs = lasting([6] * 30)
    early, late = with_stage(logs).downsample(2), with_stage(logs.downsample(2))
    for rows in (early, late, with_stage_for(logs.downsample(2), early.spec)):
        assert rows.observations[:3, -1].tolist() == [0, 2, 4] and rows.next_observations[0, -1] == 2
        assert stages_of(rows)[:4].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(("column", "numbers"), [("step", (0, 1, 2)), ("step", (1, 2, 3)), ("Month No", (0, 4, 12))])
def test_a_step_column_that_all_units_share_gives_the_stage_by_its_value(column, numbers):
    table = terms(numbers, column=column)
    logs = imported(table)
    policy = learned(logs)
    assert policy.spec.feature_names[-1] == column and policy.spec.stages.values == numbers
    last = table[table.place == 2]
    assert set(policy.act(last[[column, "level"]])) == {"wait"}
    assert set(action_gap.predict(policy, imported(last)).best_label) == {"wait"}
    for rows in (table, logs, logs.to_pandas()):
        assert (action_gap.predict(policy, rows).best_label == RIGHT[table.place]).all()


def test_units_that_join_late_keep_their_stage():
    table = terms().query("pupil >= 100 or term > 1")
    assert (stages_of(imported(table)) == table.place).all()


def test_other_steps_give_the_stage_by_their_order():
    days = np.array([0, 30, 60]) + np.random.default_rng(0).integers(9, size=(300, 3)) * [0, 1, 1]
    table = terms(days, column="day")
    policy, shuffled = learned(imported(table)), table.sample(frac=1, random_state=0)
    assert (policy.act(shuffled.drop(columns=["arm", "score"])) == RIGHT[shuffled.place]).all()
    with pytest.raises(DataError, match="Add each episode's earlier rows, from day 0 on"):
        policy.act(table[table.place == 2])
    with pytest.raises(DataError, match="no column 'pupil', which the run needs for each row's stage"):
        policy.act(table[["day", "level"]])
    with pytest.raises(DataError, match="Import whole episodes"):
        action_gap.predict(policy, imported(table[table.place > 0].assign(day=table.place * 30)))


def test_a_stage_is_never_guessed():
    table = terms()
    policy = learned(imported(table))
    with pytest.raises(DataError, match="Add the column 'term', in which the stages are 1, 2, 3"):
        policy.q_values(table.drop(columns="term"))
    with pytest.raises(DataError, match="The last is the stage, which you must add: one of 1, 2, 3"):
        policy.q_values(np.zeros((4, 1)))
    for shifted in (table.assign(term=table.term - 1), table.assign(term=table.term + 1)):
        for rows in (shifted, imported(shifted)):
            with pytest.raises(DataError, match="Number the stages so"):
                action_gap.predict(policy, rows)
    with pytest.warns(ActionGapWarning, match="1 row had .* in term"):
        values = policy.q_values(table.head(4).assign(term=[1, 2, 3, 4]))
    assert np.isfinite(values).all(axis=1).tolist() == [True, True, True, False]


def test_a_table_with_a_row_for_each_unit_is_advised_on_its_next_decision():
    wide = terms().pivot(index="pupil", columns="term")
    wide.columns = [f"{name}{term}" for name, term in wide.columns]
    wide["total"] = wide.score1 + wide.score2 + wide.score3
    stages = [f"level{term}:arm{term}" for term in (1, 2, 3)]
    logs = action_gap.import_dataset(wide, stage=stages, reward="total")
    policy = action_gap.learn(with_stage(logs), algo="trees", gamma=1)
    assert set(policy.act(wide[["level1"]])) == {"coach"}
    assert action_gap.predict(policy, wide)[["stage", "best_label"]].drop_duplicates().values.tolist() == [[2, "wait"]]


def test_short_episodes_that_stop_together_must_say_why():
    with pytest.raises(DataError, match=r"--ends terminated.*--ends truncated"):
        refuse_unmarked_schedule(imported(terms(), ends=None))
    for ends in ("terminated", "truncated"):
        refuse_unmarked_schedule(imported(terms(), ends=ends))


class School(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.level = self.term = 0
        return self.level, {}

    def step(self, action):
        reward, self.level, self.term = 2 * self.level - 0.5 * action, int(action), self.term + 1
        return self.level, reward, self.term == 3, False, {}


def test_an_environment_and_held_out_rows_are_given_the_stage(monkeypatch):
    monkeypatch.setitem(gym.registry, "School-v0", gym.envs.registration.EnvSpec("School-v0", School))
    training, held_out = action_gap.generate("School-v0", 200).split()
    policy = learned(training)
    (result,) = action_gap.evaluate(policy, dataset=held_out, episodes=2, truth=learned(training))
    assert result.return_mean == 3 and result.errors.l1 < 0.2 and result.accuracy.agreement == 1


def test_a_small_run_of_gaps_serves_predict_and_eval():
    table = terms().assign(level=lambda t: t.level + np.random.default_rng(0).random(len(t)) / 10)
    imported(table, categorical=None).save("terms.parquet")
    answer = action_gap.gaps("terms.parquet", gamma=1, out="run")
    found = action_gap.predict("run", table[table.term == 3])
    assert set(found.advice) == {"wait"} and {answer["findings"][int(n) - 1]["action"] for n in found.finding} == {
        "wait"
    }
    (result,) = action_gap.evaluate("run", validate=True, ope=True, plots=False)
    assert result.cautious_improvement == answer["cautious_improvement"] > 0
    assert result.validated is result.fqe_value is result.l1 is None


def test_predict_gives_the_cautious_policys_advice():
    table = terms()
    policy = learned(imported(table), members=8)
    new = pd.concat([table.head(3), table.head(1).assign(level=7)], ignore_index=True)
    with pytest.warns(ActionGapWarning, match="unlike any in training"):
        found = action_gap.predict(policy, new)
    assert found.advice.tolist()[:3] == list(RIGHT) and found.advice.isna()[3] and found.finding.isna().all()
    assert (action_gap.predict(policy, imported(table)).advice == RIGHT[table.place]).all()
    assert (policy.cautious().act(table, usual=np.zeros(len(table), int)) == RIGHT[table.place]).all()
