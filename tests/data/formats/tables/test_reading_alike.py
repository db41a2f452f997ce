"""A log gives the same dataset and advice whichever way its rows run, and however its ids and words were typed."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, import_dataset

ROWS = np.arange(48)
DAYS = pd.Series(pd.date_range("2025-12-20", periods=48))
LOG = pd.DataFrame({"who": np.char.add("p", (ROWS // 4).astype(str)), "x": ROWS, "action": ROWS // 3 % 2, "reward": 1})
LOG = LOG.assign(over=ROWS % 4 == 3)
BY_ID = {"obs": "x", "episode": "who"}


def read(frame, **options):
    frame.to_csv("log.csv", index=False)
    return import_dataset("log.csv", **options)


def episodes(memory):
    return sorted(each.observations[:, 0].tolist() for each in memory.episodes())


@pytest.mark.parametrize(
    ("name", "dates"),
    [
        ("date", DAYS),
        ("Bestelldatum", DAYS.dt.strftime("%d.%m.%Y")),
        ("seen", DAYS.dt.strftime("%m/%d/%y 9:30")),
        ("Visit Date", DAYS.dt.strftime("%b %d, %Y")),
        ("timestamp", 1_700_000_000 + 60 * ROWS),
        ("date", DAYS.dt.strftime("%Y-%m-%d").mask(ROWS == 5, "unknown")),
    ],
)
@pytest.mark.parametrize("marks", [{"episode": "who"}, {"truncated": "over"}, {"horizon": 4}], ids=str)
def test_rows_written_newest_first(name, dates, marks):
    frame, expected = LOG.assign(**{name: dates}), ROWS.reshape(-1, 4).tolist()
    for rows in (ROWS, ROWS[::-1], ROWS.reshape(-1, 4)[:, ::-1].ravel()):
        assert episodes(read(frame.iloc[rows], obs="x", **marks)) == expected


def test_other_dates_leave_the_order_alone():
    others = {"born": DAYS[47 - ROWS // 4].array, "due": DAYS.sample(frac=1, random_state=0).array}
    others |= {"day": ROWS % 7, "time": [f"{row * 5 % 24}:00" for row in ROWS], "version": "1.2.30"}
    assert read(LOG.assign(**others), **BY_ID).fingerprint() == read(LOG, **BY_ID).fingerprint()
    assert read(LOG.assign(date=DAYS[::-1].array), obs="x", horizon=1).observations[0] == 0


@pytest.mark.parametrize(
    "spare",
    [
        {"date": DAYS[(47 - ROWS) // 2].array},
        {"date": DAYS[ROWS ^ 1].array},
        {"t": 3 - ROWS % 4},
        {"visit_no": np.tile([1, 3, 2, 4], 12)},
        {"date": DAYS[::-1].array, "timestamp": DAYS},
    ],
    ids=["ties", "shuffled", "countdown", "shuffled count", "two clocks"],
)
def test_an_order_in_doubt_is_refused_with_each_reading(spare):
    with pytest.raises(DataError, match=r"goes back in time.*`order='newest-first'.*`order='oldest-first'") as doubt:
        import_dataset(frame := LOG.assign(**spare), **BY_ID)
    for reading in doubt.value.readings.values():
        assert read(frame, **BY_ID, **reading).episode_count == 12
    assert episodes(read(frame, **BY_ID, order="oldest-first"))[0] == [0, 1, 2, 3]
    assert episodes(read(frame, **BY_ID, order="newest-first"))[0] == [3, 2, 1, 0]


def test_a_clock_that_is_also_a_feature_shows_the_order():
    frame = LOG.assign(timestamp=1_700_000_000 + 86_400 * ROWS, day=(ROWS + 1) % 4, on=ROWS % 4 < 2)
    for rows in (frame, frame[::-1]):
        assert episodes(read(rows, obs="x,timestamp,day,on", episode="who")) == ROWS.reshape(-1, 4).tolist()


def test_ids_without_a_role_must_agree_with_the_episodes():
    frame = LOG.rename(columns={"who": "patient_id"})
    with pytest.raises(DataError, match="changes inside an episode at row 4") as doubt:
        import_dataset(frame, obs="x", horizon=6)
    assert [read(frame, obs="x", horizon=6, **way).episode_count for way in doubt.value.readings.values()] == [12, 8]
    assert read(frame, obs="x", horizon=4).episode_count == 12
    assert read(frame.assign(patient_id=ROWS), obs="x", horizon=6).episode_count == 8


@pytest.mark.parametrize("stray", ["\t", "\n", "\r\n", "\u2028"])
@pytest.mark.parametrize("stem", ["ab", "a b", "12"])
def test_a_break_inside_an_id(stray, stem):
    ids = np.char.add(stem, (ROWS // 4).astype(str)).tolist()
    ids[5] = stem[0] + stray + stem[-1] + "1"
    assert episodes(import_dataset(LOG.assign(who=ids), **BY_ID)) == ROWS.reshape(-1, 4).tolist()


def test_new_rows_written_newest_first_get_the_same_history():
    frame = LOG.assign(date=DAYS, x=ROWS * 7 % 5, reward=ROWS * 3 % 4)
    policy = action_gap.learn(read(frame[::-1], **BY_ID, history=1, truncated="over"), algo="tabular", gamma=0.5)
    rows = frame[::-1]
    np.testing.assert_array_equal(policy.q_values(rows)[::-1], policy.q_values(frame))


SLIPS = ["{}\u200b", "\ufeff{}", "{}.", "\u200e{} .", "{}\xad", "{}\ufe0f", "\x1b[31m{}\x1b[0m"]


def slipped(column):
    return [SLIPS[row // 2 % len(SLIPS)].format(text) if row % 2 else text for row, text in enumerate(column)]


@pytest.mark.parametrize("ids", [LOG.who, (ROWS // 4 + 5).astype(str)], ids=["text", "numbers"])
def test_slips_in_ids_actions_and_categories(ids):
    clean = LOG.assign(who=ids, action=np.where(LOG.action, "go", "wait"), site=np.where(ROWS < 24, "Inc.", "north"))
    typed = clean.assign(**{name: slipped(clean[name]) for name in ("who", "action", "site")})
    options = {"obs": "site", "categorical": "site", "episode": "who", "terminated": "over"}
    found, expected = read(typed, **options), read(clean, **options)
    assert (found.fingerprint(), found.spec) == (expected.fingerprint(), expected.spec)
    assert found.extras["who"].tolist() == expected.extras["who"].tolist()
    found.save("first.parquet")
    assert read(typed[1::2], like="first.parquet").spec == found.spec
    policy = action_gap.learn(found, algo="tabular", gamma=0.5)
    np.testing.assert_array_equal(policy.q_values(typed[1::2]), policy.q_values(clean[1::2]))


def test_ids_that_really_differ_stay_apart():
    ids = np.repeat(["1.1", "11", "1.10", ".11", "a.b", "ab", "aBc", "abC", "a", "x", "A", "é"], 4)
    assert read(LOG.assign(who=ids), **BY_ID).episode_count == 12
    assert read(LOG.assign(who=np.sort(np.char.swapcase(ids)), step=ROWS % 4), **BY_ID).episode_count == 12
    for step in ({}, {"step": ROWS % 4}):
        slipped = read(LOG.assign(who=LOG.who.mask(ROWS == 7, "P1"), **step), **BY_ID)
        assert episodes(slipped) == ROWS.reshape(-1, 4).tolist()
    paired = LOG.assign(who=np.repeat([*"aAbBcCdDeEfF"], 4))
    with pytest.raises(DataError, match="It is also written 'A'"):
        read(paired, **BY_ID)
    assert [read(paired, **BY_ID, case=case).episode_count for case in ("ignore", "keep")] == [6, 12]


def shop(items, repeats=2):
    """Action 1 pays for even items, and action 0 for odd ones."""
    item, action = np.repeat(items, repeats), np.arange(len(items) * repeats) % 2
    return pd.DataFrame({"item": [f"w{each}" for each in item], "action": action, "reward": (item + action) % 2})


SHOP = {"obs": "item", "categorical": "item", "horizon": 1, "ends": "terminated"}


def words(memory):
    return [("", *memory.spec.features[0].labels)[int(code)] for code in memory.observations[:, 0]]


def test_thousands_of_words_take_no_more_memory_than_their_rows():
    frame = shop(np.arange(4000))
    tracemalloc.start()
    memory = import_dataset(frame, **SHOP)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * len(frame)  # a byte for each word and row
    assert words(Memory.load(memory.to_bytes())) == frame.item.tolist()


def test_words_keep_their_meaning_between_datasets_and_in_new_rows():
    first, second = shop(np.arange(300)), shop(np.arange(101, 401))
    logs, later = import_dataset(first, **SHOP), import_dataset(second, **SHOP)
    logs.save("first.parquet")
    assert words(Memory.merge([logs, later])) == [*first.item, *second.item]
    for name, options in (("out.csv", {"categorical": "obs_item"}), ("out.hdf5", {})):
        action_gap.export_dataset(logs, name)
        assert words(import_dataset(name, **options)) == first.item.tolist()
    assert words(import_dataset(first[:4], like="first.parquet")) == first.item[:4].tolist()
    with pytest.warns(ActionGapWarning, match="202 row"):
        assert words(later.conform(logs.spec)) == [*second.item[:398], *[""] * 202]
    policy = action_gap.learn(logs, algo="tabular", holdout=0)
    second.assign(item=slipped(second.item)).to_csv(Path("new.csv"), index=False)
    for rows in (later, second, "new.csv"):
        with pytest.warns(ActionGapWarning, match=re.escape("202 rows had a category")):
            advice = action_gap.predict(policy, rows)
        assert advice.best_action[:398].tolist() == (1 - np.repeat(np.arange(101, 300), 2) % 2).tolist()
        assert advice.gap[398:].isna().all()


def test_pandas_objects_whose_indexes_disagree():
    frame = pd.DataFrame({"x": [0.0, 1, 2], "y": [5.0, 6, 7], "a": [0, 1, 0], "r": [1, 2, 3]}, index=[7, 8, 9])
    given = {"observations": frame[["x", "y"]], "actions": frame.a, "rewards": frame.r, "episode": np.zeros(3, int)}
    for change in (
        {"rewards": frame.r[::-1]},
        {"actions": frame.a.reset_index(drop=True)},
        {"extras": {"note": frame.r[::-1]}},
        {"next_observations": frame[["x", "y"]][::-1]},
    ):
        with pytest.raises(DataError, match=r"indexes of observations and \S+ disagree.*to_numpy"):
            Memory.from_arrays(**given | change)
    earlier = {name: values[:-1] for name, values in given.items()}
    memory = Memory.from_arrays(**earlier, next_observations=frame[["y", "x"]][1:])
    assert memory.next_observations.tolist() == [[1, 6], [2, 7]]
