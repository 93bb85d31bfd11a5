#include "graph/keys/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "graph/key.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// A name lists at most this many operators. The hash beside it keeps keys distinct.
constexpr std::size_t kMaxNamedOperators = 4;

}  // namespace

std::string join_names(std::vector<std::string> names) {
  if (names.size() > kMaxNamedOperators) {
    names[kMaxNamedOperators - 1] = fmt::format("{}more", names.size() - kMaxNamedOperators + 1);
    names.resize(kMaxNamedOperators);
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

std::string dtype_word(DType dtype) {
  const std::string name(dtype_name(dtype));
  if (dtype == DType::Bool) return "bool";
  return (dtype == DType::BFloat16 ? "bf" : name.substr(0, 1)) +
         name.substr(name.find_first_of("1368"));
}

std::string op_name(const Subgraph& subgraph) {
  std::vector<std::string> names;
  for (const Node& node : subgraph.nodes) {
    if (kind_of(node) != OpKind::Source) names.push_back(node.name());
  }
  return names.empty() ? "fill" : join_names(std::move(names));
}

std::string describe(const Subgraph& subgraph) {
  const Node* heavy = heavy_node(subgraph);
  const char* reach = subgraph.open.empty() ? "" : " and other sizes";
  if (heavy == nullptr) {
    Dims domain;
    for (const Value& value : subgraph.values) {
      domain = broadcast(domain, value.type.shape).value_or(domain);
    }
    return fmt::format("{} {}{}", op_name(subgraph), shape_text(domain), reach);
  }
  std::string text =
      fmt::format("{} {}", op_name(subgraph), shape_text(subgraph.type(heavy->inputs[0]).shape));
  if (kind_of(*heavy) == OpKind::Contraction) {
    text += " * " + shape_text(subgraph.type(heavy->inputs[1]).shape);
  }
  if (heavy->attributes.contains("stride") && std::ranges::max(heavy->ints("stride")) > 1) {
    text += " /" + shape_text(heavy->ints("stride"));
  }
  return text + reach;
}

}  // namespace aoe::graph
