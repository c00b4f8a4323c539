"""`rollcast finetune`: updates a run on recent data, and keeps the result only if it is better."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from rollcast.cli.file_input import load_for, require_same_step
from rollcast.cli.run_folder import FINETUNE_FILE, read_config, remove_report, require_run_folder
from rollcast.cli.terminal import aligned
from rollcast_core.bundle.folders import write_atomically
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.bundle.manifest import MANIFEST_FILE
from rollcast_core.bundle.publishing import require_bundle_folder
from rollcast_core.errors import RollcastError
from rollcast_core.preprocess.windows import Predictor
from rollcast_core.spec import ModelSpec
from rollcast_core.table import SeriesTable
from rollcast_export.export import export
from rollcast_training.checkpoint import RUN_FILE, Checkpoint
from rollcast_training.evaluation.scores import score
from rollcast_training.fit.finetuning import finetune
from rollcast_training.report.tables import as_strings, score_table

LOCK_FILE = ".finetune.lock"


def run(args: Namespace) -> None:
    require_run_folder(args.out)
    if args.publish:
        require_bundle_folder(args.publish)
    out = args.out.resolve()
    # Inside the run if there is one: it may be a volume, under a folder that cannot be written.
    lock = out / LOCK_FILE if (out / RUN_FILE).exists() else out.with_name(f".{out.name}{LOCK_FILE}")
    try:
        with FileLock(lock, blocking=False):
            _update(args)
    except Timeout:
        raise RollcastError(f"another `rollcast finetune` is writing {args.out}: let it finish") from None


def _update(args: Namespace) -> None:
    current, table = _read(args)
    published = _published(args.publish, current.spec) if args.publish else None
    comparison = finetune(current, table, published)
    backtests = comparison.references | {"candidate": comparison.candidate}
    scores = {name: score(backtest, backtest.part.end) for name, backtest in backtests.items()}
    print(aligned(as_strings(score_table(scores))))
    if not comparison.is_better:
        print("The candidate is no better on the newest data, so nothing was written.")
        return
    # Export comes first: a candidate that it refuses must not replace the run either.
    if args.publish:
        print(f"Published version {export(comparison.checkpoint, args.publish).version} to {args.publish}")
    comparison.checkpoint.save(args.out)
    if not args.out.samefile(args.run):
        remove_report(args.out)
    record = {"gain": comparison.gain} | {name: one.model_dump() for name, one in scores.items()}
    write_atomically(args.out / FINETUNE_FILE, orjson.dumps(record, option=orjson.OPT_INDENT_2))
    print(f"The candidate's error is {comparison.gain:.1%} lower on the newest data: saved it to {args.out}")


def _read(args: Namespace) -> tuple[Checkpoint, SeriesTable]:
    run, given = Checkpoint.load(args.run), read_config(args)
    # The run may have been trained on a GPU that this machine lacks.
    changes = {"device": given.device, "finetune": given.finetune.model_dump(exclude_unset=True)}
    run = replace(run, config=run.config.with_overrides(changes))
    parsed = load_for(args, run.spec, run.file_options)
    require_same_step(parsed, run.file_options, run.spec.step)
    if parsed.options.aggregate != run.file_options.aggregate:
        raise RollcastError("--aggregate is fixed by the model: leave it out, or train again")
    if (zone := parsed.options.timezone) and not run.file_options.timezone:
        options = run.file_options.model_copy(update={"timezone": zone})
        run = replace(run, spec=run.spec.replacing(zone=zone), file_options=options)
    return run, parsed.table


def _published(folder: Path, spec: ModelSpec) -> Predictor | None:
    if not (folder / MANIFEST_FILE).exists():
        return None
    forecaster = open_bundle(folder, "cpu", "fp32").forecaster
    if forecaster.spec.replacing(zone=spec.zone) != spec:
        raise RollcastError(
            f"{folder} holds another model than this run's, so the two cannot be compared: "
            "fine-tune the run that it was exported from, or `rollcast export` this run onto it first"
        )
    return forecaster.network
