import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from shortlist.cli import _batch, _reading
from shortlist.cli._names import ColumnNames
from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.batch.scorer import FileScorer


@_reading.takes(_reading.MODEL_INPUTS)
def command(
    model: _batch.Model,
    source: _batch.Input,
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Relevance. A LibSVM file or a .cd names its own."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="The query or request that a row belongs to.")
    ] = None,
    user: Annotated[
        str | None, Option(metavar="COLUMN", help="For per-user AUC. By default the group.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="MODEL|COLUMN", help="Another model, or a column of scores, to compare with."
        ),
    ] = None,
    k: Annotated[str, Option("--k", "-k", metavar="K,...", help="NDCG's cutoffs.")] = "1,5,10",
    gain: Annotated[
        Literal["linear", "exponential"], Option(help="NDCG's gain: the label, or 2^label - 1.")
    ] = "linear",
    ties: Annotated[
        Literal["average", "input", "worst"], Option(help="The order of rows with equal scores.")
    ] = "average",
    empty: Annotated[
        Literal["skip", "zero", "one"], Option(help="What a group with nothing relevant counts as.")
    ] = "skip",
    unjudged: Annotated[
        Literal["zero", "skip"], Option(help="What a row with an empty label counts as.")
    ] = "zero",
    relevant: Annotated[
        float | None,
        Option(metavar="LABEL", help="The lowest relevant label. By default any above 0."),
    ] = None,
    json: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the result as JSON; - prints only that."),
    ] = None,
    per_group: Annotated[
        Path | None, Option(metavar="FILE", help="Write each group's metrics as a table.")
    ] = None,
    by: _batch.By = None,
    names: ColumnNames = None,
    context: _batch.Context = None,
    ignore: _batch.Ignore = None,
    allow_unknown: _batch.AllowUnknown = False,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Measure NDCG, MRR, MAP and AUC on a labelled file, or compare with a baseline."""
    _batch.prepare_process()
    from json import dumps

    from shortlist.batch.evaluation import Rules, read_column, read_scores, read_truth
    from shortlist.batch.job import Job, Scoring
    from shortlist.batch.report import QualityReport
    from shortlist.files import open_table, replacing, write_table

    rules = Rules(_cutoffs(k), gain, ties, empty, relevant, unjudged)
    column = None if baseline is None or os.path.exists(baseline) else baseline  # noqa: PTH110
    paths = [model] if baseline is None or column else [model, Path(baseline)]
    runs, truth = [], None
    for loaded in _open_models(paths, names):
        # What a LibSVM file means depends on the model, so each opens the file for itself.
        expect = tuple(filter(None, (label, group)))
        table = open_table(source, reading.options(expect=expect, model=loaded.schema))
        labels = table.require(_named(label or table.layout.label, "label"), "the labels")
        groups = table.require(_named(group or table.layout.group, "group"), "the groups")
        users = table.require(user or groups, "the users")
        column = column and table.require(column, "--baseline, which names no file")
        scoring = Scoring(groups, _batch.pairs(context), _batch.names(ignore), False, allow_unknown)
        job = Job(loaded, table, scoring, spare=[labels, users, column or ""])
        truth = truth or read_truth(table, labels, groups, users, gaps=True)
        runs.append(read_scores(job, by if len(job.outputs) > 1 else None, truth.groups))
    assert truth is not None
    runs += [read_column(table, column)] if column else []
    report, inputs = QualityReport.of(truth, runs, rules), [*table.files, *paths]
    if per_group is not None:
        rows = report.per_group()
        with write_table(per_group, rows.schema, inputs) as writer:
            writer.write(rows)
    if json is not None:
        with replacing(json, inputs) as file:
            file.write(f"{dumps(report.as_json(), indent=1)}\n".encode())
    if Path("-") not in (json, per_group):
        print(report.as_text())


def _open_models(paths: list[Path], names: str | None) -> list["FileScorer"]:
    """The names are for whichever of a model and its baseline has none."""
    if len(paths) == 1:
        return [_batch.open_model(paths[0], names)]
    models = list(map(_batch.open_model, paths))
    return [
        _batch.open_model(path, names) if names and not model.schema.named else model
        for path, model in zip(paths, models, strict=True)
    ]


def _cutoffs(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 0 < len(word) < 10 and int(word) for word in words):
        raise InputError(f"expected --k as counts from 1, such as 5,10, found {text!r}")
    return list(map(int, words))


def _named(column: str | None, role: str) -> str:
    if column is None:
        raise InputError(f"the file does not say which column is the {role}; give --{role} COLUMN")
    return column
