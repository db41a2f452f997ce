import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import PROJECT
from project.manual import COARSE_ORACLE

from action_gap import Memory, Run, UsageError, report, sweep
from action_gap.offline import LEARNERS

OWN_LEARNER = """
import numpy as np

import action_gap


class Always(action_gap.ValuePolicy):
    kind = "always"

    def __init__(self, spec, irresolution):
        self.spec, self.irresolution = spec, irresolution

    def _values(self, features):
        return np.tile(np.arange(self.spec.actions.count) / 8, (len(features), 1))

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder, spec, irresolution):
        return cls(spec, irresolution)


def fit(config, memory, train):
    return action_gap.Fitted(Always(memory.spec, config.irresolution))


MINE = action_gap.Learner(fit, action_gap.FitConfig, durations=True, pictures=True)
"""
LAKE = """
[datasets.lake]
env = "FrozenLake-v1"
episodes = 50
hold = "irresolution"

[eval]
episodes = 2

[[grid]]
dataset = "lake"
algo = "my_learners:MINE"
irresolution = [1, 3]
"""


@pytest.fixture
def study(monkeypatch):
    """Writes a study and the user's module in a folder that is not the current one."""
    monkeypatch.setattr(LEARNERS, "registered", {})
    monkeypatch.setattr("action_gap.runs.storage.POLICY_KINDS.registered", {})
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(text, module=OWN_LEARNER):
        Path("paper").mkdir(exist_ok=True)
        Path("paper/my_learners.py").write_text(module)
        Path("paper/study.toml").write_text(text)
        return "paper/study.toml"

    yield write
    sys.modules.pop("my_learners", None)


def test_a_learner_beside_the_study_joins_it_and_each_irresolution_has_its_own_logs(study, cli, monkeypatch):
    table = sweep(study(LAKE), workers=1)
    assert table[["status", "dataset", "learner"]].to_numpy().tolist() == [["done", "lake", "my_learners:MINE"]] * 2
    logs = sorted(Path("runs/study/datasets").glob("*_train.parquet"))
    assert [Memory.load(path).metadata.hold for path in logs] == [1, 3]
    assert sweep(study(LAKE, OWN_LEARNER.replace("/ 8", "/ 4")), dry_run=True).status.tolist() == ["missing"] * 2

    LEARNERS.registered.clear()
    monkeypatch.chdir("paper")
    for command in (table.attrs["study"]["datasets"][1], table.command[1]):
        assert cli(*shlex.split(command)[1:]).status == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (":MINE", ":mine", "has no learner 'mine'"),
        (":MINE", ":fit", "must be an action_gap.Learner"),
        ("[1, 3]", "[1, 3]\nsteps = 5", "Unknown key 'steps'"),
        ("my_learners", "others", "no module others"),
        ("[datasets", 'versus = "fqi"\n[datasets', "versus must be"),
        ("episodes = 50", "behaviour = { steps = 5 }", "needs the key 'agent'"),
        ("episodes = 50", 'behaviour = { agent = "dqn", step = 5 }', "nearest valid one is 'steps'"),
        ('"my_learners:MINE"\nirresolution = [1, 3]', '"pfqi"\nirresolution = "auto"', "cannot then be auto"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(study, old, new, message):
    with pytest.raises(UsageError, match=message):
        sweep(study(LAKE.replace(old, new)))
    assert not Path("runs").exists()


@pytest.mark.ci
def test_the_shipped_study_runs_in_a_small_form_with_one_more_learner(study):
    text = (PROJECT / "studies/widening.toml").read_text().replace('# "my_learners', '"my_learners')
    smaller = {r", steps = \d+": ", steps = 400", r"episodes = \d+": "episodes = 4", r"\nsteps = \d+": "\nsteps = 20"}
    smaller |= {r"irresolution = \[.*": "irresolution = 2", r"seed = \[.*": "seed = 0"}
    for pattern, replacement in smaller.items():
        text, count = re.subn(pattern, replacement, text)
        assert count
    with COARSE_ORACLE:
        table = sweep(study(text), workers=1)
    assert table.error.dropna().tolist() == []
    assert len(table) == 18 and table.return_mean.notna().all()
    assert table.agreement.notna().tolist() == (table.dataset == "gusty").tolist()
    agents = [Run(path) for path in Path("runs/study/runs").glob("behaviour-*")]
    assert [run.irresolution for run in agents] == [2, 2]
    leads = pd.read_csv(report().with_name("differences.csv"))
    assert (
        leads.groupby("task").series.agg(list).tolist() == [["al", "pal", "munchausen", "dau", "my_learners:MINE"]] * 3
    )


@pytest.mark.slow
def test_the_report_draws_learning_curves_over_seeds(study):
    grid = 'algo = "fqi"\nsteps = 40\neval_every = 20\nguards = false\nseed = [0, 1]'
    table = sweep(study(LAKE.replace('algo = "my_learners:MINE"', grid).replace("[1, 3]", "1")), workers=1)
    curves = pd.read_csv(report().with_name("curves.csv")).query("measure == 'agreement'")
    seeds = [Run(Path("runs/study", run)).curve.agreement for run in table.run]
    assert curves.step.tolist() == [20, 40]
    assert curves.value.tolist() == pytest.approx(list(sum(seeds) / 2))
    assert Path("runs/study/report/learning_agreement.png").exists()
