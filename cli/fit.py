from collections.abc import Mapping, Sequence
from typing import Any

import click

import action_gap
from action_gap.cli.flags import LibraryCommand, flags, given, json_flag
from action_gap.cli.output import print_json, print_table
from action_gap.cli.tuning import choose_threads
from action_gap.keywords import config_keywords
from action_gap.offline import LEARNERS, learner_spelling
from action_gap.results import readable
from action_gap.training.own_learners import bring_in


class _WithOwnLearners(LibraryCommand):
    """Another package's learner is imported only when it is named, or for `--help`. Its options then become flags."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        bring_in(_named_learner(args))
        if {"-h", "--help"} & set(args):
            learners = LEARNERS.working()
        else:  # the first to have an option decides how its text is read
            learners = {name: LEARNERS[name] for name in (_named_learner(args), *LEARNERS.built_in) if name in LEARNERS}
        self.epilog = f"The learners are {', '.join(learners)}."
        of_learners = config_keywords({name: learner.config for name, learner in learners.items()})
        self.flags = flags(action_gap.fit.keywords | of_learners)  # type: ignore[attr-defined]
        return super().make_context(info_name, args, parent, **extra)


def _named_learner(args: Sequence[str]) -> str:
    names = [
        word.removeprefix("--algo=")
        for before, word in zip(["", *args], args, strict=False)
        if before == "--algo" or word.startswith("--algo=")
    ]
    return learner_spelling(names[-1]) if names else ""


@click.command("fit", cls=_WithOwnLearners, calls="fit")
@click.argument("dataset", required=False)
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Fit a policy to a dataset.

    DATASET defaults to the only datasets/*_train.parquet.
    """
    # What the options and details of another's learner mean is not known here.
    is_built_in = options["algo"] in (None, *LEARNERS.built_in)
    if is_built_in:
        choose_threads(options)
    summary = action_gap.fit(**given(options)).summary
    if as_json:
        print_json(summary)
        return
    if is_built_in:
        _print_details(summary)
    _print_outcome(summary)


def _print_details(summary: Mapping[str, Any]) -> None:
    if candidates := summary.get("candidates"):
        print_table([list(candidates[0]), *(list(row.values()) for row in candidates)])
    if diagnostics := summary.get("diagnostics"):
        print_table([(name.replace("_", " "), value) for name, value in diagnostics.items()])
    if kept := summary.get("kept_features"):
        noise = ", averaging over the noise" if summary["noisy"] else ""
        click.echo(f"Planned in {len(kept)} feature(s){noise}: {readable(kept)}")
    if comparison := summary.get("comparison"):
        _print_comparison(comparison, summary["refused"])


def _print_comparison(comparison: Sequence[Mapping[str, Any]], refused: Mapping[str, str]) -> None:
    rows = [
        (
            each["learner"],
            each["score"],
            "kept" if each["kept"] else f"{readable(each['behind'])} +- {readable(each['error'])}",
            round(each["seconds"]),
            len(each["warnings"]),
        )
        for each in comparison
    ]
    print_table([("learner", "score", "behind the best", "seconds", "warnings"), *rows])
    for name, reason in refused.items():
        click.echo(f"Left out {name}. {readable(reason)}")


def _print_outcome(summary: Mapping[str, Any]) -> None:
    if share := summary.get("unsupported_pairs"):
        click.echo(f"Left out {share:.1%} of state-action pairs, which the logs almost never took (see --min-support).")
    if summary.get("kept_step") not in (None, summary.get("last_step")):
        click.echo(f"Kept the weights of step {summary['kept_step']:,}, as later ones did worse on rows set aside.")
    if shares := summary.get("verdicts") if summary.get("members") else None:
        listed = ", ".join(f"{share:.0%} {verdict}" for verdict, share in shares.items())
        click.echo(f"By {summary['members']} members, logged states are {listed}.")
    rate = f", {summary['steps']:,} updates at {summary['steps_per_second']:,.0f} a second" if summary["steps"] else ""
    chooser = "" if summary["learner"] == summary["algo"] else f", chosen by {summary['algo']},"
    click.echo(
        f"Fitted {summary['learner']}{chooser} at irresolution {summary['irresolution']} and gamma "
        f"{summary['gamma']:g} on {summary['device']} in {readable(summary['seconds'])} s{rate}.\n"
        f"Wrote {summary['run']}."
    )
