"""What the training commands share: their settings and file, and the folder they write."""

import contextlib
import filecmp
import hashlib
import shlex
import tomllib
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import orjson

from rollcast.cli.file_input import load
from rollcast.cli.options import checking, given
from rollcast.cli.terminal import aligned
from rollcast.readers import ParsedFile
from rollcast_core.bundle.folders import DRAFT_NAME, read_fields, remove_matching, require_own_folder, write_atomically
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_training.checkpoint import MODEL_FILE_NAME, RUN_FILE
from rollcast_training.config import TrainConfig
from rollcast_training.fit.history import RESUME_FILE_NAME
from rollcast_training.fit.training import TrainingResult, resolve, train
from rollcast_training.report import page, tables
from rollcast_training.report.pictures import PICTURE_FILE_NAME
from rollcast_training.report.workbook import workbook

SCRATCH = "unfinished"
CONFIG_FILE = "config.toml"
TRIALS_FILE = "trials.json"
FINETUNE_FILE = "finetune.json"
_INPUT = "input"
_PICTURES = "pictures"
_WORKBOOK = "report.xlsx"
_PAGE = "report.html"
_METRICS = "metrics.json"
_SOURCE = "source.json"
_SCRATCH_NAME = f"({RESUME_FILE_NAME}|{DRAFT_NAME})"


def require_run_folder(folder: Path) -> None:
    """Refuses a folder that is not Rollcast's to write a run into. Call it before training."""
    require_own_folder(folder, "run", [RUN_FILE], f"{MODEL_FILE_NAME}|{SCRATCH}/{_SCRATCH_NAME}")
    _refuse_file_at(folder / SCRATCH)
    _refuse_file_at(folder / _PICTURES)


def read_job(args: Namespace) -> tuple[ParsedFile, TrainConfig]:
    """Returns the data and the settings, once it is known that the run can be written to `--out`."""
    require_run_folder(args.out)
    with checking("training settings"):
        config = resolve(read_config(args))
    if config.report.copy_input:
        _require_room_for_copy(args.out, args.file)
    parsed = load(args, text_target=config.task == "classify")
    if parsed.stamps_have_offsets and not parsed.options.timezone:
        if config.holidays:
            raise RollcastError("holidays are local days, and the file's times are UTC: name its zone with --timezone")
        # This model learns the UTC clock, so no later --timezone may take it for a local one.
        parsed = replace(parsed, options=parsed.options.model_copy(update={"timezone": "UTC"}))
    return parsed, config


def read_config(args: Namespace) -> TrainConfig:
    """Returns the settings of `--config`. Options on the command line override them."""
    try:
        from_file = tomllib.loads(args.config.read_text("utf-8-sig")) if args.config else {}
    except ValueError as error:
        raise RollcastError(f"{args.config} is not valid TOML: {error}") from None
    with checking("training settings"):
        return TrainConfig.model_validate(from_file | given(args, TrainConfig))


def train_into(folder: Path, file: Path, parsed: ParsedFile, config: TrainConfig) -> None:
    """Trains a model, saves it to the folder with its report, and prints its scores.

    If training diverges, the best weights are saved and `RollcastError` is raised.
    """
    run = train(parsed.table, parsed.options, config, folder / SCRATCH)
    run.checkpoint.save(folder)
    remove_report(folder)
    _write_report(folder, file, parsed, run)
    remove_matching(folder / SCRATCH, _SCRATCH_NAME)
    with contextlib.suppress(OSError):  # it is absent, or holds a user's files
        (folder / SCRATCH).rmdir()

    targets = tables.by_target(run.scores, run.checkpoint.spec.targets)
    shown = [tables.score_table(tables.beside_naive(scores), name) for name, scores in targets.items()]
    if comparison := run.comparison if run.checkpoint.trained else None:
        shown += [tables.comparison_table(comparison, name) for name in targets]
    for rows in shown or [tables.score_table(run.scores)]:
        print(aligned(tables.as_strings(rows)), end="\n\n")
    if verdict := page.verdict(run):
        print(verdict)
    print(f"Saved the {'model' if run.checkpoint.trained else 'built-in'} run to {folder}; see {folder / _PAGE}")
    if run.history.ending == "diverged":
        raise RollcastError(
            f"training diverged, and the run keeps its best weights, from step {run.history.best.step}: "
            f"set fit.learning_rate below {config.fit.learning_rate:g}, and see `rollcast inspect` for wild values"
        )


def remove_report(folder: Path) -> None:
    """Deletes the report, which describes the weights that were there before."""
    remove_matching(folder / _PICTURES, PICTURE_FILE_NAME)
    for name in (_WORKBOOK, _PAGE, _METRICS, _SOURCE, TRIALS_FILE, FINETUNE_FILE):
        (folder / name).unlink(missing_ok=True)


def _refuse_file_at(subfolder: Path) -> None:
    if subfolder.is_file():
        raise RollcastError(f"{subfolder} is a file, and the run needs a folder of that name: move it away")


def _require_room_for_copy(folder: Path, file: Path) -> None:
    """The copy takes the input's name, so the name alone cannot tell an earlier copy from a user's file."""
    copy = folder / _INPUT / file.name
    _refuse_file_at(copy.parent)
    if not copy.exists() or (file.is_file() and filecmp.cmp(file, copy, shallow=False)):
        return
    was_copied = read_fields(folder / RUN_FILE).get("config", {}).get("report", {}).get("copy_input")
    if not was_copied or read_fields(folder / _SOURCE).get("sha256") != _file_checksum(copy):
        raise RollcastError(f"{copy} is not this run's copy of its input, and would be overwritten: move it away")


def _write_report(folder: Path, file: Path, parsed: ParsedFile, run: TrainingResult) -> None:
    settings = run.checkpoint.config.report
    copy = folder / _INPUT / file.name
    if settings.copy_input and file.resolve() != copy.resolve():
        write_atomically(copy, file.read_bytes())
    command = ["rollcast", "train", copy if settings.copy_input else file, *_flags(parsed.options)]
    command += ["--config", folder / CONFIG_FILE, "--out", f"{folder}-again"]
    source = page.RunSource(file=file.name, sha256=_file_checksum(file), command=shlex.join(map(str, command)))

    sections = page.sections(run)
    metrics = {part: scores.model_dump() for part, scores in run.scores.items()}
    files = {
        _METRICS: orjson.dumps(metrics, option=orjson.OPT_INDENT_2),
        CONFIG_FILE: page.settings_text(run).encode(),
        _SOURCE: source.model_dump_json(indent=2).encode(),
        _PAGE: page.render(run, sections, source).encode(),
    }
    for number, section in enumerate(sections, 1):
        files |= {f"{_PICTURES}/{number}-{one.name.replace(' ', '-')}.png": one.png for one in section.pictures}
    if settings.workbook:
        files[_WORKBOOK] = workbook(run, parsed.table, sections)
    for name, written in files.items():
        write_atomically(folder / name, written)


def _file_checksum(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _flags(options: FileOptions) -> list[str]:
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, values in options.model_dump(exclude_defaults=True).items()
        for value in (values if isinstance(values, tuple) else [values])
    ]
