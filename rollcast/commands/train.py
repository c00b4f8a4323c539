import tomllib
from argparse import Namespace

import orjson

from forecast_core.errors import RollcastError
from forecast_core.folders import require_free_or_ours, write_atomically
from model_training.checkpoint import RUN_FILE
from model_training.config import TrainConfig
from model_training.training import train
from rollcast.file_input import load
from rollcast.options import checking, given
from rollcast.terminal import aligned


def run(args: Namespace) -> None:
    require_free_or_ours(args.out, RUN_FILE, "run")
    config = _config(args)
    reading = load(args)
    if config.holidays and reading.stamps_have_offsets and not reading.options.timezone:
        raise RollcastError("holidays are local days, and the file's times are UTC: name its zone with --timezone")
    result = train(reading.table, reading.options, config)
    result.checkpoint.save(args.out)
    metrics = {part: scores.model_dump() for part, scores in result.scores.items()}
    write_atomically(args.out / "metrics.json", orjson.dumps(metrics, option=orjson.OPT_INDENT_2))
    rows = [
        (part, str(s.windows), f"{s.mae:.4g}", f"{s.seasonal_naive_mae:.4g}", f"{s.pinball:.4g}", f"{s.coverage:.0%}")
        for part, s in result.scores.items()
    ]
    print(aligned([("part", "windows", "MAE", "seasonal naive MAE", "pinball", "in 80% band"), *rows]))
    print(f"Saved the {'model' if result.checkpoint.trained else 'baseline'} run to {args.out}")


def _config(args: Namespace) -> TrainConfig:
    try:
        from_file = tomllib.loads(args.config.read_text("utf-8-sig")) if args.config else {}
    except ValueError as error:
        raise RollcastError(f"{args.config} is not valid TOML: {error}") from None
    with checking("training settings"):
        return TrainConfig.model_validate(from_file | given(args, TrainConfig))
