"""`rollcast evaluate`: backtests a bundle on a file, beside the models that need no training."""

import logging
import sys
from argparse import Namespace
from dataclasses import replace

import orjson

from rollcast.cli.file_input import forecaster_for, load_for
from rollcast.cli.terminal import aligned
from rollcast_core.bundle.loading import open_bundle
from rollcast_core.errors import RollcastError
from rollcast_core.spec import Record
from rollcast_training.data.panel import Panel
from rollcast_training.data.planning import baseline_alone
from rollcast_training.data.splits import Part, just_before, period, whole
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.comparison import score_references
from rollcast_training.evaluation.scores import ClassScores, score
from rollcast_training.report import tables

log = logging.getLogger(__name__)

_WINDOWS = 10_000
_ZERO_SHOT_WINDOWS = 500


def run(args: Namespace) -> None:
    if args.windows is not None and args.windows < 1:
        raise RollcastError("--windows must be 1 or more")
    bundle = open_bundle(args.bundle)
    manifest = bundle.manifest
    if args.horizon and not manifest.spec.any_step:
        raise RollcastError("--horizon is fixed by the bundle: leave it out, and see by_step in --json")
    parsed = load_for(args, manifest.spec, manifest.file_options)
    forecaster = forecaster_for(parsed, bundle, args.horizon)
    spec = forecaster.spec
    panel = Panel.build(parsed.table, spec)
    if panel.note:
        log.warning("Note: %s", panel.note)
    part = _period(panel, args)
    part = part.drawn(args.windows or (_ZERO_SHOT_WINDOWS if manifest.spec.any_step else _WINDOWS))

    model = score(Backtest.of(part, forecaster.network), part.end)
    if isinstance(model, ClassScores):
        _show_classifier(model, args.json)
        return
    same_windows = replace(part, panel=Panel.build(parsed.table, baseline_alone(spec)))
    references = score_references(part, part.end)
    baseline, naive = score(Backtest.of(same_windows, None), part.end), references.best_naive
    scores = {"model": model, "builtin": references.builtin, "baseline": baseline}
    if args.json:
        _show_json({**scores, "best_naive": naive})
    else:
        for target, own in tables.by_target(scores, spec.targets).items():
            naives = {"seasonal naive": own["model"].seasonal_naive, naive.label: naive.by_target.get(target, naive)}
            _show(tables.score_table({**own, **naives}, target))
    if not spec.runs_builtin and (verdict := references.verdict(model)):
        print(verdict, file=sys.stderr if args.json else sys.stdout)


def _period(panel: Panel, args: Namespace) -> Part:
    part = period(panel, just_before(args.since, panel.spec), int(panel.axis.max())) if args.since else whole(panel)
    if not len(part):
        spec = panel.spec
        raise RollcastError(
            f"there is no window to score: one takes {spec.min_history + spec.first_lead} steps of {spec.step}"
            + (", and an earlier --since" if args.since else "")
        )
    return part


def _show_classifier(model: ClassScores, as_json: bool) -> None:
    if as_json:
        _show_json({"model": model})
    else:
        _show(tables.score_table({"model": model}))
        _show(tables.confusion_table(model))


def _show_json(scores: dict[str, Record]) -> None:
    print(orjson.dumps({name: one.model_dump() for name, one in scores.items()}).decode())


def _show(rows: tables.Rows) -> None:
    print(aligned(tables.as_strings(rows)), end="\n\n")
