"""Chooses how each group of trees finds its leaves and adds them up."""

from dataclasses import dataclass, replace

import numpy as np

from shortlist.runtime.kernels import indexing
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.levels import completed, levels_step, mean_leaves
from shortlist.runtime.kernels.sliced import leaves as sliced
from shortlist.runtime.kernels.sliced.outcomes import Outcomes
from shortlist.runtime.kernels.steps import BLOCK, Step, in_blocks
from shortlist.runtime.kernels.summing import linear_step, summing_steps
from shortlist.runtime.trees.tables import Group

_MOST_PADDING, _MOST_PATHS = 3, 256
"""Past these, filling out the trees costs more than slicing them by levels saves."""


@dataclass(frozen=True)
class GroupSteps:
    isa: Isa
    sums: int
    linear_inputs: int
    """Offsets into the scratch memory: of the sums, and of the argument of the linear leaves."""

    def for_block(self, group: Group) -> list[Step]:
        isa, layers = self.isa, group.layers
        # One loop can do both if it covers the whole block, and nothing else needs the leaves.
        whole = isa.width * isa.unroll == BLOCK and len(layers) == 1 and group.linear is None
        if group.oblivious and whole and group.leaves <= isa.piece:
            loads, *shuffles = summing_steps(isa, self.sums, layers[0], group.nodes)
            return [indexing.oblivious_step(isa, group.nodes, loads.most), loads, *shuffles]
        return self._indexing(group) + self._summing(group)

    def for_span(
        self, group: Group, for_block: list[Step], outcomes: Outcomes | None, stride: int
    ) -> list[Step]:
        """Stages that read the group's tables once for the whole span, by slices if they suit."""
        found = self._by_slices(group, outcomes) if outcomes and suits_slices(group) else None
        if found is None:
            return [in_blocks(for_block, stride)]
        finding, reordered = found
        return [finding, in_blocks(self._summing(reordered), stride)]

    def _by_slices(self, group: Group, outcomes: Outcomes) -> tuple[Step, Group] | None:
        """Also the group, with its leaves in the order in which that step numbers them."""
        isa, nodes = self.isa, group.nodes
        if group.oblivious:
            return sliced.oblivious_step(isa, outcomes, nodes), group
        most = min(_MOST_PADDING * mean_leaves(nodes), _MOST_PATHS)
        if group.linear is None and (full := completed(nodes, most)):
            layers = tuple(
                replace(layer, leaves=np.take_along_axis(layer.leaves, full.leaves, axis=1))
                for layer in group.layers
            )
            return sliced.complete_step(isa, outcomes, full.nodes), replace(group, layers=layers)
        step = sliced.intervals_step(isa, outcomes, nodes)
        return None if step is None else (step, group)

    def _summing(self, group: Group) -> list[Step]:
        steps = [s for layer in group.layers for s in summing_steps(self.isa, self.sums, layer)]
        if group.linear is not None:
            steps.append(linear_step(self.sums, self.linear_inputs, group.linear))
        return steps

    def _indexing(self, group: Group) -> list[Step]:
        if group.oblivious:
            return [indexing.oblivious_step(self.isa, group.nodes, BLOCK)]
        walked = _walked(group)
        steps = [indexing.walk_step(group.nodes, group.leaves, walked)] if walked else []
        if walked == BLOCK:
            return steps
        if levels := levels_step(self.isa, group.nodes, walked + 1):
            return [*steps, levels]
        return steps + indexing.cursor_steps(self.isa, group.nodes, walked + 1)


def suits_slices(group: Group) -> bool:
    return group.oblivious or group.leaves <= sliced.MOST_LEAVES


def _walked(group: Group) -> int:
    """Up to how many documents a walk each costs less than one visit to every node."""
    if group.leaves > indexing.CURSOR_LEAVES:
        return BLOCK
    return group.leaves // (3 * group.leaves.bit_length())
