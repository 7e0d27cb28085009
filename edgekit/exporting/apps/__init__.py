"""The libraries that app developers drop in. Their sources are the same for every model: all else is data."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.runtime.bundle.manifest import AppFiles
from edgekit.runtime.storage.documents import copy_files

_SOURCES = Path(__file__).parent


@dataclass(frozen=True)
class App:
    name: str
    target: str
    data: str  # where its sources look for the model
    profile: str | None = None  # in place of the target's default

    def write_sources(self, bundle: Path) -> AppFiles:
        files = [path for path in sorted((_SOURCES / self.name).rglob("*")) if path.is_file()]
        sources = {path.relative_to(_SOURCES).as_posix(): path for path in files}
        copy_files(sources, bundle)
        return AppFiles(self.name, list(sources), f"{self.name}/{self.data}")


APPS = {
    app.name: app
    for app in (
        App("android", "litert", "src/main/assets/edgekit"),
        App("ios", "coreml", "Sources/EdgeKit/Model"),
        App("web", "onnx", "model", "web"),
    )
}
