"""Every command's arguments. An option that is not given stays None, so that a bundle or a file can supply it."""

from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path

from rollcast.cli import serving_arguments

_AGGREGATES = ("last", "mean", "sum", "max")
_KINDS = ("level", "amount", "counter", "state", "events")
_DEVICES = ("auto", "cpu", "cuda")


def build_parser() -> ArgumentParser:
    """Returns the parser of all commands. The name of the chosen one is parsed into `command`."""
    parser = ArgumentParser("rollcast", description="Train a forecaster on a file, export it to ONNX and serve it.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    serving_arguments.add_demo(command("demo", "train on a bundled sample, serve it and replay it as a live feed"))

    inspect = command("inspect", "show how a file is read")
    inspect.add_argument("--json", action="store_true", help="print one JSON object")
    _add_file(inspect)

    for name, summary in (
        ("train", "train a model on a file"),
        ("tune", "search settings within a time budget, then train the best"),
    ):
        training = command(name, summary)
        _add_training(training)
        _add_file(training)

    finetune = command("finetune", "update a trained model on recent data, if that makes it better")
    finetune.add_argument("run", type=Path, metavar="RUN", help="a folder written by `rollcast train`")
    finetune.add_argument("--out", type=Path, required=True, metavar="RUN2", help="the folder to write; may be RUN")
    finetune.add_argument("--publish", type=Path, metavar="BUNDLE", help="also export a better model onto this bundle")
    finetune.add_argument("--device", choices=_DEVICES)
    finetune.add_argument("--config", type=Path, metavar="FILE.toml", help="its [finetune] table lies over the run's")
    _add_file(finetune)

    export = command("export", "turn a run or a pretrained model into a bundle of parity-checked ONNX graphs")
    export.add_argument("source", metavar="SOURCE", help="a run, or a pretrained model's hub name or folder")
    export.add_argument("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    add = export.add_argument_group("for a pretrained model").add_argument
    add("--feature", action="append", metavar="NAME", help="Chronos-2: an input that is known up to now (repeatable)")
    add("--known", action="append", metavar="NAME", help="Chronos-2: an input that is known ahead too (repeatable)")
    add("--context", type=int, metavar="N", help="steps of history to read (default: 1024; Chronos-Bolt 500)")
    add("--horizon", type=int, metavar="N", help="the most steps to forecast (default: 192; Chronos-Bolt 64)")

    rollback = command("rollback", "switch a bundle back to the version that the last export replaced")
    rollback.add_argument("bundle", type=Path, metavar="BUNDLE")

    serving_arguments.add_serve(command("serve", "serve forecasts over HTTP"), _AGGREGATES, _KINDS)

    push = command("push", "load a file's history into a running service")
    serving_arguments.add_push(push)
    _add_file(push)

    forecast = command("forecast", "forecast a file, with no server")
    model = forecast.add_mutually_exclusive_group().add_argument
    model("--bundle", type=Path, help="an exported model (default: the built-in one)")
    model("--model", choices=("builtin", "baseline"), help="a model that needs no bundle (default: builtin)")
    forecast.add_argument("--holidays", metavar="REGION", help="for the built-in model, such as DE or AU-VIC")
    forecast.add_argument("--horizon", help="steps, or a duration such as 48h (default: the model's)")
    forecast.add_argument("--out", type=Path, metavar="FILE.csv", help="where to write the table (default: stdout)")
    forecast.add_argument("--plot", type=Path, metavar="FILE.png", help="also draw history, forecast and band")
    _add_file(forecast)

    evaluate = command("evaluate", "backtest a bundle on a file, beside the built-in model and the baseline")
    evaluate.add_argument("--bundle", type=Path, required=True, help="the model")
    evaluate.add_argument("--horizon", help="for a zero-shot model: steps, or a duration such as 48h")
    evaluate.add_argument("--since", type=datetime.fromisoformat, metavar="TIME", help="score from this ISO time on")
    evaluate.add_argument("--windows", type=int, metavar="N", help="the most to score (default: 10000; zero-shot 500)")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_file(evaluate)
    return parser


def _add_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV or text (also .gz), XLSX, Parquet, JSON")
    add = parser.add_argument_group("file options", "What the file makes plain needs no option.").add_argument
    add("--time", action="append", metavar="COL", help="the time column; twice for a date and a time column")
    add("--target", action="append", metavar="COL", help="the column to forecast (repeatable)")
    add("--series", action="append", metavar="COL", help="a column that names the series (repeatable), or none")
    add("--wide", action="store_true", default=None, help="each target column is its own series")
    add("--feature", action="append", metavar="COL", help="an input that is known up to now (repeatable)")
    add("--known", action="append", metavar="COL", help="an input that is known ahead too (repeatable)")
    add("--step", help="the step to forecast at, such as 15min, 1d or 1mo")
    add("--aggregate", choices=_AGGREGATES, help="how finer points make up a step")
    add("--kind", choices=_KINDS, help="what the target measures (default: told from the file)")
    add("--count", action="store_true", default=None, help="forecast the number of rows, in place of a --target")
    add("--timezone", metavar="ZONE", help="the local time zone, such as Europe/Berlin")
    add("--stamp", choices=("start", "end"), help="which end of its interval a row is stamped with")
    add("--missing", action="append", metavar="CODE", help="a value that means missing (--missing=-200), or none")
    add("--date-order", choices=("dmy", "mdy"), help="whether the day or the month comes first")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1251")
    add("--sheet", metavar="NAME", help="the sheet of a workbook, or the table of a JSON document")


def _add_training(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the folder to write")
    add = parser.add_argument_group("training options").add_argument
    add("--horizon", help="steps, or a duration such as 48h (default: follows the step)")
    add("--context", type=int, metavar="N", help="steps of history that the model reads (default: up to 500)")
    add("--model", metavar="NAME", help="auto (default), transformer, lstm-transformer or transformer-bigru")
    add("--task", choices=("forecast", "classify"), help="classify: the target is a label (default: forecast)")
    add("--holidays", metavar="REGION", help="public holidays as an input, such as DE or AU-VIC")
    add("--seed", type=int, metavar="N")
    add("--device", choices=_DEVICES)
    add("--config", type=Path, metavar="FILE.toml", help="every other setting")
