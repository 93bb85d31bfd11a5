// The attention family's knobs and defaults. The scores are never stored whole: a task computes
// them block by block in its scratch. `head.h` explains the layout.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "compiler/cpu/attention/layer.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"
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
      group(subgraph.type(q).shape[1] / std::max<std::int64_t>(subgraph.type(k).shape[1], 1)),
      open(!subgraph.open.empty()),
      heads(subgraph.type(q).shape[0] * subgraph.type(q).shape[1]),
      queries(subgraph.type(q).shape[2]),
      keys(subgraph.type(k).shape[2]),
      key_width(subgraph.type(k).shape[3]),
      value_width(subgraph.type(v).shape[3]),
      head_count(axis_extent(subgraph, q, 0) * axis_extent(subgraph, q, 1)),
      query_count(axis_extent(subgraph, q, 2)),
      key_count(axis_extent(subgraph, k, 2)) {
  const graph::AttentionParams form = graph::attention_params(node);
  softmax = form.softmax;
  if (form.after_past) past = ir::max(key_count - query_count, 0);
  if (form.mask) mask = node.inputs[*form.mask];
  if (form.fill) fill = node.inputs[*form.fill];
  if (form.seed) {
    seed = node.inputs[*form.seed];
    rate = node.inputs[*form.seed + 1];
  }
  const auto is_other_operator = [&](const graph::Node& other) {
    return other != node && (other.op != graph::Opcode::Constant || other.outputs[0] != scale);
  };
  if (std::ranges::any_of(subgraph.nodes, is_other_operator)) {
    throw std::invalid_argument("attention is not fused with other operators");
  }
  if ((mask && subgraph.type(*mask).rank() == 0) || (fill && subgraph.type(*fill).rank() == 0)) {
    throw std::invalid_argument("a scalar attention mask is not supported");
  }
  const auto fixed = [&](graph::ValueId id, std::size_t axis) {
    return axis_extent(subgraph, id, axis).constant().has_value();
  };
  // With a typical value of 1, an open number of heads would hide that k and v have only one.
  if (open && (!fixed(q, 3) || !fixed(v, 3) || fixed(q, 1) != fixed(k, 1))) {
    throw std::invalid_argument(
        "in attention, only the batch, the heads and the tokens may be open");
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

/// The layer at the sizes that its panels are planned for. Any tiling is fast on a short open
/// length, so those are planned for a longer one.
AttentionLayer as_planned(AttentionLayer layer) {
  constexpr std::int64_t kLeastPlannedTokens = 96;
  if (!layer.query_count.constant()) layer.queries = std::max(layer.queries, kLeastPlannedTokens);
  if (!layer.key_count.constant()) layer.keys = std::max(layer.keys, kLeastPlannedTokens);
  return layer;
}

Tiling tiling_of(const AttentionSchedule& s) {
  return {s.vectors, s.rows, s.key_tiles, s.parts, s.unroll, s.pack ? 1 : 0, s.prefetch ? 1 : 0};
}

class AttentionFamily final : public CpuFamily {
 public:
  AttentionFamily(const graph::Subgraph& subgraph, Target target)
      : layer_(subgraph),
        planned_(as_planned(layer_)),
        target_(std::move(target)),
        query_vectors_(ceil_div(planned_.queries, target_.chip.lanes())),
        default_(best_schedules().front()) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    return {{"vectors", vector_values()},
            {"rows", consecutive_values(1, kMaxRows)},
            {"key_tiles",
             geometric_values(1, layer_.open ? kMaxKeyTiles : std::min(kMaxKeyTiles, layer_.keys))},
            {"parts", part_values()},
            {"unroll", {1, 2, 4}},
            {"pack", {0, 1}, {"no", "yes"}},
            {"prefetch", {0, 1}, {"no", "yes"}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<AttentionSchedule> best = best_schedules();
    best.push_back(best.front());
    best.back().pack = !best.front().pack;
    std::vector<Tiling> tilings(best.size());
    std::ranges::transform(best, tilings.begin(), tiling_of);
    return tilings;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    AttentionSchedule s = schedule_of(tiling);
    // A knob that the typical size does not exercise must not be left to noise.
    if (layer_.queries <= attention::few_queries_limit(layer_, target_.chip.lanes())) {
      s = default_;
      s.key_tiles = usual_key_tiles(s);
      s.unroll = schedule_of(tiling).unroll;
    } else if (!layer_.query_count.constant() &&
               layer_.queries <= (s.vectors - 1) * target_.chip.lanes()) {
      s.vectors = default_.vectors;
      s.rows = default_.rows;
    }
    if (!layer_.open) {
      s.key_tiles =
          std::min(s.key_tiles, geometric_values(1, ceil_div(layer_.keys, s.rows)).back());
    } else if (std::min(s.key_tiles, usual_key_tiles(s)) * s.rows >= layer_.keys) {
      s.key_tiles = usual_key_tiles(s);
    }
    s.prefetch = s.prefetch && s.parts == 1;
    s.pack = s.pack || layer_.subgraph.type(layer_.k).dtype != graph::DType::Float32;
    return tiling_of(s);
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return fits(schedule_of(tiling));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const AttentionSchedule s = schedule_of(tiling);
    return {std::log(cycles(s)), std::log(static_cast<double>(s.rows * s.key_tiles * s.vectors))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const auto direction = layer_.gradient ? attention::emit_backward : attention::emit_forward;
    AttentionSchedule schedule = schedule_of(tiling);
    schedule.threads = target_.threads;
    direction(code, layer_, schedule);
  }

 private:
  [[nodiscard]] std::vector<std::int64_t> vector_values() const {
    return consecutive_values(1, std::min(kMaxVectors, query_vectors_));
  }

  [[nodiscard]] std::vector<std::int64_t> part_values() const {
    const std::int64_t parts = ceil_div(attention::kTasksPerThread * target_.threads, layer_.heads);
    return geometric_values(1, std::min(parts, query_vectors_));
  }

  [[nodiscard]] bool fits(const AttentionSchedule& s) const {
    return tile_fits(target_.chip, s.rows, s.vectors) && s.parts <= panels(s);
  }

  /// The best schedule of each width, fastest first.
  [[nodiscard]] std::vector<AttentionSchedule> best_schedules() const {
    std::vector<AttentionSchedule> best;
    for (const std::int64_t vectors : vector_values()) {
      std::vector<AttentionSchedule> options;
      for (const std::int64_t rows : consecutive_values(1, kMaxRows)) {
        for (const std::int64_t parts : part_values()) {
          const AttentionSchedule option =
              completed({.vectors = vectors, .rows = rows, .parts = parts});
          if (fits(option)) options.push_back(option);
        }
      }
      best.push_back(
          std::ranges::min(options, {}, [&](const AttentionSchedule& s) { return cycles(s); }));
    }
    std::ranges::stable_sort(best, {}, [&](const AttentionSchedule& s) { return cycles(s); });
    return best;
  }

  [[nodiscard]] std::int64_t panels(const AttentionSchedule& s) const {
    return ceil_div(query_vectors_, s.vectors);
  }

  [[nodiscard]] bool is_packed(graph::ValueId id) const {
    const graph::TensorType& type = layer_.subgraph.type(id);
    return axis_stride(layer_.subgraph, id, 2).is(type.shape[3]) && type.strides[3] == 1;
  }

  /// Fills in the other knobs: a block's scores take half of L1, and keys are packed if enough
  /// panels reuse them.
  [[nodiscard]] AttentionSchedule completed(AttentionSchedule s) const {
    const std::int64_t tile_bytes = s.rows * s.vectors * target_.chip.lanes() * kFloatBytes;
    const std::int64_t blocks_live = layer_.gradient ? 2 : 1;
    s.key_tiles = std::max<std::int64_t>(target_.chip.l1_bytes / 2 / blocks_live / tile_bytes, 1);
    s.unroll = 2;
    s.pack =
        panels(s) >= 4 * s.parts && !(layer_.open && is_packed(layer_.k) && is_packed(layer_.v));
    s.prefetch = graph::buffer_bytes(layer_.subgraph) > target_.threads * target_.chip.l2_bytes;
    return s;
  }

  [[nodiscard]] std::int64_t usual_key_tiles(const AttentionSchedule& s) const {
    return geometric_values(1, std::min(kMaxKeyTiles, completed(s).key_tiles)).back();
  }

  /// Estimates the time of the busiest thread. It ignores the softmax, which the knobs hardly
  /// affect.
  [[nodiscard]] double cycles(const AttentionSchedule& s) const {
    const AttentionLayer& p = planned_;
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
  AttentionLayer planned_;
  Target target_;
  std::int64_t query_vectors_;
  AttentionSchedule default_;
};

}  // namespace

FamilyPointer make_attention(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<AttentionFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
