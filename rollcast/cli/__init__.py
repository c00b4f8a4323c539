"""The `rollcast` command. Imports nothing heavy, so that `--help` is quick."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from rollcast.cli.arguments import build_parser
from rollcast_core.errors import RollcastError

_TO_TRAIN = "filelock jinja2 onnx onnxscript optuna pywt safetensors tomli_w torch xlsxwriter"
_EXTRAS = dict.fromkeys(_TO_TRAIN.split(), "train") | {"chronos": "zero-shot", "transformers": "zero-shot"}


def main(argv: Sequence[str] | None = None) -> int:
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
        if not (extra := _EXTRAS.get(error.name or "")):
            raise
        return _fail(f"`rollcast {args.command}` needs {error.name}: in a checkout, run pip install '.[{extra}]'")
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
