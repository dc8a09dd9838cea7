"""The adapter of Boltz-1, whose stages differ from those of Boltz-2 mostly in their inputs."""

from typing import Any

import torch

from warpkiln.accelerate import _boltz2_diffusion, _boltz2_trunk
from warpkiln.accelerate._boltz_features import in_boltz1_form
from warpkiln.accelerate._examples import example_pairs, example_single
from warpkiln.accelerate._indices import index_of_one_hot
from warpkiln.accelerate._stage import SMALL, Mode, Run, Stage, Tensors, Unserved, as_f32

_INPUT_WIDTH = 455

LEFT = {
    **dict.fromkeys(["input_embedder", "rel_pos", "s_recycle", "z_recycle", "distogram_module"], SMALL),
    "confidence_module": "its stacks are replaced, and the rest takes a small share of the time",
}


def _example_features() -> Tensors:
    return in_boltz1_form(_boltz2_trunk.example_features())


class Pairformer(_boltz2_trunk.Pairformer):
    network = "boltz1_pairformer"

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        s, z = super().call(run, arguments)
        return s.to(arguments["s"].dtype), z  # Unlike Boltz-2, it leaves s in the dtype that autocast gave it.


class Msa(_boltz2_trunk.Msa):
    network = "boltz1_msa"

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"z": example_pairs(), "emb": example_single(_INPUT_WIDTH), "feats": _example_features()}

    def _residues(self, msa: torch.Tensor) -> torch.Tensor:
        return index_of_one_hot(msa)


class Sampler(_boltz2_diffusion.Sampler):
    network = "boltz1_sampler"

    def _bias_parameters(self, mode: Mode) -> dict[str, object]:
        return {}

    def parameters(self, mode: Mode) -> dict[str, object]:
        return super().parameters(mode) | {"accumulate_token_repr": bool(self.module.accumulate_token_repr)}

    def autocast_of(self, arguments: dict[str, Any], device: torch.device) -> torch.dtype | None:
        return Stage.autocast_of(self, arguments, device)

    def example(self, mode: Mode) -> dict[str, Any]:
        features = _example_features()
        trunk = {"s_trunk": example_single(), "s_inputs": example_single(_INPUT_WIDTH), "z_trunk": example_pairs()}
        settings = {"atom_mask": features["atom_pad_mask"], "num_sampling_steps": 2, "max_parallel_samples": 1}
        return trunk | settings | {"relative_position_encoding": example_pairs(), "feats": features}

    def _require_no_steering(self, steering: dict[str, Any], features: Tensors) -> None:
        if steering and (steering["fk_steering"] or steering["physical_guidance_update"]):
            raise Unserved("potentials steer each step")

    def _fixed_inputs(self, arguments: dict[str, Any]) -> Tensors:
        return {
            "z": torch.cat([arguments["z_trunk"].float(), arguments["relative_position_encoding"]], -1),
            **as_f32(arguments, "s_trunk", "s_inputs"),
            **as_f32(arguments["feats"], "token_pad_mask"),
            **_boltz2_diffusion.atom_inputs(arguments["feats"]),
        }


def stages(model: Any) -> list[Stage]:
    confidence = getattr(model, "confidence_module", None)
    # It is a second trunk in the released model, and may be a bare stack in others.
    stack = getattr(confidence, "pairformer_module", getattr(confidence, "pairformer_stack", None))
    candidates = [
        (Msa, "msa", getattr(model, "msa_module", None)),
        (Pairformer, "pairformer", model.pairformer_module),
        (Sampler, "sampler", model.structure_module),
        (Msa, "confidence_msa", getattr(confidence, "msa_module", None)),
        (Pairformer, "confidence_pairformer", stack),
    ]
    return [kind(name, module) for kind, name, module in candidates if module is not None]
