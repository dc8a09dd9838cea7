"""Random features in the forms that Boltz takes, for comparing its modules with their networks."""

import torch
from torch.nn.functional import one_hot, pad

from warpkiln.accelerate._indices import QUERIES
from warpkiln.accelerate._stage import Tensors

RESIDUE_TYPES = 33


def _atom_features(tokens: int, real_tokens: int) -> Tensors:
    index = torch.arange(tokens)
    counts = 8 - (index % 5 == 0).long()
    owner, first = index.repeat_interleave(counts), counts.cumsum(0) - counts
    owner = pad(owner, (0, -len(owner) % QUERIES), value=tokens)
    atoms, is_real = len(owner), owner < real_tokens
    return {
        "ref_pos": 2 * torch.randn(atoms, 3) * is_real[:, None],
        "ref_charge": torch.randint(-1, 2, (atoms,)).float(),
        "ref_element": one_hot(torch.randint(6, 9, (atoms,)), 128),
        "ref_atom_name_chars": one_hot(torch.randint(64, (atoms, 4)), 64),
        "ref_space_uid": owner * is_real,
        "atom_pad_mask": is_real.float(),
        "atom_to_token": one_hot(owner, tokens + 1)[:, :tokens] * is_real[:, None],
        "token_to_rep_atom": one_hot(first + 1, atoms) * (index < real_tokens)[:, None],
        "frames_idx": first[:, None] + torch.arange(3),
    }


def _msa_features(rows: int, is_real: torch.Tensor) -> Tensors:
    shape = (rows, len(is_real))
    msa = torch.randint(1, 22, shape)
    counts = torch.zeros(len(is_real), RESIDUE_TYPES).scatter_add(1, msa.T, torch.ones(shape).T)
    return {
        "msa": msa,
        "msa_mask": ((torch.rand(shape) < 0.9) & is_real).long(),
        "msa_paired": (torch.rand(shape) < 0.5).float(),
        "has_deletion": torch.rand(shape) < 0.3,
        "deletion_value": torch.rand(shape),
        "deletion_mean": torch.rand(len(is_real)),
        "profile": counts / rows,
        "res_type": one_hot(msa[0], RESIDUE_TYPES),
    }


def _template_features(templates: int, chain: torch.Tensor) -> Tensors:
    """With no templates it gives a blank one, as Boltz does."""
    shape = (max(templates, 1), len(chain))
    carbons = 15 * torch.randn(*shape, 3)
    features = {
        "template_restype": one_hot(torch.randint(RESIDUE_TYPES, shape), RESIDUE_TYPES),
        "template_frame_rot": torch.randn(*shape, 3, 3),
        "template_frame_t": carbons,
        "template_ca": carbons,
        "template_cb": carbons + torch.randn(*shape, 3),
        **{f"template_{name}": (torch.rand(shape) < 0.8).float() for name in ("mask", "mask_cb", "mask_frame")},
        "visibility_ids": (chain * (1 + torch.arange(shape[0])[:, None]) % 2).float(),
    }
    return features if templates else {name: torch.zeros_like(each) for name, each in features.items()}


def random_features(tokens: int, msa_rows: int, templates: int = 0, padding: int = 0) -> Tensors:
    """A batch of one, on the CPU: two protein chains with no restraints, whose last `padding` tokens are not real."""
    index = torch.arange(tokens)
    chain, is_real = (index >= tokens // 2).long(), index < tokens - padding
    pairs = torch.zeros(tokens, tokens, dtype=torch.long)
    is_bonded = (index[:, None] - index).abs() == 1
    features = {
        "token_index": index,
        "residue_index": index - chain * (tokens // 2),
        "asym_id": chain,
        "entity_id": chain,
        **{name: torch.zeros_like(index) for name in ("sym_id", "mol_type", "modified", "method_feature")},
        "cyclic_period": torch.zeros(tokens),
        "token_pad_mask": is_real.float(),
        "token_bonds": is_bonded.float()[..., None],
        "type_bonds": is_bonded * torch.randint(1, 7, pairs.shape),
        "contact_conditioning": one_hot(pairs, 5),
        "contact_threshold": pairs.float(),
        "contact_pair_index": torch.zeros(2, 0, dtype=torch.long),
        "contact_union_index": torch.zeros(0, dtype=torch.long),
        "contact_negation_mask": torch.zeros(0, dtype=torch.bool),
        "contact_thresholds": torch.zeros(0),
        **_atom_features(tokens, tokens - padding),
        **_msa_features(msa_rows, is_real),
        **_template_features(templates, chain),
    }
    return {name: each[None] for name, each in features.items()}


def in_boltz1_form(features: Tensors) -> Tensors:
    pocket = one_hot(features["asym_id"], 4)
    return features | {"msa": one_hot(features["msa"], RESIDUE_TYPES), "pocket_feature": pocket}
