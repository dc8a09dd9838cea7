"""The stages of Boltz-2's diffusion: its conditioning, its whole sampler, and one call of its denoiser."""

import functools
from typing import Any

import torch
from boltz.model.modules import encodersv2

from warpkiln.accelerate._boltz2_trunk import example_features
from warpkiln.accelerate._examples import EXAMPLE_TOKENS, example_pairs, example_single
from warpkiln.accelerate._indices import KEYS, QUERIES, index_of_one_hot, window_indices
from warpkiln.accelerate._sampling import draw_steps, roll_out
from warpkiln.accelerate._stage import Mode, Run, Stage, Tensors, Unserved, as_f32

_ATOM_WIDTH = 128
_HEADS = {"atom_enc_bias": 4, "atom_dec_bias": 4, "token_trans_bias": 16}


def atom_inputs(features: Tensors) -> Tensors:
    """What a network needs to embed the atoms."""
    _, atoms, tokens = features["atom_to_token"].shape
    if atoms % QUERIES:
        raise Unserved(f"the atoms are not padded to a multiple of {QUERIES}")
    return {
        "ref_atom_name_chars": features["ref_atom_name_chars"].flatten(2).float(),
        **as_f32(features, "ref_pos", "ref_charge", "ref_element", "ref_space_uid", "atom_pad_mask"),
        **window_indices(index_of_one_hot(features["atom_to_token"]), tokens),
    }


def _to_keys(atoms: int, device: torch.device) -> Any:
    matrix = encodersv2.get_indexing_matrix(atoms // QUERIES, QUERIES, KEYS, device)
    return functools.partial(encodersv2.single_to_keys, indexing_matrix=matrix, W=QUERIES, H=KEYS)


def _channels_last(stacked: torch.Tensor) -> torch.Tensor:
    """[layers, B, H, U, V] in Boltz's shape. For a batch of one it is a view, which `_stacked` undoes with no copy."""
    return stacked.permute(1, 3, 4, 0, 2).flatten(3)


def _stacked(bias: torch.Tensor, heads: int) -> torch.Tensor:
    return bias.flatten(1, -3).unflatten(-1, (-1, heads)).permute(3, 0, 4, 1, 2)


class Conditioning(Stage):
    network = "boltz2_conditioning"

    def parameters(self, mode: Mode) -> dict[str, object]:
        depths = {"token_layers": len(self.module.token_trans_proj_z), "atom_layers": len(self.module.atom_enc_proj_z)}
        return mode.precisions | depths

    def example(self, mode: Mode) -> dict[str, Any]:
        pairs = {"z_trunk": example_pairs(), "relative_position_encoding": example_pairs()}
        return {"s_trunk": example_single(), **pairs, "feats": example_features()}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        features = arguments["feats"]
        atoms = features["ref_pos"].shape[1]
        z = torch.cat([arguments["z_trunk"].float(), arguments["relative_position_encoding"]], -1)
        outputs = run({"s": arguments["s_trunk"].float(), "z": z, **atom_inputs(features)})
        encoder, decoder, tokens = (_channels_last(outputs[name]) for name in _HEADS)
        by_window = (each.unflatten(1, (-1, QUERIES)) for each in (encoder, decoder))
        return outputs["q"], outputs["c"], _to_keys(atoms, tokens.device), *by_window, tokens


class _Diffusion(Stage):
    """What the sampler and the denoiser share. Boltz calls both with autocast off, on biases that were made with it."""

    def _bias_parameters(self, mode: Mode) -> dict[str, object]:
        return {"bias_dtype": mode.autocast or torch.float32, "stacked_biases": True}

    def parameters(self, mode: Mode) -> dict[str, object]:
        score_model = self.module.score_model
        return {
            "precision": mode.sampler_precision,
            **self._bias_parameters(mode),
            "token_layers": len(score_model.token_transformer.layers),
            "atom_layers": len(score_model.atom_attention_encoder.atom_encoder.diffusion_transformer.layers),
            "sigma_data": self.module.sigma_data,
        }

    def _conditions(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def autocast_of(self, arguments: dict[str, Any], device: torch.device) -> torch.dtype | None:
        dtype = self._conditions(arguments)["diffusion_conditioning"]["token_trans_bias"].dtype
        return None if dtype == torch.float32 else dtype

    def _example_conditions(self, mode: Mode) -> dict[str, Any]:
        features, depths = example_features(), self.parameters(mode)
        atoms = features["ref_pos"].shape[1]
        conditioning = {name: torch.randn(1, atoms, _ATOM_WIDTH) for name in "qc"}
        for name, heads in _HEADS.items():
            of_atoms = name.startswith("atom")
            shape = (atoms // QUERIES, QUERIES, KEYS) if of_atoms else (EXAMPLE_TOKENS, EXAMPLE_TOKENS)
            layers: Any = depths["atom_layers" if of_atoms else "token_layers"]
            conditioning[name] = torch.randn(1, *shape, layers * heads).to(depths["bias_dtype"])
        conditioning["to_keys"] = _to_keys(atoms, self.module.device)
        singles = {"s_trunk": example_single(), "s_inputs": example_single()}
        return {**singles, "feats": features, "diffusion_conditioning": conditioning}

    def _fixed_inputs(self, arguments: dict[str, Any]) -> Tensors:
        conditions = self._conditions(arguments)
        features, conditioning = conditions["feats"], conditions["diffusion_conditioning"]
        return {
            "s": torch.cat([conditions["s_trunk"], conditions["s_inputs"]], -1).float(),
            "atom_token": index_of_one_hot(features["atom_to_token"]),
            **as_f32(conditioning, "q", "c"),
            **as_f32(features, "token_pad_mask", "atom_pad_mask"),
            **{name: _stacked(conditioning[name], heads) for name, heads in _HEADS.items()},
        }


class Denoiser(_Diffusion):
    """Serves Boltz's own loop, where that must run."""

    network = "boltz2_denoiser"
    method = "preconditioned_network_forward"
    is_rare = True

    def _conditions(self, arguments: dict[str, Any]) -> dict[str, Any]:
        conditions: dict[str, Any] = arguments["network_condition_kwargs"]
        return conditions

    def example(self, mode: Mode) -> dict[str, Any]:
        conditions = self._example_conditions(mode) | {"multiplicity": 1}
        # So noisy that the result is all the network's.
        noisy = 2000 * torch.randn_like(conditions["feats"]["ref_pos"])
        return {"noised_atom_coords": noisy, "sigma": 2000.0, "network_condition_kwargs": conditions}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        noisy, sigma = arguments["noised_atom_coords"].float(), arguments["sigma"]
        if not isinstance(sigma, float):
            raise Unserved("the samples have noise levels of their own")
        inputs = self._fixed_inputs(arguments)
        inputs |= {"noisy": noisy.unflatten(0, (len(inputs["s"]), -1)), "sigma": noisy.new_full([1], sigma)}
        return run(inputs)["denoised"].flatten(0, 1)


def _is_steered(steering: dict[str, Any], features: Tensors) -> bool:
    if steering["fk_steering"] or steering["physical_guidance_update"]:
        return True
    # Contact guidance is on by default, but has no effect without restraints.
    return bool(steering["contact_guidance_update"]) and bool(
        features["contact_pair_index"].numel() or ("template_force" in features and features["template_force"].any())
    )


class Sampler(_Diffusion):
    network = "boltz2_sampler"
    method = "sample"
    # At these noise levels a few steps depend on both the denoiser and the loop, and the alignment is well conditioned.
    example_attributes = {"sigma_max": 1.0, "sigma_min": 0.25}  # noqa: RUF012

    def parameters(self, mode: Mode) -> dict[str, object]:
        names = ("gamma_0", "gamma_min", "noise_scale", "step_scale", "alignment_reverse_diff")
        return super().parameters(mode) | {name: getattr(self.module, name) for name in names}

    def example(self, mode: Mode) -> dict[str, Any]:
        conditions = self._example_conditions(mode)
        steering = {"fk_steering": False, "physical_guidance_update": False, "contact_guidance_update": True}
        settings = {"num_sampling_steps": 2, "steering_args": steering | {"num_gd_steps": 1}}
        return conditions | settings | {"atom_mask": conditions["feats"]["atom_pad_mask"]}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        mask, features = arguments["atom_mask"], arguments["feats"]
        self._require_no_steering(arguments["steering_args"], features)
        # Comparing their values would wait for the trunk, under which this call is otherwise planned.
        is_usual = mask is features["atom_pad_mask"] or torch.equal(mask, features["atom_pad_mask"].to(mask))
        if len(mask) != 1 or not is_usual:
            raise Unserved("the batch has several structures, or atom_mask is not that of the features")
        inputs = self._fixed_inputs(arguments) | {
            "sigmas": self.module.sample_schedule(arguments["num_sampling_steps"])
        }
        first = torch.randn(1, arguments["multiplicity"], mask.shape[1], 3, device=mask.device)
        draws = draw_steps(first, len(inputs["sigmas"]) - 1)
        outputs = {
            name: each[0] for name, each in roll_out(run, inputs, draws, arguments["max_parallel_samples"]).items()
        }
        return {"sample_atom_coords": outputs["positions"], "diff_token_repr": outputs.get("token_repr")}

    def _require_no_steering(self, steering: dict[str, Any], features: Tensors) -> None:
        if _is_steered(steering, features):
            raise Unserved("potentials steer each step, so only the denoiser is replaced")
