"""A Linux board that runs bundles for us."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, cast

from edgekit.remote import trtexec_timing
from edgekit.remote.connection import Address, Connection, connect
from edgekit.remote.trtexec import trtexec_options, trtexec_result
from edgekit.runtime.bundle.archive import ARCHIVE, runtime_archive
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engines import ENGINES
from edgekit.runtime.engines.base import ModelFile
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.measure.benchmark import BenchResult
from edgekit.runtime.measure.verification import Check, VerifyResult
from edgekit.runtime.rpc import python_arguments, result_of
from edgekit.runtime.storage.documents import MANIFEST

_PATIENCE_SECONDS = 120  # beyond what the work itself should take
_ENGINE_BUILD_SECONDS = 1800  # for each model; a small Jetson needs minutes
_SLOWEST_BYTES_A_SECOND = 50_000
_RACE_SECONDS = 2.0
_OLDEST_PYTHON = (3, 8)


class Device:
    """Files get names of ours there, so nothing of the user's reaches a shell."""

    def __init__(self, connection: Connection, targets: set[str], may_use_trtexec: bool) -> None:
        self._connection, self._numbers = connection, count()
        self._build_seconds = _ENGINE_BUILD_SECONDS if any(ENGINES[target].builds_slowly for target in targets) else 0
        self._put(ARCHIVE, runtime_archive())  # ours, never the bundle's
        self._uses_trtexec = may_use_trtexec and connection.python < _OLDEST_PYTHON
        self.name: str = "its trtexec" if self._uses_trtexec else self._call("probe", 0, targets=sorted(targets))
        log.info("Connected to %s (%s)", connection.host, self.name)
        if self._build_seconds:
            log.info("Each new model's engine is built there, which can take minutes.")

    def bench(
        self,
        bundles: Sequence[Bundle | Path],
        threads: int,
        batch: int,
        seconds: float,
        photo: Path | None,
        accelerator: str | None,
    ) -> list[BenchResult]:
        if self._uses_trtexec:
            return [self._through_trtexec(cast(Bundle, bundle), batch, seconds) for bundle in bundles]
        results = self._call(
            "bench",
            len(bundles) * (2 * seconds + batch + self._build_seconds),
            paths=[self._send_graph(each) if isinstance(each, Path) else self._send_bundle(each) for each in bundles],
            threads=threads,
            accelerator=accelerator,
            batch=batch,
            seconds=seconds,
            photo=photo and f"{self._send({'photo': photo})}/photo",
        )
        names = [str(each if isinstance(each, Path) else each.path) for each in bundles]
        return [BenchResult(**{**result, "bundle": name}) for result, name in zip(results, names, strict=True)]

    def _through_trtexec(self, bundle: Bundle, batch: int, seconds: float) -> BenchResult:
        folder = self._send({"model.onnx": bundle.model_file().path, "timing.py": Path(trtexec_timing.__file__)})
        arguments = [f"{folder}/timing.py", *trtexec_options(bundle, f"{folder}/model.onnx", batch, seconds)]
        reply = self._connection.ask({"run": arguments}, _PATIENCE_SECONDS + seconds + self._build_seconds)
        return trtexec_result(bundle, batch, self._connection.host, reply)

    def build(self, bundle: Bundle) -> tuple[str, bytes]:
        built = self._call("build", 2 * self._build_seconds, path=self._send_bundle(bundle))
        return built["engine"], base64.b64decode(built["plan"])

    def verify(self, bundle: Bundle, accelerator: str | None = None) -> VerifyResult:
        path = self._send_bundle(bundle)
        result = VerifyResult(**self._call("verify", 2 * self._build_seconds, path=path, accelerator=accelerator))
        checks: list[Any] = result.checks
        return replace(result, bundle=str(bundle.path), checks=[Check(**check) for check in checks])

    def answers(self, bundle: Bundle, photos: Sequence[str], accelerator: str | None) -> list[dict[str, Any]]:
        """What `predict --json` says there, in the order of `photos`."""
        folder = self._send({f"{index:06}.jpg": Path(photo) for index, photo in enumerate(photos)})  # read by content
        seconds = 2 * len(photos) + self._build_seconds
        return list(
            self._call("answers", seconds, path=self._send_bundle(bundle), folder=folder, accelerator=accelerator)
        )

    def race(
        self, models: Sequence[tuple[ModelFile, Sequence[Path]]], shape: Sequence[int]
    ) -> list[dict[str, Any] | None]:
        """`p50_ms` and `engine` of each model, given with all its files. None for an INT8 one that does not build."""
        files = [
            {**asdict(model), "path": f"{self._send({path.name: path for path in paths})}/{model.path.name}"}
            for model, paths in models
        ]
        seconds = len(files) * (_RACE_SECONDS + self._build_seconds)
        return list(self._call("race", seconds, files=files, shape=list(shape), seconds=_RACE_SECONDS))

    def _send_graph(self, file: Path) -> str:
        return f"{self._send({'model.onnx': file})}/model.onnx"

    def _send_bundle(self, bundle: Bundle) -> str:
        return self._send(
            {MANIFEST: bundle.path / MANIFEST, **{name: bundle.file(name) for name in bundle.manifest.files}}
        )

    def _send(self, files: Mapping[str, Path]) -> str:
        folder = str(next(self._numbers))
        for name, path in files.items():
            self._put(f"{folder}/{name}", path.read_bytes())
        return folder

    def _put(self, name: str, content: bytes) -> None:
        seconds = _PATIENCE_SECONDS + len(content) / _SLOWEST_BYTES_A_SECOND
        self._connection.ask({"put": name, "size": len(content)}, seconds, content)

    def _call(self, name: str, longest: float, /, **arguments: Any) -> Any:
        if self._connection.python < _OLDEST_PYTHON:
            raise EdgekitError(
                "{} has Python {}.{}, and needs 3.8 or later. Add ?python=PATH to --device. ".format(
                    self._connection.host, *self._connection.python
                )
                + "Without that, only `bench` works there, on a bundle from `export --target trt --plain`."
            )
        reply = self._connection.ask({"run": python_arguments(ARCHIVE, name, arguments)}, _PATIENCE_SECONDS + longest)
        try:
            return result_of(**reply)
        except EdgekitError as error:
            raise EdgekitError(f"On {self._connection.host}: {error}") from None


@contextmanager
def reach(address: str, targets: Iterable[str], may_use_trtexec: bool = False) -> Iterator[Device]:
    """Fails at once if the device lacks Python, a library or a target's engine."""
    with connect(Address.parse(address)) as connection:
        yield Device(connection, set(targets), may_use_trtexec)
