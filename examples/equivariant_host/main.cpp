// Molecular dynamics at constant energy, on a potential that Python saved. See README.md.
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <optional>
#include <warpkiln/warpkiln.hpp>

#include "../common/device_array.hpp"

namespace {

constexpr const char* kUsage = "usage: equivariant_host FOLDER STRUCTURE STEPS\n";
constexpr double kFemtosecond = 0.09822694788;  // In the unit of time that goes with eV, angstroms and daltons.
constexpr double kTimeStep = 0.5 * kFemtosecond;

struct Atoms {
  std::vector<double> cell = std::vector<double>(9);
  std::vector<std::int32_t> species;
  std::vector<double> masses;
  std::vector<double> positions;
};

Atoms read_atoms(const std::string& path) {
  std::ifstream file(path);
  Atoms atoms;
  for (double& each : atoms.cell) file >> each;
  std::int32_t species = 0;
  std::array<double, 4> line{};
  while (file >> species && file >> line[0] >> line[1] >> line[2] >> line[3] && line[0] > 0) {
    atoms.species.push_back(species);
    atoms.masses.push_back(line[0]);
    atoms.positions.insert(atoms.positions.end(), line.begin() + 1, line.end());
    line[0] = 0;
  }
  if (!file.eof() || line[0] != 0 || atoms.species.empty())
    throw std::runtime_error(path +
                             " must have the cell's nine numbers, then a species, mass and position for each atom");
  return atoms;
}

/// The network, bound to the arrays of one structure.
class Potential {
 public:
  Potential(warpkiln::Model model, CUstream stream, const Atoms& atoms)
      : model_(std::move(model)),
        stream_(stream),
        atoms_(atoms.species.size()),
        cell_(9, atoms.cell),
        species_(atoms_, atoms.species) {
    make_room(0);  // The first run tells how many edges there are.
  }

  /// Returns the energy.
  double compute(const std::vector<double>& positions, std::vector<double>& forces) {
    positions_.write(0, positions);
    for (;;) {
      call_->replay(stream_, {workspace_->data(), workspace_->bytes()});
      const std::vector<std::int64_t> status = status_.read(0, 2);
      if (status[1] != 1) break;
      make_room(status[0] + status[0] / 4);
    }
    const double energy = energy_.read(0, 1).front();
    if (!std::isfinite(energy))
      throw std::runtime_error("the energy is not finite; check the cell, the species, and that no atoms overlap");
    forces = forces_.read(0, 3 * atoms_);
    return energy;
  }

 private:
  void make_room(std::int64_t edges) {
    const auto atoms = static_cast<std::int64_t>(atoms_);
    const auto named = [&](const char* name, const auto& array) {
      return warpkiln::NamedTensor{name, model_.tensor(name, {{"atoms", atoms}, {"edges", edges}}, array.data())};
    };
    call_ = model_.bind(stream_,
                        {named("positions", positions_), named("cell", cell_), named("periodic", periodic_),
                         named("species", species_), named("energies", energies_), named("forces", forces_),
                         named("energy", energy_), named("virial", virial_), named("status", status_)},
                        {{"edges", edges}});
    workspace_.emplace(call_->workspace_bytes());
  }

  warpkiln::Model model_;
  CUstream stream_;
  std::size_t atoms_;
  DeviceArray<double> cell_, positions_{3 * atoms_}, energies_{atoms_}, forces_{3 * atoms_}, energy_{1}, virial_{9};
  DeviceArray<std::int32_t> species_, periodic_{3, {1}};
  DeviceArray<std::int64_t> status_{2};
  std::optional<warpkiln::ModelCall> call_;
  std::optional<DeviceArray<std::byte>> workspace_;
};

/// Velocity Verlet, from rest.
void simulate(Potential& potential, Atoms atoms, int steps) {
  std::vector<double> velocities(atoms.positions.size());
  std::vector<double> forces;
  double energy = potential.compute(atoms.positions, forces);
  const auto kick = [&] {
    for (std::size_t at = 0; at < forces.size(); ++at)
      velocities[at] += kTimeStep / 2 * forces[at] / atoms.masses[at / 3];
  };
  for (int step = 0;; ++step) {
    if (step % 100 == 0 || step == steps) {
      double kinetic = 0;
      for (std::size_t at = 0; at < velocities.size(); ++at)
        kinetic += atoms.masses[at / 3] * velocities[at] * velocities[at] / 2;
      std::cout << std::setprecision(12) << "step=" << step << " potential=" << energy << " total=" << energy + kinetic
                << '\n';
    }
    if (step == steps) return;
    kick();
    for (std::size_t at = 0; at < velocities.size(); ++at) atoms.positions[at] += kTimeStep * velocities[at];
    energy = potential.compute(atoms.positions, forces);
    kick();
  }
}

}  // namespace

int main(int count, char** words) try {
  const std::string steps = count == 4 ? words[3] : "";
  if (steps.empty() || steps.size() > 9 || steps.find_first_not_of("0123456789") != std::string::npos) {
    std::cerr << kUsage;
    return 2;
  }
  const std::filesystem::path folder = words[1];
  const Atoms atoms = read_atoms(words[2]);
  CUstream stream = open_gpu();
  const warpkiln::Runtime runtime;
  Potential potential(runtime.build(stream, warpkiln::Network::load(folder / "network.json"),
                                    warpkiln::StateDict::load(folder / "weights.safetensors")),
                      stream, atoms);
  simulate(potential, atoms, std::stoi(steps));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "equivariant_host: " << error.what() << '\n';
  return 1;
}
