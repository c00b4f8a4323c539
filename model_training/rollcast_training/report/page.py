"""The report as one page that needs no other file."""

import base64
from dataclasses import dataclass

import jinja2
import tomli_w

from rollcast_core.spec import Record
from rollcast_training.evaluation.scores import ClassScores, Scores
from rollcast_training.fit.training import TrainingResult
from rollcast_training.report import tables
from rollcast_training.report.pictures import Picture, confusion_picture, target_pictures, training_pictures

_SERIES_SHOWN = 25


class RunSource(Record):
    """The content of `source.json`: the file that a run was trained on."""

    file: str
    sha256: str
    command: str
    """Repeats the run."""


@dataclass(frozen=True)
class Section:
    """One part of the report, about a target or about the training."""

    title: str
    summary: str
    pictures: list[Picture]
    tables: dict[str, tables.Rows]
    """By their captions."""


def sections(run: TrainingResult) -> list[Section]:
    """Returns a section for each target, and one for the training."""
    scores, spec, options = run.scores, run.checkpoint.spec, run.checkpoint.file_options
    found = []
    if scores:
        part, newest = list(scores.items())[-1]
        if isinstance(newest, ClassScores):
            summary = (
                f"In the {part} part, {newest.accuracy:.1%} of the labels are right. "
                f"Always naming the commonest class would get {newest.commonest_class_share:.1%}."
            )
            shown = {"Scores": tables.score_table(scores)}
            found.append(Section(options.target[0], summary, [confusion_picture(newest, part)], shown))
        for index, (name, own) in enumerate(tables.by_target(scores, spec.targets).items()):
            shown = {"Scores, beside seasonal naive": tables.score_table(tables.beside_naive(own))}
            if comparison := run.comparison:
                shown[f"Beside what needs no training, in the {part} part"] = tables.comparison_table(comparison, name)
            if len(own[part].by_series) > 1:
                worst = tables.series_table(own[part])[: _SERIES_SHOWN + 1]
                shown[f"The series with the largest errors in the {part} part"] = worst
            found.append(
                Section(name, _error_summary(own[part], part), list(target_pictures(run, index, name, own)), shown)
            )
    shown = {"How the data was split": tables.parts_table(run.parts)}
    return [*found, Section("Training", _training_summary(run), list(training_pictures(run)), shown)]


def render(run: TrainingResult, shown: list[Section], source: RunSource) -> str:
    """Returns the report as HTML, with its pictures embedded."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("rollcast_training.report", ""), autoescape=True)
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "text": tables.cell_text}
    return environment.get_template("page.html").render(
        model=run.checkpoint.model_name,
        spec=run.checkpoint.spec,
        series=len(run.parts.train.panel.series_ids),
        verdict=verdict(run) if run.checkpoint.trained else None,
        sections=shown,
        source=source,
        settings=settings_text(run),
    )


def settings_text(run: TrainingResult) -> str:
    """Returns the run's settings as a config file."""
    return tomli_w.dumps(run.checkpoint.config.model_dump(exclude_none=True))


def verdict(run: TrainingResult) -> str | None:
    """Says whether training has paid, beside the built-in model. None for a classifier."""
    if not run.checkpoint.trained:
        if run.history.validations:
            return "Training did not pay: the built-in model does as well in validation, so this run is that model."
        return "The data is too short for a network, so this run is the built-in model."
    if not (comparison := run.comparison):
        return None
    if (gain := comparison.references.gain(comparison.model)) is None:
        return None
    if not gain:
        own, builtin = comparison.model.pinball, comparison.references.builtin.pinball
        return (
            f"Training did not pay: in the {comparison.part} part the pinball loss is {tables.cell_text(own)}, "
            f"and that of the built-in model, which needs no training, is {tables.cell_text(builtin)}."
        )
    return f"Training paid: in the {comparison.part} part the pinball loss is {gain:.0%} below the built-in model's."


def _error_summary(scores: Scores, part: str) -> str:
    if scores.mae is None:
        return f"The {part} part has no reading to score."
    summary = f"In the {part} part, the forecast is off by {tables.cell_text(scores.mae)} on average"
    if naive := scores.seasonal_naive.mae:
        change = scores.mae / naive - 1
        summary += f", {abs(change):.0%} {'more' if change > 0 else 'less'} than repeating the last season"
    return f"{summary}. Its 80% band holds {scores.coverage:.0%} of the actual values."


def _training_summary(run: TrainingResult) -> str:
    if not run.checkpoint.trained:
        return verdict(run) or ""
    last = run.history.validations[-1]
    return (
        f"{last.step:,} steps on {len(run.parts.train):,} windows in {last.seconds:,.0f} s ({run.history.ending}). "
        f"The weights of step {run.history.best.step:,} validated best, and were kept."
        + (" The model that is saved was then trained again, on all three parts." if run.was_refitted else "")
    )
