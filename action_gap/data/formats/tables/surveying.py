"""What must be settled from all of a table's rows before its first piece is read, so that no piece decides alone."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.direction import is_newest_first, spare_clocks
from action_gap.data.formats.tables.grouping import Shelf
from action_gap.data.formats.tables.mapping import Roles, select_categorical
from action_gap.data.formats.tables.observations import surveyed_source
from action_gap.data.formats.tables.parsing import logged_actions
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table_values import OBSERVATION_PREFIX, stems
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, match_key
from action_gap.errors import DataError


@contextmanager
def surveyed(
    blocks: Iterator[TableSource], roles: Roles, options: ImportOptions, known: Reading, notes: Notes
) -> Iterator[tuple[Iterator[TableSource], Reading]]:
    """The blocks with their oldest rows first, and what is `known` with the whole table's labels and fills."""
    blocks = (_with_usable_cells(block, roles) for block in blocks)
    read = list(itertools.islice(blocks, 2))
    if options.stage:  # a row for each unit is small enough to read whole, and in any order
        yield iter([TableSource.joined(list(within_limit(resumed(read, blocks))))]), known
        return
    clocks, is_reversed = spare_clocks(read[0], roles, options), options.order == "newest-first"
    is_large, has_words = len(read) > 1, len(read) > 1 and _action_labels(read[0], roles, options, known)
    learns = is_large and (has_words or options.allows_blanks or options.categorical)
    if not (clocks or is_reversed or learns):
        yield resumed(read, blocks), known
        return
    with ExitStack() as stack:
        table = stack.enter_context(Shelf(resumed(read, blocks))) if is_large else read
        if clocks and (clock := is_newest_first(table, clocks, roles, options.horizon)):
            is_reversed = True
            notes.append(f"The rows are reversed, as {clock} shows that they were written newest first.")
        if isinstance(table, Shelf) and learns:
            known = _with_sources(table, roles, options, known)
            if has_words:
                known = replace(known, actions=_action_labels(table.columns(roles["action"]), roles, options, known))
        backwards = (block.take(np.arange(len(block))[::-1]) for block in reversed(table))
        yield backwards if is_reversed else iter(table), known


def _with_usable_cells(block: TableSource, roles: Roles) -> TableSource:
    for name in (name for names in roles.values() for name in names if name in block.sheet):
        Cells(block, name).refuse_unset()
    for name in (name for role in ("reward", "cost", "duration") for name in roles.get(role, ())):
        if name in block.sheet and block.sheet[name].merged:
            raise DataError(
                f"The cells {block.sheet[name].merged} of {name} are merged, so their amount could be each row's or "
                "their total. Unmerge them, and write each row's own."
                + (" If it is the episode's result, pass it as --outcome." if name in roles.get("reward", ()) else "")
            )
    return block


def _action_labels(source: TableSource, roles: Roles, options: ImportOptions, known: Reading) -> tuple[str, ...]:
    labels = logged_actions(source, roles, options, known).labels
    return () if labels is None else tuple(sorted({*known.action_labels, *labels.tolist()}))


def _with_sources(table: Shelf, roles: Roles, options: ImportOptions, known: Reading) -> Reading:
    """One column at a time is held in memory."""
    categorical = select_categorical(next(iter(table)), roles, options)
    sources = {match_key(each.column): each for each in known.sources}
    partners = dict(zip(roles["obs"], roles.get("next_obs", ()), strict=False))
    for name, stem in zip(roles["obs"], stems(list(roles["obs"].values()), OBSERVATION_PREFIX), strict=True):
        if name in categorical or options.allows_blanks:
            source = table.columns([name, partners[name]] if name in partners and name in categorical else [name])
            pair = [Cells(source, each) for each in source.columns]
            before = sources.get(match_key(name))
            sources[match_key(name)] = surveyed_source(pair, stem, name in categorical, before, options.allows_blanks)
    return replace(known, sources=tuple(sources.values()))
