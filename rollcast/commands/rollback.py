from argparse import Namespace

from forecast_core.publishing import roll_back


def run(args: Namespace) -> None:
    print(f"{args.bundle} is at version {roll_back(args.bundle).version}: a running service follows within seconds")
