#include "compiler/plan/banked_choices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "compiler/toolchain/kernel_cache.h"
#include "graph/key.h"
#include "graph/serialize.h"
#include "support/digest.h"

namespace aoe::plan {
namespace {

/// The first release's records have this key.
support::Key whole_graph_key(const graph::Graph& graph, int level, int threads) {
  return {"graph." + support::digest(graph::to_json(graph::with_means_as_products(graph))),
          {std::ssize(graph.nodes)},
          fmt::format("level{}.t{}", level, threads)};
}

}  // namespace

std::optional<support::Key> graph_key(const graph::Graph& graph,
                                      const graph::OptimizeOptions& options, int threads) {
  std::multiset<std::string> layers;
  for (const graph::Node& node : graph.nodes) {
    if (!graph::is_heavy(node)) continue;
    const graph::TensorType& operand = graph.type(node.inputs[0]);
    layers.insert(fmt::format("{} {} {} {}", node.name(), graph::dtype_name(operand.dtype),
                              graph::shape_text(operand.shape),
                              graph::shape_text(graph.type(node.outputs[0]).shape)));
  }
  if (layers.empty() || options.buckets) return std::nullopt;
  const bool frozen = std::ranges::any_of(graph.inputs, [&](graph::ValueId id) {
    return graph.values[id].role == graph::Role::Constant;
  });
  return support::Key{
      "graph." + support::digest(fmt::format("{} {}", frozen, fmt::join(layers, ","))),
      {std::ssize(layers)},
      fmt::format("level{}.t{}", options.level, threads)};
}

std::string format_choices(const graph::Choices& choices) {
  std::string text;
  for (const auto& [site, taken] : choices) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", site, taken ? "yes" : "no");
  }
  return text;
}

graph::OptimizeOptions with_banked_choices(const graph::Graph& graph,
                                           graph::OptimizeOptions options,
                                           const bank::Snapshot& snapshot, int threads) {
  const auto key = snapshot.size() > 0 ? graph_key(graph, options, threads) : std::nullopt;
  if (!key) return options;
  std::vector<bank::Match> records = snapshot.exact(*key, {""});
  if (records.empty())
    records = snapshot.exact(whole_graph_key(graph, options.level, threads), {""});
  std::istringstream words(records.empty() ? "" : records.front().record.tiling);
  for (std::string word; words >> word;) {
    options.choices.try_emplace(word.substr(0, word.find('=')), word.ends_with("=yes"));
  }
  return options;
}

}  // namespace aoe::plan
