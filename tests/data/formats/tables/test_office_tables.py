"""Tables as offices keep them give what the clean table gives, and a real row is never taken for anything else."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, DataError, import_dataset
from action_gap.data.formats.tables.source import Blocking

pytestmark = pytest.mark.filterwarnings("ignore:.*(not settled|blur states|overfitted)")
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "unit": 990 + np.arange(24),
        "income": RNG.integers(500, 4000, 24),
        "share": RNG.integers(1, 60, 24) / 100,
        "site": RNG.choice(["north", "far south"], 24),
        "arm": RNG.choice(["drug", "placebo"], 24),
        "bonus": RNG.choice([0, 500, 1000], 24),
        "second arm": RNG.choice(["drug", "rest"], 24),
        "gain": RNG.normal(size=24).round(2),
    }
)
ONE_STEP = {"obs": "income,share,site,bonus", "categorical": "site,bonus", "action": "arm", "horizon": 1}
STAGED = {"stage": ("income,site:arm", "share:second arm"), "categorical": "site"}
HEADER, *ROWS = [list(CLEAN), *CLEAN.astype(object).to_numpy().tolist()]


def respelt(**spellings):
    frame = CLEAN.assign(**{name: CLEAN[name].map(spell) for name, spell in spellings.items()})
    return [HEADER, *frame.astype(object).to_numpy().tolist()]


def totals(rows, label="Total", of=np.sum):
    return [label, *(round(float(of([row[at] for row in rows])), 2) if at in (1, 2, 7) else None for at in range(1, 8))]


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


KINDS = {
    "currency": respelt(gain=lambda x: f"{'-' * (x < 0)}${abs(x):.2f}", income="{} EUR".format, bonus="£{:.2f}".format),
    "accounting": respelt(gain=lambda x: f"$ ({-x})" if x < 0 else f"$ {x} ", bonus=lambda x: f"${x or ' -'}"),
    "percent": respelt(share="{:.0%}".format, gain=lambda x: f"({-x:.0%})" if x < 0 else f"{x:.0%}"),
    "thousands": respelt(income="{:,}".format, unit="{:,}".format, bonus="{:,}".format),
    "european": respelt(income=european, unit=european, share=european, gain=lambda x: f"{european(x)} €"),
    "case": [HEADER, *([c.upper() if isinstance(c, str) and n % 5 == 0 else c for c in r] for n, r in enumerate(ROWS))],
    "units": [HEADER, [None, "$", "%", None, None, "$", None, "kg"], *ROWS],
    "totals": [HEADER, *ROWS, totals(ROWS), totals(ROWS, "Average", np.mean), [], ["Source: the ward", *[None] * 7]],
    "no label": [HEADER, *ROWS, totals(ROWS, None)],
    "other language": [HEADER, *ROWS, totals(ROWS, "Итого")],
    "totals first": [HEADER, totals(ROWS), *ROWS],
    "subtotals": [
        HEADER,
        *ROWS[:9],
        totals(ROWS[:9], "May total"),
        *ROWS[9:],
        totals(ROWS[9:], "June total"),
        totals(ROWS),
    ],
}


def saved(rows, form):
    if form == "xlsx":
        book = openpyxl.Workbook()
        for line in (["Column", "Meaning", "Since"], ["income", "A year's", 2020], ["share", "Of rent", 2021]):
            book.active.append(line)
        sheet = book.create_sheet("Data")
        for row in rows:
            sheet.append(row)
        book.save("log.xlsx")
    else:
        with Path("log.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return f"log.{form}"


def read(source, roles):
    return import_dataset(source, **roles, reward="gain", episode="unit")


def learnt(logs):
    """Its values show any change in any feature, as those of trees on so few rows would not."""
    policy = action_gap.learn(logs, algo="trees", gamma=0.5, rounds=1, holdout=0)
    weights = np.random.default_rng(0).normal(size=(len(logs.spec.features), logs.spec.actions.count))
    policy._values = lambda states: (states[:, :, None] * weights).sum(axis=1)
    return policy


@pytest.fixture(scope="module")
def clean():
    found = []
    for roles in (ONE_STEP, STAGED):
        policy = learnt(logs := read(CLEAN, roles))
        found.append((roles, logs, policy, action_gap.predict(policy, CLEAN).q_0.tolist()))
        assert len(set(found[-1][-1])) == len(CLEAN)
    return found


def assert_as_clean(path, clean):
    for roles, logs, policy, values in clean:
        found = read(path, roles)
        assert (found.fingerprint(), found.spec) == (logs.fingerprint(), logs.spec)
        assert found.episode_ids.tolist() == logs.episode_ids.tolist()
        scored = action_gap.predict(policy, path)
        np.testing.assert_array_equal(scored.q_0[scored.best_label.notna()], values)


@pytest.mark.ci
@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_clean_result(clean, kind, form):
    assert_as_clean(saved(KINDS[kind], form), clean)


def test_all_kinds_at_once(clean):
    rows = respelt(gain=lambda x: f"(${-x})" if x < 0 else f"${x}", share="{:.0%}".format, income="{:,}".format)
    rows[1][4] = rows[1][4].upper()
    path = saved([HEADER, KINDS["units"][1], *rows[1:], totals(ROWS)], "xlsx")
    assert_as_clean(path, clean[:1])
    notes = " ".join(read(path, ONE_STEP).metadata.notes)
    for told in ("'Data' is read", "holds units", "1 row of totals", "12% is 0.12", "brackets", "thousands", "case"):
        assert told in notes


@pytest.mark.ci
@pytest.mark.parametrize("form", ["single", "pandas", "left", "R"])
def test_columns_separated_by_spaces(clean, form):
    with_totals = pd.DataFrame([*ROWS, totals(ROWS)], columns=HEADER, dtype=object).fillna("")
    texts = {
        "single": with_totals.to_csv(sep=" ", index=False),
        "pandas": CLEAN.to_string(),
        "left": "Ward report, May\n\n"
        + "\n".join("".join(f"{c!s:13}" for c in r) for r in [HEADER, *with_totals.to_numpy()]),
        "R": CLEAN.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    }
    Path("log.txt").write_text(texts[form])
    assert_as_clean("log.txt", clean)
    action_gap.write_predictions(clean[0][2], "log.txt", "out.txt")
    again = import_dataset("out.txt", obs="q_0", action="best_label", reward="gain", horizon=1, trust="q_0")
    np.testing.assert_allclose(again.observations[:, 0], clean[0][3], rtol=1e-6)


def features(cells, **options):
    rows = [["x", "action", "reward"], *([cell, number % 2, 1] for number, cell in enumerate(cells))]
    return import_dataset(saved(rows, "csv"), obs="x", horizon=1, **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2,325", "870"], [2325, 870]),
        (["2,325", "1,200.5"], [2325, 1200.5]),
        (["2,325", "1,23,456"], [2325, 123_456]),
        (["$2,325", "$1,100"], [2325, 1100]),
        (["2,325", "0,5"], [2.325, 0.5]),
        (["0%", "0", "1.5 %", "2-%"], [0, 0, 0.015, -0.02]),
    ],
)
def test_a_column_settles_its_own_spelling(cells, expected):
    assert features(cells).observations[:, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["2,325", "1,100"], r"groups thousands, pass `decimal='\.'`.*decimal mark, pass `decimal=','`"),
        (["105,123", "120", "199,871"], "groups thousands"),
        (["2,325", "999"], "groups thousands"),
        (["$5", "€5"], "Convert them all"),
        (["12%", "0.12"], "a percentage or a fraction"),
        (["0.5", "0.25", "1,5"], "'1,5'.*not a number"),
        (["(5", "3"], "not a number"),
        (["(-5)", "3"], "not a number"),
        (["10²", "3"], "not a number"),
    ],
)
def test_a_doubtful_spelling_is_refused(cells, cause):
    with pytest.raises(DataError, match=cause):
        features(cells)


def test_a_sure_mark_in_the_file_outweighs_a_likely_one_in_the_column():
    Path("log.tsv").write_text("x\taction\treward\n2,325\t0\t0,5\n870\t1\t1\n")
    assert import_dataset("log.tsv", obs="x", horizon=1).observations[:, 0].tolist() == pytest.approx([2.325, 870])


def test_new_percentages_are_put_in_the_terms_of_the_old(clean):
    in_points = CLEAN.assign(share=(CLEAN.share * 100).round())
    expected = action_gap.predict(points := learnt(read(in_points, ONE_STEP)), in_points).gap
    book = openpyxl.load_workbook(saved([HEADER, *ROWS], "xlsx"))
    for cell in book["Data"]["C"]:
        cell.number_format = "0%"
    book.save("log.xlsx")
    for path in ("log.xlsx", saved(KINDS["percent"], "csv")):
        pd.testing.assert_series_equal(action_gap.predict(points, path).gap, expected)
    with pytest.raises(DataError, match=r"1% as 1 or as 0\.01"):
        action_gap.predict(clean[0][2], CLEAN.assign(share="0.5%"))
    features(["$5", "$6"]).save("dollars.parquet")
    with pytest.raises(DataError, match=r"Earlier rows were in \$"):
        features(["5 €", "6 €"], like="dollars.parquet")


def test_actions_with_units():
    def actions(cells, **options):
        frame = pd.DataFrame({"action": cells * 2, "reward": 1})
        return import_dataset(frame, obs="none", horizon=1, **options).spec.actions.values

    assert actions(["$5", "$1,000"]) == (5, 1000)
    assert actions(["10%", "5%"], discrete=True) == (0.05, 0.1)
    assert actions(["10%", "5%"]) == ("10%", "5%")
    assert actions(["none", "$5"]) == ("$5", "none")


def test_short_codes_that_differ_in_case_are_asked_about():
    codes = ["AA", "Aa", "aa", "Aa"]
    with pytest.raises(DataError, match=r"`case='ignore'`.*`case='keep'`"):
        features(codes, categorical="x")
    assert len(features(codes, categorical="x", case="ignore").spec.features) == 1
    kept = features(codes, categorical="x", case="keep")
    policy = action_gap.learn(kept, algo="tabular", holdout=0)
    assert kept.spec.feature_names == ["x_aa_uu", "x_aa_ul", "x_aa"]
    assert policy._read(pd.DataFrame({"x": ["aa", "AA"]}), None)[0].tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.warns(ActionGapWarning, match="letter case"):
        assert features([*"AABB" * 5, "a"], categorical="x").spec.feature_names == ["x_a", "x_b"]


@pytest.mark.parametrize(
    "rows",
    [
        [["BP", 1, "a", 1], ["Eni", 2, "b", 2], ["Shell", 3, "a", 1], ["Total", 9, "b", 3]],
        [["BP", 1, "a", 1], ["Eni", 2, "b", 2], ["Total", 3, "a", 3], ["Shell", 9, "b", 3]],
        [["p", 1, "a", 1], ["q", 2, "b", 2], ["r", 3, "a", 1], ["s", 6, "b", 4]],
        [["Total knee", 1, "a", 1], ["Hip", 2, "b", 2], ["Total knee", None, "a", 3], ["Total knee", 3, "b", 3]],
        [["Ann", "n/a", "c", 1], ["Bob", 2, "b", 2], ["Cy", 3, "a", 3]],
    ],
)
def test_a_real_row_is_never_taken_for_totals_or_units(rows):
    path = saved([["name", "x", "action", "reward"], *rows], "csv")
    assert len(import_dataset(path, obs="x", horizon=1, missing="indicate")) == len(rows)


@pytest.mark.parametrize("last", [["Total", 9, 0, 1], ["Total", 2, 0.33, 2], ["Repsol", 6, 1, 6]])
def test_a_last_row_in_doubt_has_two_readings(last):
    rows = [["name", "x", "action", "reward"], ["BP", 1, 0, 1], ["Eni", 2, 1, 2], ["Shell", 3, 0, 3], last]
    path = saved(rows, "csv")
    with pytest.raises(DataError, match="data or totals") as doubt:
        import_dataset(path, obs="x", horizon=1)
    ways = doubt.value.__cause__.readings.values()
    assert [len(import_dataset(path, obs="x", horizon=1, **way)) for way in ways] == [3, 4]


def test_totals_are_of_all_the_blocks(clean, monkeypatch):
    monkeypatch.setattr("action_gap.evaluation.table_prediction._BLOCKING", Blocking(1, 100, True, 1))
    monkeypatch.setattr("action_gap.data.formats.tables.delimited._ROWS_AT_ONCE", 8)
    for kind in ("no label", "subtotals"):
        scored = action_gap.predict(clean[0][2], saved(KINDS[kind], "csv"))
        assert len(scored) == len(KINDS[kind]) - 1 and scored.q_0[scored.best_label.notna()].tolist() == clean[0][3]


@pytest.mark.parametrize(
    ("form", "below"),
    [
        ("csv", [[], ["Source: the ward", " 2021"], ["May"]]),
        ("csv", [totals(ROWS, None), ["* Figures are rounded", *[None] * 7]]),
        ("csv", [totals(ROWS), totals(ROWS, "Max", np.max), totals(ROWS, "Mean", np.mean), totals(ROWS, "SD", np.std)]),
        ("csv", [["All", *totals(ROWS)[1:3], "All", "All", CLEAN.bonus.sum(), "-", totals(ROWS)[7]]]),
        ("xlsx", [["Note:", "as the ward gave them"]]),
    ],
)
def test_what_stands_below_the_rows_is_passed_over(clean, form, below):
    path = saved([HEADER, *ROWS, *below], form)
    assert_as_clean(path, clean[:1])
    action_gap.write_predictions(clean[0][2], path, f"out.{form}")
    if form == "csv":
        lines = (Path(each).read_text().splitlines() for each in (path, "out.csv"))
        assert all(new.startswith(old) for old, new in zip(*lines, strict=True))


@pytest.mark.parametrize(
    ("name", "last"),
    [("Bo", ["Ann Berg", None, None, None]), ("Bo", ["Cy", 4]), ("Lot: 1", ["Lot: 7", None, None, None])],
)
def test_a_row_that_lacks_cells_is_no_footnote(name, last):
    rows = [[name, 1, number % 2, 2] for number in range(6)]
    with pytest.raises(DataError, match=r"[Ll]ine 8"):
        import_dataset(saved([["name", "x", "action", "reward"], *rows, last], "csv"), obs="x", horizon=1)


@pytest.mark.parametrize("ratings", [["poor", "good", "average"], ["max", "mean", "sum"], ["basic", "total", "total"]])
@pytest.mark.parametrize("step", [1, 0.5])
def test_a_category_that_is_named_as_totals_are_is_data(ratings, step):
    draws = np.random.default_rng(1).integers(0, [4, 2, 2], (150, 3)).tolist()
    rows = [[ratings[number % 3], x * step, *rest] for number, (x, *rest) in enumerate(draws)]
    path = saved([["rating", "x", "action", "reward"], *rows, [ratings[2], 9, 1, 1]], "csv")
    assert len(import_dataset(path, obs="x", horizon=1, cluster="none")) == 151


def test_rows_after_a_subtotal_are_no_statistics_for_being_of_the_region_n():
    rows = [["S", 1, "a", 2], ["S", 2, "b", 3], ["Subtotal", 3, None, 5], ["N", 4, "a", 1], ["N", 5, "b", 1]]
    path = saved([["region", "x", "action", "reward"], *rows, ["Total", 12, None, 7]], "csv")
    assert len(import_dataset(path, obs="x", horizon=1, cluster="none")) == 4


def test_an_unused_column_of_choices_sets_no_decimal_mark():
    rows = [["x", "ticked", "action", "reward"], [1.125, "1,2", 0, 1], [2.375, "3", 1, 2], [3.625, "2,4", 0, 2]]
    with pytest.raises(DataError, match="Nothing shows what its point means"):
        import_dataset(saved(rows, "csv"), obs="x", horizon=1)


def test_a_sheets_stored_numbers_settle_the_comma_of_its_text():
    rows = [["x", "action", "reward"], [2100, 0, 1], ["2,325", 1, 2], [3000, 0, 2]]
    logs = import_dataset(saved(rows, "xlsx"), obs="x", horizon=1)
    assert logs.observations[:, 0].tolist() == [2100, 2325, 3000]


def test_a_blank_reward_of_a_whole_decision_is_not_sought_on_the_next_row():
    with pytest.raises(DataError, match="Fill it in, or remove the row"):
        import_dataset(CLEAN.assign(gain=CLEAN.gain.shift()), **ONE_STEP, reward="gain")
