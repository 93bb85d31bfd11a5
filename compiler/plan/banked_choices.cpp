#include "compiler/plan/banked_choices.h"

#include <fmt/format.h>

#include <sstream>

#include "compiler/toolchain/kernel_cache.h"
#include "graph/key.h"
#include "graph/serialize.h"
#include "support/digest.h"

namespace aoe::plan {

support::Key graph_key(const graph::Graph& graph, int level, int threads) {
  return {"graph." + support::digest(graph::to_json(graph::with_means_as_products(graph))),
          {std::ssize(graph.nodes)},
          fmt::format("level{}.t{}", level, threads)};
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
  if (snapshot.size() == 0 || options.buckets) return options;
  const std::vector<bank::Match> records =
      snapshot.exact(graph_key(graph, options.level, threads), {""});
  std::istringstream words(records.empty() ? "" : records.front().record.tiling);
  for (std::string word; words >> word;) {
    options.choices.try_emplace(word.substr(0, word.find('=')), word.ends_with("=yes"));
  }
  return options;
}

}  // namespace aoe::plan
