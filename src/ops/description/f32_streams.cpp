#include "ops/description/f32_streams.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/layers/norms.hpp"
#include "ops/layers/views.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kGradient = "grad_";

bool is_stream(const TensorSpec& spec) { return !spec.stream_norm.empty(); }

bool is_set(const Params& statics, std::string_view flag) { return statics.contains(flag) && flag_of(statics, flag); }

class StreamPlanner {
 public:
  StreamPlanner(PlanBuilder& builder, const std::vector<TensorSpec>& tensors) : builder_(builder), tensors_(tensors) {
    const Params& requested = builder.requested_statics();
    if (is_set(requested, "residual")) added_ = std::ranges::find_if(tensors, is_stream)->name;
    if (is_set(requested, "has_residual")) added_ = "residual";
  }

  void plan(const std::function<void()>& inner) {
    for (const TensorSpec& spec : tensors_) {
      if (!is_stream(spec) || !builder_.given(spec.name)) continue;
      narrowed_[spec.name] = scratch_tensor(builder_, builder_.tensor(spec.name).shape);
      if (spec.role == Role::in) narrow(spec);
    }
    builder_.with_tensors(narrowed_, inner);
    for (const TensorSpec& spec : tensors_) {
      if (is_stream(spec) && spec.role == Role::out && spec.present(builder_.requested_statics())) widen(spec);
    }
  }

 private:
  static Expr rows_of(const View& stream) { return product(std::span(stream.shape).first(stream.shape.size() - 1)); }

  static void bind_rows(Arguments& arguments, const std::string& name, Strided stream) {
    stream.strides.insert(stream.strides.begin(), 4 - stream.strides.size(), 0);
    arguments[name] = stream.address;
    bind_strides(arguments, name, {"outer", "middle", "inner", "channel"}, stream.strides);
  }

  void launch(const std::string& kernel, const View& stream, Params statics, Arguments arguments) {
    Exprs shape = stream.shape;
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    statics.insert({{"T", builder_.statics().at("dtype")}, {"C", shape[3].constant().value()}});
    arguments.insert({{"rows", rows_of(stream)}, {"middle", shape[1]}, {"inner", shape[2]}});
    builder_.launch(kernel, statics, arguments);
  }

  void narrow(const TensorSpec& spec) {
    const View stream = builder_.as_requested(spec);
    const bool is_normed = spec.stream_norm != "none";
    Address& scales = scales_["grad_" + spec.name];
    if (is_normed && wanted(builder_, spec.name)) scales = builder_.buffer(f32, rows_of(stream));
    Arguments arguments{
        {"out", narrowed_.at(spec.name).address}, {"scales", scales}, {"eps", is_normed ? eps_argument(builder_) : 0}};
    bind_rows(arguments, "x", stream);
    launch("narrow_rows", stream, {{"NORM", spec.stream_norm}}, arguments);
  }

  void widen(const TensorSpec& spec) {
    const View stream = builder_.as_requested(spec);
    Arguments arguments{{"x", narrowed_.contains(spec.name) ? narrowed_.at(spec.name).address : Address()},
                        {"scales", scales_[spec.name]}};
    bind_rows(arguments, "out", stream);
    const bool is_gradient = spec.name.starts_with(kGradient);
    const TensorSpec* addend = find_named(tensors_, !is_gradient                    ? added_
                                                    : spec.name == "grad_" + added_ ? "grad_y"
                                                                                    : "");
    bind_rows(arguments, "addend", addend != nullptr ? builder_.as_requested(*addend) : Strided());
    launch("widen_rows", stream, {}, arguments);
  }

  PlanBuilder& builder_;
  const std::vector<TensorSpec>& tensors_;
  std::string added_;  // The stream that the result is added to, if any.
  Views narrowed_;
  std::map<std::string, Address> scales_;  // By the gradient that needs them.
};

}  // namespace

std::optional<DType> narrow_precision(const Params& statics) {
  return statics.contains("precision") ? parse_dtype(text_of(statics, "precision")) : std::nullopt;
}

bool has_streams(const std::vector<TensorSpec>& tensors) { return std::ranges::any_of(tensors, is_stream); }

void offer_narrow_precisions(std::vector<ParamSpec>& params) {
  ParamSpec& precision = *std::ranges::find(params, "precision", &ParamSpec::name);
  precision.choices.insert(precision.choices.end(), {"bf16", "f16"});
  precision.doc += ". With bf16 or f16, only residual streams are f32";
}

std::vector<TensorSpec> with_stream_dtypes(std::vector<TensorSpec> tensors, const Params& statics) {
  const auto narrow = narrow_precision(statics);
  if (!narrow) return tensors;
  const bool adds = is_set(statics, "residual") || find_named(tensors, "residual") != nullptr;
  for (TensorSpec& spec : tensors) {
    if (adds && spec.name == "y") spec.stream_norm = "none";
    if (spec.dtype == "dtype" && !is_stream(spec)) spec.dtype = name_of(*narrow);
  }
  return tensors;
}

Params narrowed_statics(const Schema& schema, Params statics, const std::vector<TensorSpec>& tensors) {
  const DType narrow = narrow_precision(statics).value();
  const auto is_used = [&](const std::string& dtype) {
    return std::ranges::any_of(tensors, [&](const auto& spec) { return spec.dtype == dtype && spec.present(statics); });
  };
  const DType streams = dtype_of(statics, "dtype");
  if (is_used("dtype") && streams != f32 && streams != narrow) {
    reject("precision is {0}, but the activations are {1}; make them f32 or {0}, or leave precision out",
           name_of(narrow), name_of(streams));
  }
  for (const ParamSpec& spec : schema.statics) {
    if (spec.name == "dtype" || (spec.same_as == "dtype" && !is_used(spec.name))) statics[spec.name] = narrow;
    if (streams == f32 && spec.kind == ParamSpec::Kind::flag && spec.name.ends_with("residual"))
      statics[spec.name] = false;
  }
  statics["precision"] = "default";
  return statics;
}

std::vector<OpCase> stream_cases(const std::vector<OpCase>& cases) {
  constexpr std::size_t kCases = 6;
  std::vector<OpCase> halves;
  std::ranges::copy_if(cases, std::back_inserter(halves), [](const OpCase& each) {
    return !each.params.contains("precision") &&
           (!each.params.contains("dtype") || dtype_of(each.params, "dtype") != f32);
  });
  std::vector<OpCase> made;
  for (std::size_t turn = 0; turn < kCases; ++turn) {
    Params& params = made.emplace_back(halves.at(turn * halves.size() / kCases)).params;
    params["precision"] = turn % 2 == 0 ? "bf16" : "f16";
    params.emplace("weight_dtype", params.at("precision"));
    params["dtype"] = f32;
  }
  return made;
}

void plan_with_streams(PlanBuilder& builder, const std::vector<TensorSpec>& tensors, const Planner& planner) {
  Views streams;
  for (const TensorSpec& spec : tensors) {
    if (is_stream(spec)) streams[spec.name] = builder.as_requested(spec);
  }
  bool takes_them = false;
  builder.with_tensors(std::move(streams), [&] {
    takes_them = planner.takes_streams != nullptr && planner.takes_streams(builder);
    if (takes_them) planner.build(builder);
  });
  if (!takes_them) StreamPlanner(builder, tensors).plan([&] { planner.build(builder); });
}

}  // namespace warpkiln::detail
