"""The commands. Each imports its workflow only when it runs, which keeps `--help` instant."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import typer
from typer import Argument, Option

import edgekit
from edgekit.cli import printing
from edgekit.exporting.targets import TARGETS
from edgekit.runtime.cli import text

_STARTED = monotonic()
_DATA = "Class folders, a table of labels, a zip archive, Parquet files, or boxes."
_MODELS = "A name of timm, torchvision or transformers, a checkpoint, an ONNX file, or a run."
_TARGETS = "|".join(TARGETS)

app = typer.Typer(
    help="Photos in, a small distilled classifier out, checked on the file that ships.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, Option("--force", help="Replace what edgekit wrote in the output folder.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A run or a bundle.")]
Threads = Annotated[int, Option(min=0, metavar="N", help="CPU threads; 0 uses all cores.")]
LabelColumn = Annotated[
    str | None,
    Option(metavar="NAME|folder", help="The table's column of labels, or the folders whatever lies beside them."),
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe key.")]
Accelerator = Annotated[
    str | None, Option(metavar="NAME", help="A device of OpenVINO or a provider of ONNX Runtime: GPU, NPU, CUDA.")
]
Device = Annotated[str | None, Option(metavar="ssh://USER@HOST", help="A Linux board to run on.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(edgekit.__version__)
        raise typer.Exit


def _on(device: str | None) -> list[str]:
    return ["--device", device] if device else []


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: ./edgekit-demo]")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Run the whole job on a built-in sample."""
    result = edgekit.demo(out, force=force)
    text.show(result, printing.demo, json)
    printing.name_next("distill", "YOUR_PHOTOS")


@app.command()
def check(
    data: Annotated[Path, Argument(metavar="DATA", help=_DATA)],
    recipe: Annotated[str | None, Option(metavar="NAME|FILE", help="The recipe that will train on it.")] = None,
    label_column: LabelColumn = None,
    assignments: Settings = None,
    json: Json = False,
) -> None:
    """Show what the data holds, and what is wrong with it. Fails where distill would."""
    from edgekit.settings.loading import parse_assignments

    result = edgekit.check(
        data, recipe=recipe, label_column=label_column, overrides=parse_assignments(assignments or [])
    )
    text.show(result, printing.check, json)
    options = [] if result.recipe == "default" else ["--recipe", result.recipe]
    options += ["--label-column", label_column] if label_column else []
    printing.name_next("distill", data, *options, *(f"--set={assignment}" for assignment in assignments or []))


@app.command()
def distill(
    data: Annotated[Path | None, Argument(help=f"{_DATA} [default: the recipe's, then ./data]")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="[default: under ./runs]")] = None,
    from_run: Annotated[Path | None, Option("--from", metavar="RUN", help="Continue this run on changed data.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="fast, default, accurate; see `edgekit recipes`.")
    ] = None,
    teacher: Annotated[str | None, Option(metavar="MODEL", help=f"{_MODELS} Or none.")] = None,
    student: Annotated[str | None, Option(metavar="MODEL", help=_MODELS)] = None,
    size: Annotated[str | None, Option(metavar="PX|WxH", help="The student's input, such as 224 or 384x128.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The student's epochs.")] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="A time budget. Without --recipe, it chooses the student.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For the split and for training.")] = None,
    unlabeled: Annotated[Path | None, Option(metavar="FOLDER", help="More photos, for the teacher to label.")] = None,
    label_column: LabelColumn = None,
    latency: Annotated[str | None, Option(metavar="TIME", help="Such as 2ms. Timings then choose the student.")] = None,
    target: Annotated[str | None, Option(metavar=_TARGETS, help="What --latency is measured with.")] = None,
    device: Device = None,
    assignments: Settings = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Train a teacher on your photos, and distill a small student."""
    from edgekit import distributed
    from edgekit.settings.loading import parse_assignments

    overrides = parse_assignments(assignments or [])
    result = edgekit.distill(
        data,
        out=out,
        from_run=from_run,
        recipe=recipe,
        teacher=teacher,
        student=student,
        size=size,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        unlabeled=unlabeled,
        label_column=label_column,
        latency=latency,
        target=target,
        device=device,
        overrides=overrides,
        force=force,
        started=_STARTED,
    )
    if not distributed.is_secondary_process():
        text.show(result, printing.distill, json)
        after = ("compare", from_run, result.run, data or "data") if from_run else ()
        printing.name_next(*after or ("export", result.run, "--target", target or "onnx", *_on(device)))


@app.command()
def teach(
    data: Annotated[Path, Argument(metavar="DATA", help=_DATA)],
    out: Annotated[Path | None, Option(metavar="RUN", help="[default: under ./runs]")] = None,
    teacher: Annotated[str | None, Option(metavar="MODEL", help=f"{_MODELS} [default: DINOv2-S]")] = None,
    size: Annotated[str | None, Option(metavar="PX|WxH", help="The teacher's input.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The teacher's epochs.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="A time budget.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For the split and for training.")] = None,
    unlabeled: Annotated[Path | None, Option(metavar="FOLDER", help="More photos, without labels.")] = None,
    label_column: LabelColumn = None,
    assignments: Settings = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Train the teacher alone, into a run that predicts, exports, and teaches many students."""
    from edgekit import distributed
    from edgekit.settings.loading import parse_assignments

    result = edgekit.teach(
        data,
        out=out,
        teacher=teacher,
        size=size,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        unlabeled=unlabeled,
        label_column=label_column,
        overrides=parse_assignments(assignments or []),
        force=force,
    )
    if not distributed.is_secondary_process():
        text.show(result, printing.teach, json)
        printing.name_next("distill", data, "--teacher", result.run)


@app.command()
def label(
    data: Annotated[Path, Argument(metavar="DATA", help="The labels so far: class folders, or a table.")],
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A folder with unlabelled photos.")],
    out: Annotated[Path, Option(metavar="TABLE", help="The CSV file to write.")],
    count: Annotated[int | None, Option(metavar="N", help="List only the N least sure photos.")] = None,
    teacher: Annotated[str | None, Option(metavar="MODEL", help=f"{_MODELS} [default: DINOv2-S]")] = None,
    label_column: LabelColumn = None,
    assignments: Settings = None,
    force: Annotated[bool, Option("--force", help="Replace that table.")] = False,
    json: Json = False,
) -> None:
    """Suggest labels for new photos, least sure first, as a table to correct."""
    from edgekit.settings.loading import parse_assignments

    overrides = parse_assignments(assignments or [])
    result = edgekit.label(
        data, photos, out=out, count=count, teacher=teacher, label_column=label_column, overrides=overrides, force=force
    )
    text.show(result, printing.label, json)
    printing.name_next("distill", out)


@app.command()
def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="A run or a bundle.")],
    new: Annotated[Path, Argument(metavar="NEW", help="A run or a bundle.")],
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled photos, or a folder with test/ or val/.")],
    label_column: LabelColumn = None,
    threads: Threads = 0,
    json: Json = False,
) -> None:
    """Show what changed between two models. Exits with 1 on a significant regression."""
    from edgekit.runtime.storage.documents import is_run

    result = edgekit.compare(old, new, data, label_column=label_column, threads=threads)
    text.show(result, printing.comparison, json)
    if result.regressed:
        raise typer.Exit(1)
    printing.name_next(*(("export", new, "--target", "onnx") if is_run(new) else ("verify", new)))


@app.command()
def export(
    run: Annotated[
        Path | None,
        Argument(help="A run or, with --data, a model trained elsewhere. [default: the newest under ./runs]"),
    ] = None,
    target: Annotated[str | None, Option(metavar=_TARGETS, help="What will run the model.")] = None,
    platform: Annotated[str | None, Option("--app", metavar="android|ios|web", help="Add a library for apps.")] = None,
    out: Annotated[Path | None, Option(metavar="BUNDLE", help="[default: under ./bundles]")] = None,
    profile: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The kind of device; see `edgekit recipes`.")
    ] = None,
    precision: Annotated[
        str, Option(metavar="auto|fp32|fp16|int8", help="auto ships the best within the limit.")
    ] = "auto",
    plain: Annotated[
        bool, Option("--plain", help="One output, for DeepStream, OpenCV, MediaPipe and programs of your own.")
    ] = False,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="The most accuracy to give up. [default: 0.5; for NPUs, 1]")
    ] = None,
    recall: Annotated[
        list[str] | None, Option(metavar="CLASS=PERCENT", help="Fit a threshold that finds so much of a class.")
    ] = None,
    unknown_rate: Annotated[float, Option(metavar="PERCENT", help="Of genuine photos, flagged as unknown.")] = 5,
    calibration: Annotated[Path | None, Option(metavar="FOLDER", help="Unlabelled photos from the field.")] = None,
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="The photos of a model trained elsewhere.")
    ] = None,
    architecture: Annotated[str | None, Option(metavar="NAME", help="A checkpoint's architecture.")] = None,
    size: Annotated[str | None, Option(metavar="PX|WxH", help="That model's input size.")] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="What it subtracts from each colour.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="What it then divides by.")] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B|FILE", help="Its classes in the order of its outputs, or a file of lines.")
    ] = None,
    label_column: LabelColumn = None,
    device: Device = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Convert and quantize a run, and measure the written file."""
    from edgekit.exporting.precision import TooInaccurate

    try:
        result = edgekit.export(
            run,
            target=target,
            app=platform,
            out=out,
            profile=profile,
            precision=precision,
            plain=plain,
            max_drop=max_drop,
            recall=recall,
            unknown_rate=unknown_rate,
            calibration=calibration,
            data=data,
            architecture=architecture,
            size=size,
            mean=mean,
            std=std,
            classes=classes,
            label_column=label_column,
            device=device,
            force=force,
        )
    except TooInaccurate as refusal:
        printing.note(printing.candidates(refusal.candidates))
        raise
    text.show(result, printing.export, json)
    if result.verified_with:
        printing.name_next("bench", result.bundle, *_on(device))
    else:
        board = TARGETS[result.target].example_board
        printing.name_next("verify", result.bundle, *_on(board and f"ssh://USER@{board}"))


@app.command()
def predict(
    model: Model,
    photos: Annotated[list[str], Argument(metavar="PHOTO_OR_FOLDER...", help="Folders are walked. Videos work too.")],
    top: Annotated[int | None, Option(metavar="K", help="Also list the K likeliest classes.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the answers as a table.")] = None,
    force: Annotated[bool, Option("--force", help="Replace that table.")] = False,
    explain: Annotated[bool, Option("--explain", help="With a run, save a heat map of each answer.")] = False,
    out: Annotated[Path, Option(metavar="FOLDER", help="For the heat maps.")] = Path("explanations"),
    threads: Threads = 0,
    accelerator: Accelerator = None,
    json: Json = False,
) -> None:
    """Label photos. Exits with 2 if one could not be read."""
    from edgekit.workflows.predict import stream

    answers = stream(
        model,
        photos,
        threads=threads,
        accelerator=accelerator,
        explain=out if explain else None,
        top=top,
        csv=csv,
        force=force,
    )
    status = text.show_predictions(answers, json)
    printing.name_next("eval", model, "LABELLED_PHOTOS")
    raise typer.Exit(status)


@app.command("eval")
def evaluate(
    model: Model,
    data: Annotated[Path, Argument(metavar="DATA", help="Class folders, or a folder with test/ or val/.")],
    way: Annotated[int | None, Option(metavar="N", help="Few-shot episodes of N unseen classes.")] = None,
    shot: Annotated[int | None, Option(metavar="K", help="With K labelled photos of each.")] = None,
    episodes: Annotated[int, Option(metavar="N", help="How many episodes.")] = 600,
    seed: Annotated[int, Option(metavar="N", help="For drawing the episodes.")] = 0,
    label_column: LabelColumn = None,
    threads: Threads = 0,
    json: Json = False,
) -> None:
    """Measure accuracy on labelled photos."""
    from edgekit.runtime.storage.documents import is_run

    result = edgekit.eval(
        model, data, way=way, shot=shot, episodes=episodes, seed=seed, label_column=label_column, threads=threads
    )
    text.show(result, printing.evaluation, json)
    printing.name_next(*(("export", model, "--target", "onnx") if is_run(model) else ("bench", model)))


@app.command()
def bench(
    bundles: Annotated[list[Path], Argument(metavar="BUNDLE...", help="Bare .onnx files work too.")],
    threads: Threads = 1,
    batch: Annotated[int, Option(metavar="N", help="Photos in each call.")] = 1,
    seconds: Annotated[float, Option(metavar="S", help="How long to time each bundle.")] = 2.0,
    photo: Annotated[Path | None, Option(metavar="FILE", help="Your own photo, for the photo-to-label time.")] = None,
    accelerator: Accelerator = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Measure latency, throughput, load time, memory and power."""
    results = edgekit.bench(
        *bundles, threads=threads, batch=batch, seconds=seconds, photo=photo, device=device, accelerator=accelerator
    )
    text.show(results, text.bench, json)
    if bundles[0].is_dir():
        printing.name_next("verify", bundles[0], *_on(device))
    else:
        printing.name_next("export", bundles[0], "--data", "YOUR_PHOTOS", "--target", "onnx")


@app.command()
def verify(
    bundle: Annotated[Path, Argument(metavar="BUNDLE")],
    data: Annotated[Path | None, Option(metavar="FOLDER", help="Also compare on these photos.")] = None,
    accelerator: Accelerator = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Check that a bundle answers here as it did at export. Exits with 1 if not."""
    result = edgekit.verify(bundle, data=data, device=device, accelerator=accelerator)
    text.show(result, text.verification, json)
    if not result.passed:
        printing.name_next("export", "--target", "TARGET", "--precision", "fp32")
        raise typer.Exit(1)
    printing.name_next("predict", bundle, "PHOTO_OR_FOLDER")


@app.command()
def build(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A trt bundle.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: model.engine in the bundle]")] = None,
    device: Device = None,
    force: Annotated[bool, Option("--force", help="Replace that file.")] = False,
    json: Json = False,
) -> None:
    """Build the TensorRT engine now, and write it as a file that other programs load."""
    text.show(edgekit.build(bundle, out=out, device=device, force=force), text.building, json)
    printing.name_next("verify", bundle, *_on(device))


@app.command()
def enroll(
    bundle: Annotated[Path, Argument(metavar="BUNDLE")],
    data: Annotated[Path, Argument(metavar="DATA", help="A folder for each new class, with 1 to 5 photos.")],
    out: Annotated[Path, Option(metavar="BUNDLE", help="The bundle to write.")],
    replace: Annotated[bool, Option("--replace", help="Keep only the new classes.")] = False,
    max_loss: Annotated[float, Option(metavar="POINTS", help="The most that the trained classes may lose.")] = 2,
    label_column: LabelColumn = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Add classes from a few photos each, without training."""
    text.show(
        edgekit.enroll(
            bundle, data, out=out, replace=replace, max_loss=max_loss, label_column=label_column, force=force
        ),
        text.enrolment,
        json,
    )
    printing.name_next("predict", out, "PHOTO_OR_FOLDER")


@app.command()
def report(
    run: Annotated[Path | None, Argument(help="[default: the newest under ./runs]")] = None, json: Json = False
) -> None:
    """Write a run's report.html: what to ship, and what the model gets wrong."""
    result = edgekit.report(run)
    text.show(result, printing.report, json)
    printing.name_next("export", result.run, "--target", "onnx")


@app.command()
def recipes(json: Json = False) -> None:
    """List the recipes and calibration profiles."""
    text.show(edgekit.recipes(), printing.recipes, json)
    printing.name_next("distill", "YOUR_PHOTOS", "--recipe", "default")


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete what it holds.")] = False, json: Json = False) -> None:
    """Show or clear the cache of decoded photos and teachers' outputs."""
    text.show(edgekit.cache(clear), printing.cache, json)
    printing.name_next("distill", "YOUR_PHOTOS")


@app.command()
def doctor(json: Json = False) -> None:
    """Show what this machine can do."""
    text.show(edgekit.doctor(), printing.doctor, json)
    printing.name_next("demo")
