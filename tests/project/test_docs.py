"""The docs' examples run as they stand, but briefly."""

import re
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from builders import PROJECT, code_blocks, doc_commands

import action_gap

PAGES = sorted([PROJECT / "README.md", PROJECT / "datasets/README.md", *PROJECT.glob("docs/*.md")])
# A later flag overrides an earlier one, so these are added to the end of a command.
BRIEF = {
    "gen-dataset": "--episodes 6 --eval-episodes 2",
    "oracle": "--grid 16",
    "train": "--update-ratio 0.125 --hidden 8 --eval-episodes 0",
    "eval": "--episodes 2 --no-plots",
    "gaps": "--algo trees --members 2 --workers 1",
}
FEW_STEPS, FEW_TREES = "--steps 40 --hidden 8", "--rounds 1 --trees 3"
BRIEF_FIT = {"planner": f"{FEW_STEPS} --support 500", "trees": FEW_TREES, "auto": "--learners trees"}

pytestmark = [
    pytest.mark.usefixtures("blank_plots"),
    pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning"),
]


def shortened(command):
    algo = command[command.index("--algo") + 1] if "--algo" in command else None
    flags = BRIEF_FIT.get(algo, FEW_STEPS) if command[0] == "fit" else BRIEF.get(command[0], "")
    return [*command, *flags.split()]


def run_python(page):
    names = {}
    exec("".join(code_blocks(page, "python")), names)
    return names


def succeed(cli, commands):
    for command in commands:
        outcome = cli(*command)
        assert outcome.status == 0, f"{command}: {outcome.err}"


@pytest.mark.ci
def test_the_tutorial_runs(cli):
    """Each evaluation would solve a fine oracle. The first gets the coarse one of another page, and the rest none."""
    succeed(cli, map(shortened, doc_commands("docs/action-gaps.md")))
    for command in doc_commands("docs/tutorial.md"):
        if command == ["eval"]:
            succeed(cli, [["eval", "--episodes", "2", "--oracle", "runs/oracle"]])
        else:
            succeed(cli, [shortened(command) + (["--oracle", "none"] if command[0] == "eval" else [])])
    run_python("docs/tutorial.md")
    assert len(pd.read_csv("values.csv")) == 400
    assert len(list(Path("runs").glob("*/plots/*/gap_maps.png"))) == 1
    whole, coarse = (action_gap.Memory.load(f"other/{name}.parquet") for name in ("whole", "coarse"))
    assert sorted(whole.episode_returns()) == sorted(coarse.episode_returns())


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/noisy-tasks.md",
        *(pytest.param(page, marks=pytest.mark.slow) for page in ("docs/noisy-logs.md", "docs/evaluation.md")),
    ],
)
def test_a_pages_commands_end_in_a_run_that_is_judged_against_the_truth(cli, page):
    more = {"gen-dataset": ["--episodes", "12"]}  # enough for members
    outcomes = {each[0]: cli(*shortened(each), *more.get(each[0], []), "--json").json for each in doc_commands(page)}
    assert outcomes["eval"][0]["regret"] >= 0


@pytest.mark.ci
def test_the_sureness_page_runs(cli):
    more = {"gen-dataset": ["--episodes", "12"], "fit": ["--members", "2"]}
    run_python("docs/own-logs.md")
    first, *others = doc_commands("docs/sureness.md")
    succeed(cli, [doc_commands("docs/own-logs.md")[0], first])
    succeed(cli, (shortened(command) + more.get(command[0], []) for command in others))
    assert run_python("docs/sureness.md")["doses"].tolist() == [20, 0]
    assert len(pd.read_csv("verdicts.csv").verdict) == 100


def test_the_noisy_tasks_page_steps_an_environment():
    assert len(run_python("docs/noisy-tasks.md")["info"]["action_mask"]) == 9


def test_the_evaluation_pages_reference_runs():
    assert run_python("docs/evaluation.md")["result"]["truth"] == "Payoffs"


@pytest.mark.slow
def test_the_python_page_runs():
    names = run_python("docs/python.md")
    assert names["values"].shape == (4000, 2)
    assert set(names["torques"].ravel()) <= {-2, 2}


@pytest.mark.slow
def test_the_guide_goes_from_a_csv_file_to_a_policy_that_beats_the_logs(cli):
    run_python("docs/own-logs.md")
    *before, choose, export = doc_commands("docs/own-logs.md")
    succeed(
        cli, ([*command, "--steps", "500", "--hidden", "16"] if command[0] == "fit" else command for command in before)
    )
    fqi, _, clone = cli(*choose, "--no-plots", "--json").json
    assert fqi["fqe_value"] > clone["fqe_value"]
    succeed(cli, [export])
    model = tf.saved_model.load("dosing-model")
    doses = model.serve(tf.constant([[105.0], [125.0], [160.0]]))["action"]
    assert doses.numpy().ravel().tolist() == [0, 10, 20]


@pytest.mark.slow
def test_the_guide_goes_from_a_public_file_to_scored_rows(cli, public_data):
    shutil.copy(public_data / "csv/coach_acrobot_dataset.csv", "acrobot_dataset.csv")
    succeed(cli, doc_commands("docs/real-data.md"))
    scored, logged = run_python("docs/real-data.md")["scored"], pd.read_csv("acrobot_dataset.csv")
    pd.testing.assert_frame_equal(scored[logged.columns], logged)
    assert set(scored.advice.dropna()) == {0} and "The findings" in Path("runs/acrobot/report.html").read_text()


@pytest.mark.slow
def test_the_agents_page_runs(cli):
    succeed(cli, map(shortened, doc_commands("docs/agents.md")))
    rows = {path.stem: len(pd.read_parquet(path)) for path in Path("datasets").glob("*.parquet")}
    assert [rows[name] for name in ("replay", "random_train", "medium_train", "expert_train")] == [6000, *[1200] * 3]
    assert run_python("docs/agents.md")["run"].summary["steps"] == 400


def test_the_studies_are_valid(cli):
    Path("study.toml").write_text(*code_blocks("docs/studies.md", "toml"))
    cells = {"study.toml": 13, PROJECT / "studies/irresolution.toml": 100, PROJECT / "studies/learners.toml": 140}
    cells[PROJECT / "studies/noisy-irresolution.toml"] = 32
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


def test_the_allowed_actions_page_runs():
    names = run_python("docs/allowed-actions.md")
    assert names["logs"].allowed[range(len(names["logs"])), names["actions"]].all()
