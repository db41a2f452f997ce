import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, import_dataset
from action_gap.data.formats.tables.source import Blocking

pytestmark = pytest.mark.filterwarnings("ignore:.*(not settled|blur states|overfitted)")
TREES = {"algo": "trees", "gamma": 0.5, "rounds": 1}


@pytest.fixture(scope="module")
def fitted(plant, roles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    plant.to_csv(folder / "plant.csv", index=False)
    action_gap.import_to_file(folder / "plant.csv", dataset := folder / "plant.parquet", ends="truncated", **roles)
    return action_gap.fit(dataset, out=folder / "run", **TREES), dataset


@pytest.mark.parametrize("form", ["frame", "csv", "xlsx", "parquet"])
def test_shuffled_rows_that_lack_a_category_match_their_rows_in_the_dataset(plant, fitted, form, monkeypatch):
    monkeypatch.setattr("action_gap.evaluation.table_prediction._BLOCKING", Blocking(1, 100, True, 1))
    run, dataset = fitted
    new = plant[plant.Site != "North"].sample(300, random_state=0)[["Site", "Machine", "Wear (%)"]]
    if form != "frame":
        getattr(new, "to_excel" if form == "xlsx" else f"to_{form}")(f"new.{form}", index=False)
    found = action_gap.predict(run, new if form == "frame" else f"new.{form}")
    expected = action_gap.predict(run, dataset).loc[new.index]
    assert found.iloc[:, :3].to_dict("list") == new.to_dict("list")
    for name in ("q_0", "q_1", "best_action", "best_label", "gap"):
        assert found[name].tolist() == expected[name].tolist()
    assert found.verdict.isna().all() and found.q_labels.iloc[0] == '["run on", "service"]'
    assert np.mean((found.best_label == "service") == (found["Wear (%)"] > 50)) > 0.9
    assert run.policy().act(new).tolist() == found.best_label.tolist()
    assert np.array_equal(run.policy().q_values(new), found[["q_0", "q_1"]])


@pytest.mark.parametrize("missing", ["indicate", "carry"])
def test_blanks_and_history_are_built_again_whatever_the_order(plant, roles, missing):
    holed = plant.assign(
        **{name: plant[name].mask(np.arange(1200) % step == 0) for name, step in (("Wear (%)", 7), ("Site", 11))}
    )
    logs = import_dataset(holed, **roles, missing=missing, history=2)
    policy = action_gap.learn(logs, **TREES)
    new = (
        holed.assign(Decision=holed.Decision.mask(holed.Day == "2026-01-06"))
        .drop(columns="Profit")
        .sample(frac=1, random_state=0)
    )
    assert np.array_equal(policy._read(new, None)[0], logs.observations[new.index])
    assert action_gap.predict(policy, new).gap.tolist() == action_gap.predict(policy, logs).gap[new.index].tolist()
    with pytest.raises(DataError, match="no column 'Decision', which the run needs for the earlier actions"):
        policy.act(new.drop(columns="Decision"))


def test_rows_unlike_any_in_training_are_unsupported_with_one_warning(plant, roles, fitted):
    new = pd.DataFrame({"wear (%)": [10, 10, 1e6, 100.2], "SITE": ["north", "Moon", "South", "South"]})
    members = action_gap.learn(import_dataset(plant, **roles), members=4, **TREES)
    for policy in (fitted[0], members):
        with pytest.warns(ActionGapWarning) as caught:
            found = action_gap.predict(policy, new)
        (warning,) = (str(each.message) for each in caught if "unlike any" in str(each.message))
        assert warning.startswith("2 rows") and "row 1" in warning and "Site = Moon" in warning
        assert (found.verdict == "unsupported").tolist() == found.best_label.isna().tolist() == [0, 1, 1, 0]
    with pytest.raises(DataError, match=r"no column 'Wear \(%\)'"):
        action_gap.predict(fitted[0], new[["SITE"]])
    with pytest.raises(DataError, match="`missing"):
        action_gap.predict(fitted[0], new.assign(**{"wear (%)": np.nan}))


def test_ids_come_back_as_they_went_in_and_never_become_formulas(cli, fitted):
    ids = ["007", "=A1", "1.10", "12345678901234567890"]
    Path("new.csv").write_text("Id,Wear (%),Site,gap\n" + "".join(f"{each},-1.50,South,x\n" for each in ids))
    for name in ("out.parquet", "out.csv", "out.xlsx"):
        assert "come out as gap_2" in cli("predict", fitted[0], "new.csv", name).err
    assert pd.read_parquet("out.parquet")[["Id", "Wear (%)"]].to_dict("list") == {"Id": ids, "Wear (%)": [-1.5] * 4}
    as_text = pd.read_csv("out.csv", dtype=str)
    assert as_text.Id.tolist() == ids and as_text["Wear (%)"][0] == "-1.50"
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(each, "s") for each in ids]
    assert cli("predict", fitted[0], "new.csv", "new.csv", "--force").status != 0


@pytest.fixture(scope="module", params=["imported", "from arrays"])
def masked(request):
    """A policy whose best action is b, the logs without their masks, and the names of the flags."""
    frame = pd.DataFrame({"x": 0, "action": ["a", "b", "b"] * 30, "can_b": 1, "can_a": [1, 0, 1] * 30})
    frame["reward"] = 1 * (frame.action == "b")
    logs, plain = (import_dataset(frame, obs="x", horizon=1, ends="terminated", allowed=a) for a in ("can_*", None))
    if request.param == "from arrays":
        logs.metadata = action_gap.Metadata()
    flags = ["can_a", "can_b"] if request.param == "imported" else ["allowed_0", "allowed_1"]
    return action_gap.learn(logs, algo="tabular", members=2), plain, flags


def advisers(policy):
    def from_file(table):
        table.to_csv("new.csv", index=False)
        return action_gap.predict(policy, "new.csv").best_label

    def by_values(table):
        return np.array(["a", "b"])[policy.q_values(table).argmax(axis=1)]

    return policy.act, by_values, lambda table: action_gap.predict(policy, table).best_label, from_file


@pytest.mark.parametrize("feature", ["x", "obs_x"])
def test_a_tables_flags_of_allowed_actions_are_kept_to_and_cannot_be_left_out(masked, feature):
    policy, _, flags = masked
    table = pd.DataFrame({feature: 0, flags[0]: 1, flags[1]: [1, 0]})
    for advise in advisers(policy):
        assert list(advise(table)) == list(advise(table.replace({flags[1]: {0: None}}))) == ["b", "a"]
    for advise in (*advisers(policy), policy.cautious().act, policy.gap_intervals):
        for lacking in (flags, flags[:1], flags[1:]):
            with pytest.raises(DataError, match=f"no column .*'{lacking[0]}'"):
                advise(table.drop(columns=lacking))
        with pytest.raises(DataError, match="allows no action"):
            advise(table.assign(**{flag: [1, None] for flag in flags}))
    assert set(policy.cautious().act(table.loc[[1] * 20])) == {"a"}
    assert policy.act(table[[feature]], allowed=[1, 0]).tolist() == ["a", "a"]
    assert policy.act(table, allowed=[1, 1]).tolist() == ["b", "a"]


def test_a_dataset_needs_masks_if_the_run_had_them_and_is_obeyed_if_not(masked):
    policy, plain, _ = masked
    for job in (action_gap.predict, lambda policy, rows: action_gap.evaluate(policy, dataset=rows)):
        with pytest.raises(DataError, match="does not say which each row allows"):
            job(policy, plain)
    table = pd.DataFrame({"obs_x": 0, "allowed_0": True, "allowed_1": [True, False]})
    for advise in advisers(action_gap.learn(plain, algo="tabular")):
        assert list(advise(table)) == ["b", "a"] and list(advise(table[["obs_x"]])) == ["b", "b"]


def test_like_reads_next_months_file_with_the_same_features_and_fills(plant, roles):
    first = plant[:600].assign(**{"Wear (%)": plant["Wear (%)"][:600].mask(np.arange(600) == 3)})
    earlier = action_gap.import_to_file(first, "first.parquet", **roles, missing="indicate", history=1)
    later = plant[600:612].assign(Site="South", Decision="service", **{"Wear (%)": [np.nan] + [1.0] * 11})
    later.rename(columns=str.upper).to_csv("later.csv", index=False)
    found = import_dataset("later.csv", like="first.parquet")
    assert found.spec == earlier.spec and found.actions.tolist() == [1] * 12
    assert found.observations[0, 0] == Memory.load("first.parquet").observations[3, 0]
    with pytest.warns(ActionGapWarning, match=r"new categories \(Site_west"):
        wider = import_dataset(later.assign(Site="West"), like="first.parquet")
    merged = Memory.merge([Memory.load("first.parquet"), wider])
    assert merged.to_pandas().obs_Site_west.sum() == 12 and "West" in merged.metadata.reading.sources[1].labels


@pytest.mark.ci
def test_the_report_speaks_in_the_users_own_names(fitted):
    page = Path(action_gap.gaps(fitted[1], algo="trees", gamma=0.5)["report"]).read_text()
    assert "Wear (%) is over" in page and "Site is North" in page


def features_of(logs, table):
    return action_gap.learn(logs, **TREES | {"holdout": 0})._read(table, None)


@pytest.mark.parametrize("options", [{"time": "Day", "time_unit": "1d", "step": None}, {"missing": "carry"}])
def test_history_follows_the_clock_and_the_gaps_of_the_training_rows(plant, roles, options):
    holed = plant.drop(index=[2, 9])
    with warnings.catch_warnings(action="ignore"):
        logs = import_dataset(holed, **roles | options, history=1)
    new = holed[:10].reset_index(drop=True).sample(frac=1, random_state=0)
    assert np.array_equal(features_of(logs, new)[0], logs.observations[new.index])


def test_closing_rows_mark_the_episodes_of_new_rows_too():
    frame = pd.DataFrame(
        {"x": [1, np.nan, 3, np.nan, 7, 8] * 20, "action": [0, 1, np.nan] * 40, "reward": [1, 0, 0] * 40}
    )
    logs = import_dataset(frame, obs="x", missing="carry", history=1, ends="truncated")
    assert np.array_equal(features_of(logs, frame)[0][frame.action.notna()], logs.observations)


def test_a_row_whose_history_is_not_in_the_table_is_unsupported(plant, roles):
    numbered = plant.assign(Day=np.tile(range(6), 200))
    with pytest.warns(ActionGapWarning, match="earlier rows that it lacks"):
        unknown = features_of(import_dataset(numbered, **roles, history=2), numbered[2:8])[2]
    assert unknown.tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("labels", "actions"), [(["None", "Mild"], ["none", "drug"]), (["1.0", "1", "b"], ["1.10", "1.1"])]
)
def test_a_label_means_the_same_whatever_rows_come_with_it(labels, actions):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"episode": np.arange(200) // 2, "c": rng.choice(labels, 200), "action": rng.choice(actions, 200)}
    )
    frame.loc[:1, ["c", "action"]] = labels[0], actions[0]
    options = {"obs": "c", "categorical": "c", "missing": "indicate", "history": 1, "discrete": True}
    logs = action_gap.import_to_file(frame.assign(reward=1), "logs.parquet", **options)
    expected = Memory.load("logs.parquet").select([0, 1])
    assert np.array_equal(features_of(Memory.load("logs.parquet"), frame[:2])[0], expected.observations)
    again = import_dataset(frame[:2].assign(reward=1), like="logs.parquet")
    assert again.spec == logs.spec and again.fingerprint() == expected.fingerprint()


def test_a_dataset_that_was_read_otherwise_is_refused(plant, roles):
    policy = action_gap.learn(import_dataset(plant.assign(Site_heat=1.0), **roles | {"obs": "Site,Site_heat"}), **TREES)
    with pytest.raises(DataError, match="do not match"):
        action_gap.predict(policy, import_dataset(plant, **roles | {"obs": "Site"}))
    daily, hourly = (import_dataset(plant, **roles, time="Day", time_unit=unit) for unit in ("24h", "60min"))
    with pytest.raises(DataError, match="time units are 1d and 1h"):
        action_gap.evaluate(action_gap.learn(daily, **TREES), dataset=hourly)


def test_a_decimal_comma_that_was_found_is_remembered():
    Path("log.tsv").write_text("x\taction\treward\n" + "".join(f"{1400 + n},86\t{n % 2}\t1\n" for n in range(30)))
    action_gap.import_to_file("log.tsv", "log.parquet", obs="x", horizon=3)
    for text, value in (("1.850", 1850), ("1850.25", 1850.25)):
        Path("next.tsv").write_text(f"x\taction\treward\n{text}\t0\t1\n")
        assert import_dataset("next.tsv", like="log.parquet").observations[0, 0] == value
