from argparse import Namespace

from rollcast.file_input import file_options
from rollcast.inspection import inspect_file


def run(args: Namespace) -> None:
    print(inspect_file(args.file, file_options(args), args.json))
