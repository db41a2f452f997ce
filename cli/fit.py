from typing import Any

import click

import action_gap
from action_gap.cli.flags import RuleType, config_flags, device_flag, force_flag, given, json_flag, resume_flags
from action_gap.cli.output import print_json, print_table, readable
from action_gap.cli.tuning import choose_threads
from action_gap.offline import LEARNERS, default_learner
from action_gap.offline.configs import PRESETS
from action_gap.options import BELOW_ONE, one_of


@click.command("fit")
@click.argument("dataset", required=False)
@click.option(
    "--algo",
    type=str.lower,
    metavar="NAME",
    help=f"{', '.join(LEARNERS)}. [default: {default_learner(True)}; {default_learner(False)} if continuous]",
)
@click.option("--preset", type=RuleType(one_of(*PRESETS)), help="The published recipe. Other flags override it.")
@config_flags({name: LEARNERS[name].config for name in LEARNERS.built_in})
@click.option("--eval-dataset", metavar="DATASET", help="Held-out data. [default: NAME_eval beside NAME_train]")
@click.option("--holdout", type=RuleType(BELOW_ONE), help="Share of episodes to hold out instead. [default: 0.1]")
@click.option("--max-memory", type=float, metavar="GB", help="Stream a dataset that needs more. [default: 2]")
@device_flag
@click.option("--out", metavar="RUN", help="The run folder. [default: a new one under runs/]")
@resume_flags
@force_flag
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Fit a policy to a dataset.

    DATASET defaults to the only datasets/*_train.parquet.
    """
    choose_threads(options)
    summary = action_gap.fit(**given(options)).summary
    if as_json:
        print_json(summary)
        return
    if candidates := summary.get("candidates"):
        print_table([list(candidates[0]), *(list(row.values()) for row in candidates)])
    if diagnostics := summary.get("diagnostics"):
        print_table([(name.replace("_", " "), value) for name, value in diagnostics.items()])
    rate = f", {summary['steps']:,} updates at {summary['steps_per_second']:,.0f} a second" if summary["steps"] else ""
    click.echo(
        f"Fitted {summary['algo']} at irresolution {summary['irresolution']} and gamma {summary['gamma']:g} "
        f"on {summary['device']} in {readable(summary['seconds'])} s{rate}.\nWrote {summary['run']}."
    )
