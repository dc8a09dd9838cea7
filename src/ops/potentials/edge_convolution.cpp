#include "ops/potentials/edge_convolution.hpp"

#include <bit>
#include <random>

#include "base/fail.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/equivariant/front_attributes.hpp"
#include "ops/potentials/convolution_reference.hpp"
#include "ops/potentials/graph_op.hpp"
#include "plan/plan_builder.hpp"

namespace warpkiln::detail {
namespace potentials {
namespace {

using convolution::Convolution;

Schema convolution_schema(bool gives_forces) {
  Schema schema{
      {real_dtype_param(),
       irreps_attribute("x_irreps", "Of x", "32x0e+32x1o"),
       irreps_attribute("harmonics", "Each degree from 0 up, with its parity", "1x0e+1x1o+1x2e"),
       irreps_attribute("out_irreps", "The irreps to keep; their multiplicities are ignored", "1x0e+1x1o+1x2e"),
       signs_attribute(),
       flag_param("reversed", "The harmonics are those of the vector from receiver to sender"),
       {.name = "terms", .doc = "Of each piece's polynomial", .fallback = 8, .min = 2, .max = 16},
       flag_param("has_species", "species is given")},
      graph_sizes(),
      {}};
  if (gives_forces) schema.statics.push_back(flag_param("has_grad_x", "grad_x is given"));
  schema.sizes.push_back({"pairs", "Pairs of species that the table has", {}, 3, 1 << 15});
  schema.sizes.push_back({"pieces", "Of the table", {}, 3, 1 << 15});
  return schema;
}

std::string product_text(const Params& statics, std::string_view signs) {
  return Convolution::describe(text_of(statics, "x_irreps"), text_of(statics, "harmonics"),
                               text_of(statics, "out_irreps"), signs);
}

std::string product_text(const Params& statics) {
  return product_text(statics, text_of(statics, "signs") == "e3nn_0_4" ? "e3nn_0_4" : "e3nn_0_5");
}

class EdgeConvolution final : public GraphOp {
 public:
  explicit EdgeConvolution(bool gives_forces)
      : GraphOp(gives_forces ? "edge_convolution_forces" : "edge_convolution",
                gives_forces ? "The forces and virials that an energy's gradient by an edge_convolution gives"
                             : "Sums x times each edge's harmonics and tabulated radial functions, by receiver",
                convolution_schema(gives_forces),
                gives_forces ? Strings{"convolve_edges", "clear_derivatives"} : Strings{"convolve_edges"}),
        gives_forces_(gives_forces) {}

  std::vector<TensorSpec> tensors(const Params& statics) const override {
    const Convolution product(product_text(statics));
    const Strings x_shape{"atoms", std::to_string(product.x_width)};
    const Strings out_shape{"atoms", std::to_string(product.out_width)};
    std::vector<TensorSpec> all{
        graph_tensor(Role::in, "x", "In the layout ir_mul", x_shape, "dtype"),
        graph_tensor(Role::in, "vectors", "From sender to receiver", {"edges", "3"}, "dtype"),
        graph_tensor(Role::in, "senders", "Of each edge", {"edges"}, "i32"),
        graph_tensor(Role::in, "ends", "Where each receiver's edges end", {"atoms"}, "i32"),
        graph_tensor(Role::in, "intervals", "The lengths at which each piece begins and ends", {"pieces", "2"},
                     "dtype"),
        graph_tensor(Role::in, "table", "Coefficients, by rising power",
                     {"pairs", "pieces", "terms", std::to_string(product.weights)}, "dtype"),
        optional(graph_tensor(Role::in, "species", "Without it, the table's first pair serves all", {"atoms"}, "i32"))};
    all.front().differentiable = true;
    if (!gives_forces_) {
      all.push_back(graph_tensor(Role::out, "out", "In the layout ir_mul", out_shape, "dtype"));
      return all;
    }
    all.push_back(graph_tensor(Role::in, "grad_out", "The energy's gradient by the convolution", out_shape, "dtype"));
    all.push_back(graph_tensor(Role::out, "forces", "Minus the gradient by each position", {"atoms", "3"}, "f64"));
    all.push_back(
        graph_tensor(Role::out, "virials", "Minus the gradient by strain, by receiver", {"atoms", "9"}, "f64"));
    all.push_back(optional(graph_tensor(Role::out, "grad_x", "The gradient by x", x_shape, "dtype")));
    return all;
  }

  void check(const Params& statics) const override {
    const Convolution product(product_text(statics));
    if (text_of(statics, "signs") != "auto") return;
    const Convolution older(product_text(statics, "e3nn_0_4"));
    for (std::size_t path = 0; path < product.paths.size(); ++path) {
      if (product.paths[path].couplings.front().value * older.paths[path].couplings.front().value > 0) continue;
      reject(
          "e3nn 0.5 changed the sign of a path of this product; give signs=e3nn_0_4 or signs=e3nn_0_5, by the "
          "version that the weights were trained with");
    }
  }

  std::vector<Requirement> requirements(const OpScope& scope) const override {
    std::vector<Requirement> all = GraphOp::requirements(scope);
    all.push_back(
        {scope.size("pairs") > 0 && scope.size("pieces") > 0, "the table is empty; give it a pair and a piece"});
    return all;
  }

  Cost cost(const Params& params) const override {
    double each_edge = 0;
    for (const Convolution::Path& path : Convolution(product_text(params)).paths) {
      each_edge += 2 * static_cast<double>(path.x.stride) *
                   (amount(params, "terms") + static_cast<double>(path.couplings.size()));
    }
    return {each_edge * amount(params, "edges") * (gives_forces_ ? 3 : 1), bytes(params)};
  }

  ReferenceOutputs reference(const Params& params, const ReferenceInputs& inputs,
                             const ReferenceRows& rows) const override {
    return convolution_reference(Convolution(product_text(params)), params, inputs, rows);
  }

  /// Receivers have from no edges to twice their share, and some room is left at the end.
  std::optional<SizeValues> example_integers(const Params& params, const TensorSpec& input) const override {
    const std::int64_t atoms = integer_of(params, "atoms");
    const std::int64_t edges = integer_of(params, "edges");
    std::int64_t species = 1;
    while ((species + 1) * (species + 2) / 2 <= integer_of(params, "pairs")) ++species;
    if (input.dtype != "i32" && input.name != "intervals") return std::nullopt;
    std::minstd_rand random(static_cast<std::uint32_t>(input.name.size()));
    const auto below = [&](std::int64_t bound) {
      return static_cast<std::int64_t>(random()) % std::max<std::int64_t>(bound, 1);
    };
    SizeValues values;
    for (std::int64_t at = 0; at < input.extents(params).front(); ++at) {
      if (input.name == "intervals") values.insert(values.end(), {at, at + 1});
      if (input.name == "senders") values.push_back(below(atoms));
      if (input.name == "species") values.push_back(below(species));
      if (input.name == "ends") values.push_back(at % 7 == 3 ? values.back() : (at * edges + below(edges)) / atoms);
    }
    return values;
  }

  double error_band(const Params& statics) const override {
    return (dtype_of(statics, "dtype") == f64 ? 1e-12 : 1e-5) * (gives_forces_ ? 2 : 1);
  }

  std::vector<OpCase> cases() const override {
    std::vector<OpCase> all = listed_cases({
        "x_irreps=128x0e+128x1o harmonics=0e+1o+2e+3o out_irreps=0e+1o+2e+3o atoms=301 edges=9000 has_species=1",
        "x_irreps=40x0e+40x1o harmonics=0e+1o+2e+3o out_irreps=0e+1o+2e+3o atoms=9 edges=700 dtype=f64 terms=12",
        "x_irreps=48x0e+32x1e+5x2e harmonics=0e+1e+2e out_irreps=0e+1e+2e signs=e3nn_0_4 reversed=1 atoms=50 edges=999",
        "x_irreps=3x0e harmonics=0e out_irreps=0e atoms=130 edges=9000 has_species=1 pairs=10 pieces=5",
        "x_irreps=8x0e harmonics=0e+1o+2e+3o+4e out_irreps=1o+4e atoms=33 edges=500 dtype=f64 terms=2 pieces=1",
        "harmonics=0e+1o reversed=1 atoms=1 edges=33",
        "atoms=5 edges=0",
        "atoms=0 edges=0",
    });
    for (std::size_t each = 0; each < all.size() && gives_forces_; ++each) all[each].params["has_grad_x"] = each != 3;
    return all;
  }

 private:
  void build(PlanBuilder& builder) const override {
    const Params& given = builder.statics();
    const Convolution product(product_text(given));
    const Address grad_x = builder.address("grad_x");
    const Params statics{{"PRODUCT", product_text(given)}, {"MATH", given.at("dtype")},
                         {"TERMS", given.at("terms")},     {"SLOTS", std::bit_ceil(product.harmonics())},
                         {"X_WIDTH", product.x_width},     {"OUT_WIDTH", product.out_width},
                         {"WEIGHTS", product.weights},     {"REVERSED", given.at("reversed")},
                         {"BACKWARD", gives_forces_},      {"GRAD_X", grad_x.exists()}};
    Arguments arguments{{"out", gives_forces_ ? grad_x : builder.address("out")},
                        {"grad_x", grad_x},
                        {"width", grad_x ? product.x_width : 0}};
    for (const char* name : {"atoms", "edges", "pairs", "pieces"}) arguments[name] = builder.size(name);
    for (const char* name :
         {"forces", "virials", "x", "grad_out", "vectors", "senders", "ends", "species", "intervals", "table"}) {
      arguments[name] = builder.address(name);
    }
    if (gives_forces_) {
      builder.launch("clear_derivatives", {{"T", given.at("dtype")}}, arguments);
      builder.note_atomics("use tensor_product_backward with graph=sorted and senders_order");
    }
    const std::int64_t held = integer_of(builder.next_config("convolve_edges", statics, arguments), "HELD");
    std::int64_t tasks = 0;
    for (const Convolution::Part& part : product.parts(held, integer_of(given, "terms")))
      tasks += Convolution::tasks(part);
    arguments["tasks"] = tasks;
    builder.launch("convolve_edges", statics, arguments);
  }

  bool gives_forces_;
};

}  // namespace
}  // namespace potentials

std::shared_ptr<const OpDefinition> make_edge_convolution() {
  return std::make_shared<potentials::EdgeConvolution>(false);
}

std::shared_ptr<const OpDefinition> make_edge_convolution_forces() {
  return std::make_shared<potentials::EdgeConvolution>(true);
}

}  // namespace warpkiln::detail
