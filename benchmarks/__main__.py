from pathlib import Path
from typing import Annotated

import typer

from benchmarks import deployment, field
from benchmarks.commands import commands_table
from benchmarks.compare import ROWS, TIERS, Comparison, with_few_photos
from benchmarks.epanet import ROWS as EPANET_ROWS
from benchmarks.epanet import coarse_groups, epanet_table
from benchmarks.episodic import PEER, Ablation, speed_table
from benchmarks.episodic import ROWS as EPISODIC_ROWS
from benchmarks.gpu import gpu_table
from benchmarks.growth import Growth
from benchmarks.labelling import labelling_table
from benchmarks.masks import mask_overlap
from benchmarks.multilabel import multilabel_table
from benchmarks.quantization import STUDENTS, quantization_table
from benchmarks.records import markdown
from benchmarks.scale import CASES, scale_table
from edgekit.settings.loading import parse_assignments

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
Data = Annotated[list[Path], typer.Argument(help="Data folders, each with train/ and test/.")]
Folder = Annotated[Path, typer.Argument(help="A data folder with train/ and test/.")]
Only = Annotated[list[str] | None, typer.Option(help="Rows to run; by default all.")]
Set = Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for every row's recipe.")]
Work = Annotated[Path, typer.Option(help="Keeps runs and results, so that the command can be resumed.")]


@app.command()
def compare(
    data: Folder,
    work: Work = Path("runs/benchmarks"),
    only: Annotated[list[str] | None, typer.Option(help=f"Rows to run, of {', '.join(ROWS)}; by default all.")] = None,
    seeds: Annotated[int, typer.Option(min=0, max=10)] = 3,
    shots: Annotated[int, typer.Option(help="Train on so many photos of each class; 0 is all.")] = 0,
    export: Annotated[bool, typer.Option(help="Also export the tiers, and test the file that ships.")] = True,
    latency: Annotated[
        bool, typer.Option(help="Also time the results of fine-tune and the tiers. Needs Linux.")
    ] = True,
) -> None:
    """Time and accuracy of edgekit and of timm's training, on a GPU if there is one; then the results' latency."""
    if unknown := set(only or []) - set(ROWS):
        raise typer.BadParameter(f"There is no row {unknown.pop()}.")
    comparison = Comparison(with_few_photos(data, work, shots) if shots else data, work, export)
    comparison.measure(only or ROWS, seeds)
    print(comparison.table())
    stock = comparison.folder("fine-tune") / "student.pt"
    bundles = {tier: bundle for tier in TIERS if (bundle := comparison.folder(tier) / "bundle").exists()}
    if latency and stock.exists() and bundles:
        from benchmarks.latency import latency_table, tier_milliseconds

        times = tier_milliseconds(stock, bundles, comparison.data)
        rows = [[name, f"{ms:.2f}", f"{ms / times['fine-tune']:.2f}x"] for name, ms in times.items()]
        print(
            markdown(["Model", "ms", "Over the stock student's"], rows), f"Plot: {comparison.plot(times)}", sep="\n\n"
        )
        if "fast" in bundles:
            print(latency_table(stock, comparison.folder("fast") / "run", comparison.data))


@app.command()
def commands(
    data: Annotated[Path, typer.Argument(help="Class folders.")],
    others: Annotated[Path, typer.Argument(help="Folders of a few other classes, to label and to enroll.")],
    work: Work = Path("runs/benchmarks"),
    recipe: str = "fast",
    only: Annotated[list[str] | None, typer.Option(help="Commands to time; by default all.")] = None,
) -> None:
    """The seconds of each command, through the command line and through Python."""
    print(commands_table(data, others, work, recipe, only or []))


@app.command()
def quantization(
    data: Data,
    work: Work = Path("runs/benchmarks"),
    student: Annotated[list[str] | None, typer.Option(help="timm names; by default the four in the docs.")] = None,
    epochs: int = 4,
    size: int = 128,
) -> None:
    """Forced INT8 beside ONNX Runtime's and NNCF's own quantizers."""
    print(quantization_table(data, work, student or STUDENTS, epochs, size))


@app.command()
def episodic(
    data: Annotated[Path, typer.Argument(help="A folder with base/, val/ and novel/.")],
    work: Work = Path("runs/benchmarks"),
    episodes: int = 4000,
    pretrained: bool = False,
    seeds: int = 3,
    only: Only = None,
    assignments: Set = None,
) -> None:
    """ProtoNet beside easyfsl's, and RSaD and FFSNet with and without their parts."""
    ablation = Ablation(data, work, episodes, pretrained, parse_assignments(assignments or []))
    print(ablation.table(only or [*([] if pretrained else [PEER]), *EPISODIC_ROWS], seeds))


@app.command()
def episode_speed(
    data: Annotated[Path, typer.Argument(help="A folder with base/, val/ and novel/.")],
    work: Work = Path("runs/benchmarks"),
    episodes: int = 100,
) -> None:
    """The time of a Conv4 episode: easyfsl's, ours, and RSaD's with one branch and with two."""
    print(speed_table(data, work, episodes))


@app.command()
def epanet(
    data: Folder,
    work: Work = Path("runs/benchmarks"),
    coarse: Annotated[bool, typer.Option(help="Merge grocery's products into its 11 largest groups.")] = False,
    seeds: int = 3,
    only: Only = None,
    assignments: Set = None,
) -> None:
    """The student alone, with PAM, with SAD and with KL."""
    data = coarse_groups(data, work) if coarse else data
    print(epanet_table(data, work, only or EPANET_ROWS, seeds, parse_assignments(assignments or [])))


@app.command()
def masks(data: Annotated[Path, typer.Argument(help="A folder with photos/ and trimaps/.")]) -> None:
    """How well the default foreground masks match Oxford-IIIT Pet trimaps."""
    print(mask_overlap(data))


@app.command()
def fewshot(
    data: Folder, work: Work = Path("runs/benchmarks"), recipe: str = "fewshot", assignments: Set = None
) -> None:
    """A few-shot recipe's INT8 bundle, on classes that it never saw."""
    print(deployment.fewshot_table(data, work, recipe, parse_assignments(assignments or [])))


@app.command()
def growth(
    data: Folder,
    foreign: Annotated[list[Path] | None, typer.Argument(help="Folders with photos of other things.")] = None,
    work: Work = Path("runs/benchmarks"),
    tier: str = "default",
    precision: str = "auto",
    only: Annotated[list[str] | None, typer.Option(help="Of unknown, enroll and from; by default all.")] = None,
) -> None:
    """A model without every fifth class meets those: as unknown, by enrolment, and by --from. Needs Unix."""
    model = Growth(data, work, tier, precision)
    tables = {
        "unknown": lambda: model.unknown_table(foreign or []),
        "enroll": model.enrolment_table,
        "from": model.continuing_table,
    }
    print(*(tables[name]() for name in only or tables), sep="\n\n")


@app.command()
def gpu(data: Folder, work: Work = Path("runs/benchmarks/gpu")) -> None:
    """On an NVIDIA GPU: the driver's calls, an epoch of each method, TensorRT, and the speed beside timm."""
    print(gpu_table(data, work))


@app.command()
def labelling(data: Folder) -> None:
    """Labelling the least sure photos first, against labelling random ones."""
    print(labelling_table(data))


@app.command()
def multilabel(data: Folder, work: Work = Path("runs/benchmarks"), mosaics: int = 660, epochs: int = 20) -> None:
    """Mosaics of four photos each, beside a timm fine-tune with binary cross-entropy."""
    print(multilabel_table(data, work, mosaics, epochs))


@app.command()
def scale(photos: Folder, work: Work = Path("runs/benchmarks")) -> None:
    """Time and memory of check, one epoch and predict, up to 100,000 photos and 1,000 classes. Needs Linux."""
    print(scale_table(photos, work, CASES))


@app.command()
def resize(bundle: Path, data: Folder) -> None:
    """A bundle's accuracy with Pillow's resize, and with a phone's that does not antialias."""
    print(field.resize_table(bundle, data))


if __name__ == "__main__":
    app()
