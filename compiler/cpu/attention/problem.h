// An attention operator, and a way to compute it.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/builder.h"
#include "graph/analysis/attention.h"
#include "graph/graph.h"

namespace aoe::kernels::attention {

struct Problem {
  /// Throws `std::invalid_argument` unless the subgraph is the operator alone.
  explicit Problem(graph::Subgraph whole);

  graph::Subgraph subgraph;
  graph::Node node;
  bool gradient = false;
  bool causal = false;
  graph::SoftmaxKind softmax = graph::SoftmaxKind::ZeroIfMasked;
  graph::ValueId q = 0;
  graph::ValueId k = 0;
  graph::ValueId v = 0;
  graph::ValueId scale = 0;
  std::optional<graph::ValueId> mask;
  std::optional<graph::ValueId> fill;
  std::int64_t heads = 0;  ///< Of the whole batch.
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
};

struct Schedule {
  std::int64_t vectors = 1;    ///< Of a register tile. A panel has this many vectors of queries.
  std::int64_t rows = 1;       ///< Of a register tile.
  std::int64_t key_tiles = 1;  ///< A block has this many times `rows` keys.
  std::int64_t parts = 1;      ///< The tasks that take turns with the panels of one head.
  std::int64_t unroll = 1;
  bool pack = false;      ///< Whether a task first copies its keys and values to scratch.
  bool prefetch = false;  ///< Whether a task fetches the next head's tensors while it computes.
};

void emit_forward(ir::Builder& code, const Problem& problem, const Schedule& schedule);
void emit_backward(ir::Builder& code, const Problem& problem, const Schedule& schedule);

}  // namespace aoe::kernels::attention
