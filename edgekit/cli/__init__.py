"""The command line: parsing and printing only."""

from edgekit.cli.commands import app
from edgekit.runtime.errors import reported


def main() -> None:
    with reported():
        app(prog_name="edgekit")
