"""Writes the reference pages that the code already knows. Run it with `make docs`."""

import ast
import inspect
import re
import textwrap
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args

import typer

import edgekit
from edgekit.cli.commands import app

_ROOT = Path(__file__).parents[1]
_NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"
_METHODS = ("predict_one", "predict", "stream", "run", "enroll", "save")
_KEY_FILES = {
    "The keys of a recipe": "recipes/default.yaml",
    "The keys of few-shot recipes": "recipes/defaults/few-shot.yaml",
    "The keys of a profile": "calibration/cpu.yaml",
}


def commands() -> list[str]:
    parts = [
        "# Commands",
        "Results go to standard output, and progress goes to standard error. "
        "A mistake gets one message and the exit status 2.",
    ]
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments = [_argument(each) for each in command.params if each.param_type_name == "argument"]
        rows = [[f"`{_spelled(each)}`", _meaning(each)] for each in command.params if _meaning(each)]
        usage = " ".join(["edgekit", name, *arguments, "[OPTIONS]"])
        parts += [f"## {name}", command.help, f"```\n{usage}\n```", _table(["Argument or option", "Meaning"], rows)]
    return parts


def python() -> list[str]:
    parts = [
        "# The Python API",
        "Each command is a function of the same name in `edgekit`. It returns a dataclass with the fields that "
        "`--json` prints. A mistake raises `edgekit.EdgekitError`. For a full disk or a missing permission, that "
        'error is also an `OSError`. To silence progress, call `logging.getLogger("edgekit").setLevel("ERROR")`.',
        "## Predictor",
        _described(edgekit.Predictor.__init__, "Predictor", edgekit.Predictor),
        "Its attribute `classes` lists the class names.",
    ]
    for name in _METHODS:
        parts += [f"### Predictor.{name}", _described(getattr(edgekit.Predictor, name), name)]
    parts += ["### Prediction", _fields(edgekit.Prediction)]
    for name in (name for name in edgekit.__all__ if name.isalpha() and name.islower()):
        function = inspect.unwrap(getattr(edgekit, name))
        returned = function.__annotations__["return"]
        results = [kind for kind in (returned, *get_args(returned)) if is_dataclass(kind)]
        parts += [f"## {name}", _described(function, f"edgekit.{name}")]
        parts += [_fields(kind) for kind in results if kind is not edgekit.Prediction]
    return parts


def recipes() -> list[str]:
    parts = [
        "# Recipes and profiles",
        "A recipe holds the settings of `distill`, and a profile describes a kind of device to `export`. "
        "[Training](training.md#recipes) explains how to write a recipe of your own.",
    ]
    for kind in ("recipe", "profile"):
        rows = [[f"`{each.name}`", each.description] for each in edgekit.recipes() if each.kind == kind]
        parts.append(_table([f"`--{kind}`", "What it is"], rows))
    for title, file in _KEY_FILES.items():
        parts += [f"## {title}", f"```yaml\n{(_ROOT / file).read_text()}```"]
    return parts


def pages() -> dict[Path, str]:
    writers = (commands, python, recipes)
    return {_ROOT / f"docs/reference/{each.__name__}.md": "\n\n".join([_NOTICE, *each()]) + "\n" for each in writers}


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _argument(parameter: Any) -> str:
    return _spelled(parameter) if parameter.required else f"[{_spelled(parameter)}]"


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    return f"{parameter.opts[0]} {parameter.metavar or ''}".strip()


def _meaning(parameter: Any) -> str:
    has_default = parameter.default is not None and parameter.default is not False
    return f"{parameter.help or ''} {f'[default: {parameter.default}]' if has_default else ''}".strip()


def _definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _described(function: Any, name: str, documented: Any = None) -> str:
    source = textwrap.dedent(inspect.getsource(function)).splitlines()
    definition = _definition(function)
    header = "\n".join(source[definition.lineno - 1 : definition.body[0].lineno - 1])
    signature = re.sub(r"self,\s+", "", header.replace(f"def {definition.name}", name)).removesuffix(":")
    signature = signature.removesuffix(" -> None")
    return f"```\n{signature}\n```\n\n{inspect.getdoc(documented or function) or ''}".strip()


def _fields(result: Any) -> str:
    """As the source has them, with their comments."""
    lines = []
    for kind in reversed([kind for kind in result.__mro__ if is_dataclass(kind)]):
        source = textwrap.dedent(inspect.getsource(kind)).splitlines()
        lines += [source[node.lineno - 1] for node in _definition(kind).body if isinstance(node, ast.AnnAssign)]
    return "\n".join(["```", f"class {result.__name__}:", *lines, "```"])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
