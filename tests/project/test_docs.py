"""The docs' examples run as they stand, but briefly."""

import re
import runpy
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from builders import PROJECT, code_blocks, doc_commands

import action_gap

PAGES = sorted([PROJECT / "README.md", PROJECT / "datasets/README.md", *PROJECT.glob("docs/*.md")])


def shortened(command):
    if command[0] == "fit":
        return [*command, "--steps", "40", *(["--support", "500"] if "planner" in command else [])]
    return [*command, "--episodes", "2"] if command[0] == "eval" else command


def run_python(page):
    names = {}
    exec("".join(code_blocks(page, "python")), names)
    return names


def succeed(cli, commands):
    for command in commands:
        outcome = cli(*command)
        assert outcome.status == 0, f"{command}: {outcome.err}"


def test_the_tutorial_runs(cli):
    succeed(cli, map(shortened, doc_commands("docs/tutorial.md")))
    run_python("docs/tutorial.md")
    assert len(pd.read_csv("values.csv")) == 24_000
    assert len(list(Path("runs").glob("*/plots/*/gap_maps.png"))) == 3
    whole, coarse = (action_gap.Memory.load(f"other/{name}.parquet") for name in ("whole", "coarse"))
    assert sorted(whole.episode_returns()) == sorted(coarse.episode_returns())


def test_the_readme_starts_the_tutorial():
    assert [command for command in doc_commands("README.md") if command not in doc_commands("docs/tutorial.md")] == []


def test_the_evaluation_pages_reference_runs():
    assert run_python("docs/evaluation.md")["result"]["truth"] == "Payoffs"


def test_the_python_page_runs():
    names = run_python("docs/python.md")
    assert names["values"].shape == (4000, 2)
    assert set(names["torques"].ravel()) <= {-2, 2}


def test_the_guide_goes_from_a_csv_file_to_a_policy_that_beats_the_logs(cli):
    run_python("docs/own-logs.md")
    *before, choose, export = doc_commands("docs/own-logs.md")
    succeed(cli, ([*command, "--steps", "1000"] if command[0] == "fit" else command for command in before))
    fqi, _, clone = cli(*choose, "--ope-steps", "500", "--no-plots", "--json").json
    assert fqi["fqe_value"] > clone["fqe_value"]
    succeed(cli, [export])
    model = tf.saved_model.load("dosing-model")
    doses = model.serve(tf.constant([[105.0], [125.0], [160.0]]))["action"]
    assert doses.numpy().ravel().tolist() == [0, 10, 20]


def test_the_agents_page_runs(cli):
    cheap = {"train": ["--update-ratio", "0.125", "--hidden", "8", "--eval-episodes", "0"]}
    few = ["--episodes", "2", "--eval-episodes", "0"]
    succeed(cli, ([*command, *cheap.get(command[0], few)] for command in doc_commands("docs/agents.md")))
    rows = {path.stem: len(pd.read_parquet(path)) for path in Path("datasets").glob("*.parquet")}
    assert rows == {"random_train": 400, "replay": 6000, "medium_train": 400, "expert_train": 400}
    assert run_python("docs/agents.md")["run"].summary["steps"] == 400


def test_the_studies_are_valid(cli):
    Path("study.toml").write_text(*code_blocks("docs/studies.md", "toml"))
    cells = {"study.toml": 13, PROJECT / "studies/irresolution.toml": 100, PROJECT / "studies/learners.toml": 140}
    for study, count in cells.items():
        assert cli("sweep", study, "--dry-run", "--json").json["missing"] == count


def test_the_api_reference_is_current():
    """Making the page also fails if a docstring leaves an argument unexplained."""
    made = runpy.run_path(str(PROJECT / "docs/make_api.py"))["page"]()
    assert made == (PROJECT / "docs/api.md").read_text(), "Run `make api`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            counts = Counter(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)
            assert anchor in [f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)]


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_the_allowed_actions_page_runs():
    names = run_python("docs/allowed-actions.md")
    assert names["logs"].allowed[range(len(names["logs"])), names["actions"]].all()
