"""Tables as people really save them."""

import io
import os
import re
import shlex
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from action_gap import ActionGapError, ActionGapWarning, DataError, Memory, import_dataset

CLEAN = """patient,visit,bp,hr,dose,outcome,cured,ward
ann,1,120.5,60,20,0.5,false,north
ann,2,118.25,62,30,-1.5,false,north
ann,3,119,61,20,2,true,Zürich
bob,1,140,80,40,0,false,south
bob,2,1138.5,82,50,1,false,south
"""
ROLES = {
    "obs": "bp,hr",
    "action": "dose",
    "reward": "outcome",
    "episode": "patient",
    "step": "visit",
    "terminated": "cured",
}
HEADER, *LINES = CLEAN.splitlines()
FRAME = pd.read_csv(io.StringIO(CLEAN))
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def imported(text, name="log.csv", written_as="utf-8", **options):
    Path(name).write_bytes(text.encode(written_as))
    return import_dataset(name, **ROLES | options)


def with_visits(*spellings):
    return FRAME.assign(visit=[spellings[visit - 1] for visit in FRAME.visit]).to_csv(index=False)


def test_a_clean_table():
    memory = imported(CLEAN)
    assert memory.observations.tolist() == [[120.5, 60], [118.25, 62], [119, 61], [140, 80], [1138.5, 82]]
    np.testing.assert_array_equal(memory.next_observations[:, 1], [62, 61, np.nan, 82, np.nan])
    assert memory.spec.actions.decode(memory.actions).tolist() == [20, 30, 20, 40, 50]
    assert memory.rewards.tolist() == [0.5, -1.5, 2, 0, 1]
    assert memory.terminated.tolist() == [False, False, True, False, False]
    assert memory.truncated.tolist() == [False, False, False, False, True]
    assert memory.extras["ward"][2] == "Zürich"


VARIANTS = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "log.tsv"}),
    "decimal comma": (EUROPEAN, {"decimal": ","}),
    "decimal comma, unasked": (EUROPEAN, {}),
    "thousands": (EUROPEAN.replace("1138", "1.138"), {"decimal": ","}),
    "cp1252": (CLEAN, {"written_as": "cp1252", "encoding": "cp1252"}),
    "unicode text": (CLEAN.replace(",", "\t"), {"name": "log.txt", "written_as": "utf-16", "encoding": "utf-16"}),
    "header case and spacing": (CLEAN.replace(HEADER, HEADER.upper().replace(",", " , ")), {}),
    "title": ("Ward report\n\n" + CLEAN, {}),
    "padded title": ("Ward report,,,,,,,\n,,,,,,,\n" + CLEAN, {}),
    "blank rows": (CLEAN.replace("\nbob,1", "\n\n,,,,,,,\nbob,1") + "\n\n", {}),
    "totals": (CLEAN + "Total,,,,,2,,\n", {}),
    "short totals": (CLEAN + "Total,2\n", {}),
    "spaces": (CLEAN.replace(",", " ") + "Total 2\n", {}),
    "code fence": (f"```csv\n{CLEAN}```\n", {}),
    "capital flags": (CLEAN.replace("true", "TRUE").replace("false", "FALSE"), {}),
    "yes and no": (CLEAN.replace("true", "Yes").replace("false", "no"), {}),
    "shuffled": ("\n".join([HEADER, *LINES[::-1]]), {}),
    "timestamps": (with_visits("2024-01-09T09:30:00", "2024-01-10T08:00:00", "2024-02-01T00:00:00"), {}),
    "time zones": (with_visits("2024-01-09T09:30:00+05:00", "2024-01-09T08:00:00Z", "2024-01-09T07:00:00-02:00"), {}),
    "day first": (with_visits("31/01/2024", "01/02/2024", "13/02/2024"), {}),
    "declared dates": (with_visits("03/01/2024", "02/02/2024", "01/03/2024"), {"date_format": "%d/%m/%Y"}),
    "json lines": (FRAME.to_json(orient="records", lines=True), {"name": "log.jsonl"}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_dataset(variant):
    text, options = VARIANTS[variant]
    memory, clean = imported(text, **options), imported(CLEAN)
    assert (memory.fingerprint(), memory.spec) == (clean.fingerprint(), clean.spec)
    assert memory.extras["ward"].tolist() == clean.extras["ward"].tolist()


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            re.sub(r",(\d+)", lambda found: f",{found[1]:0<3}", re.sub(r";-?(0|1138),", ";1,", EUROPEAN)),
            {},
            "`decimal=','`",
        ),
        (CLEAN, {"written_as": "cp1252"}, "`encoding='cp1252'`"),
        (with_visits("03/01/2024", "02/02/2024", "01/03/2024"), {}, "either way round"),
        (CLEAN.replace("118.25", "118 mmHg"), {}, r"bp has '118 mmHg' at row 1 \(line 3\)"),
        (CLEAN, {"obs": "bp,ward"}, "ward has 'north' at row 0.*`categorical`"),
        (CLEAN.replace("true", "maybe"), {}, "cured has 'maybe'"),
        (CLEAN.replace("ann,2,118.25,", "ann,2,"), {}, "Line 3"),
        (CLEAN.replace("ward", "BP"), {}, "same name"),
        (CLEAN, {"reward": "profit"}, "no column 'profit'.*'outcome'"),
        (HEADER, {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, options, cause):
    with pytest.raises(ActionGapError, match=cause):
        imported(text, **options)


def test_frames_and_foreign_parquet_with_list_columns():
    clean = imported(CLEAN).fingerprint()
    assert import_dataset(FRAME, **ROLES).fingerprint() == clean
    listed = FRAME.assign(state=FRAME[["bp", "hr"]].to_numpy().tolist())
    listed.to_parquet("foreign.parquet")
    listed.to_csv("lists.csv", index=False)
    for name in ("foreign.parquet", "lists.csv"):
        assert import_dataset(name, **ROLES | {"obs": "state"}).fingerprint() == clean


def test_without_a_mapping_the_suggested_command_works_and_its_decisions_are_stored(cli):
    Path("my log.csv").write_text(CLEAN.replace("cured", "terminated"), encoding="utf-8")
    refusal = cli("import", "my log.csv", "out.parquet")
    assert refusal.status == 2
    assert "'ward'" in refusal.err
    command = re.search("actiongap (import .*)", refusal.err)[1]
    outcome = cli(*shlex.split(command.replace("COLUMN", "bp,hr")))
    memory = Memory.load("out.parquet")
    assert memory.fingerprint() == imported(CLEAN).fingerprint()
    assert len(memory.metadata.notes) > 3
    assert all(note in outcome.out for note in memory.metadata.notes)


def test_the_suggestion_keeps_flags_chances_and_true_values_out_of_the_observations():
    with pytest.raises(ActionGapError) as refusal:
        import_dataset(FRAME.drop(columns="cured").assign(chance=0.5, can_20=1, can_30=1, true_q_20=0.5))
    guess = refusal.value.suggestion
    assert (guess["allowed"], guess["action_prob"]) == ("can_20,can_30", "chance")
    assert "Choose from: 'bp', 'hr', 'ward'." in refusal.value.lack


def test_no_transition_crosses_missing_rows():
    frame = pd.DataFrame({"step": [0, 1, 2, 5, 6], "x": [0.0, 1, 2, 5, 6], "action": 0, "reward": 1, "episode": 0})
    with pytest.warns(ActionGapWarning, match="jumps at 1 place"):
        np.testing.assert_array_equal(import_dataset(frame, obs="x").next_observations[:, 0], [1, 2, np.nan, 6, np.nan])
    assert import_dataset(frame, obs="x", ignore_gaps=True).next_observations[2] == 5


def test_a_done_flag_at_the_horizon_is_a_truncation():
    frame = pd.DataFrame({"x": range(5), "action": 0, "reward": 1, "over": [0, 1, 0, 0, 1]})
    memory = import_dataset(frame, obs="x", done="over", horizon=3)
    assert (np.flatnonzero(memory.terminated).tolist(), np.flatnonzero(memory.truncated).tolist()) == ([1], [4])


def test_the_logged_actions_probability_is_picked_from_a_list_and_checked():
    frame = pd.DataFrame({"x": [0, 1], "action": [1, 0], "reward": 1, "episode": 0, "p": ["[0.2, 0.8]", "[0.4, 0.6]"]})
    assert import_dataset(frame, obs="x", action_prob="p").extras["action_prob"].tolist() == [0.8, 0.4]
    with pytest.raises(DataError, match="no logarithm or percentage"):
        import_dataset(frame.assign(p=[80, 40]), obs="x", action_prob="p")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once():
    os.mkfifo("log.csv")
    threading.Thread(
        target=Path("log.csv").write_text, args=["x,action,reward\n1,0,0.1\n2,1,0.2\n"], daemon=True
    ).start()
    assert import_dataset("log.csv", obs="x", horizon=1).rewards.tolist() == [0.1, 0.2]
