"""Score and Rank replies to and from bytes."""

from functools import lru_cache

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, as_ids, ids_at
from shortlist.results import Ranking, Scores, refuse_flags
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.tensors import read_column, write_column


def write_reply(answer: Scores | Ranking, packed: bool, with_ids: bool = False) -> bytes:
    """`with_ids` is for a caller who sent none, as with all_items. A plain reply always has them.

    Messages merge when they are joined, so the part that seldom changes is written once.
    """
    reply = pb.Reply(request_id=answer.request_id)
    if answer.flags or answer.fresh or answer.unknown or answer.decisions:
        reply.flags.extend(answer.flags)
        reply.decisions.update(answer.decisions)
        reply.fresh, reply.unknown = answer.fresh, answer.unknown
    for name, values in answer.stages.items():
        _write_scores(values, reply.stages.add(name=name), packed)
    if isinstance(answer, Scores):
        _write_scores(answer.values, reply, packed)
    else:
        _write_ranking(answer, reply, packed)
        if with_ids and packed:
            write_column(as_ids(answer.ids), reply.packed_ids)
    return reply.SerializeToString() + _signature(answer.outputs, *answer.versions.items())


@lru_cache(256)
def _signature(outputs: tuple[str, ...], *versions: tuple[str, str]) -> bytes:
    return pb.Reply(outputs=outputs, versions=dict(versions)).SerializeToString()


def _write_ranking(answer: Ranking, reply: pb.Reply, packed: bool) -> None:
    _write_scores(answer.scores, reply, packed)
    if not answer.scored.all():
        reply.unscored.extend(answer.indices[~answer.scored].tolist())
    if packed:
        write_column(answer.indices.astype(np.uint32), reply.packed_indices)
        if answer.contributions is not None:
            write_column(answer.contributions, reply.packed_contributions)
    else:
        reply.indices.extend(answer.indices.tolist())
        reply.ids.extend(map(str, answer.ids or ()))
        if answer.contributions is not None:
            reply.contributions.extend(answer.contributions.ravel().tolist())


def _write_scores(values: Array, message: pb.Reply | pb.Reply.Stage, packed: bool) -> None:
    if packed:
        write_column(values, message.packed_scores)
    else:
        message.scores.extend(values.ravel().tolist())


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
