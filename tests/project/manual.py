"""Following the manual as a reader would, but with fewer steps. `python manual.py PAGE` does so in this folder."""

import contextlib
import functools
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from action_gap.cli.main import run
from action_gap.envs.oracles import OracleProblem

# A later flag overrides an earlier one, so these are added to the end of a command.
BRIEF = {
    "gen-dataset": "--episodes 12 --eval-episodes 6",
    "train": "--update-ratio 0.125 --hidden 8 --eval-episodes 0",
    "eval": "--episodes 2",
    "sweep": "--workers 1",
}
FEW_STEPS = "--steps 40 --hidden 8"
BRIEF_FIT = {"planner": f"{FEW_STEPS} --support 500", "trees": "--rounds 1 --trees 3", "ridge": ""}
SMALLER = {
    "--members 8": "--members 2 --workers 1",
    "--steps 200000": "--steps 2000",
    "steps = 5000": "steps = 40",
    "[0, 1, 2]": "[0, 1]",
}
# `eval` has no option for the grid of the oracle that it solves.
COARSE_ORACLE = mock.patch(
    "action_gap.evaluation.references.oracles.OracleProblem", functools.partial(OracleProblem, grid=16)
)


def follow(text, names):
    """Run the blocks in order, with Python's variables in `names`. A text block quotes the output of the one before."""
    for large, small in SMALLER.items():
        text = text.replace(large, small)
    printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block)
        elif language == "text" and not block.startswith("actiongap "):
            missing = [line for line in block.splitlines() if _words(line) not in _words(printed)]
            assert not missing, f"{missing} are not in:\n{printed}"
        elif language in ("sh", "python"):
            with contextlib.redirect_stdout(io.StringIO()) as out, COARSE_ORACLE:
                exec(block, names) if language == "python" else _run_lines(block)
            printed = out.getvalue()


def _words(text):
    return " ".join(re.sub(r"-?\d[\d,.]*(e[-+]\d+)?|\.\.\.", " ", text).split())


def _run_lines(block):
    """Those that install are left out."""
    for line in block.replace("\\\n", " ").splitlines():
        line = line.rpartition("# without a GPU: ")[2]
        program, *arguments = shlex.split(line, comments=True)
        if program == "actiongap":
            assert run(_shortened(arguments)) == 0, line
        elif line.startswith(("python -c", "printf")):
            line = re.sub("^python", lambda _: shlex.quote(sys.executable), line)
            subprocess.run(line, shell=True, check=True, stdout=subprocess.DEVNULL)


def _shortened(command):
    algo = command[command.index("--algo") + 1] if "--algo" in command else None
    flags = BRIEF_FIT.get(algo, FEW_STEPS) if command[0] == "fit" else BRIEF.get(command[0], "")
    return [*command, *flags.split()]


if __name__ == "__main__":
    follow(Path(sys.argv[1]).read_text(), {})
