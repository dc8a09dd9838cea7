"""The stages of Boltz-2's trunk."""

from typing import Any

import torch

from warpkiln.accelerate._boltz_features import random_features
from warpkiln.accelerate._examples import EXAMPLE_TOKENS, example_pairs, example_single, pair_mask_of
from warpkiln.accelerate._random_state import discard_uniform_draws
from warpkiln.accelerate._stage import Mode, Run, Stage, Tensors, Unserved, as_f32

# Boltz draws this many dropout masks in each block's pair track, even in inference.
MASKS_PER_BLOCK = 4


def example_features() -> Tensors:
    return random_features(EXAMPLE_TOKENS, msa_rows=12, templates=2, padding=2)


class Pairformer(Stage):
    network = "boltz2_pairformer"
    is_long = True

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": len(self.module.layers)}

    def example(self, mode: Mode) -> dict[str, Any]:
        features = example_features()
        masks = {"mask": features["token_pad_mask"], "pair_mask": pair_mask_of(features["token_pad_mask"])}
        return {"s": example_single(), "z": example_pairs(), **masks}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        z = arguments["z"]
        discard_uniform_draws(z.shape[:2], MASKS_PER_BLOCK * len(self.module.layers), z.device)
        outputs = run(as_f32(arguments, "s", "z", "mask", "pair_mask"))
        return outputs["next_s"], outputs["next_z"]


class Msa(Stage):
    network = "boltz2_msa"
    example_attributes = {"num_subsampled_msa": 8}  # noqa: RUF012

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": self.module.msa_blocks, "paired_feature": self.module.use_paired_feature}

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"z": example_pairs(), "emb": example_single(), "feats": example_features()}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        z, features = arguments["z"], arguments["feats"]
        names = ["msa", "msa_mask", "has_deletion", "deletion_value"] + ["msa_paired"] * self.module.use_paired_feature
        rows = {name: features[name] for name in names}
        if self.module.subsample_msa:
            chosen = torch.randperm(rows["msa"].shape[1])[: self.module.num_subsampled_msa].to(z.device)
            rows = {name: each[:, chosen] for name, each in rows.items()}
        for _ in range(self.module.msa_blocks):
            discard_uniform_draws(rows["msa"].shape[:2], 1, z.device)
            discard_uniform_draws(z.shape[:2], MASKS_PER_BLOCK, z.device)
        inputs = {"z": z.float(), "s_inputs": arguments["emb"].float(), "msa": self._residues(rows.pop("msa"))}
        return run(inputs | as_f32(rows, *rows) | as_f32(features, "token_pad_mask"))["next_z"]

    def _residues(self, msa: torch.Tensor) -> torch.Tensor:
        return msa.long()


class Templates(Stage):
    network = "boltz2_templates"

    def parameters(self, mode: Mode) -> dict[str, object]:
        if (self.module.min_dist, self.module.max_dist) != (3.25, 50.75):
            raise Unserved("its distogram does not have Boltz's usual bins")
        return mode.precisions | {"blocks": len(self.module.pairformer.layers)}

    def example(self, mode: Mode) -> dict[str, Any]:
        features = example_features()
        return {"z": example_pairs(), "feats": features, "pair_mask": pair_mask_of(features["token_pad_mask"])}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        features, mask = arguments["feats"], arguments["feats"]["template_mask"]
        batch, templates, tokens = mask.shape
        draws = MASKS_PER_BLOCK * len(self.module.pairformer.layers)
        discard_uniform_draws((batch * templates, tokens), draws, mask.device)
        # In the first version of the module, a residue sees those of its own chain.
        is_first_version = type(self.module).__name__ == "TemplateModule"
        groups = features["asym_id"][:, None].expand_as(mask) if is_first_version else features["visibility_ids"]
        names = ("restype", "frame_rot", "frame_t", "cb", "ca", "mask_cb", "mask_frame")
        inputs = as_f32(arguments, "z", "pair_mask") | as_f32(features, *(f"template_{name}" for name in names))
        return run(inputs | {"visibility_ids": groups.float(), "template_present": mask.any(2).float()})["update"]
