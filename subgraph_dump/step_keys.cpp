#include "subgraph_dump/step_keys.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/digest.h"

namespace aoe::dump {

support::Key compiled_graph_key(const aten::TracedGraph& traced, int threads) {
  std::string calls;
  for (const aten::Event& event : traced.events) {
    calls += event.call.op;
    for (const aten::Tensor* tensor : aten::tensors_of(event.call)) {
      calls += fmt::format(" {}[{}]", tensor->dtype, fmt::join(tensor->shape, ","));
    }
    calls += '\n';
  }
  return {"compiled." + support::digest(calls),
          {std::ssize(traced.events) + 1},
          fmt::format("level{}.p{}.t{}", traced.level, static_cast<int>(traced.products), threads)};
}

support::Key override_key(std::string_view op) {
  return {fmt::format("override.{}", op), {1}, "any"};
}

}  // namespace aoe::dump
