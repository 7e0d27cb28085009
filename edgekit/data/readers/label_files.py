"""Noticing files that may hold labels, so that none is passed over in silence."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from edgekit.data.readers.finder import PhotoFinder
from edgekit.data.readers.tables import TABLE_SUFFIXES
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.class_folders import TRUST_FOLDERS
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, suffix_of, visible_entries

_OTHER_SUFFIXES = (".json", ".xml", ".xls", ".ods", ".parquet", ".arrow", ".mat", ".ndjson")
_AS_TABLE = "Save it as 'CSV UTF-8', with a file and a label column"
_FORMATS = {
    **dict.fromkeys((".tar", ".gz", ".tgz", ".bz2", ".xz"), ("a tar archive or a compressed file", "Unpack it")),
    **dict.fromkeys((".7z", ".rar"), ("a 7-Zip or RAR archive", "Unpack it")),
    **dict.fromkeys((".h5", ".hdf5"), ("an HDF5 file", "Write its photos into class folders")),
    **dict.fromkeys((".npy", ".npz"), ("a NumPy file", "From Python, pass its arrays as a torch Dataset")),
    **dict.fromkeys((".tfrecord", ".tfrecords"), ("a TFRecord file", "Write its photos into class folders")),
    **dict.fromkeys(PHOTO_SUFFIXES, ("one photo", "Name a folder with a subfolder for each class")),
    ".xls": ("an Excel 97 workbook", "Save it as .xlsx"),
    ".ods": ("an OpenDocument spreadsheet", "Save it as .xlsx"),
    ".numbers": ("a Numbers spreadsheet", "Save it as .xlsx"),
    ".arrow": ("an Arrow file", "Save the data set with `to_parquet`"),
    ".mat": ("a MATLAB file", _AS_TABLE),
    ".parquet": ("a Parquet table without photos", _AS_TABLE),
    ".json": ("a JSON file", f"If it holds COCO boxes, name it as DATA. If not: {_AS_TABLE}"),
    ".xml": ("an XML file", f"If it holds Pascal VOC boxes, name their folder as DATA. If not: {_AS_TABLE}"),
}
_PHOTO_NAME = re.compile(rb"\w\.(%s)\b" % "|".join(suffix[1:] for suffix in PHOTO_SUFFIXES).encode(), re.IGNORECASE)
_TELLING_NAME = re.compile("label|annot|ground.?truth|^train|^val|^metadata", re.IGNORECASE)
_NO_LABELS = re.compile("submission|^readme|^licen[cs]e", re.IGNORECASE)
_PEEK = 1 << 18  # bytes


def label_files_in(folder: Path, finder: PhotoFinder) -> list[Path]:
    """The tables and annotation files directly in the folder that seem to speak of its photos."""
    names = [entry.path for entry in visible_entries(folder) if not entry.name.startswith("~$") and entry.is_file()]
    files = [Path(name) for name in names if suffix_of(name) in (*TABLE_SUFFIXES, *_OTHER_SUFFIXES)]
    return [file for file in files if not _NO_LABELS.search(file.name) and _speaks_of_photos(file, finder)]


def refuse_unreadable(file: Path, is_named: bool = False) -> None:
    """`is_named` says that the user gave this very file."""
    if file.suffix.lower() in TABLE_SUFFIXES:
        return
    kind, advice = _FORMATS.get(file.suffix.lower(), (f"a {file.suffix or 'plain'} file", _AS_TABLE))
    if is_named:
        raise EdgekitError(f"{file} is {kind}, which edgekit does not read as data. {advice}.")
    raise EdgekitError(f"{file} seems to hold labels, and is {kind}. {advice}. {TRUST_FOLDERS}")


def _speaks_of_photos(file: Path, finder: PhotoFinder) -> bool:
    start = _start_of(file).replace(b"\0", b"")  # UTF-16 too
    if _PHOTO_NAME.search(start):
        return True
    if file.suffix.lower() != ".txt" and _TELLING_NAME.search(file.name):
        return True
    lines = [re.split(r'[\s,;|":]+', line) for line in start.decode(errors="replace").splitlines()[:100]]
    ids = [words for words in lines if any(map(finder.knows, words))]
    # A list of class names has one word in a line, or a number that may be a photo's name by chance.
    return 2 * len(ids) > len(lines) and file.stem.lower() != "classes" and all(len(words) > 1 for words in ids)


def _start_of(file: Path) -> bytes:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as workbook:
        return b"".join(workbook.open(name).read(_PEEK) for name in workbook.namelist()[:30])
    with file.open("rb") as opened:
        return opened.read(_PEEK)
