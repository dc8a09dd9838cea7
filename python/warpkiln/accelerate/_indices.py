"""The indices that networks take in place of one-hot rows and windows of atoms."""

import torch

from warpkiln.accelerate._stage import Tensors

QUERIES, KEYS = 32, 128


def index_of_one_hot(rows: torch.Tensor) -> torch.Tensor:
    """It is -1 for a row of zeros."""
    largest, index = rows.max(-1)
    return index.where(largest != 0, -1)


def window_indices(token: torch.Tensor, tokens: int, shifts: bool = False) -> Tensors:
    """Where a network finds each window's keys among all atoms, and each pair of atoms among all pairs of tokens.

    `token` is [B, A], with -1 for padding. With `shifts`, the windows at the ends move to stay among the real atoms.
    """
    batch, atoms = token.shape
    first = torch.arange(0, atoms, QUERIES, device=token.device).expand(batch, -1) - (KEYS - QUERIES) // 2
    if shifts:
        first = first.minimum((token >= 0).sum(1, keepdim=True) - KEYS).clamp(min=0)
    key = first[..., None] + torch.arange(KEYS, device=token.device)
    inside = key.clamp(0, atoms - 1)
    structure = torch.arange(batch, device=token.device).view(-1, 1, 1)
    queries = token.view(batch, -1, QUERIES, 1)
    keys = token[structure, inside].where(key == inside, -1)[:, :, None]
    pair = (structure[..., None] * tokens + queries) * tokens + keys
    return {
        "atom_token": token,
        "key_atom": (structure * atoms + key).where(key == inside, -1),
        "token_pair": pair.where((queries >= 0) & (keys >= 0), -1),
    }
