"""What `warpkiln.accelerate` must do with a potential. The test file gives the fixture `device`."""

import copy
import functools

import ase
import numpy as np
import pytest
import torch
from peers.potential_problem import mace_calculator, mace_model, relative_errors, sevennet_calculator, water

import warpkiln

PLAIN_BLOCKS = ("RealAgnosticInteractionBlock", "RealAgnosticResidualInteractionBlock")
BOUNDS = {torch.float32: 1e-5, torch.float64: 1e-11}


@functools.cache
def small_mace(dtype=torch.float64, **changes):
    pytest.importorskip("mace.calculators")
    heads = changes.pop("heads", ("Default",))
    energies = {"atomic_energies": -1 - np.arange(3.0 * len(heads)).reshape(-1, 3), "heads": list(heads)}
    scaling = {"atomic_inter_scale": [0.7, 1.3][: len(heads)], "atomic_inter_shift": [0.2, -0.1][: len(heads)]}
    return mace_model(dtype, 16, atomic_numbers=[1, 6, 8], r_max=4.0, max_ell=2, **energies, **scaling, **changes)


def skewed_water():
    """Its cell is thinner than the cutoff, and some atoms lie outside it."""
    atoms = water(2)[:9]
    atoms.cell = [[3.3, 0.2, 0], [1.1, 6.0, 0], [-0.4, 0.6, 6.3]]
    atoms.positions[4] += 2 * atoms.cell[0] - atoms.cell[2]
    return atoms


def assert_agree(calculator, stock, atoms, bound):
    for each in (calculator, stock):
        each.calculate(atoms)
    errors = relative_errors(calculator.results, stock.results)
    assert max(errors.values()) <= bound and ("stress" in errors or not atoms.pbc.all()), errors


def pair_of(model, device, **options):
    dtype = next(model.parameters()).dtype
    calculator = mace_calculator(model, device, dtype, **options)
    return calculator, mace_calculator(model, device, torch.float64, **options), warpkiln.accelerate(calculator)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_mace_gives_the_stock_results_as_the_structure_changes(device, dtype):
    calculator, stock, acceleration = pair_of(small_mace(dtype, pair_repulsion=True), device)
    slab, dense, with_carbon = skewed_water(), water(2), skewed_water()
    slab.pbc = [True, False, True]
    dense.set_cell(0.7 * dense.cell, scale_atoms=True)  # The list outgrows its first room.
    with_carbon.numbers[3] = 6
    apart = ase.Atoms("OH", [[0, 0, 0], [9, 0, 0]])
    structures = [skewed_water(), slab, water(2), dense, with_carbon, ase.Atoms("O"), apart]
    for atoms in structures:
        assert_agree(calculator, stock, atoms, BOUNDS[dtype])
    assert calculator.results["node_energy"] == pytest.approx(stock.results["node_energy"], abs=1e-5)
    assert (acceleration.served, acceleration.unserved) == (len(structures), {})


def test_a_mace_of_plain_blocks_uses_the_calculators_head_and_units(device):
    model = small_mace(blocks=PLAIN_BLOCKS, distance_transform="None", heads=("one", "other"), correlation=2)
    calculator, stock, acceleration = pair_of(model, device, head="other", energy_units_to_eV=2.0)
    assert_agree(calculator, stock, skewed_water(), 1e-11)
    assert acceleration.served == 1


def test_what_the_network_cannot_take_goes_to_the_model(device):
    calculator, stock, acceleration = pair_of(small_mace(pair_repulsion=True), device)
    overlapping = skewed_water()
    overlapping.positions[1] = overlapping.positions[0] + 0.01
    assert_agree(calculator, stock, overlapping, 1e-11)
    with pytest.raises(ValueError):
        calculator.calculate(ase.Atoms("Fe"))
    assert acceleration.served == 0
    assert "closer than the radial tables reach" in str(acceleration) and "atomic number 26" in str(acceleration)

    for each in (calculator, stock):
        with torch.no_grad():
            each.models[0].interactions[1].linear.weight *= 2
    assert_agree(calculator, stock, skewed_water(), 1e-11)
    assert acceleration.served == 1
    acceleration.restore()
    assert "calculate" not in vars(calculator)


def test_a_model_that_differs_from_the_network_is_left_alone(device):
    model = copy.deepcopy(small_mace(pair_repulsion=True))
    model.readouts[-1].non_linearity.acts[0].f = torch.tanh
    calculator, stock, acceleration = pair_of(model, device)
    with pytest.warns(UserWarning, match="on a small cluster"):
        assert_agree(calculator, stock, skewed_water(), 1e-11)
    assert acceleration.served == 0


def test_a_bare_mace_model_is_served_but_trains_by_its_own_code(device):
    calculator = mace_calculator(small_mace(pair_repulsion=True), device, torch.float64)
    model, batch = calculator.models[0], calculator._atoms_to_batch(skewed_water())
    right = model(batch.clone().to_dict(), compute_stress=True)
    acceleration = warpkiln.accelerate(model)
    found = model(batch.clone().to_dict(), compute_stress=True)
    for name in ("energy", "interaction_energy", "node_energy", "forces", "virials", "stress", "node_feats"):
        torch.testing.assert_close(found[name], right[name], rtol=1e-9, atol=1e-11)
    assert model(batch.clone().to_dict(), training=True)["forces"].requires_grad
    assert (acceleration.served, sum(acceleration.unserved.values())) == (1, 1)


def needing_newer_e3nn(module):
    if pytest.importorskip("e3nn").__version__.startswith("0.4."):
        pytest.skip(f"{module} needs e3nn 0.5 or later")
    return pytest.importorskip(module)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_nequip_gives_the_stock_results_with_odd_scalars(device, dtype):
    before = torch.get_default_dtype()
    needing_newer_e3nn("nequip.utils.global_state").set_global_state()
    from nequip.integrations.ase import NequIPCalculator
    from nequip.integrations.utils import basic_transforms
    from nequip.model import NequIPGNNModel

    try:
        torch.set_default_dtype(torch.float64)  # NequIP sets it only once, and makes its positions in it.
        types = {"type_names": ["O", "C", "H"], "per_type_energy_scales": {"O": 0.8, "C": 1.0, "H": 1.5}}
        layers = {"num_layers": 4, "l_max": 2, "parity": True, "num_features": 16, "avg_num_neighbors": 9.0}
        name = str(dtype).removeprefix("torch.")
        model = NequIPGNNModel(seed=0, model_dtype=name, r_max=4.0, per_type_energy_shifts=-3.0, **types, **layers)
        transforms = basic_transforms(model.metadata, 4.0, types["type_names"], {each: each for each in "OCH"})
        calculator = NequIPCalculator(model.eval(), device, energy_units_to_eV=2.0, transforms=transforms)
        stock, acceleration = copy.copy(calculator), warpkiln.accelerate(calculator)
        assert_agree(calculator, stock, skewed_water(), BOUNDS[dtype])
        assert acceleration.served == 1, acceleration
    finally:
        torch.set_default_dtype(before)


def test_sevennet_gives_the_stock_results_with_its_trained_weights(device):
    needing_newer_e3nn("sevenn.calculator")
    calculator = sevennet_calculator(device)
    stock, acceleration = copy.copy(calculator), warpkiln.accelerate(calculator)
    assert_agree(calculator, stock, skewed_water(), 1e-5)
    assert acceleration.served == 1
