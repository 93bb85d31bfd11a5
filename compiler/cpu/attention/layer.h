// The operands and sizes of an attention operator, and the knobs of its kernel.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/builder.h"
#include "graph/analysis/attention.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::attention {

/// Each task has a fixed cost, so a head is split only as far as balancing the threads needs.
inline constexpr std::int64_t kTasksPerThread = 8;

struct AttentionLayer {
  /// Throws `std::invalid_argument` if the subgraph contains any other operator, or if sizes
  /// are open that must be fixed.
  explicit AttentionLayer(graph::Subgraph whole);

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
  std::optional<graph::ValueId> seed;  ///< Set if there is dropout, which has the next as its rate.
  graph::ValueId rate = 0;
  std::int64_t group = 1;  ///< The heads of q that share a head of k and v.
  bool open = false;
  /// The next three hold typical values if sizes are open. `heads` is the batch size times the
  /// heads of a sample.
  std::int64_t heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  /// The true sizes.
  ir::Expr head_count;
  ir::Expr query_count;
  ir::Expr key_count;
  ir::Expr past;  ///< In causal attention, query `i` is level with key `past + i`.
};

struct AttentionSchedule {
  std::int64_t vectors = 1;    ///< The register tile's width, which is also a panel's.
  std::int64_t rows = 1;       ///< The register tile's height.
  std::int64_t key_tiles = 1;  ///< The register tiles in a block of keys.
  std::int64_t parts = 1;      ///< The tasks that share the panels of one head.
  std::int64_t unroll = 1;
  bool pack = false;         ///< Whether a task first copies its keys and values to scratch.
  bool prefetch = false;     ///< Whether a task prefetches the next head's tensors.
  std::int64_t threads = 1;  ///< Not a knob. With open sizes, the parts are chosen to suit it.
};

/// Up to this many queries, a forward kernel uses `emit_few_queries`. It is 0 if it never does.
std::int64_t few_queries_limit(const AttentionLayer& layer, std::int64_t lanes);
/// Adds stages that have no tasks unless `chosen` holds.
void emit_few_queries(ir::Builder& code, const AttentionLayer& layer,
                      const AttentionSchedule& schedule, const ir::Expr& chosen);
void emit_forward(ir::Builder& code, const AttentionLayer& layer,
                  const AttentionSchedule& schedule);
void emit_backward(ir::Builder& code, const AttentionLayer& layer,
                   const AttentionSchedule& schedule);

}  // namespace aoe::compiler::cpu::attention
