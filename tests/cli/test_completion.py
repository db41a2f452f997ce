import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import BashComplete

from action_gap.cli.main import actiongap


def offered(line):
    *words, incomplete = line.split(" ")
    items = BashComplete(actiongap, {}, "actiongap", "").get_completions(words, incomplete)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ex", ["export", "export-policy"]),
        ("fit --irr", ["--irresolution"]),
        ("fit logs.parquet --algo iql --expec", ["--expectile"]),
        ("fit --algo pl", ["planner"]),
        ("fit --learners fqi,ta", ["fqi,tabular"]),
        ("fit --device /G", ["/GPU:0"]),
        ("import a.csv --missing ", ["error", "indicate", "carry"]),
        ("train td", ["td3"]),
        ("train sac gus", ["gusty-pendulum"]),
        ("gen-dataset FrozenLake8", ["FrozenLake8x8-v1"]),
        ("eval --env cart", ["cartpole"]),
        ("eval --truth ro", ["<dir>", "rollouts"]),
        ("eval runs/a ", ["<dir>"]),
        ("fit --steps 5 data", ["<file>"]),
        ("predict run ", ["<file>"]),
        ("fit --steps ", []),
        ("completion f", ["fish"]),
    ],
)
def test_tab_offers(line, expected):
    assert offered(line) == expected


def test_tab_runs_no_file_of_the_users():
    Path("mine.py").write_text("open('ran', 'w').close()")
    assert offered("fit --algo mine:LEARNER --irr") == ["--irresolution"] and not Path("ran").exists()


@pytest.mark.ci
def test_commands_and_paths_complete_without_the_library():
    script = """
import sys
from click.shell_completion import BashComplete
from action_gap.cli.main import actiongap
for words in ([], ["eval"], ["gaps"], ["export-policy", "run"]):
    assert BashComplete(actiongap, {}, "actiongap", "").get_completions(words, "")
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


_TRIALS = {
    "bash": "source ./script; COMP_WORDS=(actiongap ex); COMP_CWORD=1; _actiongap_completion actiongap; "
    'echo "${COMPREPLY[@]}"',
    # Outside a prompt, zsh has no list to add to.
    "zsh": "compdef() { :; }; _describe() { print -l ${(P)3}; }; source ./script; words=(actiongap ex); CURRENT=2; "
    "_actiongap_completion",
    "fish": "source ./script; complete --do-complete 'actiongap ex'",
}


@pytest.mark.ci
@pytest.mark.parametrize("shell", _TRIALS)
def test_the_script_works_in_its_shell(cli, shell):
    Path("script").write_text(script := cli("completion", shell).out)
    assert f"_ACTIONGAP_COMPLETE={shell}_complete" in script
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [shell, "-c", _TRIALS[shell]], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert "export-policy" in done.stdout and "import" not in done.stdout, done.stderr
