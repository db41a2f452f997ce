"""The ranges that Excel's Insert > Table makes. Sorting one moves only its own columns, so ours must join it."""

import zipfile
from collections.abc import Sequence

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils.escape import escape
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.table import Table, TableColumn
from openpyxl.xml.functions import fromstring, tostring


def widened_ranges(
    book: zipfile.ZipFile, sheet: str, corner: tuple[int, int], names: Sequence[str]
) -> dict[str, bytes]:
    """The new XML, by its part, of the sheet's table whose header ends at that row and column.

    One that a query fills is left alone, since its columns must be the query's.
    """
    if get_rels_path(sheet) not in book.namelist():
        return {}
    widened = {}
    for link in get_dependents(book, get_rels_path(sheet)):
        if not link.Type.endswith("/table"):
            continue
        table = Table.from_tree(fromstring(book.read(link.target)))
        cells = CellRange(table.ref)
        if (cells.min_row, cells.max_col) != corner or table.tableType not in (None, "worksheet"):
            continue
        last = max(column.id for column in table.tableColumns)
        table.tableColumns += [TableColumn(id=last + at, name=escape(name)) for at, name in enumerate(names, 1)]
        for part in filter(None, (table, table.autoFilter, table.sortState)):
            cells = CellRange(part.ref)
            cells.expand(right=len(names))
            part.ref = cells.coord
        widened[link.target] = tostring(table.to_tree())
    return widened
