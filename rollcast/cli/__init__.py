"""The `rollcast` command. Imports nothing heavy, so that `--help` is quick."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from rollcast.cli.arguments import build_parser
from rollcast_core.errors import RollcastError

# The modules that an install may lack, under the step that brings them.
_REMEDIES = {
    "use the train image or, in a checkout, run pip install .": (
        "chardet fastexcel httpx matplotlib pandas polars tqdm"
    ),
    "use the train image or, in a checkout, run pip install '.[train]'": (
        "filelock jinja2 onnx onnxscript optuna pywt safetensors tomli_w torch xlsxwriter"
    ),
    "in a checkout, run pip install '.[zero-shot]'": "chronos transformers",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit code: 0 for success, and 2 after printing an error that the user can mend.

    Args:
        argv: The arguments after `rollcast`. The default is those of the process.

    Raises:
        SystemExit: After `--help`, or if the arguments cannot be parsed.

    Example:
        main(["forecast", "sales.csv", "--out", "forecast.csv"])
    """
    args = build_parser().parse_args(argv)
    # Or torch's threads spin while they wait, and beside one busy process training gets 100 times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    logging.basicConfig(format="%(message)s")
    for package in ("rollcast_core", "rollcast_training", "rollcast_export", "rollcast", "rollcast_service"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        importlib.import_module(f"rollcast.cli.commands.{args.command}").run(args)
        sys.stdout.flush()
    except ModuleNotFoundError as error:
        for remedy, modules in _REMEDIES.items():
            if error.name in modules.split():
                return _fail(f"`rollcast {args.command}` needs {error.name}, which is not installed: {remedy}")
        raise
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes into it again
        return 141
    except (RollcastError, OSError) as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"rollcast: {message}", file=sys.stderr)
    return 2
