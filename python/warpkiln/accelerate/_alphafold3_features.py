"""Random features in the forms that OpenFold3 and Protenix take, for comparing their modules with the networks."""

import torch
from torch.nn.functional import one_hot

from warpkiln.accelerate._boltz_features import random_features
from warpkiln.accelerate._examples import pair_mask_of
from warpkiln.accelerate._indices import index_of_one_hot
from warpkiln.accelerate._stage import Tensors

INPUT_WIDTH = 449
_RESIDUE_TYPES, _DISTOGRAM_BINS = 32, 39
_OF_TOKENS = (
    "token_index",
    "residue_index",
    "asym_id",
    "entity_id",
    "sym_id",
    "msa",
    "deletion_value",
    "deletion_mean",
)
_OF_ATOMS = ("ref_pos", "ref_charge", "ref_element", "ref_atom_name_chars", "ref_space_uid", "atom_pad_mask")


def _shared_features(tokens: int, msa_rows: int, padding: int) -> Tensors:
    """Boltz's, with no batch axis and only the real atoms."""
    given = {name: each[0] for name, each in random_features(tokens, msa_rows, padding=padding).items()}
    atoms = int(given["atom_pad_mask"].sum())
    features = {name: given[name] for name in _OF_TOKENS} | {name: given[name][:atoms] for name in _OF_ATOMS}
    return features | {
        "token_mask": given["token_pad_mask"],
        "atom_token": index_of_one_hot(given["atom_to_token"][:atoms]),
        "ref_mask": (torch.rand(atoms) < 0.9).long(),
        "restype": given["res_type"][:, :_RESIDUE_TYPES],
        "profile": given["profile"][:, :_RESIDUE_TYPES],
        "token_bonds": given["token_bonds"][..., 0],
        "msa_mask": given["msa_mask"].float(),
        "has_deletion": given["has_deletion"].float(),
    }


def _sometimes_zero(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) < 0.8).float()


def openfold3_features(tokens: int, msa_rows: int, templates: int, padding: int = 0) -> Tensors:
    """A batch of one, on the CPU. Its last `padding` tokens are not real."""
    features = _shared_features(tokens, msa_rows, padding)
    token, nothing = features.pop("atom_token"), torch.zeros(tokens, dtype=torch.long)
    counts = torch.bincount(token, minlength=tokens)
    carbons = 15 * torch.randn(templates, tokens, 3)
    features |= {
        "atom_mask": features.pop("atom_pad_mask"),
        "atom_to_token_index": token,
        "num_atoms_per_token": counts,
        "start_atom_index": (counts.cumsum(0) - counts) * (counts > 0),
        "ref_element": features["ref_element"][:, :119],
        "is_protein": (counts > 0).long(),
        **dict.fromkeys(["is_dna", "is_rna", "is_atomized"], nothing),
        "template_restype": torch.randint(_RESIDUE_TYPES, (templates, tokens)),
        "template_pseudo_beta_coords": carbons,
        "template_frame_atom_coords": carbons[:, :, None] + torch.randn(templates, tokens, 3, 3),
        "template_pseudo_beta_mask": _sometimes_zero(templates, tokens),
        "template_backbone_frame_mask": _sometimes_zero(templates, tokens),
    }
    return {name: each[None] for name, each in features.items()}


def protenix_features(tokens: int, msa_rows: int, templates: int) -> Tensors:
    """On the CPU. Protenix has neither a batch axis nor padding."""
    features = _shared_features(tokens, msa_rows, 0)
    token = features.pop("atom_token")
    within = torch.arange(len(token)) - torch.searchsorted(token, token)
    has_cb, has_frame = (pair_mask_of(_sometimes_zero(templates, tokens)) for _ in range(2))
    bins = one_hot(torch.randint(_DISTOGRAM_BINS, has_cb.shape), _DISTOGRAM_BINS)
    return features | {
        "atom_to_token_idx": token,
        "atom_to_tokatom_idx": within,
        "distogram_rep_atom_mask": (within == 1).long(),
        "has_frame": torch.ones(tokens, dtype=torch.long),
        "is_ligand": torch.zeros_like(token),
        "template_aatype": torch.randint(_RESIDUE_TYPES, (templates, tokens)),
        "template_distogram": bins * has_cb[..., None],
        "template_unit_vector": torch.randn(*has_frame.shape, 3) * has_frame[..., None],
        "template_pseudo_beta_mask": has_cb,
        "template_backbone_frame_mask": has_frame,
    }
