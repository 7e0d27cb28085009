"""Parquet files that hold their photos, as Hugging Face's data sets do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from edgekit.data.cache import Job, fingerprint
from edgekit.data.pixels import file_identity
from edgekit.data.unpacking.entries import CONTENT, TABLE, as_lines, refuse_too_large, unpack
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR, as_cell
from edgekit.runtime.inputs.class_folders import split_named
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, suffix_of


def parquet_files(files: list[str]) -> list[Path]:
    """Beside photos, such a file holds only labels."""
    shards = [Path(file) for file in files if suffix_of(file) == ".parquet"]
    return [] if shards and any(suffix_of(file) in PHOTO_SUFFIXES for file in files) else shards


def unpacked_parquet(root: Path, shards: list[Path]) -> Path:
    def plan_jobs() -> list[Job]:
        refuse_too_large(root, sum(shard.stat().st_size for shard in shards))
        opened = [_Shard(shard, number, root) for number, shard in enumerate(shards)]
        for shard in opened:
            if shard.header != opened[0].header:
                raise EdgekitError(f"{shards[0]} and {shard.file} have different columns. Name one data set's folder.")
        jobs = [partial(shard.unpack, group) for shard in opened for group in range(shard.groups)]
        return [lambda: {TABLE: as_lines([opened[0].header])}, *jobs]

    key = fingerprint([(shard.relative_to(root).as_posix(), file_identity(shard)) for shard in shards])
    return unpack(root, key, plan_jobs) / Path(TABLE).name


class _Shard:
    def __init__(self, file: Path, number: int, root: Path) -> None:
        self.file, self._number = file, number
        names = [file.stem.partition("-")[0], *reversed(file.relative_to(root).parts[:-1])]
        self._split = next(filter(None, map(split_named, names)), "")
        with self._opened() as table:
            schema, self.groups = table.schema_arrow, table.num_row_groups
            refuse_too_large(file, sum(table.metadata.row_group(n).total_byte_size for n in range(self.groups)))
            record = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        photos = [field.name for field in schema if "binary" in str(field.type) and "list" not in str(field.type)]
        if len(photos) != 1:
            raise EdgekitError(
                f"{file} has {len(photos)} columns of photos, and edgekit reads Parquet files with one. "
                "Save a table of file names and labels as 'CSV UTF-8'."
            )
        self._photo, self._features = photos[0], record.get("info", {}).get("features", {})
        self._others = [field.name for field in schema if field.name != self._photo and "struct" not in str(field.type)]
        self._others = [name for name in self._others if not any(word in name.lower() for word in ("file", "path"))]
        self.header = ["file", *self._others, "split"]

    def unpack(self, group: int) -> dict[str, bytes]:
        with self._opened() as table:
            records = table.read_row_group(group, [self._photo, *self._others]).to_pylist()
        files, rows = {}, []
        for number, record in enumerate(records):
            photo = record[self._photo]
            name = f"images/{self._number}-{group}-{number}.jpg"  # photos are read by their content
            files[f"{CONTENT}/{name}"] = (photo.get("bytes") if isinstance(photo, dict) else photo) or b""
            rows.append([name, *(self._cell(column, record[column]) for column in self._others), self._split])
        return files | {TABLE: as_lines(rows)}

    def _cell(self, column: str, value: Any) -> str:
        """Class numbers become names. A number without one, such as -1, is no label."""
        feature = self._features.get(column, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
        if names := feature.get("names"):
            return as_cell(LABEL_SEPARATOR.join(names[each] for each in values if each in range(len(names))))
        return LABEL_SEPARATOR.join(map(str, values))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            from pyarrow import ArrowException, parquet
        except ImportError as error:
            raise EdgekitError(f'{self.file} is a Parquet file, which needs: pip install ".[parquet]"') from error
        try:
            with parquet.ParquetFile(self.file) as table:
                yield table
        except (ArrowException, ValueError) as error:
            raise EdgekitError(f"{self.file} is damaged, or no Parquet file ({first_line(error)}).") from error
