"""Writing a bundle around its model files, at export or after enrolment."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgekit.runtime.bundle.app_data import write_app_data
from edgekit.runtime.bundle.archive import ARCHIVE, runtime_archive
from edgekit.runtime.bundle.manifest import Manifest
from edgekit.runtime.bundle.reading import LABELS, Bundle
from edgekit.runtime.bundle.references import write_references
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.support import Support
from edgekit.runtime.storage.documents import MANIFEST, copy_files
from edgekit.runtime.storage.staging import staged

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
of few photos, that can reveal roughly what they show. It also holds how validation photos vary, taken over all classes.
"""


def complete_bundle(folder: Path, runner: Runner, support: Support | None, manifest: Manifest, readme: str) -> None:
    """Adds all else to a folder that holds the model files."""
    (folder / LABELS).write_bytes("".join(f"{name}\n" for name in manifest.classes).encode())
    (folder / ARCHIVE).write_bytes(runtime_archive())
    (folder / "README.md").write_text(readme, "utf-8")
    write_references(folder, runner, manifest.preprocessing, manifest.classes)
    if support:
        support.save(folder)
    if support and manifest.app:
        write_app_data(folder, folder / manifest.app.data, runner, manifest, support.settings)
    manifest.write(folder)


def save_enrolled(source: Bundle, runner: Runner, support: Support, classes: list[str], out: Path) -> None:
    """`out` must be claimed."""
    thresholds = source.manifest.thresholds if support.settings.trained else {}
    manifest = replace(source.manifest, classes=classes, support=support.settings, thresholds=thresholds)
    kept = (*manifest.model_files, *manifest.head_files, *(manifest.app.sources if manifest.app else ()))
    readme = _ENROLLED_README.format(classes=len(classes), target=manifest.target, precision=manifest.precision)
    with staged(out, MANIFEST) as folder:
        copy_files({name: source.file(name) for name in kept}, folder)
        complete_bundle(folder, runner, support, manifest, readme)
