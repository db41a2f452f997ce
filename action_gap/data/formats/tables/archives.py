"""gzip and zip files, unpacked into a scratch folder under names of our own."""

import gzip
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from action_gap.data.formats.limits import MAX_BYTES
from action_gap.data.formats.tables.source import natural_order
from action_gap.errors import DataError, brief

# Logs pack to about a tenth. A file that packs far tighter is built to fill the disk.
_MOST_EXPANSION, _ALWAYS_ALLOWED, _CHUNK = 200, 2**27, 2**22


def unpacked(path: Path, scratch: Path, suffixes: Collection[str]) -> Iterator[tuple[str, Path]]:
    """The name and place of each table in the file. A gzip file with no inner suffix is taken to hold CSV."""
    with _reporting_damage():
        if path.suffix.lower() == ".gz":
            suffix = Path(path.stem).suffix.lower() or ".csv"
            if suffix not in suffixes:
                raise DataError(f"Only tables are read from gzip files, and not {suffix}. Unpack it first.")
            yield path.name, _gunzipped(path, scratch / f"table{suffix}")
            return
        with checked_zip(path) as archive:
            members = [PurePosixPath(name) for name in archive.namelist() if not name.endswith("/")]
            shown = [name for name in members if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]
            if not (tables := sorted((name for name in shown if name.suffix.lower() in suffixes), key=natural_order)):
                raise DataError(f"The archive holds no table ({', '.join(suffixes)}). Unpack it first.")
            # Text beside other tables is a README or a licence.
            for number, name in enumerate([name for name in tables if name.suffix.lower() != ".txt"] or tables):
                with archive.open(str(name)) as packed, (out := scratch / f"{number}{name.suffix}").open("wb") as file:
                    shutil.copyfileobj(packed, file)
                yield str(name), out


def checked_zip(path: Path) -> zipfile.ZipFile:
    """zipfile gives no more than a member declares, so the sizes can be checked before any is read."""
    with _reporting_damage():
        archive = zipfile.ZipFile(path)
    try:
        _refuse_expansion(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    except DataError:
        archive.close()
        raise
    return archive


def _gunzipped(path: Path, out: Path) -> Path:
    with path.open("rb") as raw, gzip.open(raw) as packed, out.open("wb") as file:
        while chunk := packed.read(_CHUNK):
            file.write(chunk)
            _refuse_expansion(file.tell(), raw.tell())
    return out


def _refuse_expansion(size: int, packed_size: int) -> None:
    if size > min(max(_MOST_EXPANSION * packed_size, _ALWAYS_ALLOWED), MAX_BYTES):
        raise DataError(
            f"The file expands past the limit, which is {_MOST_EXPANSION} times its size or {MAX_BYTES >> 30} GB. If "
            "you trust it, unpack it first."
        )


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, KeyError) as error:
        raise DataError(f"The file cannot be unpacked ({brief(error)}). Copy or save it again.") from error
