from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import click

import action_gap
from action_gap.cli.flags import LibraryCommand, given, json_flag
from action_gap.cli.output import print_json, print_table, say
from action_gap.cli.tuning import choose_threads
from action_gap.data.notes import counted
from action_gap.keywords import Keyword, config_keywords
from action_gap.offline import LEARNERS, learner_spelling
from action_gap.offline.interface import Learner
from action_gap.results import readable
from action_gap.training.own_learners import bring_in

_WATCHED = {
    "eval_return": "  return of an episode (higher is better)",
    "normalized_score": "  score: 0 random, 100 expert",
    "agreement": "  share of best actions (higher is better)",
    "regret": "  regret, in reward units (lower is better)",
    "gap_error": "  gap error over true gap (lower is better)",
}


class _WithOwnLearners(LibraryCommand):
    """Another package's learner is imported only when it is named, or for `--help`. Its options then become flags."""

    _others: Mapping[str, Learner] = MappingProxyType({})

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # pressing Tab runs no file of the user's
            bring_in(_named_learner(args))
        if {"-h", "--help"} & set(args):
            self._others = LEARNERS.working()
        else:
            self._others = {name: LEARNERS[name] for name in [_named_learner(args)] if name in LEARNERS}
        return super().parse_args(ctx, args)

    @property
    def keywords(self) -> Mapping[str, Keyword]:
        # The first to have an option decides how its text is read.
        learners = {**self._others, **{name: LEARNERS[name] for name in LEARNERS.built_in}}
        return {**super().keywords, **config_keywords({name: each.config for name, each in learners.items()})}

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Learners, for --algo"):
            formatter.write_dl(
                (kind, ", ".join(name for name in self._others if kind in LEARNERS[name].actions))
                for kind in ("discrete", "continuous")
            )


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
    """Learn a policy from a dataset, and write it to a run folder.

    DATASET is one that `import` or `gen-dataset` wrote, by default the only datasets/*_train.parquet. `eval` then
    judges the run. With --eval-every, the fit also draws its learning curve, as plots/learning.png in the run.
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
    if options["eval_every"]:
        _print_curve(summary)


def _print_details(summary: Mapping[str, Any]) -> None:
    if candidates := summary.get("candidates"):
        print_table(
            [[name.replace("_", " ") for name in candidates[0]], *(list(row.values()) for row in candidates)],
            has_header=True,
        )
    if diagnostics := summary.get("diagnostics"):
        print_table([(name.replace("_", " "), value) for name, value in diagnostics.items()])
    if kept := summary.get("kept_features"):
        noise = ", averaging over the noise" if summary["noisy"] else ""
        say(f"Planned in {counted(len(kept), 'feature')}{noise}: {readable(kept)}")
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
    say("The score is the share of held-out outcomes' variation that a learner's gaps explain. Higher is better.")
    print_table([("learner", "score", "behind the best", "seconds", "warnings"), *rows])
    for name, reason in refused.items():
        say(f"Left out {name}. {readable(reason)}")


def _print_outcome(summary: Mapping[str, Any]) -> None:
    if share := summary.get("unsupported_pairs"):
        say(f"Left out {share:.1%} of state-action pairs, which the logs almost never took (see --min-support).")
    if summary.get("kept_step") not in (None, summary.get("last_step")):
        say(f"Kept the weights of step {summary['kept_step']:,}, as later ones did worse on rows set aside.")
    if shares := summary.get("verdicts") if summary.get("members") else None:
        listed = ", ".join(f"{share:.0%} {verdict}" for verdict, share in shares.items())
        say(f"By {summary['members']} members, logged states are {listed}.")
    rate = f", {summary['steps']:,} updates at {summary['steps_per_second']:,.0f} a second" if summary["steps"] else ""
    chooser = "" if summary["learner"] == summary["algo"] else f", chosen by {summary['algo']},"
    say(
        f"Fitted {summary['learner']}{chooser} at irresolution {summary['irresolution']} and gamma "
        f"{summary['gamma']:g} on {summary['device']} in {readable(summary['seconds'])} s{rate}.\n"
        f"Wrote {summary['run']}."
    )


def _print_curve(summary: Mapping[str, Any]) -> None:
    if known := [(label, summary[key]) for key, label in _WATCHED.items() if summary.get(key) is not None]:
        print_table([f"\nThe learning curve is {Path(summary['run'], 'plots', 'learning.png')}. It ends at:", *known])
