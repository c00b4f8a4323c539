"""`rollcast tune`: searches settings within a time budget, and then trains with the best."""

from argparse import Namespace

from rollcast.cli.run_folder import SCRATCH, TRIALS_FILE, read_job, train_into
from rollcast.cli.terminal import aligned
from rollcast_core.bundle.folders import write_atomically
from rollcast_training.fit.tuning import TRIALS, ConfigOverrides, tune
from rollcast_training.report.tables import Rows, as_strings, cell_text


def run(args: Namespace) -> None:
    parsed, config = read_job(args)
    best, trials = tune(parsed.table, parsed.options, config, args.out / SCRATCH)
    rows: Rows = [["stage", "validation error", "µs/window", "settings"]]
    for trial in trials:
        error = "over the cap" if trial.error is None else trial.error
        rows.append([trial.stage, error, trial.micros_per_window, _listed(trial.changes) or "as given"])
    print(aligned(as_strings(rows)), end="\n\n", flush=True)
    train_into(args.out, args.file, parsed, best)
    write_atomically(args.out / TRIALS_FILE, TRIALS.dump_json(trials, indent=2))


def _listed(changes: ConfigOverrides) -> str:
    return ", ".join(
        _listed(value) if isinstance(value, dict) else f"{name} {cell_text(value)}" for name, value in changes.items()
    )
