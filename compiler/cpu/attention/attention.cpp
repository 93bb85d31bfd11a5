// The attention family's knobs and defaults. The scores are never stored whole: a task computes
// them block by block in its scratch. `head.h` explains the layout.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "compiler/cpu/attention/layer.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu {
namespace attention {

AttentionLayer::AttentionLayer(graph::Subgraph whole)
    : subgraph(std::move(whole)),
      node(*graph::heavy_node(subgraph)),
      gradient(node.op == graph::Opcode::AttentionGrad),
      causal(node.ints("causal")[0] != 0),
      q(node.inputs[gradient ? 1 : 0]),
      k(node.inputs[gradient ? 2 : 1]),
      v(node.inputs[gradient ? 3 : 2]),
      scale(node.inputs[gradient ? 6 : 3]),
      heads(subgraph.type(q).shape[0] * subgraph.type(q).shape[1]),
      queries(subgraph.type(q).shape[2]),
      keys(subgraph.type(k).shape[2]),
      key_width(subgraph.type(k).shape[3]),
      value_width(subgraph.type(v).shape[3]) {
  const graph::AttentionParams form = graph::attention_params(node);
  softmax = form.softmax;
  if (form.mask) mask = node.inputs[*form.mask];
  if (form.fill) fill = node.inputs[*form.fill];
  const auto is_other_operator = [&](const graph::Node& other) {
    return other != node && (other.op != graph::Opcode::Constant || other.outputs[0] != scale);
  };
  if (std::ranges::any_of(subgraph.nodes, is_other_operator)) {
    throw std::invalid_argument("attention is not fused with other operators");
  }
  if ((mask && subgraph.type(*mask).rank() == 0) || (fill && subgraph.type(*fill).rank() == 0)) {
    throw std::invalid_argument("a scalar attention mask is not supported");
  }
}

}  // namespace attention

namespace {

using attention::AttentionLayer;
using attention::AttentionSchedule;
using ir::ceil_div;
using search::Tiling;

constexpr std::int64_t kMaxVectors = 4;
constexpr std::int64_t kMaxRows = 14;
constexpr std::int64_t kMaxKeyTiles = 64;

AttentionSchedule schedule_of(const Tiling& t) {
  return {t[0], t[1], t[2], t[3], t[4], t[5] != 0, t[6] != 0};
}

Tiling tiling_of(const AttentionSchedule& s) {
  return {s.vectors, s.rows, s.key_tiles, s.parts, s.unroll, s.pack ? 1 : 0, s.prefetch ? 1 : 0};
}

class AttentionFamily final : public CpuFamily {
 public:
  AttentionFamily(const graph::Subgraph& subgraph, Target target)
      : layer_(subgraph),
        target_(std::move(target)),
        query_vectors_(ceil_div(layer_.queries, target_.chip.lanes())) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    // Each task has a fixed cost, so offer only as many parts as balancing the threads needs.
    const std::int64_t parts = ceil_div(std::int64_t{8} * target_.threads, layer_.heads);
    return {{"vectors", consecutive_values(1, std::min(kMaxVectors, query_vectors_))},
            {"rows", consecutive_values(1, kMaxRows)},
            {"key_tiles", geometric_values(1, std::min(kMaxKeyTiles, layer_.keys))},
            {"parts", geometric_values(1, std::min(parts, query_vectors_))},
            {"unroll", {1, 2, 4}},
            {"pack", {0, 1}, {"no", "yes"}},
            {"prefetch", {0, 1}, {"no", "yes"}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    const std::vector<search::Knob> all = knobs();
    std::vector<AttentionSchedule> best;
    for (const std::int64_t vectors : all[0].values) {
      std::vector<AttentionSchedule> options;
      for (const std::int64_t rows : all[1].values) {
        for (const std::int64_t parts : all[3].values) {
          const AttentionSchedule option =
              completed({.vectors = vectors, .rows = rows, .parts = parts});
          if (valid(tiling_of(option))) options.push_back(option);
        }
      }
      best.push_back(
          std::ranges::min(options, {}, [&](const AttentionSchedule& s) { return cycles(s); }));
    }
    std::ranges::stable_sort(best, {}, [&](const AttentionSchedule& s) { return cycles(s); });
    best.push_back(best.front());
    best.back().pack = !best.front().pack;
    std::vector<Tiling> tilings(best.size());
    std::ranges::transform(best, tilings.begin(), tiling_of);
    return tilings;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    AttentionSchedule s = schedule_of(tiling);
    s.key_tiles = std::min(s.key_tiles, geometric_values(1, ceil_div(layer_.keys, s.rows)).back());
    s.prefetch = s.prefetch && s.parts == 1;
    s.pack = s.pack || layer_.subgraph.type(layer_.k).dtype != graph::DType::Float32;
    return tiling_of(s);
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const AttentionSchedule s = schedule_of(tiling);
    return tile_fits(target_.chip, s.rows, s.vectors) && s.parts <= panels(s);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const AttentionSchedule s = schedule_of(tiling);
    return {std::log(cycles(s)), std::log(static_cast<double>(s.rows * s.key_tiles * s.vectors))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const auto direction = layer_.gradient ? attention::emit_backward : attention::emit_forward;
    direction(code, layer_, schedule_of(tiling));
  }

 private:
  [[nodiscard]] std::int64_t panels(const AttentionSchedule& s) const {
    return ceil_div(query_vectors_, s.vectors);
  }

  /// Fills in the other knobs: a block's scores take half of L1, and keys are packed if enough
  /// panels reuse them.
  [[nodiscard]] AttentionSchedule completed(AttentionSchedule s) const {
    const std::int64_t tile_bytes = s.rows * s.vectors * target_.chip.lanes() * kFloatBytes;
    const std::int64_t blocks_live = layer_.gradient ? 2 : 1;
    s.key_tiles = std::max<std::int64_t>(target_.chip.l1_bytes / 2 / blocks_live / tile_bytes, 1);
    s.unroll = 2;
    s.pack = panels(s) >= 4 * s.parts;
    s.prefetch = graph::buffer_bytes(layer_.subgraph) > target_.threads * target_.chip.l2_bytes;
    return s;
  }

  /// Estimates the time of the busiest thread. It ignores the softmax, which the knobs hardly
  /// affect.
  [[nodiscard]] double cycles(const AttentionSchedule& s) const {
    const AttentionLayer& p = layer_;
    const auto product = [&](std::int64_t rows, std::int64_t vectors, std::int64_t depth) {
      return static_cast<double>(depth) *
             grid_cycles(target_.chip, rows, vectors, s.rows, s.vectors);
    };
    const auto vectors_in = [&](std::int64_t width) {
      return ceil_div(width, target_.chip.lanes());
    };
    double head = product(p.keys, query_vectors_, p.key_width) +
                  product(p.gradient ? p.key_width : p.value_width, query_vectors_, p.keys);
    if (p.gradient) {
      head += product(p.keys, query_vectors_, p.value_width) +
              product(p.keys, vectors_in(p.key_width), p.queries) +
              product(p.keys, vectors_in(p.value_width), p.queries);
    }
    if (p.causal) head *= (1 + 1 / static_cast<double>(panels(s))) / 2;
    constexpr std::int64_t kCyclesPerVectorMoved = 4;
    const auto per_task = static_cast<double>(kCyclesPerVectorMoved * (p.gradient ? 3 : 1) *
                                              p.keys * vectors_in(p.key_width + p.value_width));
    const double share =
        static_cast<double>(ceil_div(panels(s), s.parts)) / static_cast<double>(panels(s));
    return (head * share + per_task) *
           static_cast<double>(ceil_div(p.heads * s.parts, target_.threads));
  }

  AttentionLayer layer_;
  Target target_;
  std::int64_t query_vectors_;
};

}  // namespace

FamilyPointer make_attention(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<AttentionFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
