"""`rollcast export`: turns a run or a pretrained model into a bundle of ONNX graphs."""

import gc
import re
from argparse import Namespace
from pathlib import Path

from rollcast.cli.terminal import aligned
from rollcast.demo import SAMPLE
from rollcast.readers import read_file
from rollcast_core.bundle.manifest import MEAN_LIMITS, Manifest, Parity
from rollcast_core.bundle.publishing import require_bundle_folder
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_export.export import export
from rollcast_training.checkpoint import Checkpoint

# Narrow, so that a misspelt run folder is never looked up on the internet.
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]*chronos[\w.-]*", re.IGNORECASE)


def run(args: Namespace) -> None:
    gc.set_threshold(100_000)  # tracing makes millions of objects, and keeps most
    require_bundle_folder(args.out)
    manifest = _export_pretrained(args) if _is_pretrained(args.source) else _export_run(args)
    if manifest.graphs:
        print(parity_table(manifest))
    else:
        print(f"This run is `{manifest.network}`, so the bundle holds no graph.")
    print(f"Exported version {manifest.version} to {args.out}")


def _is_pretrained(source: str) -> bool:
    folder = Path(source)
    return (folder / "config.json").is_file() if folder.exists() else bool(_HUB_NAME.fullmatch(source))


def _export_run(args: Namespace) -> Manifest:
    checkpoint = Checkpoint.load(Path(args.source))
    for option in ("feature", "known", "context", "horizon"):
        if getattr(args, option) is not None:
            raise RollcastError(f"--{option} is fixed by the run: leave it out, or train again")
    return export(checkpoint, args.out)


def _export_pretrained(args: Namespace) -> Manifest:
    from rollcast_export.pretrained import ZeroShotOptions, export_pretrained  # needs the zero-shot extra

    options = ZeroShotOptions(tuple(args.feature or ()), tuple(args.known or ()), args.context, args.horizon)
    return export_pretrained(args.source, options, read_file(SAMPLE, FileOptions(wide=True)).table, args.out)


def parity_table(manifest: Manifest) -> str:
    """Returns a text table of how each graph compared with PyTorch."""
    header = ("graph", "mean diff", "limit", "worst diff", "val. error", "µs/window", "result")
    rows = [
        (
            precision,
            _figure(parity.mean, ".1e"),
            f"{MEAN_LIMITS[precision]:.0e}",
            _figure(parity.worst, ".1e"),
            _figure(parity.error_change, "+.2%"),
            _figure(parity.micros_per_window, ".1f"),
            _result_text(parity),
        )
        for precision, parity in manifest.graphs.items()
    ]
    legend = (
        "Differences from PyTorch are in standard deviations of the series (for FP32, of larger numbers in a window "
        "that has them). Times are one CPU thread's, at batch 64, or 4 for Chronos-2."
    )
    return f"{aligned([header, *rows])}\n{legend}"


def _figure(number: float | None, layout: str) -> str:
    return "-" if number is None else format(number, layout)


def _result_text(parity: Parity) -> str:
    if parity.failure:
        return f"FAILED, never served: {parity.failure}"
    if parity.speedup is None:
        return "passed"
    if parity.speedup <= 1:
        return "passed, but no faster than FP32, which is served"
    return f"passed, {parity.speedup:.1f}x as fast as FP32"
