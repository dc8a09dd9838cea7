#include "support/network_interpreter.hpp"

#include <cmath>
#include <functional>

#include "network/network_spec.hpp"
#include "recipe/expression.hpp"

namespace warpkiln::test {
namespace {

using WrittenNode = detail::NetworkSpec::Node;
using ElementAt = std::function<double(std::int64_t row, std::int64_t column)>;

double element(const HostArray& array, std::int64_t row, std::int64_t column) {
  return array.values.at(
      static_cast<std::size_t>(array.shape.size() == 1 ? column : row * array.shape.back() + column));
}

HostArray matrix_of(std::int64_t rows, std::int64_t columns, const ElementAt& at) {
  HostArray array{{rows, columns}};
  for (std::int64_t index = 0; index < rows * columns; ++index)
    array.values.push_back(at(index / columns, index % columns));
  return array;
}

double sum_over(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double sum = 0;
  while (count-- > 0) sum += term(count);
  return sum;
}

HostArray projected(const HostArray& x, const HostArray& weight) {
  return matrix_of(x.shape[0], weight.shape[0], [&](std::int64_t row, std::int64_t column) {
    return sum_over(x.shape[1], [&](std::int64_t at) { return element(x, row, at) * element(weight, column, at); });
  });
}

HostArray normed(const HostArray& x) {
  return matrix_of(x.shape[0], 8, [&](std::int64_t row, std::int64_t column) {
    const double mean = sum_over(8, [&](std::int64_t at) { return element(x, row, at); }) / 8;
    const double variance = sum_over(8, [&](std::int64_t at) { return std::pow(element(x, row, at) - mean, 2); }) / 8;
    return (element(x, row, column) - mean) / std::sqrt(variance + 1e-5);
  });
}

HostArray combined(const HostArray& left, const HostArray& right, const std::function<double(double, double)>& both) {
  return matrix_of(left.shape[0], left.shape[1], [&](std::int64_t row, std::int64_t column) {
    return both(element(left, row, column), element(right, row, column));
  });
}

class Interpreter {
 public:
  Interpreter(const std::vector<WrittenNode>& nodes, HostArrays& arrays, std::int64_t length)
      : nodes_(nodes), arrays_(arrays), numbers_{{"L", length}} {}

  /// Runs up to the end of the enclosing loop, and returns that node's position.
  std::size_t run(std::size_t index) {
    for (; index < nodes_.size() && nodes_[index].op != "end_loop"; ++index) {
      if (nodes_[index].op == "loop") {
        index = run_loop(index);
      } else {
        arrays_[nodes_[index].name] = result_of(nodes_[index]);
      }
    }
    return index;
  }

 private:
  std::int64_t number(const WrittenNode& node, const char* attribute) const {
    detail::Scope scope;
    for (const auto& [name, value] : numbers_) scope.define(name, value);
    return detail::Expression::parse(node.attributes.at(attribute).text(), scope).evaluate(nullptr);
  }

  HostArrays inputs_of(const WrittenNode& node) const {
    HostArrays inputs;
    for (const auto& [port, symbol] : node.tensors) inputs[port] = arrays_.at(symbol);
    return inputs;
  }

  std::size_t run_loop(std::size_t start) {
    std::size_t end = start;
    for (int depth = 1; depth > 0;) {
      const std::string& op = nodes_[++end].op;
      depth += op == "loop" ? 1 : op == "end_loop" ? -1 : 0;
    }
    HostArrays carried = inputs_of(nodes_[start]);
    for (std::int64_t step = 0; step < number(nodes_[start], "count"); ++step) {
      numbers_[nodes_[start].attributes.at("step").text()] = step;
      for (const auto& [port, array] : carried) arrays_[nodes_[start].name + ":" + port] = array;
      carried = inputs_of(nodes_[run(start + 1)]);
    }
    for (const auto& [port, array] : carried) arrays_[nodes_[end].name + ":" + port] = array;
    return end;
  }

  HostArray view_of(const WrittenNode& node, const HostArray& x) const {
    const std::int64_t rows = x.shape[0];
    if (node.op == "reshape") return {{rows, 8}, x.values};  // Only the permutation reads the shape between the two.
    if (node.op == "permute")
      return matrix_of(rows, 8, [&](auto row, auto at) { return element(x, row, at % 2 * 4 + at / 2); });
    if (node.op == "slice")
      return matrix_of(rows, 8, [&](auto row, auto at) { return element(x, row, number(node, "start") + at); });
    return matrix_of(x.shape[1], x.shape[2],
                     [&](auto row, auto at) { return element(x, number(node, "index") * x.shape[1] + row, at); });
  }

  static HostArray formula_result(const std::string& formula, HostArrays& in) {
    if (in.contains("u")) return combined(in["u"], in["v"], std::plus());
    return combined(in["x"], in["z"], [&](double x, double z) {
      return formula[0] == 't' ? std::tanh(x) - z / 2 : formula[0] == 'm' ? std::max(x, z) / 2 : x / (1 + std::exp(-z));
    });
  }

  HostArray result_of(const WrittenNode& node) const {
    HostArrays in = inputs_of(node);
    const HostArray& x = in["x"];
    if (node.op == "elementwise") return formula_result(node.attributes.at("formula").text(), in);
    if (node.op == "mix") return combined(in["a"], in["b"], [](double a, double b) { return b - a / 2; });
    if (node.op == "bump") {
      return combined(in["values"], in["values"],
                      [&](double value, double) { return value + static_cast<double>(number(node, "amount")); });
    }
    if (node.op == "layer_norm") return combined(normed(x), in["weight"], std::multiplies());
    if (node.op == "linear") {
      const HostArray y = projected(x, in["weight"]);
      return in.contains("bias") ? combined(y, in["bias"], std::plus()) : y;
    }
    if (node.op == "transition") {
      const auto gate = [](double a, double b) { return a * b / (1 + std::exp(-a)); };
      return projected(combined(projected(normed(x), in["w_a"]), projected(normed(x), in["w_b"]), gate), in["w_s"]);
    }
    if (!in.contains("index")) return view_of(node, x);
    const auto place = [&](std::int64_t row) { return std::llround(element(in["index"], 0, row)); };
    const bool gathers = node.op == "gather";
    HostArray y{x.shape, std::vector<double>(x.values.size())};
    for (std::int64_t index = 0; index < std::ssize(x.values); ++index) {
      const std::int64_t row = index / x.shape[1];
      const std::int64_t column = index % x.shape[1];
      y.values.at(static_cast<std::size_t>((gathers ? row : place(row)) * x.shape[1] + column)) +=
          element(x, gathers ? place(row) : row, column);
    }
    return y;
  }

  const std::vector<WrittenNode>& nodes_;
  HostArrays& arrays_;
  std::map<std::string, std::int64_t> numbers_;
};

}  // namespace

HostArrays interpret(const Network& network, HostArrays given, std::int64_t length) {
  Interpreter(network.detail().nodes, given, length).run(0);
  HostArrays outputs;
  for (const auto& [name, symbol] : network.detail().outputs) outputs[name] = given.at(symbol);
  return outputs;
}

}  // namespace warpkiln::test
