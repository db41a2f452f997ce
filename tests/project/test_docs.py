"""The manual's examples run, and print what it says. `.ci/check-installs` runs those of the README."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import PROJECT, code_blocks
from project.manual import follow

from action_gap.evaluation.references.choosing import REFERENCES
from action_gap.offline import LEARNERS
from action_gap.runs.storage import POLICY_KINDS

# In the README's order, since a page may use the files that an earlier one made.
PAGES = re.findall(r"^\| \[.*\]\((docs/(?!api).*)\) \|", (PROJECT / "README.md").read_text(), re.MULTILINE)
OTHERS = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "datasets/README.md"]

pytestmark = pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """What the examples import and register is forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    for registry in (LEARNERS, POLICY_KINDS, REFERENCES):
        monkeypatch.setattr(registry, "registered", {})
    yield
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


def test_the_readme_and_the_site_list_every_page():
    pages = {path.name for path in PROJECT.glob("docs/*.md")}
    assert {Path(page).name for page in PAGES} == pages - {"api.md"}
    assert set(re.findall(r"[\w-]+\.md", (PROJECT / "zensical.toml").read_text())) == pages


@pytest.mark.ci
@pytest.mark.tensorflow
def test_each_page_opens_with_an_example_that_runs(reader, blank_plots):
    for page in PAGES:
        opening = (PROJECT / page).read_text().partition("\n## ")[0]
        assert re.search("^```(sh|python)", opening, re.MULTILINE), page
        follow(opening, {})
    assert pd.read_csv("scored.csv").advice.fillna(-1).tolist() == [20, 0, -1]


@pytest.mark.slow
@pytest.mark.tensorflow
def test_every_example_runs(reader):
    names = {Path(page).stem: {} for page in PAGES}
    for page in PAGES:
        follow((PROJECT / page).read_text(), names[Path(page).stem])
    assert set(names["index"]["pushes"].ravel()) <= {-2, 2}
    assert names["new-rows"]["doses"].tolist() == [20, 0]
    assert names["new-rows"]["served"].shape[0] == 3
    assert names["experiments"]["run"].summary["stopped_at"] < 20_000
    assert set(pd.read_parquet("runs/study/results.parquet").status) == {"done"}


def test_an_output_that_is_misquoted_fails():
    page = "```python\nprint('a gap of 2.5')\n```\n```text\n{}\n```"
    follow(page.format("a gap of -31"), {})
    with pytest.raises(AssertionError, match="a lead"):
        follow(page.format("a lead of 2.5"), {})


@pytest.mark.slow
def test_the_readmes_stata_file_gives_the_known_effect(reader, public_data):
    shutil.copy(public_data / "studies/nhefs.dta", ".")
    follow(f"```sh\n{code_blocks('README.md', 'text')[0]}```", {})
    assert re.search(r"<(b|strong)>3\.[2-6]", Path("runs/nhefs-gaps/report.html").read_text())


@pytest.mark.slow
def test_the_public_log_gives_a_finding(reader, public_data):
    shutil.copy(public_data / "csv/coach_acrobot_dataset.csv", "acrobot_dataset.csv")
    follow(f"```sh\n{code_blocks('docs/logs.md', 'text')[1]}```\n```text\nFinding 1: where state_feature_\n```", {})


def test_the_shipped_studies_are_valid(cli):
    for study, cells in {"irresolution": 100, "learners": 140, "noisy-irresolution": 32}.items():
        assert cli("sweep", PROJECT / f"studies/{study}.toml", "--dry-run", "--json").json["missing"] == cells


def test_the_reference_is_current():
    """Making the page also fails if a docstring leaves an argument unexplained."""
    made = runpy.run_path(str(PROJECT / "docs/make_api.py"))["page"]()
    assert made == (PROJECT / "docs/api.md").read_text(), "Run `make api`."


@pytest.mark.parametrize("page", OTHERS)
def test_links_from_outside_the_site_lead_somewhere(page):
    """`make site` checks the site's own."""
    page = PROJECT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
