"""`rollcast rollback`: switches a bundle back to the version that the last export replaced."""

from argparse import Namespace

from rollcast_core.bundle.publishing import roll_back


def run(args: Namespace) -> None:
    print(f"{args.bundle} is at version {roll_back(args.bundle).version}: a running service follows within seconds")
