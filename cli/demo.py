from typing import Any

import action_gap
from action_gap.cli.flags import json_flag, library_command
from action_gap.cli.output import print_json, print_text, say
from action_gap.cli.tuning import choose_threads
from action_gap.studies.demo import TRUTH


@library_command("demo", calls="demo")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Run a small example of each main job, in about a minute.

    It fits two learners to logs of a pendulum, and judges their action gaps by the true ones. Then it writes the report
    of `gaps` on a made-up table of offers to customers.
    """
    say("Fitting two learners to logs of a pendulum: max-Q iteration (fqi), and the planner.", err=True)
    choose_threads(options)
    results = action_gap.demo(**options)
    if as_json:
        print_json(results)
        return
    print_text(results.summary())
    say(f"\nWith only a table, `actiongap gaps` says what to change. In our made-up one, {TRUTH}. See what it found:")
    print_text(f"  {results[0]['report']}")
