"""`rollcast train`: trains a model on a file, and writes the run with its report."""

from argparse import Namespace

from rollcast.cli.run_folder import read_job, train_into


def run(args: Namespace) -> None:
    train_into(args.out, args.file, *read_job(args))
