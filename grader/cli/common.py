"""Options that the subcommands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)
course_option = click.option(
    "--course", type=PATH, metavar="DIR", help="Use your own course instead of ours."
)
device_option = click.option(
    "--device", metavar="D", help="cpu or cuda. By default, a GPU if there is one."
)
