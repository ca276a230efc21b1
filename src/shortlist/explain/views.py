"""A study as text for the terminal, and as an HTML page."""

from collections.abc import Sequence

from shortlist.explain import effects
from shortlist.explain.findings import (
    Reason,
    cell_text,
    headline,
    lead_by_input,
    main_inputs,
    row_names,
)
from shortlist.explain.study import Study
from shortlist.pages import render_page


def as_text(study: Study, most: int) -> str:
    header = ["input", *row_names(study), "adds"]
    return "\n".join(
        [
            f"{headline(study)} (raw scores).\n",
            *_table(header, lead_by_input(study, most), "+"),
            f"\nWhat matters most, over {_scope(study)}:\n",
            *_table(["input", "mean |SHAP|"], main_inputs(study, most), ""),
        ]
    )


def as_page(study: Study, most: int, model: str, file: str) -> str:
    return render_page(
        __package__,
        {},
        model=model,
        file=file,
        scope=_scope(study),
        expected=study.expected,
        headline=headline(study),
        rows=row_names(study),
        lead=lead_by_input(study, most),
        main=main_inputs(study, 2 * most),
        effects=effects.effects(study, most),
        canvas=effects,
    )


def _scope(study: Study) -> str:
    sampled = int(study.sampled.sum())
    if sampled < study.total:
        return f"a sample of {sampled:,} of the {study.total:,} rows"
    return "the one row" if sampled == 1 else f"all {sampled:,} rows"


def _table(header: list[str], reasons: Sequence[Reason], sign: str) -> list[str]:
    rows = [header, *([cell_text(r.name), *r.values, f"{r.amount:{sign}#.3g}"] for r in reasons)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
