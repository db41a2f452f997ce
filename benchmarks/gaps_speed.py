"""The whole `gaps` command beside that of an earlier release, on the same logs. Use an idle machine.

ACTIONGAP_SMALL_LOGS is as for small_logs.py.
"""

import os
import runpy
import subprocess
from collections.abc import Iterator

from common import command, command_words, release_seconds, report, run_parts
from small_logs import TASKS

import action_gap

RELEASE = "946d3ce"


def compared(name: str, least: float, *arguments: object) -> Iterator[bool]:
    (answer, seconds, _), earlier = command("gaps", *arguments), release_seconds(RELEASE, "gaps", *arguments)
    what = f"{name}: {seconds:.1f} s against {earlier:.0f} s, with {answer['decided_share']:.0%} decided. Times as fast"
    yield report(what, earlier / seconds, least=least)


def small() -> Iterator[bool]:
    for name, (rows, _) in TASKS.items():
        task = runpy.run_path(os.environ["ACTIONGAP_SMALL_LOGS"])["TASKS"][name]()
        task.logs(rows, 0).to_csv(f"{name}.csv", index=False)
        words = command_words("import", f"{name}.csv", f"{name}.parquet", *task.flags())
        subprocess.run(words, check=True, capture_output=True)
        yield from compared(name, 10, f"{name}.parquet", "--gamma", task.gamma)


def large() -> Iterator[bool]:
    action_gap.generate("converse", 1000).save("converse.parquet")
    yield from compared("converse, 50,000 rows", 1.3, "converse.parquet")


if __name__ == "__main__":
    run_parts(small, large)
