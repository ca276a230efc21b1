"""CatBoost's column description (.cd), which names the columns of a file without a header."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import InputError, preview
from shortlist.files.chunks import ColumnRoles, reading

_FEATURES = ("num", "categ", "text", "numvector")
_ROLES = {
    "label": "label",
    "target": "label",
    "groupid": "group_id",
    "queryid": "group_id",
    "sampleid": "sample_id",
    "docid": "sample_id",
    "subgroupid": "subgroup_id",
    "groupweight": "group_weight",
    **{role: role for role in ("weight", "baseline", "timestamp", "auxiliary", "position")},
}


@dataclass(frozen=True)
class ColumnDescription:
    path: Path
    columns: Mapping[int, tuple[str, str]]
    """The type and the name, which may be empty, by position. Columns left out are numbers."""

    def numeric(self, width: int) -> list[int]:
        return [at for at in range(width) if self.columns.get(at, ("num", ""))[0] == "num"]

    def apply(self, width: int, header: Sequence[str] | None) -> tuple[list[str], ColumnRoles]:
        if max(self.columns, default=0) >= width:
            raise InputError(
                f"{self.path} describes column {max(self.columns)}, but the rows have only {width}"
            )
        names: list[str] = []
        features: list[str] = []
        roles: dict[str, str] = {}
        for position in range(width):
            kind, name = self.columns.get(position, ("num", ""))
            name = name or (header[position] if header else "")
            if kind in _FEATURES:
                name = name or str(len(features))
                features.append(name)
            else:
                role = _ROLES[kind]
                name = name or (f"{role}_{position}" if role in roles else role)
                roles.setdefault(role, name)
            names.append(name)
        return names, ColumnRoles(tuple(features), roles.get("label"), roles.get("group_id"))


def beside(path: Path) -> Path | None:
    """The description that is named after a data file, if there is one."""
    stem = path.name.partition(".")[0]
    candidates = (path.with_name(f"{name}.cd") for name in (path.name, path.stem, stem))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_description(path: Path) -> ColumnDescription:
    with reading(path):
        lines = path.read_text("utf-8-sig").splitlines()
    columns = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        position, kind, name, *_ = [*line.strip().split(None, 2), "", ""]
        if not position.isdecimal() or kind.lower() not in (*_FEATURES, *_ROLES):
            raise InputError(
                f"{path}, line {number}: expected a column's index and a type such as Num, Categ, "
                f"Label, GroupId or Auxiliary, found {preview([line])}"
            )
        if int(position) in columns:
            raise InputError(f"{path}, line {number}: column {position} is described twice")
        columns[int(position)] = (kind.lower(), name)
    return ColumnDescription(path, columns)
