"""The hashes that a recipe records in its bundle, for `shortlist inspect` to show."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path


def provenance(data: Iterable[Path], params: Mapping[str, object], recipe: Path) -> dict[str, str]:
    """For `shortlist.compile(provenance=)`. The code is that in the recipe's folder.

    Only contents are hashed, so that a checkout in another place gives the same values.
    """
    code = sorted(recipe.glob("*.py"))
    declarations = sorted(set(recipe.glob("*.toml")) - {recipe / "params.toml"})
    settings = json.dumps(params, sort_keys=True)
    return {
        "data sha256": digest(data),
        "params sha256": hashlib.sha256(settings.encode()).hexdigest(),
        "code sha256": digest([*code, *declarations]),
        "params": settings,
    }


def digest(files: Iterable[Path]) -> str:
    """Of one file, what `sha256sum` prints. Of several, the hash of their hashes."""
    each = [_file_digest(path) for path in files]
    return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
