from typing import Any

import click

import action_gap
from action_gap.agents import AGENT
from action_gap.cli.flags import TextOf, json_flag, library_command
from action_gap.cli.output import print_json, say
from action_gap.cli.tuning import choose_threads
from action_gap.results import readable


@library_command("train", calls="train")
@click.argument("agent", metavar="AGENT", type=TextOf(AGENT))
@click.argument("env")
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Train an agent in an environment.

    AGENT is ddpg, td3, sac, dpg or svg for continuous actions, dqn for discrete ones, and ppo or trpo for either.
    ENV is pendulum, cartpole, mountaincar, acrobot, any Gymnasium id, or MODULE:FUNCTION for a function that makes one.
    """
    choose_threads(options)
    summary = action_gap.train(**options).summary
    if as_json:
        print_json(summary)
        return
    rate = f", at {summary['steps_per_second']:,.0f} a second" if summary["steps_per_second"] else ""
    say(
        f"Trained {summary['algo']} on {summary['environment']} on {summary['device']} "
        f"in {readable(summary['seconds'])} s, {summary['steps']:,} steps{rate}."
    )
    if summary["eval_episodes"]:
        say(f"Mean return of {summary['eval_episodes']:,} greedy episodes: {readable(summary['eval_return'])}.")
    say(f"Wrote {' and '.join(filter(None, (summary['run'], summary['record'])))}.")
