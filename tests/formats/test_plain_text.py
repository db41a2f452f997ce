"""The quick ways to read a table must give what the general ones do."""

import os
import random
import threading
import warnings
from pathlib import Path

import pytest

from action_gap import ActionGapError, import_dataset
from action_gap.data import cores
from action_gap.data.formats import limits
from action_gap.data.formats.tables import delimited, plain_text

ROLES = {"obs": "bp", "action": "dose", "reward": "gain", "episode": "id", "step": "visit", "terminated": "over"}
HEADER = "id,visit,bp,dose,gain,over,note"
LOG = f"{HEADER}\na,0,1.5,1,0.1,false,x\na,1,2.5,2,0.2,true,y\nb,0,3.5,1,0.3,false,z\n"
ODD_CELLS = [
    *("", " ", "NA", "null", "none", "nan", "inf", "007", "1e5", "+1", "-0", " 2 ", "1.10", "1.234", "1,5", "1 000"),
    *("9007199254740993", "123456789012345678901234567890", "0.1000000000000000055511151231257827", "1e400"),
    *("yes", "Total", "2024-01-31", "[1 2]", "Zürich", "\ufeff", "# no", "'a'", "\\", "a;b", "a|b", "a\tb", "\0"),
    *('""', '" "', '"3"', ' "3"', '"3" ', '"3"4', '"', '"""', '5"', '"a""b"', '"a,b"', '"a\nb"', '"a\r\nb"'),
]
ODD_LINES = ["", "  ", "Title", "Title,,,,,,", ",,,,,,", "a,9", "a,9,1,1,1,false,x,more", "Total,,1,1,1,,"]


def outcome(**options):
    """All that a user can see of an import."""
    with warnings.catch_warnings(record=True) as cautions:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # other tests' leftovers
        try:
            memory = import_dataset("log.csv", **ROLES | options)
            result = memory.fingerprint(), memory.spec, memory.metadata, repr(memory.to_pandas().to_dict("list"))
        except ActionGapError as error:
            result = type(error), str(error)
    return result, [str(caution.message) for caution in cautions]


@pytest.fixture
def routes(monkeypatch):
    """Imports bytes by both routes, compares them, and says whether the quick one took them."""

    def compare(data, **options):
        Path("log.csv").write_bytes(data)
        taken = []

        def watched(*arguments):
            taken.append(plain_text.plain_cells(*arguments))
            return taken[-1]

        with monkeypatch.context() as patch:
            patch.setattr(delimited, "plain_cells", lambda *_: None)
            general = outcome(**options)
            patch.setattr(delimited, "plain_cells", watched)
            patch.setattr(plain_text, "_BLOCK_BYTES", 256 if len(data) < 10_000 else plain_text._BLOCK_BYTES)
            patch.setattr(cores, "_STRETCH_ROWS", 7)
            assert outcome(**options) == general, data
        return any(cells is not None for cells in taken)

    return compare


def drawn_log(draw, odd_cell):
    rows = [
        [f"p{row // 6}", str(row % 6), repr(draw.gauss()), draw.choice("125"), repr(draw.gauss()), "false", str(row)]
        for row in range(30)
    ]
    rows[draw.choice([0, 17, 29])][draw.randrange(7)] = odd_cell
    rows.insert(0, HEADER.split(","))
    for row in rows[: draw.choice([0, 0, 1, 31])]:
        row[0], row[-1] = f'"{row[0]}"', f'"{row[-1]}"'
    separator, end = draw.choice(",,,;\t|"), draw.choice(["\n", "\n", "\r\n", "\r"])
    lines = [separator.join(row) for row in rows]
    if separator == ";" and draw.random() < 0.3:
        lines = [line.replace(".", ",") for line in lines]
    if draw.random() < 0.3:
        lines.insert(draw.choice([0, 1, 12, 31]), draw.choice(ODD_LINES).replace(",", separator))
    return (draw.choice(["", "", "\ufeff"]) + end.join(lines) + draw.choice([end, ""])).encode()


def test_drawn_logs_import_alike_by_both_routes(routes):
    draw = random.Random(0)
    taken = [routes(drawn_log(draw, cell)) for cell in ODD_CELLS]
    assert 0.3 < sum(taken) / len(taken) < 0.8


@pytest.mark.parametrize(
    ("text", "options", "is_plain"),
    [
        (LOG, {}, True),
        (LOG.replace("a,", '"a",').replace("x", '""'), {}, True),
        (LOG.replace("\n", "\r\n\r\n").replace("3.5", "3.5kg"), {}, True),
        (LOG.replace(",", ";").replace(".", ","), {"separator": "semicolon"}, True),
        (LOG.partition("\n")[2], {"names": HEADER}, True),
        (HEADER, {}, True),
        (LOG.replace("x", "é"), {"encoding": "cp1252"}, False),
        (LOG.replace("x", "a;b"), {}, False),
        (LOG.replace("x", '"x').replace("y", 'y"'), {}, False),
        (LOG.replace("x", '"x"x"'), {}, False),
        (LOG.replace("x", "x" * 3_000_000), {}, False),
    ],
    ids=range(11),
)
def test_which_files_are_plain(routes, text, options, is_plain):
    assert routes(text.encode(), **options) == is_plain


@pytest.mark.parametrize("fault", [b"\xe9", b"\xed\xa0\x80", b"\0"])
def test_bad_bytes_far_down_a_file(routes, fault):
    assert not routes(LOG.encode() + b"\n" * 20_000 + b"b,1,1,1,1,true," + fault)


def test_a_large_file_is_not_read_whole(routes, monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", len(LOG))
    assert not routes(LOG.encode())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once():
    os.mkfifo("log.csv")
    threading.Thread(target=Path("log.csv").write_text, args=[LOG], daemon=True).start()
    assert import_dataset("log.csv", **ROLES).rewards.tolist() == [0.1, 0.2, 0.3]
