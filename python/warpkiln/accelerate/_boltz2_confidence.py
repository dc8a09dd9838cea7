"""The stages of Boltz-2's confidence module."""

from typing import Any

import torch

from warpkiln.accelerate._boltz2_trunk import MASKS_PER_BLOCK, Pairformer, example_features
from warpkiln.accelerate._examples import EXAMPLE_TOKENS, example_pairs, example_single
from warpkiln.accelerate._random_state import discard_uniform_draws
from warpkiln.accelerate._stage import Mode, Run, Stage, Tensors, Unserved, as_f32

# Where Boltz takes one sample at a time to save memory, as many go together as have this many pairs in all.
_MOST_PAIRS_AT_ONCE = 2**21


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _token_positions(atoms: torch.Tensor, features: Tensors) -> torch.Tensor:
    """From [B, N, A, 3] to [B, N, U, 3], with zeros for a token that has no representative atom."""
    has_atom, atom = features["token_to_rep_atom"][:, None].max(-1, keepdim=True)
    return atoms.take_along_dim(atom, 2).where(has_atom != 0, 0)


class Confidence(Stage):
    network = "boltz2_confidence"
    own_layers = ("rel_pos", "contact_conditioning", "confidence_heads")

    def parameters(self, mode: Mode) -> dict[str, object]:
        if self.module.return_latent_feats:
            raise Unserved("it is asked for its latent features")
        return mode.precisions | {"blocks": len(self.module.pairformer_stack.layers)}

    def example(self, mode: Mode) -> dict[str, Any]:
        features = example_features()
        # Autocast would round them, and so move distances into other bins.
        atoms = (6 * torch.randn(2, *features["ref_pos"].shape[1:])).bfloat16().float()
        trunk = {"s_inputs": example_single(), "s": example_single(), "z": example_pairs(), "feats": features}
        logits = torch.randn(1, EXAMPLE_TOKENS, EXAMPLE_TOKENS, 64)
        return trunk | {"x_pred": atoms, "pred_distogram_logits": logits, "multiplicity": 2, "run_sequentially": True}

    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        module, features, samples = self.module, arguments["feats"], arguments["multiplicity"]
        batch, tokens = features["token_pad_mask"].shape
        is_sequential = arguments["run_sequentially"] and samples > 1
        if is_sequential and batch > 1:
            raise Unserved("the samples of several structures are to be taken in turn")
        atoms = arguments["x_pred"].float().reshape(batch, samples, -1, 3)
        draws = MASKS_PER_BLOCK * len(module.pairformer_stack.layers) * (samples if is_sequential else 1)
        discard_uniform_draws((1 if is_sequential else batch * samples, tokens), draws, atoms.device)
        inputs = {
            **as_f32(arguments, "s_inputs", "s", "z"),
            **as_f32(features, "token_pad_mask", "token_bonds"),
            "type_bonds": features["type_bonds"].long(),
            "relative_position_encoding": module.rel_pos(features).float(),
            "contact_encoding": module.contact_conditioning(features).float(),
        }

        def scores_of(chosen: torch.Tensor) -> Any:
            outputs = run(inputs | {"positions": _token_positions(chosen, features)})
            return module.confidence_heads(
                s=outputs["next_s"],
                z=outputs["next_z"],
                x_pred=chosen.flatten(0, 1),
                d=outputs["distances"],
                feats=features,
                multiplicity=chosen.shape[1],
                pred_distogram_logits=arguments["pred_distogram_logits"],
            )

        # Scores for each atom are written for one sample at a time.
        together = max(1, _MOST_PAIRS_AT_ONCE // tokens**2) if module.token_level_confidence else 1
        return _joined([scores_of(each) for each in atoms.split(together if is_sequential else samples, 1)])


class ConfidencePairformer(Pairformer):
    """Serves a confidence module whose other layers are not the usual ones."""

    is_rare = True
