"""The dump of a d3rlpy 2 replay buffer: arrays numbered by episode."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from action_gap.data.columns import flags, whole_numbers
from action_gap.data.formats.arrays.containers import Stored
from action_gap.data.formats.limits import batches
from action_gap.data.formats.log import Log
from action_gap.data.formats.log_to_memory import memory_from_arrays
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief
from action_gap.spec import MAX_FEATURES


def is_d3rlpy_dump(stored: Mapping[str, Stored]) -> bool:
    return {"num_episodes", "columns"} <= set(stored)


def read_d3rlpy_dump(stored: Mapping[str, Stored], options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    options.allow_only({"discrete", "bounds", "shift_rewards", "ends", "horizon"}, "a d3rlpy 2 dump")
    count = whole_numbers(stored["num_episodes"].read().reshape(1, -1), "num_episodes", low=1)[0]
    if "observations_0_1" in stored:
        notes.append("The members of each tuple observation are joined into one vector.")
    for observation, action, reward, ends, terminated in _pieces(stored, count):
        log = Log(observation=observation, action=action, reward=reward, ends=ends, terminated=terminated)
        stated = None if action.dtype.kind == "f" else (True, "as they are integers")
        yield memory_from_arrays(log, options, notes, stated)


def _pieces(stored: Mapping[str, Stored], count: int) -> Iterator[list[np.ndarray]]:
    episodes = (_episode(stored, index) for index in range(count))
    try:
        for batch in batches(episodes, lambda arrays: sum(array.nbytes for array in arrays)):
            yield [np.concatenate(arrays) for arrays in zip(*batch, strict=True)]
    except KeyError as error:
        raise DataError(f"The dump has {count:,} episodes, but no array {error}. It is damaged.") from error
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"The episodes' arrays do not fit together ({brief(error)}).") from error


def _episode(stored: Mapping[str, Stored], index: int) -> tuple[np.ndarray, ...]:
    names = (f"observations_{index}_{member}" for member in itertools.count())
    members = [stored[name].read() for name in itertools.takewhile(stored.__contains__, names)]
    if len(members) > 1:
        if (width := sum(math.prod(member.shape[1:]) for member in members)) > MAX_FEATURES:
            raise DataError(
                f"The members of a tuple observation are joined into at most {MAX_FEATURES:,} features, and these have "
                f"{width:,}. If one is a picture, dump a buffer that has only that member."
            )
        members = [np.hstack([member.reshape(len(member), -1) for member in members])]
    observations = members[0] if members else stored[f"observations_{index}"].read()
    actions, rewards = stored[f"actions_{index}"].read(), stored[f"rewards_{index}"].read()
    if not 0 < len(observations) == len(actions) == len(rewards):
        raise DataError(
            f"The arrays of episode {index} differ in length or are empty: observations {len(observations):,}, "
            f"actions {len(actions):,}, rewards {len(rewards):,}."
        )
    ends = np.arange(len(rewards)) == len(rewards) - 1
    name = f"terminated_{index}"
    return observations, actions, rewards, ends, ends & flags(stored[name].read().reshape(1, -1), name)
