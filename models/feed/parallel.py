"""Trains on several workers, each of which learns from its share of every batch.

Their gradients are added, and all then count the whole batch in their statistics. So every worker
holds the model that one process would, and no row has read its own label on any of them.
"""

import pickle
from functools import partial
from pathlib import Path

import torch
from torch import distributed, nn

from shortlist.recipes import workers

from . import checkpoint
from .dataset import Dataset
from .learner import Share

ROWS = "rows.pickle"


def learn_in_parallel(
    state: checkpoint.Checkpoint, data: Dataset, team: workers.Workers
) -> tuple[checkpoint.Checkpoint, list[str]]:
    """The state after all the rows, and a line for each network and day."""
    with team.folder() as folder:
        checkpoint.save(state, folder, data)
        (folder / ROWS).write_bytes(pickle.dumps(vars(data)))
        last = team.train("torch.TorchTrainer", _work, folder)
        return checkpoint.load(last, data), (last / "losses.txt").read_text().splitlines()


def _work(folder: Path) -> None:
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    data = Dataset(**pickle.loads((folder / ROWS).read_bytes()))
    last = workers.last_checkpoint()
    first = checkpoint.load(last or folder, data)
    lines = (last / "losses.txt").read_text().splitlines() if last else []
    share = Share(distributed.get_rank(), distributed.get_world_size(), _add_up)
    for state, losses in checkpoint.learn(first, data, share):
        lines += losses
        workers.report(partial(_save, state, data, lines), until=state.until)


def _save(state: checkpoint.Checkpoint, data: Dataset, lines: list[str], folder: Path) -> None:
    checkpoint.save(state, folder, data)
    (folder / "losses.txt").write_text("\n".join(lines))


def _add_up(network: nn.Module, loss: torch.Tensor) -> float:
    """Replaces each gradient by the sum of all workers', and gives the sum of their losses."""
    dense = []
    for parameter in network.parameters():
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
            distributed.all_reduce(parameter.grad)
        elif parameter.grad is not None:
            dense.append(parameter.grad)
    packed = torch.cat([*(gradient.ravel() for gradient in dense), loss.detach()[None]])
    distributed.all_reduce(packed)
    for gradient, total in zip(dense, packed[:-1].split([g.numel() for g in dense]), strict=True):
        gradient.copy_(total.view_as(gradient))
    return packed[-1].item()
