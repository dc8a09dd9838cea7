"""The adapter of OpenFold3."""

from typing import Any

import torch
from openfold3.core.model.feature_embedders import template_embedders
from openfold3.core.utils import relpos

from warpkiln.accelerate._alphafold3_features import INPUT_WIDTH, openfold3_features
from warpkiln.accelerate._comparing import map_tensors
from warpkiln.accelerate._examples import (
    EXAMPLE_TOKENS,
    example_noise_levels,
    example_pairs,
    example_single,
    pair_mask_of,
)
from warpkiln.accelerate._sampling import draw_steps, reference_atoms, roll_out
from warpkiln.accelerate._stage import SMALL, Mode, Run, Stage, Tensors, Unserved, as_f32

_HEADS = ("distogram", "pae", "pde", "plddt", "experimentally_resolved")

LEFT = dict.fromkeys(
    ["input_embedder", "linear_s", "linear_z", "msa_module_embedder", *(f"aux_heads.{each}" for each in _HEADS)], SMALL
)


def _example_batch() -> Tensors:
    return openfold3_features(EXAMPLE_TOKENS, msa_rows=12, templates=2, padding=2)


def _example_masks() -> Tensors:
    mask = _example_batch()["token_mask"]
    return {"single_mask": mask, "pair_mask": pair_mask_of(mask)}


def _with_sample_axis(tensors: Any) -> Any:
    return map_tensors(lambda each: each[:, None], tensors)


class _Masked(Stage):
    """OpenFold3 skips its transitions for padding, and the networks do not. Nothing real depends on those values."""

    def meaningful(self, result: Any, arguments: dict[str, Any]) -> Any:
        if isinstance(result, tuple):
            return result[0] * arguments["single_mask"][..., None], self.meaningful(result[1], arguments)
        return result * arguments["pair_mask"][..., None]


class Templates(_Masked):
    network = "openfold3_templates"

    def parameters(self, mode: Mode) -> dict[str, object]:
        bins = self.module.template_pair_embedder.distogram
        if (bins.min_bin, bins.max_bin) != (3.25, 50.75):
            raise Unserved("its distogram does not have the usual bins")
        return mode.precisions | {"blocks": len(self.module.template_pair_stack.blocks)}

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"batch": _example_batch(), "z": example_pairs(), "pair_mask": _example_masks()["pair_mask"]}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        batch = arguments["batch"]
        directions = template_embedders.unit_vector_from_frame_atom_coords(batch["template_frame_atom_coords"].float())
        of_residues = ("pseudo_beta_coords", "pseudo_beta_mask", "backbone_frame_mask")
        inputs = {
            **as_f32(arguments, "z", "pair_mask"),
            **as_f32(batch, "asym_id", *(f"template_{name}" for name in of_residues)),
            "template_restype": batch["template_restype"].long(),
            "template_unit_vector": torch.stack(directions, -1).float(),
            "template_present": torch.ones(batch["template_restype"].shape[:2], device=directions[0].device),
        }
        return run(inputs)["update"]


class Msa(_Masked):
    network = "openfold3_msa"

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": len(self.module.blocks)}

    def example(self, mode: Mode) -> dict[str, Any]:
        masks = {"msa_mask": _example_batch()["msa_mask"], "pair_mask": _example_masks()["pair_mask"]}
        return {"m": torch.randn(*masks["msa_mask"].shape, 64), "z": example_pairs(), **masks}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        return run(as_f32(arguments, "m", "z", "msa_mask", "pair_mask"))["next_z"].to(arguments["z"].dtype)


class Pairformer(_Masked):
    network = "openfold3_pairformer"
    is_long = True

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": len(self.module.blocks)}

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"s": example_single(), "z": example_pairs(), **_example_masks()}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        outputs = run(as_f32(arguments, "s", "z", "pair_mask") | {"mask": arguments["single_mask"].float()})
        return tuple(outputs[f"next_{name}"].to(arguments[name].dtype) for name in "sz")


class Confidence(_Masked):
    network = "openfold3_confidence"
    method = "pairformer_emb"

    def parameters(self, mode: Mode) -> dict[str, object]:
        if (self.module.min_bin, self.module.max_bin) != (3.25, 50.75):
            raise Unserved("its distogram does not have the usual bins")
        return {"single_precision": mode.f32_precision, "blocks": len(self.module.pairformer_stack.blocks)}

    def example(self, mode: Mode) -> dict[str, Any]:
        trunk = {"si_input": example_single(INPUT_WIDTH), "si": example_single(), "zij": example_pairs()}
        return {"x_pred": 12 * torch.randn(1, 2, EXAMPLE_TOKENS, 3), **_with_sample_axis(trunk | _example_masks())}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        names = {"s_inputs": "si_input", "s": "si", "z": "zij", "mask": "single_mask", "pair_mask": "pair_mask"}
        positions = arguments["x_pred"].float()
        if positions.dim() != 4 or any(arguments[name].shape[1] != 1 for name in names.values()):
            raise Unserved("the samples do not share their trunk")
        outputs = run({port: arguments[name][:, 0].float() for port, name in names.items()} | {"positions": positions})
        return tuple(
            outputs[f"next_{name}"].unflatten(0, positions.shape[:2]).to(arguments["zij"].dtype) for name in "sz"
        )


class Sampler(Stage):
    """It takes one roll-out, of which sampling around a pocket makes two."""

    network = "openfold3_sampler"
    method = "_sample_rollout"

    def parameters(self, mode: Mode) -> dict[str, object]:
        denoiser = self.module.diffusion_module
        return {
            "precision": mode.sampler_precision,
            "token_layers": len(denoiser.diffusion_transformer.blocks),
            "atom_layers": len(denoiser.atom_attn_enc.atom_transformer.blocks),
            "sigma_data": float(denoiser.sigma_data),
            **{
                name: float(getattr(self.module, name))
                for name in ("gamma_0", "gamma_min", "noise_scale", "step_scale")
            },
        }

    def example(self, mode: Mode) -> dict[str, Any]:
        batch, levels = _example_batch(), example_noise_levels()
        trunk = {"si_input": example_single(INPUT_WIDTH), "si_trunk": example_single(), "zij_trunk": example_pairs()}
        start = {"xl": levels[0] * torch.randn(1, 2, *batch["ref_pos"].shape[1:]), "start_step": 0}
        shared = _with_sample_axis(trunk | {"batch": batch, "atom_mask": batch["atom_mask"]})
        return {**shared, **start, "noise_schedule": levels, "use_conditioning": True}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        batch, start = arguments["batch"], arguments["xl"]
        if not arguments["use_conditioning"] or start.dtype != torch.float32 or arguments["si_trunk"].shape[1] != 1:
            raise Unserved("the samples are not in f32, or are not all conditioned on one trunk")
        sigmas = arguments["noise_schedule"][arguments["start_step"] :].float()
        draws = draw_steps(start, len(sigmas) - 1)
        draws["quaternions"][..., 0].neg_()  # OpenFold3 turns the other way.
        conditioning = self.module.diffusion_module.diffusion_conditioning
        relative = relpos.relpos_complex(batch, conditioning.max_relative_idx, conditioning.max_relative_chain)
        of_tokens = {
            "s_trunk": arguments["si_trunk"],
            "s_inputs": arguments["si_input"],
            "z": arguments["zij_trunk"],
            "relative_position_encoding": relative,
            "token_pad_mask": batch["token_mask"],
        }
        inputs = {name: each[:, 0].float() for name, each in of_tokens.items()} | {"sigmas": sigmas}
        is_real = batch["atom_mask"][:, 0] != 0
        if bool((is_real[:, 1:] > is_real[:, :-1]).any() | (arguments["atom_mask"] != batch["atom_mask"]).any()):
            raise Unserved("atoms other than the last are masked, or atom_mask is not that of the batch")
        token = batch["atom_to_token_index"][:, 0].masked_fill(~is_real, -1)
        inputs |= reference_atoms(batch, token, inputs["z"].shape[1], shifts=True)
        return roll_out(run, inputs, draws)["positions"]


def stages(model: Any) -> list[Stage]:
    return [
        Templates("templates", model.template_embedder),
        Msa("msa", model.msa_module),
        Pairformer("pairformer", model.pairformer_stack),
        Sampler("sampler", model.sample_diffusion),
        Confidence("confidence", model.aux_heads.pairformer_embedding),
    ]
