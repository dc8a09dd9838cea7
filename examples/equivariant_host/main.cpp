// Computes the energy and forces of a salt crystal with a MACE-shaped layer in fp32, and checks them.
// The WARPKILN_* variables decide where kernels come from: try WARPKILN_BUNDLES with WARPKILN_COMPILE=off.
#include <charconv>
#include <cmath>
#include <iostream>
#include <optional>

#include "layer.hpp"

namespace {

constexpr int kLongestSide = 30;
constexpr const char* kUsage =
    "usage: equivariant_host [--cpu] [SIDE]\n"
    "  --cpu  run on the CPU\n"
    "  SIDE   atoms along each edge of the crystal, from 2 to 30; 6 by default\n";

struct Request {
  bool on_cpu = false;
  int side = 6;
};

std::optional<Request> parse(const std::vector<std::string>& words) {
  Request request;
  for (const std::string& word : words) {
    if (word == "--cpu") {
      request.on_cpu = true;
      continue;
    }
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), request.side);
    if (error != std::errc() || *end != '\0' || request.side < 2 || request.side > kLongestSide) return std::nullopt;
  }
  return request;
}

double dot(const std::vector<Vector>& left, const std::vector<Vector>& right) {
  double sum = 0;
  for (std::size_t each = 0; each < 3 * left.size(); ++each)
    sum += left[each / 3][each % 3] * right[each / 3][each % 3];
  return sum;
}

std::vector<Vector> moved(std::vector<Vector> vectors, double step, const std::vector<Vector>& along) {
  for (std::size_t each = 0; each < 3 * vectors.size(); ++each) {
    vectors[each / 3][each % 3] += step * along[each / 3][each % 3];
  }
  return vectors;
}

double relative_error(const std::vector<Vector>& found, const std::vector<Vector>& right) {
  const std::vector<Vector> difference = moved(found, -1, right);
  return std::sqrt(dot(difference, difference) / dot(right, right));
}

/// How far the energy's slope, as all atoms move at random, is from what the forces say.
double slope_error(const Layer<double>& layer, const Structure& structure, const std::vector<Vector>& forces) {
  constexpr double kStep = 1e-5;
  std::mt19937_64 random(3);
  std::normal_distribution<double> normal;
  std::vector<Vector> direction(forces.size());
  for (Vector& vector : direction) vector = {normal(random), normal(random), normal(random)};
  const auto energy_after = [&](double step) {
    return layer.predict({moved(structure.positions, step, direction), structure.elements}).energy;
  };
  const double slope = (energy_after(kStep) - energy_after(-kStep)) / (2 * kStep);
  return std::abs(slope + dot(forces, direction)) / std::sqrt(dot(forces, forces));
}

std::vector<Vector> rotated(std::vector<Vector> vectors) {
  for (Vector& vector : vectors) {
    const auto [x, y, z] = vector;
    vector = {(2 * x - y + 2 * z) / 3, (2 * x + 2 * y - z) / 3, (2 * y + 2 * z - x) / 3};
  }
  return vectors;
}

bool report(const char* name, double error, double tolerance) {
  std::cout << name << '=' << error << (error < tolerance ? " ok\n" : " WRONG\n");
  return error < tolerance;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::optional<Request> request = parse({argv + 1, argv + argc});
  if (!request) {
    std::cerr << kUsage;
    return 2;
  }
  const std::unique_ptr<Machine> machine = request->on_cpu ? std::make_unique<Cpu>() : make_gpu();
  const warpkiln::Runtime runtime;
  const Structure crystal = rock_salt(request->side);
  const Prediction found = Layer<float>(runtime, *machine).predict(crystal);
  std::cout << "atoms=" << crystal.elements.size() << " energy=" << found.energy << '\n';

  // The same layer in fp64 on the CPU is the yardstick, and is itself checked against physics.
  Cpu cpu;
  const Layer<double> exact(runtime, cpu);
  const Prediction right = exact.predict(crystal);
  const Prediction turned = exact.predict({rotated(crystal.positions), crystal.elements});
  const std::array checks{report("energy_error", std::abs(found.energy / right.energy - 1), 1e-4),
                          report("force_error", relative_error(found.forces, right.forces), 1e-4),
                          report("finite_difference_error", slope_error(exact, crystal, right.forces), 1e-6),
                          report("rotation_error", relative_error(turned.forces, rotated(right.forces)), 1e-10)};
  const warpkiln::Counters counters = runtime.counters();
  std::cout << "bundle_hits=" << counters.bundle_hits << " compiles=" << counters.compiles << '\n';
  return std::ranges::count(checks, false) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "equivariant_host: " << error.what() << '\n';
  return 1;
}
