"""Erases users from a request log and its event log."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from shortlist.errors import InputError
from shortlist.features.logs.request_rows import USER_KEY
from shortlist.features.logs.samples import logged_codes
from shortlist.features.logs.writer import FORMAT_KEY, write_file
from shortlist.features.state.keys import ABSENT, code_of
from shortlist.files.chunks import reading
from shortlist.inputs.ids import as_id
from shortlist.schema import Id
from shortlist.system.atomic import remove_leftovers


def erase_users(folder: Path, users: Sequence[Id]) -> int:
    """Rewrites each file that has rows of these users, and returns how many rows went.

    Servers may go on writing the log. Files that are not a log's are left alone.
    """
    if not folder.is_dir():
        raise InputError(f"expected the folder of serve --request-log, found no folder {folder}")
    codes = [code for user in users if (code := code_of(as_id(user))) != ABSENT]
    for link in list(folder.rglob(".*.partial/target")):
        with suppress(OSError):
            remove_leftovers(link.parent.with_name(link.readlink().name))
    return sum(_erase(file, codes) for file in sorted(folder.rglob("*.parquet")))


def _erase(file: Path, codes: list[int]) -> int:
    with reading(file), pq.ParquetFile(file) as parquet:
        schema = parquet.schema_arrow
        if FORMAT_KEY not in (schema.metadata or {}):
            return 0
        names = {schema.metadata.get(USER_KEY, b"").decode(), "user", "user_id"} & {*schema.names}
        ids, gone = parquet.read(list(names)), np.zeros(parquet.metadata.num_rows, bool)
        for name in names:
            gone |= np.isin(logged_codes(ids, name), codes)
        if not gone.any():
            return 0
        kept = parquet.read().filter(~gone)
    try:
        # An emptied file stays, since a server may be about to check that it was written.
        write_file(file, kept)
    except OSError as error:
        raise InputError(f"cannot rewrite {file}: {error.strerror or error}") from None
    return int(gone.sum())
