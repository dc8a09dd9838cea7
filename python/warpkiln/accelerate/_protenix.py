"""The adapter of Protenix."""

from typing import Any

import torch
from protenix.model import protenix, utils

from warpkiln.accelerate._alphafold3_features import INPUT_WIDTH, protenix_features
from warpkiln.accelerate._examples import EXAMPLE_TOKENS, example_noise_levels, example_pairs, example_single
from warpkiln.accelerate._indices import index_of_one_hot
from warpkiln.accelerate._sampling import draw_steps, reference_atoms, roll_out
from warpkiln.accelerate._stage import SMALL, Mode, Run, Stage, Tensors, Unserved, as_f32

_PAIR_LAYERS = ("relpe", "layernorm_z", "linear_no_bias_z", "transition_z1", "transition_z2")

LEFT = {
    **dict.fromkeys(["input_embedder", "relative_position_encoding", "constraint_embedder", "distogram_head"], SMALL),
    "confidence_head": "its stack is replaced, and the rest takes a small share of the time",
}


def _example_features() -> Tensors:
    return protenix_features(EXAMPLE_TOKENS, msa_rows=12, templates=2)


def _as_batch(tensors: Tensors) -> Tensors:
    return {name: each[None] for name, each in tensors.items()}


def _unmasked_pairs(arguments: dict[str, Any]) -> torch.Tensor:
    z: torch.Tensor = arguments["z"]
    if z.dim() != 3 or arguments["pair_mask"] is not None:
        raise Unserved("it is given a batch or a mask, which Protenix's predictions have not")
    return z.float()


class Templates(Stage):
    network = "protenix_templates"

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": self.module.n_blocks}

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"input_feature_dict": _example_features(), "z": example_pairs()[0]}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        features, z = arguments["input_feature_dict"], _unmasked_pairs(arguments)
        if "template_aatype" not in features:
            raise Unserved("there are no templates")
        of_pairs = ("unit_vector", "pseudo_beta_mask", "backbone_frame_mask")
        inputs = {
            **as_f32(features, "asym_id", *(f"template_{name}" for name in of_pairs)),
            "template_restype": features["template_aatype"].long(),
            "template_distogram": index_of_one_hot(features["template_distogram"]),
            "template_present": z.new_ones(len(features["template_aatype"])),
        }
        return run(_as_batch(inputs | {"z": z, "pair_mask": z.new_ones(z.shape[:2])}))["update"][0]


class Msa(Stage):
    network = "protenix_msa"

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": self.module.n_blocks}

    def example(self, mode: Mode) -> dict[str, Any]:
        trunk = {"z": example_pairs()[0], "s_inputs": example_single(INPUT_WIDTH)[0]}
        return trunk | {"input_feature_dict": _example_features(), "pair_mask": None}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        features, z, settings = arguments["input_feature_dict"], _unmasked_pairs(arguments), self.module.msa_configs
        if "msa" not in features or features["msa"].dim() != 2:
            raise Unserved("there is no MSA")
        axes = dict.fromkeys(self.module.input_feature, -2)
        rows = utils.sample_msa_feature_dict_random_without_replacement(
            features, axes, settings["test_cutoff"], settings["test_lowerb"], settings["strategy"]
        )
        msa = rows.pop("msa").long()
        masks = {"msa_mask": z.new_ones(msa.shape), "token_pad_mask": z.new_ones(len(z))}
        inputs = {"z": z, "msa": msa, **as_f32(arguments, "s_inputs"), **as_f32(rows, *rows), **masks}
        return run(_as_batch(inputs))["next_z"][0].to(arguments["z"].dtype)


class Pairformer(Stage):
    network = "protenix_pairformer"
    is_long = True

    def parameters(self, mode: Mode) -> dict[str, object]:
        return mode.precisions | {"blocks": len(self.module.blocks)}

    def example(self, mode: Mode) -> dict[str, Any]:
        return {"s": example_single()[0], "z": example_pairs()[0], "pair_mask": None}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        z = _unmasked_pairs(arguments)
        masks = {"mask": z.new_ones(len(z)), "pair_mask": z.new_ones(z.shape[:2])}
        outputs = run(_as_batch({"s": arguments["s"].float(), "z": z, **masks}))
        return tuple(outputs[f"next_{name}"][0].to(arguments[name].dtype) for name in "sz")


class ConfidencePairformer(Pairformer):
    network = "protenix_confidence"

    def parameters(self, mode: Mode) -> dict[str, object]:
        return {"single_precision": mode.f32_precision, "blocks": len(self.module.blocks)}


class Conditioning(Stage):
    network = "protenix_conditioning"
    method = "prepare_cache"
    own_layers = (
        *("relpe", "fourier_embedding", "transition_s1", "transition_s2"),
        *("layernorm_s", "linear_no_bias_s", "layernorm_n", "linear_no_bias_n"),
    )

    def parameters(self, mode: Mode) -> dict[str, object]:
        return {"single_precision": mode.f32_precision}

    def example(self, mode: Mode) -> dict[str, Any]:
        relative = self.module.relpe.generate_relp(_example_features())["relp"]
        return {"relp_feature": relative, "z_trunk": example_pairs()[0]}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        z = arguments["z_trunk"]
        if z.dim() != 3 or z.dtype != torch.float32:
            raise Unserved("it is given a batch, or is not run in f32")
        return run({"z": torch.cat([z, self.module.relpe(arguments["relp_feature"])], -1)[None]})["next_z"][0]


class Sampler(Stage):
    """The method is the model's, and the weights are those of its denoiser."""

    network = "protenix_sampler"
    method = "sample_diffusion"
    own_layers = tuple(f"diffusion_conditioning.{layer}" for layer in _PAIR_LAYERS)

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model.diffusion_module)
        self.owner = model

    def parameters(self, mode: Mode) -> dict[str, object]:
        names = {"gamma_0": "gamma0", "gamma_min": "gamma_min"}
        names |= {"noise_scale": "noise_scale_lambda", "step_scale": "step_scale_eta"}
        return {
            "precision": mode.sampler_precision,
            "token_layers": self.module.diffusion_transformer.n_blocks,
            "atom_layers": self.module.atom_attention_encoder.atom_transformer.n_blocks,
            "sigma_data": float(self.module.sigma_data),
            **{ours: float(self.owner.configs.sample_diffusion[theirs]) for ours, theirs in names.items()},
        }

    def example(self, mode: Mode) -> dict[str, Any]:
        features = self.module.diffusion_conditioning.relpe.generate_relp(_example_features())
        return {
            "denoise_net": self.module,
            "input_feature_dict": protenix.update_input_feature_dict(features),
            "s_inputs": example_single(INPUT_WIDTH)[0],
            "s_trunk": example_single()[0],
            "pair_z": example_pairs()[0],
            **dict.fromkeys(["z_trunk", "p_lm", "c_l"]),
            "noise_schedule": example_noise_levels(),
            "N_sample": 2,
        }

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        configs, features, s = self.owner.configs, arguments["input_feature_dict"], arguments["s_trunk"].float()
        if (configs.sample_diffusion.to_dict().get("guidance") or {}).get("enable"):
            raise Unserved("potentials guide each step")
        is_narrow = not configs.skip_amp.sample_diffusion and arguments["s_inputs"].dtype != torch.float32
        if (
            is_narrow
            or s.dim() != 2
            or getattr(arguments["denoise_net"], "_orig_mod", arguments["denoise_net"]) is not self.module
        ):
            raise Unserved("it is given a batch or another denoiser, or is not run in f32")
        z = arguments["pair_z"]
        if z is None:
            with torch.autocast(s.device.type, enabled=False):
                z = self.module.diffusion_conditioning.prepare_cache(features["relp"], arguments["z_trunk"].float())
        token, sigmas = features["atom_to_token_idx"], arguments["noise_schedule"].float()
        trunk = {"s_trunk": s, "z": z.float(), "token_pad_mask": s.new_ones(len(s)), **as_f32(arguments, "s_inputs")}
        inputs = {**_as_batch(trunk), **reference_atoms(features, token[None], len(s), shifts=False), "sigmas": sigmas}
        samples = arguments.get("N_sample", 1)
        at_once = configs.infer_setting.sample_diffusion_chunk_size or samples
        groups = (self._draw(sigmas, min(at_once, samples - done), len(token)) for done in range(0, samples, at_once))
        return torch.cat([roll_out(run, inputs, draws)["positions"][0] for draws in groups])

    @staticmethod
    def _draw(sigmas: torch.Tensor, samples: int, atoms: int) -> Tensors:
        steps = len(sigmas) - 1
        # Protenix draws its rotations with SciPy, which puts the real part last, and turns the other way.
        rotations = torch.from_numpy(utils.Rotation.random(num=steps * samples).inv().as_quat()).roll(1, -1)
        first = torch.randn(1, samples, atoms, 3, device=sigmas.device)
        return draw_steps(first, steps, rotations.to(sigmas).view(steps, 1, samples, 4))


def stages(model: Any) -> list[Stage]:
    optional = [(Templates, "templates", model.template_embedder), (Msa, "msa", model.msa_module)]
    return [
        *(kind(name, module) for kind, name, module in optional if module.n_blocks > 0),
        Pairformer("pairformer", model.pairformer_stack),
        Conditioning("conditioning", model.diffusion_module.diffusion_conditioning),
        Sampler("sampler", model),
        ConfidencePairformer("confidence_pairformer", model.confidence_head.pairformer_stack),
    ]
