"""The bundle: a folder of plain data under a versioned, checksummed manifest."""

from shortlist.runtime.bundle.arrays import MappedArray
from shortlist.runtime.bundle.manifest import (
    MANIFEST,
    Bundle,
    copy_bundle,
    parse,
    read_bundle,
    write_bundle,
)
from shortlist.runtime.bundle.staging import staged

__all__ = [
    "MANIFEST",
    "Bundle",
    "MappedArray",
    "copy_bundle",
    "parse",
    "read_bundle",
    "staged",
    "write_bundle",
]
