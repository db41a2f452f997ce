"""Off-policy estimates for people: runs ranked by fitted Q evaluation, each with its improvement on the logs."""

import math
from typing import Any

import click

from action_gap.cli.output import print_table, readable, with_interval

Result = dict[str, Any]

_HEADER = ("rank", "run", "improvement", "FQE", "doubly robust", "importance sampling", "effective episodes", "")
_LEGEND = (
    "+- is a 95% interval over episodes. It covers the luck of which episodes were logged, not a model's\n"
    "bias, actions that the logs lack, or anything that the behaviour saw and the logs left out."
)


def print_ranking(results: list[Result]) -> None:
    """Values at different gammas or on different episodes cannot be compared, so each such group has its own table."""
    groups: dict[tuple[float, str], list[Result]] = {}
    for result in results:
        if result["ope_data"] is not None:
            groups.setdefault((result["gamma"], result["ope_data"]), []).append(result)
    for group in groups.values():
        _print_group(group)
    if len(groups) > 1:
        click.echo("\nThese runs differ in gamma or in their evaluation data. Compare only within a table.")
    if groups:
        click.echo(_LEGEND)


def _print_group(results: list[Result]) -> None:
    first, steps = results[0], results[0]["improvement_horizon"]
    horizon = "to each episode's own end" if steps is None else f"a horizon of about {readable(steps)} steps"
    click.echo(f"\nDiscounted return at gamma {first['gamma']:g} ({horizon}), from {first['ope_episodes']:,} episodes:")
    ranked = sorted(results, key=lambda result: math.inf if result["fqe_value"] is None else -result["fqe_value"])
    continued = with_interval(first["behaviour_value"], first["behaviour_value_interval"])
    as_logged = with_interval(first["logged_discounted_return"], first["logged_discounted_interval"])
    print_table(
        [
            _HEADER,
            *(row for rank, result in enumerate(ranked, 1) for row in _rows(rank, result)),
            ["", "logged behaviour, continued", "", continued, "", "", "", ""],
            ["", "logged episodes, as cut", "", "", "", as_logged, first["ope_episodes"], ""],
        ]
    )
    click.echo(
        "The improvement is over the logged behaviour, continued. Like FQE and doubly robust, it runs past any time\n"
        f"limit. Importance sampling stops where the logs do (at most {first['ope_longest_episode']:,} steps). Compare "
        "within a column."
    )
    if first["probabilities"] == "estimated":
        click.echo("The logs have no action_prob, so the behaviour's chances were estimated from the states.")


def _rows(rank: int, result: Result) -> list[list[Any]]:
    def cell(name: str, key: str) -> str:
        return with_interval(result[key], result[f"{name}_interval"])

    own = [
        *(None if result["fqe_value"] is None else rank, result["run"], cell("improvement", "improvement")),
        *(cell(name, f"{name}_value") for name in ("fqe", "dr", "wpdis")),
        result["effective_episodes"],
        "FQE not settled" if result["fqe_settled"] is False else "see its warnings" if result["warnings"] else "",
    ]
    if not result["cautious_improvement"]:
        return [own]
    return [own, ["", "  only where decided", cell("cautious_improvement", "cautious_improvement"), *[""] * 5]]
