from argparse import Namespace

from filelock import FileLock, Timeout

from forecast_core.errors import RollcastError
from forecast_core.folders import require_free_or_ours
from forecast_core.manifest import MANIFEST_FILE
from model_training.checkpoint import RUN_FILE, Checkpoint
from model_training.evaluation import score
from model_training.finetuning import finetune
from model_training.report.tables import as_strings, score_table
from onnx_export.export import export
from rollcast.file_input import load_for, require_same_step
from rollcast.run_folder import remove_report
from rollcast.terminal import aligned


def run(args: Namespace) -> None:
    require_free_or_ours(args.out, RUN_FILE, "run")
    if args.publish:
        require_free_or_ours(args.publish, MANIFEST_FILE, "bundle")
    out = args.out.resolve()
    try:
        with FileLock(out.with_name(f".{out.name}.lock"), blocking=False):
            _update(args)
    except Timeout:
        raise RollcastError(f"another `rollcast finetune` is writing {args.out}: let it finish") from None


def _update(args: Namespace) -> None:
    current = Checkpoint.load(args.run)
    reading = load_for(args, current.spec, current.file_options)
    require_same_step(reading, current.file_options)
    comparison = finetune(current, reading.table)
    backtests = {"current": comparison.current, "candidate": comparison.candidate}
    print(aligned(as_strings(score_table({name: score(one, one.part.end) for name, one in backtests.items()}))))
    if comparison.gain <= 0:
        print("The candidate is no better on the newest data, so nothing was written.")
        return
    # Export comes first: a candidate that it refuses must not replace the run either.
    if args.publish:
        print(f"Published version {export(comparison.checkpoint, args.publish).version} to {args.publish}")
    comparison.checkpoint.save(args.out)
    remove_report(args.out)
    print(f"The candidate's error is {comparison.gain:.1%} lower on the newest data: saved it to {args.out}")
