import json
from pathlib import Path

import pandas as pd
import pytest
from builders import one_step_logs, small_logs

import action_gap
from action_gap import ActionGapWarning, DataError


def fitted_to_all(**options):
    small_logs().save("logs.parquet")
    return action_gap.fit("logs.parquet", algo="tabular", gamma=0.9, holdout=0, out="<run>", **options).path


def test_an_evaluation_is_what_the_command_prints(cli):
    run = fitted_to_all()
    results = action_gap.evaluate([run, run], plots=False)
    assert json.loads(json.dumps(results)) == cli("eval", str(run), str(run), "--no-plots", "--json").json
    assert results[0].summary() + "\n" == cli("eval", str(run), "--no-plots").out
    assert results[0].gaps.gap_median == results.to_frame().gap_median[1] == pd.DataFrame(results).gap_median[1] > 0
    assert results.to_frame().behaviour_interval_low[0] == results[0].returns.behaviour_interval[0]
    assert "&lt;run&gt;" in results._repr_html_() and "<run>" not in results._repr_html_()


def test_training_rows_are_described_but_never_scored_as_held_out():
    run = fitted_to_all()
    (result,) = action_gap.evaluate(run, plots=False)
    assert result.gap_states == len(small_logs()) and result.l1 is result.dataset is None
    assert "Nothing is held out" in result.notes[0]
    for job in ("validate", "ope"):
        with pytest.raises(DataError, match="has no held-out data"):
            action_gap.evaluate(run, plots=False, **{job: True})
    with pytest.warns(ActionGapWarning, match="data that it was fitted to"):
        (result,) = action_gap.evaluate(run, dataset="logs.parquet", validate=True, plots=False)
    assert not result.validated and "data that it was fitted to" in result.warnings[0]
    Path("logs.parquet").unlink()
    assert action_gap.evaluate(run, plots=False)[0].gap_median is None


def test_with_nothing_held_out_validate_repeats_the_checks_of_the_members():
    logs = one_step_logs(600)
    run = action_gap.fit(logs, algo="trees", members=2, workers=1, holdout=0)
    (result,) = action_gap.evaluate(run, validate=True, plots=False)
    assert result.validation.calibration_slope == run.summary["checks"]["calibration_slope"] > 0
    assert "calibration slope" in result.summary() and "by cross-fitting" in result.notes[-1]
