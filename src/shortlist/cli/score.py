from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from shortlist.cli import _batch, _reading
from shortlist.cli._names import ColumnNames


@_reading.takes(_reading.MODEL_INPUTS)
def command(
    model: _batch.Model,
    source: _batch.Input,
    output: Annotated[
        Path,
        Option("--output", "-o", help="A .parquet, .csv, .tsv or .jsonl file, or - for stdout."),
    ] = Path("-"),
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Add each row's rank within its group.")
    ] = None,
    rank: Annotated[
        bool, Option("--rank", help="The same, with the groups that a qid or a .cd gives.")
    ] = False,
    top_k: Annotated[
        int | None, Option(min=1, metavar="K", help="Keep only the best K rows of each group.")
    ] = None,
    by: _batch.By = None,
    keep: Annotated[
        str | None, Option(metavar="COLUMN,...", help="Pass only these columns through.")
    ] = None,
    drop: Annotated[
        str | None, Option(metavar="COLUMN,...", help="Leave these columns out of the output.")
    ] = None,
    name: Annotated[str, Option(metavar="COLUMN", help="What to call the score.")] = "score",
    raw: Annotated[
        bool, Option("--raw", help="Scores before the sigmoid, softmax or exp.")
    ] = False,
    explain: Annotated[
        bool,
        Option("--explain", help="Add each input's SHAP value, or each pipeline stage's score."),
    ] = False,
    names: ColumnNames = None,
    context: _batch.Context = None,
    ignore: _batch.Ignore = None,
    allow_unknown: _batch.AllowUnknown = False,
    verbatim: Annotated[
        bool, Option("--verbatim", help="In CSV, do not guard text that a spreadsheet would run.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Score on a Ray cluster; 'local' starts one.")
    ] = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Score every row of a file, and write it again with a score column."""
    _batch.prepare_process(pandas=ray is not None)
    from shortlist.batch.job import Job, Scoring
    from shortlist.batch.scoring import Output, write_scores
    from shortlist.errors import InputError
    from shortlist.files import open_table
    from shortlist.system.allocator import release_memory

    loaded = _batch.open_model(model, names)
    release_memory()
    table = open_table(source, reading.options(model=loaded.schema))
    if (rank or top_k) and not (group := group or table.layout.group):
        raise InputError("rows are ranked within groups; name their column with --group")
    shared, ignored = _batch.pairs(context), _batch.names(ignore)
    job = Job(loaded, table, Scoring(group, shared, ignored, raw, allow_unknown, explain))
    kept = None if keep is None else _batch.names(keep)
    wanted = Output(output, kept, _batch.names(drop), name, top_k, by, verbatim, [model])
    if ray is None:
        write_scores(job, wanted)
        return
    from shortlist.batch.cluster import ray_mapper

    with ray_mapper(ray) as mapper:
        own = [spec.name for spec in loaded.schema.inputs] if names else None
        load = partial(_batch.open_model, model.absolute(), own)
        write_scores(job, wanted, job.scores_on(mapper, load))
