import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import _batch, _reading
from shortlist.cli._names import ColumnNames
from shortlist.errors import InputError


@_reading.takes(_reading.MODEL_INPUTS)
def command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A tree model's file or bundle.")],
    source: _batch.Input,
    rows: Annotated[
        str | None,
        Option(metavar="A,B", help="The two rows to compare, from 1. By default the two best."),
    ] = None,
    html: Annotated[
        Path, Option("--html", "--output", "-o", metavar="FILE", help="Where to write the page.")
    ] = Path("explanation.html"),
    top: Annotated[int, Option(min=1, max=100, metavar="N", help="How many inputs to show.")] = 10,
    by: Annotated[
        str | None, Option(metavar="OUTPUT", help="The output to explain, if there are several.")
    ] = None,
    names: ColumnNames = None,
    context: _batch.Context = None,
    ignore: _batch.Ignore = None,
    allow_unknown: Annotated[
        bool, Option("--allow-unknown", help="Leave out the rows that cannot be scored.")
    ] = False,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Show why one row of a file beats another, and write a page on what the model relies on."""
    _batch.prepare_process()
    from shortlist.batch.scorer import Scoring
    from shortlist.explain.study import Comparison, study
    from shortlist.explain.views import as_page, as_text
    from shortlist.files import open_table
    from shortlist.files.output import replacing
    from shortlist.runtime.model import Model

    pair, loaded = _pair(rows), _batch.open_model(model, names)
    if not isinstance(loaded, Model):
        raise InputError("for a pipeline's stages and rules, use `shortlist score --explain`")
    table = open_table(source, reading.options(model=loaded.schema))
    scoring = Scoring(
        None, _batch.pairs(context), _batch.names(ignore), allow_unknown=allow_unknown
    )
    with replacing(html, [model, *(Path(file.name) for file in table.sources)]) as page:
        found = study(loaded, table, Comparison(scoring, pair, by))
        title = model.name if by is None else f"{model.name} ({by})"
        page.write(as_page(found, top, title, table.name).encode(errors="backslashreplace"))
    if html != Path("-"):
        print(as_text(found, top), f"Each input's effect is charted in {html}.", sep="\n\n")


def _pair(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*([1-9]\d{0,17})\s*,\s*([1-9]\d{0,17})\s*", text)
    if match is None or match[1] == match[2]:
        raise InputError(
            f"expected --rows as two different numbers from 1, such as 3,8, found {text!r}"
        )
    return int(match[1]), int(match[2])
