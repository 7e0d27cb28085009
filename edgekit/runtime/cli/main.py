"""The command line of runtime.pyz. Each command imports what it needs, so a missing library gets a message."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Callable

from edgekit.runtime.cli import text
from edgekit.runtime.errors import reported
from edgekit.runtime.logs import log


def main() -> None:
    parser = ArgumentParser(prog="python3 runtime.pyz", description="Runs the bundle that this file lies in.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, action: Callable[[Namespace], int]) -> ArgumentParser:
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        command.add_argument("--bundle", default=str(Path(sys.argv[0]).parent), help="another bundle's folder")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        return command

    predict = add("predict", _predict)
    predict.add_argument("photos", nargs="+", metavar="PHOTO_OR_FOLDER")
    predict.add_argument("--threads", type=int, default=0, help="CPU threads; 0 uses all cores")
    predict.add_argument("--top", type=int, metavar="K", help="also list the K likeliest classes")
    predict.add_argument("--csv", type=Path, metavar="FILE", help="also write the answers as a table")
    predict.add_argument("--force", action="store_true", help="replace that table")
    bench = add("bench", _bench)
    bench.add_argument("others", nargs="*", metavar="BUNDLE", help="more bundles, to compare with")
    bench.add_argument("--threads", type=int, default=1, help="CPU threads; 0 uses all cores")
    bench.add_argument("--batch", type=int, default=1, help="photos in each call")
    bench.add_argument("--seconds", type=float, default=2.0, help="how long to time each bundle")
    bench.add_argument("--photo", help="your own photo, for the photo-to-label time")
    verify = add("verify", _verify)
    verify.add_argument("--data", metavar="FOLDER", help="also compare on these photos")
    for command in (predict, bench, verify):
        command.add_argument("--accelerator", metavar="NAME", help="a device of OpenVINO or a provider of ONNX Runtime")
    build = add("build", _build)
    build.add_argument("--out", metavar="FILE", help="by default, model.engine in the bundle")
    build.add_argument("--force", action="store_true", help="replace that file")

    enroll = add("enroll", _enroll)
    enroll.add_argument("data", metavar="DATA", help="a folder for each new class, with 1 to 5 photos")
    enroll.add_argument("--out", required=True, metavar="BUNDLE")
    enroll.add_argument("--label-column", choices=["folder"], help="take the folders as classes, however they look")
    enroll.add_argument("--replace", action="store_true", help="keep only the new classes")
    enroll.add_argument(
        "--max-loss", type=float, default=2, metavar="POINTS", help="the most that trained classes lose"
    )
    enroll.add_argument("--force", action="store_true", help="replace what edgekit wrote in the output folder")

    arguments = parser.parse_args()
    with reported():
        sys.exit(arguments.action(arguments))


def _predict(arguments: Namespace) -> int:
    """Label photos, or the frames of videos."""
    from edgekit.runtime.answer_table import tabulated
    from edgekit.runtime.predicting import stream_predictions

    answers = stream_predictions(
        arguments.bundle, arguments.photos, arguments.threads, arguments.top, arguments.accelerator
    )
    if arguments.csv:
        answers = tabulated(answers, arguments.csv, arguments.force)
    return text.show_predictions(answers, arguments.json)


def _bench(arguments: Namespace) -> int:
    """Measure latency, throughput, memory and power."""
    from edgekit.runtime.measure.benchmark import bench_bundles

    bundles = [arguments.bundle, *arguments.others]
    results = bench_bundles(
        bundles, arguments.threads, arguments.batch, arguments.seconds, arguments.photo, arguments.accelerator
    )
    text.show(results, text.bench, arguments.json)
    return 0


def _build(arguments: Namespace) -> int:
    """Build the TensorRT engine now, and write it as a file that other programs load."""
    from edgekit.runtime.bundle.reading import Bundle
    from edgekit.runtime.engine_files import write_engine

    text.show(write_engine(Bundle(arguments.bundle), arguments.out, arguments.force), text.building, arguments.json)
    return 0


def _enroll(arguments: Namespace) -> int:
    """Add classes from a few photos each."""
    from edgekit.runtime.bundle.reading import Bundle
    from edgekit.runtime.enrolment import enroll_photos
    from edgekit.runtime.inputs.class_folders import read_classes, training_folder

    remarks: list[str] = []
    photos, out = (
        read_classes(training_folder(Path(arguments.data)), remarks, bool(arguments.label_column)),
        Path(arguments.out),
    )
    for remark in remarks:
        log.warning("%s", remark)
    result = enroll_photos(
        lambda: Bundle(arguments.bundle),
        photos,
        out,
        replace=arguments.replace,
        force=arguments.force,
        max_loss=arguments.max_loss,
    )
    text.show(result, text.enrolment, arguments.json)
    return 0


def _verify(arguments: Namespace) -> int:
    """Check that the bundle answers here as it did at export."""
    from edgekit.runtime.bundle.reading import Bundle
    from edgekit.runtime.measure.verification import verify_bundle

    result = verify_bundle(Bundle(arguments.bundle), arguments.data, arguments.accelerator)
    text.show(result, text.verification, arguments.json)
    return 0 if result.passed else 1
