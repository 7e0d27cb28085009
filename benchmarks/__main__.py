from pathlib import Path
from typing import Annotated

import typer

from benchmarks.main_job import main_job_table
from benchmarks.quantization import STUDENTS, quantization_table

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
Data = Annotated[list[Path], typer.Argument(help="Data folders, each with train/ and test/.")]
Work = Annotated[Path, typer.Option(help="Keeps runs and results, so that the command can be resumed.")]


@app.command()
def main_job(data: Data, work: Work = Path("runs/benchmarks")) -> None:
    """The default recipe from a cold cache, with and without its teacher, and its exports."""
    print(main_job_table(data, work))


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


app()
