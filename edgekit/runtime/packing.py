"""Writing a bundle around its model files, at export or after enrolment."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .app_data import write_app_data
from .archive import ARCHIVE, runtime_archive
from .bundle import BUNDLE_FORMAT, LABELS, MANIFEST, Bundle
from .documents import copy_files, hash_files, write_json
from .photos import Preprocessing
from .references import write_references
from .runners import Runner
from .staging import staged
from .support import Support

_ENROLLED_README = """\
# A classifier for {classes} classes ({target}, {precision})

Some of its classes were enrolled from example photos. They are data in `support.npz`, which the model file knows
nothing of, so run it through `runtime.pyz`. That needs Python 3.8 or later, NumPy, Pillow and the engine.

```
python3 runtime.pyz verify
python3 runtime.pyz predict photo.jpg --json
python3 runtime.pyz enroll CLASS_FOLDERS --out NEW_BUNDLE
```

From Python, put `runtime.pyz` on `sys.path` and use `edgekit.runtime.Predictor`.

The accuracy in `manifest.json` was measured before enrolment.

This folder holds no photo. `support.npz` holds stored features: the mean embedding of each class's photos. For a class
of few photos, that can reveal roughly what they show.
"""


def complete_bundle(folder: Path, runner: Runner, support: Support, manifest: dict[str, Any], readme: str) -> None:
    """Adds all else to a folder that holds the model files."""
    classes = manifest["classes"]
    (folder / LABELS).write_bytes("".join(f"{name}\n" for name in classes).encode())
    (folder / ARCHIVE).write_bytes(runtime_archive())
    (folder / "README.md").write_text(readme, "utf-8")
    write_references(folder, runner, Preprocessing(**manifest["preprocessing"]), classes)
    manifest = {**manifest, "format": BUNDLE_FORMAT, "support": support.save(folder)}
    if manifest.get("app"):
        write_app_data(folder, runner, manifest)
    write_json(folder / MANIFEST, {**manifest, "files": hash_files(folder)})


def save_enrolled(source: Bundle, runner: Runner, support: Support, classes: list[str], out: Path) -> None:
    """`out` must be claimed."""
    with staged(out, MANIFEST) as folder:
        kept = (*source.model_files, *source.head_files, *source.app_sources)
        copy_files({name: source.file(name) for name in kept}, folder)
        readme = _ENROLLED_README.format(classes=len(classes), target=source.target, precision=source.precision)
        manifest = {**source.manifest, "classes": classes, "seen_classes": source.seen_classes}
        complete_bundle(folder, runner, support, manifest, readme)
