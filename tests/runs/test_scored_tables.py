"""A table that is scored into its own format comes back with every cell as it was, whatever the cells hold."""

import codecs
import csv
import datetime
import decimal
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart

import action_gap
from action_gap.data.formats.tables.source import Blocking

pytestmark = pytest.mark.filterwarnings("ignore:The table already has")
seeded = settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
LABELS = ["=wait", 'gö, "now"; 1.5']
TEXTS = st.sampled_from(["107", "007", "1.10", "=1+1", " a ", "NA", "TRUE", "2024-01-02", "1e5", "-"]) | st.text(
    'ab é,;"\n|<&0', min_size=1, max_size=6
)
XS = st.lists(st.integers(0, 1), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def policy():
    """The best action's index is x."""
    frame = pd.DataFrame({"x": [0, 0, 1, 1] * 5, "action": LABELS * 10, "reward": [1.5, 0, 0, 1.5] * 5})
    return action_gap.learn(action_gap.import_dataset(frame, obs="x", horizon=1), algo="tabular", holdout=0)


@seeded
@given(xs=XS, data=st.data(), separator=st.sampled_from(",;\t|"), ending=st.sampled_from(["\n", "\r\n", "\r"]))
def test_text_keeps_every_character(policy, xs, data, separator, ending):
    mark, encoding, option = data.draw(
        st.sampled_from(
            [
                (b"", "utf-8", None),
                (codecs.BOM_UTF8, "utf-8", None),
                (b"", "cp1252", "cp1252"),
                (codecs.BOM_BE, "utf-16-be", "utf-16"),
            ]
        )
    )
    rows = [["Report", "", ""], ["code", "x", "gap"], *([data.draw(TEXTS), f"{x},0", data.draw(TEXTS)] for x in xs)]
    rows.insert(data.draw(st.integers(2, len(rows))), data.draw(st.sampled_from([[], ["  "], ["", "", ""]])))
    rows.append(["Total", f"{sum(xs)},0", ""] if sum(xs) else [])
    lines = []
    for row in rows:
        quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(row[0] if len(row) == 1 else text.getvalue()[:-2])
    Path("in.csv").write_bytes(mark + ending.join(lines).encode(encoding))
    action_gap.write_predictions(policy, "in.csv", "out.csv", force=True, encoding=option)
    written = Path("out.csv").read_bytes()
    assert written.startswith(mark)
    rest, added = written[len(mark) :].decode(encoding) + ending, []
    for line in lines:
        assert rest.startswith(line)
        ours, _, rest = rest[len(line) :].partition(ending)
        added.append(next(csv.reader([ours], delimiter=separator))[1:])
    assert not rest and added[1][:5] == ["q_0", "q_1", "best_action", "best_label", "gap_2"]
    scored = [(row[1], *ours[3:5]) for row, ours in zip(rows[2:], added[2:], strict=True) if any(ours)]
    assert scored == [(f"{x},0", ["'=wait", LABELS[1]][x], "1,5") for x in xs]


def described(sheet, width=None):
    return [[(c.value, c.data_type, c.number_format, c.font.b) for c in row] for row in sheet.iter_rows(max_col=width)]


@seeded
@given(xs=XS, data=st.data())
def test_a_workbook_keeps_every_cell(policy, xs, data):
    values = TEXTS | st.integers(-9, 10**12) | st.floats(-9, 9) | st.booleans() | st.none()
    values |= st.dates(datetime.date(1950, 1, 1)) | st.times() | st.just("=B3*2")
    book = openpyxl.Workbook()
    book.active.append(["Read me", "=Data!B3"])
    sheet = book.create_sheet("Data")
    for row in (["Report"], ["code", "x", "Gap"], *([data.draw(values), x, data.draw(values)] for x in xs), []):
        sheet.append(row)
    sheet.append(["Total", f"=SUM(B3:B{2 + len(xs)})"])
    for cell in (cell for row in sheet.iter_rows(min_row=2, max_col=3) for cell in row):
        cell.data_type = "s" if cell.value == "=1+1" else cell.data_type
        cell.font = openpyxl.styles.Font(b=data.draw(st.booleans()))
    sheet["B3"].number_format = sheet["E3"].number_format = sheet["Z3"].number_format = "0.00"
    sheet.auto_filter.ref = f"A2:C{2 + len(xs)}"
    sheet.add_chart(BarChart(), "K1")
    book.save("in.xlsx")
    action_gap.write_predictions(policy, "in.xlsx", "out.xlsx", force=True)
    before, after = (openpyxl.load_workbook(name)["Data"] for name in ("in.xlsx", "out.xlsx"))
    assert described(after, 3) == described(before, 3) and after["Z3"].number_format == "0.00"
    assert [(cell.value, cell.data_type) for cell in after["G"][2:] if cell.value] == [(LABELS[x], "s") for x in xs]
    assert [cell.value for cell in after["H"][1 : 3 + len(xs)]] == ["gap_2", *[1.5] * len(xs), None]
    assert after.auto_filter.ref == f"A2:J{2 + len(xs)}"
    with zipfile.ZipFile("in.xlsx") as old, zipfile.ZipFile("out.xlsx") as new:
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet2.xml"]


def test_an_excel_table_takes_in_the_new_columns_so_that_sorting_moves_them_too(policy):
    book = openpyxl.Workbook()
    for row in (["code", "x"], ["a", 0], ["b", 1]):
        book.active.append(row)
    book.active.add_table(openpyxl.worksheet.table.Table(displayName="Cases", ref="A1:B3"))
    book.save("in.xlsx")
    action_gap.write_predictions(policy, "in.xlsx", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    table = sheet.tables["Cases"]
    assert table.ref == table.autoFilter.ref == sheet.dimensions != "A1:B3"
    assert [(column.id, column.name) for column in table.tableColumns] == [(c.column, c.value) for c in sheet[1]]


TYPED = [
    (TEXTS, pa.string()),
    (TEXTS, pa.dictionary(pa.int32(), pa.string())),
    (st.integers(0, 2**64 - 1), pa.uint64()),
    (st.floats(allow_nan=False, width=32), pa.float32()),
    (st.just(decimal.Decimal("1.10")), pa.decimal128(5, 2)),
    (st.datetimes(), pa.timestamp("us", "Asia/Tokyo")),
    (st.binary(max_size=3), pa.binary()),
    (st.lists(st.booleans(), max_size=2), pa.list_(pa.field("element", pa.bool_()))),
    (st.fixed_dictionaries({"a": st.integers(0, 9)}), pa.struct([("a", pa.int8())])),
]


@seeded
@given(xs=XS, data=st.data(), group=st.integers(1, 6))
def test_parquet_keeps_its_types_and_metadata(policy, xs, data, group, monkeypatch):
    monkeypatch.setattr("action_gap.evaluation.table_prediction._BLOCKING", Blocking(1, 4, True, 1))
    index = data.draw(st.sampled_from([pd.Index(range(5, 5 + len(xs))), pd.Index(list("zyxwvu"[: len(xs)]))]))
    table = pa.Table.from_pandas(pd.DataFrame({"x": np.int8(xs), "gap": 7}, index))
    for number, (values, kind) in enumerate(TYPED):
        table = table.append_column(f"c{number}", pa.array([data.draw(st.none() | values) for _ in xs], kind))
    metadata = table.schema.metadata | {b"owner": b"us", b"PANDAS_ATTRS": b'{"gamma": "ray"}'}
    pq.write_table(table.replace_schema_metadata(metadata), "in.parquet", row_group_size=group)
    action_gap.write_predictions(policy, "in.parquet", "out.parquet", force=True)
    theirs = (found := pq.read_table("out.parquet")).select(table.column_names)
    assert theirs.schema == table.schema and theirs.to_pydict() == table.to_pydict()
    assert found.schema.metadata[b"owner"] == b"us" and found["best_action"].to_pylist() == xs
    frame = pd.read_parquet("out.parquet", columns=["gap", "gap_2"])
    assert frame.index.equals(index) and (frame.attrs["gamma"], frame.attrs["actions"]) == ("ray", LABELS)


def test_a_sheets_text_and_dates_keep_their_types_in_other_formats(policy):
    frame = pd.DataFrame({"code": ["107", "108"], "x": [0, 1], "day": pd.to_datetime(["2024-01-02", None]), "ok": True})
    frame.to_excel("in.xlsx", index=False)
    action_gap.write_predictions(policy, "in.xlsx", "out.parquet")
    for found in (pd.read_parquet("out.parquet"), action_gap.predict(policy, "in.xlsx")):
        assert found.iloc[:, :4].to_dict("list") == frame.to_dict("list")
    Path("in.csv").write_text("x,paid,smokes\n0,$5,yes\n1,$6,no\n")
    assert action_gap.predict(policy, "in.csv").iloc[0, :3].tolist() == [0, "$5", "yes"]
