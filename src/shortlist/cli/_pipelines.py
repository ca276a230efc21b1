"""Opens a pipeline outside a server, with the versions of its models that its repository names."""

import logging
import os
import re
from functools import partial
from pathlib import Path

from shortlist.errors import ModelError, preview
from shortlist.features.declarations import FEATURES_FILE, read_declarations
from shortlist.loading import load
from shortlist.pipeline import BoundPipeline, Member, read_pipeline
from shortlist.server.repository.routing import NAME, ROUTING_FILE, Routing, read_routing


def open_pipeline(file: Path) -> BoundPipeline:
    """`file` lies in REPOSITORY/NAME/VERSION/, or above that in the same repository."""
    names = {name for name, _ in read_pipeline(file).models}
    above = Path(os.path.abspath(file)).parents[:3][::-1]  # noqa: PTH100
    repository = next((at for at in above if any((at / name).is_dir() for name in names)), None)
    if repository is None:
        raise ModelError(
            f"{file}: found no folder for the models {preview(sorted(names))}; "
            "a pipeline lies in NAME/VERSION/ of the repository that holds its models"
        )
    # A rule that reads a live feature finds it as a column of the file.
    live = (
        read_declarations(repository).rule_inputs() if (repository / FEATURES_FILE).exists() else ()
    )
    bound = read_pipeline(file, live).bind(partial(_member, repository))
    versions = ", ".join(f"{name} {version}" for name, version in bound.versions.items())
    logging.getLogger(__name__).warning(f"{file}: using the versions {versions}")
    return bound


def _member(repository: Path, name: str, wanted: str) -> Member:
    """The version or label that is wanted, or else the default. A canary is never chosen."""
    folder = repository / name
    versions = {path.name: path for path in folder.glob("*/") if re.fullmatch(NAME, path.name)}
    routing = read_routing(folder / ROUTING_FILE) if (folder / ROUTING_FILE).exists() else Routing()
    version = routing.version(wanted) or next(iter(routing.defaults(versions)), "")
    if version not in versions:
        raise ModelError(
            f"{folder}: expected {f'the version {version!r}' if version else 'a version'} "
            f"for the pipeline, found {preview(versions) or 'none'}"
        )
    return Member(version, load(versions[version]))
