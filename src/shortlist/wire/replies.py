"""Score and Rank replies to and from bytes."""

from functools import lru_cache

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, as_ids, ids_at
from shortlist.results import Ranking, Scores, refuse_flags
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import field_header
from shortlist.wire.tensors import column_header, read_column, write_column

_SCORES, _INDICES = pb.Reply.PACKED_SCORES_FIELD_NUMBER, pb.Reply.PACKED_INDICES_FIELD_NUMBER


def write_reply(answer: Scores | Ranking, packed: bool, with_ids: bool = False) -> bytes:
    """`with_ids` is for a caller who sent none, as with all_items. A plain reply always has them.

    Messages merge when they are joined, so the scores are copied once, the part that seldom
    changes is written once, and the usual reply builds no message at all.
    """
    ranking = answer if isinstance(answer, Ranking) else None
    scores = answer.scores if isinstance(answer, Ranking) else answer.values
    parts: list[bytes] = []
    if packed:
        parts += column_header(_SCORES, scores.dtype, scores.shape), scores.tobytes()
        if ranking is not None:
            indices = ranking.indices.astype(np.uint32)
            parts += column_header(_INDICES, indices.dtype, indices.shape), indices.tobytes()
    parts.append(_signature(answer.outputs, answer.fresh, *answer.versions.items()))
    if answer.request_id:
        parts += _request_id_header(len(answer.request_id)), answer.request_id.encode()
    more = answer.flags or answer.unknown or answer.stages or answer.decisions or with_ids
    if ranking is not None and not more:
        more = ranking.contributions is not None or b"\0" in ranking.scored.tobytes()
    if more or not packed:
        parts.append(_remainder(answer, scores, packed, with_ids).SerializeToString())
    return b"".join(parts)


@lru_cache(256)
def _signature(outputs: tuple[str, ...], fresh: int, *versions: tuple[str, str]) -> bytes:
    return pb.Reply(outputs=outputs, fresh=fresh, versions=dict(versions)).SerializeToString()


@lru_cache(256)
def _request_id_header(length: int) -> bytes:
    return field_header(pb.Reply.REQUEST_ID_FIELD_NUMBER, length)


def _remainder(answer: Scores | Ranking, scores: Array, packed: bool, with_ids: bool) -> pb.Reply:
    reply = pb.Reply(flags=answer.flags, unknown=answer.unknown, decisions=answer.decisions)
    for name, values in answer.stages.items():
        _write_numbers(values, reply.stages.add(name=name), "scores", packed)
    if not packed:
        _write_numbers(scores, reply, "scores", packed)
    if isinstance(answer, Ranking):
        reply.unscored.extend(answer.indices[~answer.scored].tolist())
        if answer.contributions is not None:
            _write_numbers(answer.contributions, reply, "contributions", packed)
        if not packed:
            reply.indices.extend(answer.indices.tolist())
            reply.ids.extend(map(str, answer.ids or ()))
        elif with_ids:
            write_column(as_ids(answer.ids or []), reply.packed_ids)
    return reply


def _write_numbers(
    values: Array, message: pb.Reply | pb.Reply.Stage, name: str, packed: bool
) -> None:
    if packed:
        write_column(values, getattr(message, f"packed_{name}"))
    else:
        getattr(message, name).extend(values.ravel().tolist())


def read_scores(data: bytes) -> Array:
    reply = pb.Reply.FromString(data)
    refuse_flags(reply.flags)
    return _array(reply.packed_scores)


def read_ranking(data: bytes, ids: Ids | None) -> Ranking:
    reply = pb.Reply.FromString(data)
    indices = _array(reply.packed_indices).astype(np.int64)
    returned = None if ids is None else ids_at(ids, indices)
    if reply.HasField("packed_ids"):
        returned = as_ids(read_column(reply.packed_ids)).tolist()
    return Ranking(
        indices,
        _array(reply.packed_scores),
        ~np.isin(indices, reply.unscored) if reply.unscored else np.ones(len(indices), bool),
        returned,
        _array(reply.packed_contributions) if reply.HasField("packed_contributions") else None,
        outputs=tuple(reply.outputs),
        versions=dict(reply.versions),
        flags=tuple(reply.flags),
        fresh=reply.fresh,
        unknown=reply.unknown,
        stages={stage.name: _array(stage.packed_scores) for stage in reply.stages},
        decisions=dict(reply.decisions),
        request_id=reply.request_id,
    )


def _array(column: pb.Column) -> Array:
    """A copy, because a view of the message would be read-only."""
    return np.array(read_column(column))
