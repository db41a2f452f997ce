import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from action_gap import DataError, plot_study, report, sweep
from action_gap.inference.estimate import interquartile_mean
from action_gap.studies.summary import MEASURES, differences, summarise

LABEL = '=1+1 <script>alert("$x^")</script>'
STUDY = f"""
title = {json.dumps(LABEL)}

[datasets.lake]
env = "FrozenLake-v1"
episodes = 200
hold = 2

[eval]
episodes = 10

[[grid]]
label = {json.dumps(LABEL)}
dataset = "lake"
algo = "tabular"
gamma = [0.5, 0.9]
irresolution = [1, 2, 3]
seed = [0, 1]
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert interquartile_mean(np.array([1.0, 2, 3, 7, -1000, 1000, 4, 5]))[0] == 3.5
    assert interquartile_mean(np.array([1.0, 3])) == pytest.approx((2, 2 - 12.706, 2 + 12.706), abs=1e-3)
    assert interquartile_mean(np.array([4.0])) == (4, None, None)


@pytest.mark.ci
def test_a_report_stands_alone_pools_only_seeds_and_keeps_names_as_text(cli):
    Path("study.toml").write_text(STUDY)
    results = sweep("study.toml", workers=1)
    folder = Path(cli("report", "--json").json["report"]).parent
    page = Page(folder / "report.html")
    assert "script" not in page.tags
    assert all(source.startswith(("data:image/png", "#")) for source in page.sources)
    for wanted in (LABEL, STUDY, "actiongap sweep study.toml", "4 are failed or missing", "mix different actions"):
        assert wanted in page.text
    for name in ("overview", "return_mean", "gap_median", "agreement", "regret"):
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")

    summary = pd.read_csv(folder / "summary.csv")
    learned, first_seed = summary[~summary.oracle], results.query("seed == 0 and status == 'done'")
    assert learned.series.tolist() == [f"'{LABEL}, gamma {gamma}" for gamma in (0.5, 0.5, 0.9, 0.9)]
    assert (learned.seeds == 2).all()
    np.testing.assert_allclose(learned.regret, first_seed.regret)
    np.testing.assert_allclose(summary.gap_median[summary.oracle], first_seed.true_gap_median)

    (panel,) = plot_study(measures="regret").axes
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in panel.lines]), learned.regret)

    assert "--force" in cli("report").err
    with pytest.raises(DataError, match="holds the input"):
        report(out="runs", force=True)


def test_there_may_be_nothing_to_report(cli, pendulum_files):
    assert "no study" in cli("report").err
    assert "not a study's results" in cli("report", pendulum_files[0]).err


def test_no_seed_counts_twice_and_no_curve_joins_two_environments():
    lake = {"label": "pfqi", "learner": "pfqi", "env": "lake", "optimal_return": 1.0, "true_gap_median": 1.0}
    rows = [lake | {"irresolution": 1, "seed": seed, "return_mean": seed} for seed in (0, 1, 2, 0, 1, 2)]
    rows += [lake | {"irresolution": k, "seed": k, "return_mean": k, "chooses_irresolution": True} for k in (1, 2, 6)]
    rows += [lake | {"env": "car", "irresolution": 4, "seed": 0, "return_mean": -9, "optimal_return": -5.0}]
    results = pd.DataFrame(rows).assign(status="done", dataset=None, **dict.fromkeys(set(MEASURES) - {"return_mean"}))
    results.attrs["study"] = {"options": ["chooses_irresolution"]}
    assert summarise(results)[["irresolution", "seeds", "return_mean"]].fillna(0).to_numpy().tolist() == [
        [1, 0, 1],
        [1, 3, 1],
        [2, 3, 3],
        [4, 0, -5],
        [4, 1, -9],
    ]


@pytest.mark.parametrize(
    ("failed", "withheld"),
    [
        ({}, [0]),  # at the default irresolution
        ({"irresolution": 5}, [1]),
        ({"lr": 0.5}, [2]),
        ({"chooses_irresolution": True}, [3]),
        ({"learner": "dqn", "env": "car"}, [4]),
        ({"irresolution": 7}, []),
        ({"status": "missing"}, []),
    ],
)
def test_a_point_at_which_a_seed_failed_is_not_judged_by_the_other_seeds(failed, withheld):
    points = [{}, {"irresolution": 5}, {"lr": 0.5}, {"chooses_irresolution": True, "irresolution": 5}]
    points += [{"learner": "dqn", "env": env} for env in ("car", "lake")]
    usual = {"learner": "fqi", "env": "lake", "irresolution": 1, "status": "done", "seed": 0}
    rows = [usual | point | {"return_mean": place} for place, point in enumerate(points)]
    results = pd.DataFrame([*rows, {"learner": "fqi", "status": "failed", "seed": 1} | failed])
    results = results.assign(label=results.learner, dataset=None, optimal_return=None, true_gap_median=None)
    results = results.astype({"irresolution": "Int64"})
    results.attrs["study"] = {"options": ["lr", "chooses_irresolution"]}
    assert sorted(set(range(6)) - set(summarise(results).return_mean)) == withheld


@pytest.mark.parametrize(
    ("datasets", "series"), [("aa", ["fqi", "trees"]), ("ab", ["fqi, dataset a", "trees, dataset b"])]
)
def test_learners_that_met_different_datasets_say_so(datasets, series):
    results = pd.DataFrame({"label": ["fqi", "trees"], "learner": ["fqi", "trees"], "dataset": list(datasets)})
    results = results.assign(status="done", env="e", irresolution=1, seed=0, optimal_return=None, true_gap_median=None)
    results.attrs["study"] = {"options": []}
    assert summarise(results).series.tolist() == series


def test_differences_pair_the_seeds_within_a_task_and_leave_out_a_point_that_lost_one():
    returns = {("fqi", "a"): [1, 5, 2, 7], ("al", "a"): [2, 7, 2.5], ("fqi", "b"): [10, 20], ("al", "b"): [0, None]}
    rows = [
        {"label": name, "learner": name, "dataset": task, "env": task, "seed": seed, "return_mean": value}
        | {"status": "failed" if value is None else "done"}
        for (name, task), values in returns.items()
        for seed, value in enumerate(values)
    ]
    results = pd.DataFrame(rows).assign(irresolution=1)
    results.attrs["study"] = {"options": []}
    first, second = differences(results, "fqi").itertuples()
    assert (first.task, first.series, first.seeds, first.return_mean) == ("a", "al", 3, pytest.approx(3.5 / 3))
    wanted = stats.ttest_rel([2, 7, 2.5], [1, 5, 2]).confidence_interval()
    assert (first.return_mean_low, first.return_mean_high) == pytest.approx(wanted)
    assert np.isnan(second.return_mean)


@pytest.mark.parametrize(("key", "values"), [("lr", (0.1, 0.5)), ("dataset", ("few", "many"))])
def test_where_a_setting_splits_the_baseline_each_series_is_set_against_its_like(key, values):
    rows = [
        {"label": name, "learner": name, "dataset": "d", "lr": None, key: value, "return_mean": level * factor}
        for name, factor in (("fqi", 1), ("al", 3))
        for value, level in zip(values, (1, 10), strict=True)
    ]
    results = pd.DataFrame(rows).assign(status="done", env="e", irresolution=1, seed=0)
    results.attrs["study"] = {"options": ["lr"]}
    assert differences(results, "fqi")[["series", "versus", "return_mean"]].to_numpy().tolist() == [
        [f"al, {key} {value}", f"fqi, {key} {value}", lead] for value, lead in zip(values, (2, 20), strict=True)
    ]
