"""Zip archives."""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from edgekit.data.cache import fingerprint
from edgekit.data.pixels import file_identity
from edgekit.data.unpacking.entries import CONTENT, refuse_too_large, unpack
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.files import visible_entries
from edgekit.runtime.inputs.labels import folded
from edgekit.runtime.storage.documents import is_inside

_MOST_MEMBERS, _LARGEST_MEMBER = 1_000_000, 10**9
_ADVICE = "Unpack it yourself, and name the folder."


def unzipped(file: Path) -> Path:
    """The folder that holds the data, below any that only wrap it."""
    with _reading(file), ZipFile(file, metadata_encoding="utf-8") as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _check(file, members)

        def extract(member: ZipInfo) -> dict[str, bytes]:
            with archive.open(member) as content:  # never more than the size that was checked
                return {f"{CONTENT}/{file.stem.strip('.') or 'data'}/{_name(member)}": content.read(member.file_size)}

        folder = unpack(file, fingerprint(file_identity(file)), lambda: [partial(extract, each) for each in members])
    while len(entries := visible_entries(folder)) == 1 and entries[0].is_dir():
        folder = Path(entries[0].path)
    return folder


def _name(member: ZipInfo) -> str:
    return PurePosixPath(member.filename.replace("\\", "/")).as_posix()


def _check(file: Path, members: list[ZipInfo]) -> None:
    if not 0 < len(members) <= _MOST_MEMBERS:
        raise EdgekitError(f"{file} holds {len(members):,} files, and an archive may hold 1 to {_MOST_MEMBERS:,}.")
    refuse_too_large(file, sum(member.file_size for member in members))
    counts = Counter(folded(_name(member)) for member in members)
    for member in members:
        problems = {
            "would lie outside its folder": not is_inside(member.filename),
            "is there twice": counts[folded(_name(member))] > 1,
            f"is larger than {_LARGEST_MEMBER / 1e9:g} GB": member.file_size > _LARGEST_MEMBER,
            "needs a password": member.flag_bits & 1,
            "is compressed in an unusual way": member.compress_type not in (ZIP_STORED, ZIP_DEFLATED),
        }
        for problem in filter(problems.get, problems):
            raise EdgekitError(f"In {file}, {member.filename!r} {problem}. {_ADVICE}")


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise EdgekitError(f"{file} is damaged, or no zip archive ({first_line(error)}).") from error
    except UnicodeDecodeError as error:
        raise EdgekitError(f"The file names in {file} are not UTF-8. {_ADVICE}") from error
