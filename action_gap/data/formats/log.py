"""From a source's rows to transitions: where episodes end, how they end, and what each action led to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from action_gap import pictures
from action_gap.data.columns import Columns
from action_gap.data.episodes import continued, episode_starts, positions
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.masks import with_masks
from action_gap.data.notes import Notes, counted
from action_gap.data.transitions import lacks_next_state
from action_gap.errors import DataError

_LED_TO = "If each row holds the action and the reward that led to it, pass --shift-actions."
LEAVE_OUT = {"what is incomplete should be left out": {"drop_incomplete": True}}


@dataclass(frozen=True, kw_only=True)
class Log:
    """N rows in time order. None stands for what the source does not record.

    `ends` marks each episode's last row; without it the flags do. `done` says that `terminated` is also set at time
    limits. `counter` numbers the rows, so that a jump shows missing ones: if jumps are few, or it
    `counts_gaps` anyway. An `actionless` row holds only the state
    in which its episode ended. `where` names a row as the user would find it. A log that `is_table` can have
    its incomplete episodes left out.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray | None = None
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None
    done: bool = False
    ends: np.ndarray | None = None
    episode: np.ndarray | None = None
    counter: np.ndarray | None = None
    counts_gaps: bool = False
    duration: np.ndarray | None = None
    actionless: np.ndarray | None = None
    allowed: np.ndarray | None = None
    next_allowed: np.ndarray | None = None
    extras: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    where: Callable[[int], str] = "row {}".format
    is_table: bool = False

    def refuse_blank(self, fault: str) -> NoReturn:
        raise ChoiceNeeded(fault, LEAVE_OUT if self.is_table else {})

    def mask(self, name: str) -> np.ndarray:
        """A copy of one of the boolean fields, all false if the source lacks it."""
        values = getattr(self, name)
        return np.zeros(len(self.reward), bool) if values is None else values.copy()


class Converted(NamedTuple):
    """`unflagged` [N] marks the ends that are truncated for want of a flag. A log `lacks_limit` if any of its done
    flags could be a time limit. `where` names a row as the user would find it, or the row that holds its reward.
    """

    columns: Columns
    unflagged: np.ndarray
    lacks_limit: bool
    where: Callable[[int, bool], str]


def to_columns(log: Log, options: ImportOptions, notes: Notes) -> Converted:
    """One row per transition. Actions stay as logged, and values are not yet validated."""
    is_alone = log.ends is not None and log.ends.all() and not options.pays_late
    if (actionless := log.mask("actionless")).any() and (is_alone or are_lone_decisions(actionless, options)):
        log.refuse_blank(f"There is no action at {log.where(int(actionless.argmax()))}.")
    episode, step = _episodes_and_steps(log, options, notes)
    has_pictures = isinstance(log.observation, pictures.Pictures)
    observation = log.observation if has_pictures else log.observation.reshape(len(step), -1)
    columns = Columns(
        episode=episode,
        step=step,
        observation=observation,
        action=log.action,
        reward=log.reward,
        next_observation=observation,
        terminated=log.mask("terminated"),
        truncated=log.mask("truncated"),
        duration=np.ones(len(step), np.int64) if log.duration is None else log.duration,
        extras=log.extras,
    )
    if log.next_observation is None:
        following = pictures.forgotten(pictures.following(observation), ~continued(columns))
        if continued(columns).any():
            notes.append("Each next observation is the following row's observation.")
    else:
        following = log.next_observation if has_pictures else log.next_observation.reshape(len(step), -1)
    columns = with_masks(replace(columns, next_observation=following), log.allowed, log.next_allowed)
    closing = ~continued(columns) if options.pays_late else log.mask("actionless")
    columns, unflagged = _flagged(_without_closing_rows(columns, closing, log, options, notes), log, options, notes)
    return Converted(
        columns,
        unflagged,
        log.done and log.truncated is None and options.horizon is None and options.ends is None,
        lambda row, of_reward: log.where(np.flatnonzero(~closing)[row] + (of_reward and options.pays_late)),
    )


def are_lone_decisions(actionless: np.ndarray, options: ImportOptions) -> bool:
    """Whether each row [N] is an episode. With a horizon of 1 it is, unless an end state follows every action."""
    alternates = len(actionless) % 2 == 0 and actionless[1::2].all() and not actionless[::2].any()
    return options.horizon == 1 and not options.pays_late and not alternates


def whole_episodes(log: Log, options: ImportOptions) -> int:
    """How many rows come before the last episode, which may go on in the source's next rows."""
    if log.ends is None and options.horizon is None and not (log.mask("terminated") | log.mask("truncated")).any():
        return int(np.flatnonzero(np.append(True, log.mask("actionless")[:-1]))[-1])
    episode, _ = _episodes_and_steps(log, options, Notes())
    return int(np.flatnonzero(np.append(True, episode[1:] != episode[:-1]))[-1])


def with_actions_moved_up(log: Log, notes: Notes) -> Log:
    """For rows that hold the action which led to them. An episode's last row is then its end state."""
    notes.append("Each action is moved up one row, to the state in which it was taken.")
    actionless = np.roll(log.mask("actionless"), -1)
    ends = actionless | log.mask("terminated") | log.mask("truncated") if log.ends is None else log.mask("ends")
    ends[-1], later = True, np.roll(np.arange(len(ends)), -1)
    extras = {name: column.take(later) if name == "action_prob" else column for name, column in log.extras.items()}
    duration = None if log.duration is None else log.duration[later]
    return replace(
        log, action=log.action[later], duration=duration, ends=ends, actionless=actionless | ends, extras=extras
    )


def stretch_starts(log: Log, options: ImportOptions) -> tuple[np.ndarray, np.ndarray]:
    """The rows [N] that start an episode, and those that follow no row directly."""
    episode, step = _episodes_and_steps(log, options, Notes())
    starts = np.append(True, episode[1:] != episode[:-1])
    return starts, starts | (np.diff(step, prepend=0) != 1)


def jumps_are_gaps(log: Log, options: ImportOptions) -> bool:
    """Whether a jump of the counter, were there one, would be taken for missing rows."""
    if log.counter is None or options.ignore_gaps:
        return False
    inside = ~_marked_ends(log, options, Notes())[:-1]
    return bool(2 * np.count_nonzero((np.diff(log.counter) > 1) & inside) <= np.count_nonzero(inside))


def _marked_ends(log: Log, options: ImportOptions, notes: Notes) -> np.ndarray:
    actionless = log.mask("actionless")
    if log.ends is not None:
        ends = log.mask("ends")
    else:
        ends = (log.mask("terminated") | log.mask("truncated")) & ~np.roll(actionless, -1) | actionless
        if ends.any():
            notes.append(f"Episodes end at each {'row without an action' if actionless.any() else 'flag'}.")
        elif options.horizon is None:
            raise DataError(
                "Nothing marks where episodes end. Give a column of ids with --episode, flags with --terminated "
                "and --truncated (or --done), or a fixed length with --horizon N. If each row is a whole decision, "
                "pass --horizon 1."
            )
    ends[-1] = True
    if (stray := np.flatnonzero(actionless & ~ends)).size:
        log.refuse_blank(
            f"There is no action at {log.where(stray[0])}. Only an episode's last row may lack one, "
            "to hold the end state. "
            + (_LED_TO if stray[0] == 0 or ends[stray[0] - 1] else "Fill it in, or remove the row.")
        )
    return ends


def _episodes_and_steps(log: Log, options: ImportOptions, notes: Notes) -> tuple[np.ndarray, np.ndarray]:
    starts = np.roll(_marked_ends(log, options, notes), 1)
    step = _steps(starts, log, options, notes)
    episode = log.episode
    if options.horizon is not None:
        length = options.horizon + options.pays_late
        # An end state stays with the steps that led to it.
        piece = (step - log.mask("actionless")).clip(0) // length
        cuts = (np.diff(piece, prepend=0) != 0) & ~starts
        if cuts.any():
            notes.append(f"Episodes are cut after {counted(options.horizon, 'step')}, as --horizon says.")
            starts, step, episode = starts | cuts, step - piece * length, None
    return np.cumsum(starts) - 1 if episode is None else episode, step


def _steps(starts: np.ndarray, log: Log, options: ImportOptions, notes: Notes) -> np.ndarray:
    position = positions(starts)
    if log.counter is None or options.ignore_gaps:
        return position
    jumps = np.flatnonzero((np.diff(log.counter) > 1) & ~starts[1:]) + 1
    if not jumps.size:
        return position
    if not log.counts_gaps and 2 * jumps.size > (~starts).sum():
        notes.append("Steps mostly rise by more than 1, so they give only the order: each row is one step.")
        return position
    template = (
        "The step count jumps at {count}, first at {first}. Rows are taken to be missing there, and no transition "
        "crosses a jump. If each row does follow the last, pass --ignore-gaps."
    )
    notes.tally(template, jumps.size, "place", f"{log.where(jumps[0])}, after {log.where(jumps[0] - 1)}", caution=True)
    total = np.cumsum(np.where(starts, 1, np.diff(log.counter, prepend=0).clip(1)))
    return total - total[np.arange(len(total)) - position]


def _without_closing_rows(
    columns: Columns, closing: np.ndarray, log: Log, options: ImportOptions, notes: Notes
) -> Columns:
    """Fold each row that only reports the outcome of the one before it into that row."""
    has_next, reward = continued(columns), columns.reward
    hint = "If each reward is logged on the row after its action, pass --shift-rewards."
    if not has_next.any():  # no episode has a row after its action
        hint = "Fill it in, or remove the row."
    if options.pays_late:
        notes.append("Each reward is moved up one row, to the action that earned it.")
        if (unearned := np.flatnonzero(~np.roll(has_next, 1) & (np.nan_to_num(reward) != 0))).size:
            template = "Dropped {count} with no action on the row before, first at {first}."
            notes.tally(template, unearned.size, "non-zero reward", log.where(unearned[0]), caution=True)
        reward, hint = np.roll(reward, -1), "Fill it in, or remove the row."
    elif closing.any() and (unearned := np.flatnonzero(closing & (np.nan_to_num(reward) != 0))).size:
        log.refuse_blank(f"There is a reward but no action at {log.where(unearned[0])}. {hint}")
    if (missing := np.flatnonzero(np.isnan(reward) & ~closing)).size:
        log.refuse_blank(f"The reward is missing or NaN at {log.where(missing[0] + options.pays_late)}. {hint}")
    if not closing.any():
        return columns
    if closing.all():
        raise DataError("No row has both an action and its reward.")
    before = has_next & np.roll(closing, -1)
    notes.tally("{count} gave an end state, and no transition of their own.", closing.sum(), "closing row")
    if (unknown := before & pictures.unknown(columns.next_observation)).any():  # as only a table can leave one blank
        columns.next_observation[unknown] = columns.observation[np.roll(unknown, 1)]
    return replace(
        columns,
        reward=reward,
        terminated=columns.terminated | before & np.roll(columns.terminated, -1),
        truncated=columns.truncated | before & np.roll(columns.truncated, -1),
    ).take(np.flatnonzero(~closing))


def _flagged(columns: Columns, log: Log, options: ImportOptions, notes: Notes) -> tuple[Columns, np.ndarray]:
    """Give every episode's last row a flag. Also the rows [N] that are truncated only for want of one."""
    ends = np.roll(episode_starts(columns), -1)
    terminated, truncated = columns.terminated, columns.truncated
    at_limit = columns.step + 1 == (options.horizon or 0)
    if log.done:
        truncated = truncated | terminated & at_limit
        terminated = terminated & ~truncated
        if options.horizon is None and log.truncated is None:
            notes.append("Every done flag is taken as a termination.")
        else:
            notes.append("A done flag is a truncation at the time limit, and a termination elsewhere.")
    unflagged, has_flags = ends & ~terminated & ~truncated, log.terminated is not None or log.truncated is not None
    if options.ends == "all-terminated":
        notes.tally("Took {count} as terminated.", (ends & ~terminated).sum(), "end")
        terminated, truncated = terminated | ends, truncated & ~ends
    elif options.ends == "terminated":
        # Where only the horizon marks episodes, it is their length and not a limit that some of them reach.
        is_length = log.ends is None and not has_flags and not (unflagged & ~at_limit)[:-1].any()
        ended = unflagged & (is_length | (options.horizon == 1) | ~at_limit)
        terminated = terminated | ended
        notes.tally("Took {count} as terminated, as --ends says.", ended.sum(), "unflagged end")
        if not terminated.any() and unflagged.any():
            notes.caution("Every episode reaches the time limit. If they end there, pass --ends all-terminated.")
    elif options.ends is None and options.horizon == 1 and (log.done or not has_flags):
        # A row with a logged next state is one step of something longer, as in a table of transitions.
        ended = lacks_next_state(columns)
        terminated, truncated = terminated | ended, truncated & ~ended
        notes.tally("Took {count} as whole, terminated episodes, as --horizon says.", ended.sum(), "row")
    cut_short, template = unflagged & ~terminated, "Took {count} as truncated."
    if log.terminated is None and options.ends is None:
        template += " The source cannot tell termination from truncation: if nothing follows, pass --ends terminated."
    notes.tally(template, cut_short.sum(), "unflagged end")
    return replace(columns, terminated=terminated, truncated=truncated | cut_short), cut_short
