"""The real `boltz predict` through the launcher, from a FASTA file to structures. Without a GPU, the CPU interprets."""

import functools
import pickle
import sys

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")
gemmi = pytest.importorskip("gemmi", reason="install boltz with all of its dependencies")
boltz = pytest.importorskip("boltz.main", reason="boltz or its dependencies are not installed", exc_type=ImportError)

import pytorch_lightning  # noqa: E402
from boltz.data import const  # noqa: E402
from network_interpreter import InterpretingRuntime  # noqa: E402
from peers import whole_problem  # noqa: E402
from pytorch_lightning.utilities import AttributeDict  # noqa: E402
from rdkit import Chem  # noqa: E402
from rdkit.Chem import AllChem  # noqa: E402

from warpkiln.accelerate import __main__ as launcher  # noqa: E402

BLOCKS = 2


def amino_acid(name):
    """It stands for an entry of the Chemical Component Dictionary, which Boltz would download."""
    letter = const.prot_token_to_letter[name].replace("X", "A")
    molecule = Chem.AddHs(Chem.MolFromSequence(letter))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    molecule = Chem.RemoveHs(molecule)
    for atom in molecule.GetAtoms():
        atom.SetProp("name", atom.GetPDBResidueInfo().GetName().strip())
    return molecule


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """It has every file that Boltz looks for, so nothing is downloaded."""
    (tmp_path / "cache/mols").mkdir(parents=True)
    for name in ("mols.tar", "boltz2_aff.ckpt"):
        (tmp_path / "cache" / name).touch()
    Chem.SetDefaultPickleProperties(Chem.PropertyPickleOptions.AllProps)
    for name in const.canonical_tokens:
        (tmp_path / f"cache/mols/{name}.pkl").write_bytes(pickle.dumps(amino_acid(name)))

    # The command sets these depths itself. With few steps from its own level, the noise would hide the denoiser.
    for name, values in {
        "PairformerArgsV2": {"num_blocks": BLOCKS},
        "MSAModuleArgs": {"msa_blocks": BLOCKS},
        "Boltz2DiffusionParams": {"sigma_max": 1.0, "sigma_min": 0.01},
    }.items():
        monkeypatch.setattr(boltz, name, functools.partial(getattr(boltz, name), **values))
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    training = AttributeDict(max_lr=1, weight_decay=0, diffusion_multiplicity=1, recycling_steps=0, sampling_steps=1)
    checkpoint = {
        "state_dict": whole_problem.seeded_model("cpu", BLOCKS).state_dict(),
        "hyper_parameters": whole_problem.settings(BLOCKS) | {"training_args": training},
        "pytorch-lightning_version": pytorch_lightning.__version__,
    }
    torch.save(checkpoint, tmp_path / "cache/boltz2_conf.ckpt")
    return tmp_path / "cache"


def positions_in(folder):
    files = sorted(folder.rglob("*.cif"))
    assert len(files) == 2
    chains = [chain for file in files for chain in gemmi.read_structure(str(file))[0]]
    return torch.tensor([atom.pos.tolist() for chain in chains for residue in chain for atom in residue])


def test_boltz_predict_writes_the_structures_that_it_writes_alone(cache, tmp_path, monkeypatch, capsys):
    fasta = tmp_path / "pair.fasta"
    fasta.write_text(">A|protein|empty\nMKTWYG\n>B|protein|empty\nDEHPF\n")
    words = ["predict", str(fasta), "--cache", str(cache), "--seed", "1", "--no_kernels", "--num_workers", "0"]
    words += ["--recycling_steps", "1", "--sampling_steps", "3", "--diffusion_samples", "2"]
    if not torch.cuda.is_available():
        InterpretingRuntime.in_place_of_gpu(monkeypatch)
        words += ["--accelerator", "cpu"]
        # Boltz turns autocast off for its sampler on the GPU alone.
        monkeypatch.setattr(boltz, "Trainer", lambda **given: pytorch_lightning.Trainer(**given | {"precision": 32}))
    boltz.cli([*words, "--out_dir", str(tmp_path / "stock")], standalone_mode=False)

    monkeypatch.setattr(boltz.Boltz2, "forward", boltz.Boltz2.forward)
    monkeypatch.setattr(boltz.Boltz1, "forward", boltz.Boltz1.forward)
    monkeypatch.setattr(sys, "argv", ["", "boltz", *words, "--out_dir", str(tmp_path / "ours")])
    with pytest.raises(SystemExit, match="0"):
        launcher.main()
    report = capsys.readouterr().err
    assert "The model took" not in report
    for network, calls in {
        "msa": "2 calls",
        "pairformer": "2 calls",
        "sampler": "1 call",
        "confidence": "1 call",
    }.items():
        assert f"boltz2_{network} has taken {calls}" in report
    stock, ours = positions_in(tmp_path / "stock"), positions_in(tmp_path / "ours")
    assert (ours - stock).norm() < (5e-2 if torch.cuda.is_available() else 1e-4) * stock.norm()
