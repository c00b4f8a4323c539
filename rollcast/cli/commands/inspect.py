"""`rollcast inspect`: shows how a file is read."""

from argparse import Namespace

from rollcast.cli.file_input import file_options
from rollcast.cli.inspection import inspect_file


def run(args: Namespace) -> None:
    print(inspect_file(args.file, file_options(args), args.json))
