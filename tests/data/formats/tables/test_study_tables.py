"""Tables as studies have them: a row for each unit, blanks, a flag for being available, and Stata's files."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

from action_gap import ActionGapWarning, DataError, Memory, UsageError, check_dataset, import_dataset, import_to_file
from action_gap.data.formats import limits
from action_gap.data.formats.tables.new_rows import RowReader

STAGES = {"stage": ["age:first", "bp,mood:second"], "categorical": "mood", "reward": "gain"}
ONE_STEP = {"obs": "x", "horizon": 1}


@pytest.fixture
def trial():
    rng, units = np.random.default_rng(0), 200
    columns = {"age": rng.integers(20, 80, units), "first": rng.choice(["app", "text"], units)}
    columns |= {"bp": rng.normal(130, 10, units).round(), "mood": rng.choice(["low", "high"], units)}
    return pd.DataFrame(columns | {"second": rng.choice(["none", "call"], units), "gain": rng.normal(size=units)})


def states(logs):
    return pd.DataFrame(logs.observations, columns=logs.spec.feature_names)


def new_rows(logs, frame):
    reader = RowReader(logs.spec, logs.metadata.reading, None, logs.allowed is not None)
    return reader.read(reader.frame_source(frame))


def test_a_decision_sees_nothing_that_was_measured_after_it(trial):
    trial.loc[::7, ["bp", "mood"]] = None
    logs = import_dataset(trial, **STAGES, missing="indicate")
    early, late = states(logs)[::2].reset_index(drop=True), states(logs)[1::2].reset_index(drop=True)
    assert (early.age == trial.age).all() and (early.drop(columns="age").nunique() == 1).all()
    assert not early[["first_app", "first_text", "mood_low", "bp_is_missing"]].any(axis=None)
    assert (late.bp == trial.bp).sum() == trial.bp.count() and (late.bp_is_missing == trial.bp.isna()).all()
    assert (late.first_app == (trial["first"] == "app")).all() and (late.age == trial.age).all()
    assert logs.spec.actions.decode(logs.actions).tolist() == trial[["first", "second"]].to_numpy().ravel().tolist()
    assert not logs.rewards[::2].any() and (logs.rewards[1::2] == trial.gain).all()
    assert (logs.terminated == (logs.steps == 1)).all() and (logs.next_observations[::2] == late).all(axis=None)


def test_each_stage_allows_only_its_own_arms(trial):
    logs = import_to_file(trial, "trial.parquet", **STAGES)
    assert logs.spec.actions.values == ("app", "call", "none", "text")
    assert "time_limit_as_termination" not in [finding.kind for finding in check_dataset(logs).findings]
    for same in (Memory.load(logs), import_dataset(trial[:1], like=logs)):
        assert same.allowed[:2].tolist() == [[True, False, False, True], [False, True, True, False]]
        assert (same.observations[:2] == Memory.load(logs).observations[:2]).all()
    numbered = import_dataset(trial.assign(first=trial.age % 2, second=1.0 * (trial.gain > 0)), **STAGES)
    assert numbered.allowed is None and not states(numbered)[::2][["first_0", "first_1"]].any(axis=None)


def test_a_unit_is_advised_on_its_next_decision(trial):
    logs = import_dataset(trial, **STAGES)
    at_start, midway = new_rows(logs, trial[["age"]]), new_rows(logs, trial.drop(columns=["second", "gain"]))
    assert (at_start.features == logs.observations[::2]).all() and (at_start.allowed == logs.allowed[0]).all()
    assert (midway.features == logs.observations[1::2]).all() and (midway.allowed == logs.allowed[1]).all()
    mixed = new_rows(logs, trial[:2].assign(first=[None, trial["first"][1]], bp=[None, trial.bp[1]]))
    assert mixed.stages.tolist() == [0, 1] and (mixed.features == logs.observations[[0, 3]]).all()
    with pytest.raises(DataError, match="no column 'bp', 'mood'"):
        new_rows(logs, trial[["age", "first"]])


def test_stages_take_chances_counts_and_clusters(trial):
    trial = trial.assign(p1=0.5, p2=np.linspace(0.45, 0.55, 200), n=2, site=trial.index % 4)
    logs = import_dataset(trial, **STAGES, action_prob="p1,p2", count="n", cluster="site")
    assert (logs.episode_count, logs.cluster_count) == (400, 4)
    assert logs.extras["action_prob"][:6] == pytest.approx([0.5, 0.45, 0.5, 0.45, 0.5, trial.p2[1]])


def test_a_blank_later_action_has_two_readings(cli, trial):
    trial.loc[:9, ["bp", "second"]] = None
    trial.to_csv("trial.csv", index=False, na_rep="NA")
    flags = "--stage age:first --stage bp:second --reward gain --force"
    advice = cli("import", "trial.csv", "out.parquet", *flags.split()).err
    rows = []
    for command in re.findall("  actiongap (.*)", advice):
        assert cli(*shlex.split(command)).status == 0
        rows.append(len(logs := Memory.load("out.parquet")))
    assert rows == [380, 390] and logs.episode_returns() == pytest.approx(trial.gain)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"stage": ["age,gain:first"]}, "gain is among the features"),
        ({"stage": ["age,second:first", "bp:second"]}, "second is among the features"),
        ({"stage": ["age:first", "bp:first"]}, "same action's column"),
        ({"stage": ["age,first"]}, "a colon and an action's column"),
        ({"stage": ["age:gain"], "reward": "bp"}, "for discrete actions"),
        ({"obs": "age"}, "does not go with"),
        ({"episode": "age"}, "So has an earlier row"),
    ],
)
def test_bad_stages_are_refused(trial, options, fault):
    with pytest.raises((DataError, UsageError), match=fault):
        import_dataset(trial, **STAGES | {"categorical": None} | {"stage": ["bp:first"]} | options)


def test_several_actions_on_a_row_suggest_stages(cli, trial):
    trial.rename(columns={"first": "A1", "second": "A2"}).to_csv("trial.csv", index=False)
    assert "--stage COLUMN:a1 --stage COLUMN:a2 --reward COLUMN" in cli("import", "trial.csv").err


def dropouts(chances, rows=2000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "action": rng.choice(["drug", "placebo"], rows)})
    is_lost = rng.random(rows) < np.where(frame.action == "drug", *chances)
    return frame.assign(reward=np.where(is_lost, np.nan, rng.normal(size=rows)))


def test_incomplete_rows_are_left_out_only_on_request():
    frame = dropouts((0.1, 0.1))
    for blank in (frame, frame.assign(action=frame.action.where(frame.reward.notna()))):
        with pytest.raises(DataError, match="drop_incomplete"):
            import_dataset(blank, **ONE_STEP)
        logs = import_dataset(blank.assign(x=frame.x + 0 * frame.reward), **ONE_STEP, drop_incomplete=True)
        assert logs.rewards.tolist() == frame.reward.dropna().tolist() and logs.terminated.all()
    with pytest.raises(DataError, match="Nothing is left"):
        import_dataset(frame.assign(reward=np.nan), **ONE_STEP, drop_incomplete=True)


def test_losses_are_compared_by_pearsons_test(monkeypatch):
    even, uneven = dropouts((0.1, 0.1)), dropouts((0.14, 0.1))
    chances = [chi2_contingency(pd.crosstab(each.action, each.reward.isna()), False).pvalue for each in (even, uneven)]
    notes = import_dataset(even, **ONE_STEP, drop_incomplete=True).metadata.notes
    assert re.search(rf"do not clearly differ by action.*\(p = {chances[0]:.2g}\)", " ".join(notes))
    with pytest.warns(ActionGapWarning, match=rf"losses differ by action.*\(p = {chances[1]:.2g}\)"):
        import_dataset(uneven, **ONE_STEP, drop_incomplete=True)
    even.to_parquet("log.parquet", row_group_size=400)
    monkeypatch.setattr(limits, "PIECE_BYTES", 10_000)
    assert len(import_dataset("log.parquet", **ONE_STEP, drop_incomplete=True)) == even.reward.count()


def test_losses_of_a_few_clusters_are_not_blamed_on_their_action():
    frame = dropouts((0, 0)).assign(site=lambda rows: rows.index % 20)
    frame = frame.assign(action=frame.site % 2, reward=frame.reward.where(frame.site != 0))
    notes = import_dataset(frame, **ONE_STEP, cluster="site", drop_incomplete=True).metadata.notes
    assert "do not clearly differ" in " ".join(notes)


@pytest.mark.parametrize(
    ("actions", "rewards", "options"),
    [
        ([0, 1, None, 0, None, 1, 1, 0, None], [1, 2, None, 9, 9, 9, 3, 4, None], {"episode": "id"}),
        ([0, 1, 0, 0, 1, 1, 1, 0, 1], [1, 2, 0, 9, None, 9, 3, 4, 0], {"horizon": 3}),
        ([0, 1, 0, 0, None, 1, 1, 0, 1], [1, 2, 0, 9, 9, 9, 3, 4, 0], {"terminated": "over"}),
        (
            [0, 1, None, 0, 1, None, 1, 0, None],
            [None, 1, 2, None, 9, None, None, 3, 4],
            {"episode": "id", "shift_rewards": True},
        ),
        (
            [None, 0, 1, None, None, 1, None, 1, 0],
            [None, 1, 2, None, 9, 9, None, 3, 4],
            {"episode": "id", "shift_actions": True},
        ),
        (
            [0, 1, 0, 0, 1, 1, 1, 0, 1],
            [3, None, None, None, None, None, None, None, 7],
            {"episode": "id", "outcome": "reward"},
        ),
    ],
)
def test_an_incomplete_episode_goes_whole_and_an_end_state_is_not_incomplete(actions, rewards, options):
    frame = pd.DataFrame({"x": range(9), "action": actions, "reward": rewards})
    frame = frame.assign(**{"id": frame.x // 3} if "episode" in options else {"over": frame.x % 3 == 2})
    logs = import_dataset(frame, obs="x", ends="all-terminated", drop_incomplete=True, **options)
    assert logs.episode_returns().tolist() == [3, 7]


def test_one_flag_says_where_there_was_a_choice():
    frame = dropouts((0, 0)).assign(free=lambda rows: rows.x > -1, chance=0.5)
    frame["action"] = frame.action.where(frame.free, "placebo")
    logs = import_dataset(frame, **ONE_STEP, allowed="free", action_prob="chance", prob_of="drug")
    assert (logs.allowed[:, 0] == frame.free).all() and logs.allowed[:, 1].all()
    assert (logs.extras["action_prob"] == np.where(frame.free, 0.5, 1)).all()
    assert (new_rows(logs, frame[["x", "free"]]).allowed == logs.allowed).all()
    with pytest.raises(DataError, match="without one take several actions"):
        import_dataset(frame.assign(free=frame.x > 0), **ONE_STEP, allowed="free")


@pytest.fixture
def survey():
    columns = {"arm": [1, 2, 2, 1], "region": [3, 1, 2, 3], "works": [0, 1, 1, 0], "cured": [1, 1, 2, 2]}
    columns |= {"age": [30, 99, 41, 52], "twice": [1, 2, 1, 2]}
    labels = {"arm": {1: "control", 2: "coach"}, "region": {1: "north", 2: "south", 3: "east"}, "age": {99: "refused"}}
    labels |= {"works": {0: "jobless", 1: "employed"}, "cured": {1: "Yes", 2: "No"}, "twice": {1: "same", 2: "same"}}
    pd.DataFrame(columns).to_stata("survey.dta", write_index=False, value_labels=labels)
    return {"source": "survey.dta", "action": "arm", "horizon": 1}


def test_stata_labels_name_actions_and_categories_and_amounts_keep_their_numbers(survey):
    logs = import_dataset(**survey, obs="region", reward="works")
    assert logs.spec.actions.decode(logs.actions).tolist() == ["control", "coach", "coach", "control"]
    assert states(logs).region_east.tolist() == [1, 0, 0, 1] and logs.rewards.tolist() == [0, 1, 1, 0]
    assert import_dataset(**survey, obs="twice", reward="cured").rewards.tolist() == [1, 1, 0, 0]
    with pytest.raises(DataError, match="99 is refused"):
        import_dataset(**survey, obs="age", reward="works")
    assert states(import_dataset(**survey, obs="age", reward="works", trust="age")).age.tolist() == [30, 99, 41, 52]


def test_a_damaged_stata_file_is_refused(survey):
    whole = Path("survey.dta").read_bytes()
    for damaged in (b"", b"not Stata", whole[:200], whole[:6] + b"\xff\xff\xff\x7f" + whole[10:]):
        Path("survey.dta").write_bytes(damaged)
        with pytest.raises(DataError, match="damaged"):
            import_dataset(**survey, obs="region", reward="works")
