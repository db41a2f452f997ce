from typing import Any

import click

import action_gap
from action_gap.agents import AGENT, AGENTS
from action_gap.cli.flags import (
    RuleType,
    config_flags,
    device_flags,
    env_kwargs_flag,
    force_flag,
    given,
    json_flag,
    resume_flags,
)
from action_gap.cli.output import print_json, readable
from action_gap.cli.tuning import choose_threads, keep_freed_memory


@click.command("train")
@click.argument("agent", type=RuleType(AGENT), metavar="AGENT")
@click.argument("env")
@config_flags({name: kind.config for name, kind in AGENTS.items()})
@env_kwargs_flag
@click.option("--record", metavar="DATASET", help="Save every step that the agent takes to this .parquet file.")
@click.option("--tensorboard", is_flag=True, help="Also write the metrics to RUN/tensorboard.")
@device_flags
@click.option("--out", metavar="RUN", help="The run folder. [default: a new one under runs/]")
@resume_flags
@force_flag
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Train an agent in an environment.

    AGENT is ddpg, td3, sac, dpg or svg for continuous actions, dqn for discrete ones, and ppo or trpo for either.
    ENV is pendulum, cartpole, mountaincar, acrobot or any Gymnasium id.
    """
    choose_threads(options)
    keep_freed_memory()
    summary = action_gap.train(**given(options)).summary
    if as_json:
        print_json(summary)
        return
    rate = f", at {summary['steps_per_second']:,.0f} a second" if summary["steps_per_second"] else ""
    click.echo(
        f"Trained {summary['algo']} on {summary['environment']} on {summary['device']} "
        f"in {readable(summary['seconds'])} s, {summary['steps']:,} steps{rate}."
    )
    if summary["eval_episodes"]:
        click.echo(f"Mean return of {summary['eval_episodes']:,} greedy episodes: {readable(summary['eval_return'])}.")
    click.echo(f"Wrote {' and '.join(filter(None, (summary['run'], summary['record'])))}.")
