// The recurrence family: LSTMs, GRUs and their gradients. A first stage packs the weights. A task
// then takes some samples of the batch through every step, so that no step needs a barrier. At each
// step it multiplies their states by the weights, and applies the cell.
#include "graph/analysis/recurrence.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/recurrence/cells.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu {
namespace recurrence {
namespace {

using graph::ValueId;
using ir::Expr;
using search::Tiling;

struct RecurrenceSchedule {
  std::int64_t rows = 1;  ///< The register tile's height.
  std::int64_t vectors = 1;
  std::int64_t tasks = 1;
  std::int64_t unroll = 1;
  std::int64_t prefetch = 0;  ///< Whether to prefetch the next panel of weights.
};

constexpr KnobFields<RecurrenceSchedule, 5> kRecurrenceFields{
    {&RecurrenceSchedule::rows, &RecurrenceSchedule::vectors, &RecurrenceSchedule::tasks,
     &RecurrenceSchedule::unroll, &RecurrenceSchedule::prefetch}};

/// The product's depth and its columns each have one part, or one for each gate. In scratch, a part
/// is padded to whole vectors.
struct StepProduct {
  StepProduct(const graph::Recurrence& layer, std::int64_t lanes)
      : pitch(ir::round_up(layer.hidden, lanes)),
        depth_parts(layer.gradient ? layer.gates() : 1),
        column_parts(layer.gradient ? 1 : layer.gates()),
        depth(depth_parts * layer.hidden),
        vectors(column_parts * pitch / lanes) {}

  std::int64_t pitch;
  std::int64_t depth_parts;
  std::int64_t column_parts;
  std::int64_t depth;
  std::int64_t vectors;
};

class RecurrenceEmitter {
 public:
  RecurrenceEmitter(ir::Builder& code, const graph::Subgraph& subgraph,
                    const RecurrenceSchedule& schedule)
      : code_(code),
        subgraph_(subgraph),
        node_(subgraph.nodes.front()),
        layer_(graph::recurrence_of(subgraph, node_)),
        schedule_(schedule),
        product_(layer_, code.lanes()),
        panel_width_(schedule.vectors * code.lanes()) {}

  void emit() {
    pack_weights();
    const Expr batch = axis_extent(subgraph_, node_.inputs[0], 1);
    const Expr share = code_.derived("share", block_count(batch, schedule_.tasks));
    const Expr most_rows =
        code_.derived("most_rows", block_count(share, schedule_.rows) * schedule_.rows);
    code_.stage(
        node_.name(), code_.derived("shares", block_count(batch, share)), [&](const Expr& task) {
          first_ = code_.let("first", task * share);
          count_ =
              (batch % share).is(0) ? share : code_.let("count", ir::min(batch - first_, share));
          const auto cleared = [&](const std::string& name, std::int64_t parts) {
            Expr scratch = code_.local(name, most_rows * (parts * product_.pitch));
            emit_fill(code_, scratch, most_rows * (parts * product_.pitch));
            return scratch;
          };
          factors_ = cleared("factors", product_.depth_parts);
          sums_ = cleared("sums", product_.column_parts);
          carried_ = cleared("carried", 1);
          run_sequence();
        });
  }

 private:
  /// One vector of one sample's hidden units.
  struct Units {
    Expr row;  ///< Within the task.
    Expr first;
    Expr active;
  };

  /// Panels of `panel_width_` columns, each as [depth][column].
  void pack_weights() {
    const ValueId id = node_.inputs[1];
    const bool constant = subgraph_.values[id].role == graph::Role::Constant;
    const std::int64_t panels = ir::ceil_div(product_.vectors, schedule_.vectors);
    const std::int64_t floats = panels * panel_floats();
    packed_ = constant ? code_.prepared("panels", floats) : code_.shared("panels", floats);
    const graph::Dims& strides = subgraph_.type(id).strides;
    const std::int64_t down = strides[layer_.gradient ? 0 : 1];
    const std::int64_t across = strides[layer_.gradient ? 1 : 0];
    const std::int64_t lanes = code_.lanes();
    const auto pack_panel = [&](const Expr& panel) {
      const ir::Range vectors = code_.block("vector", panel, schedule_.vectors, product_.vectors);
      code_.loop("v", vectors.count, [&](const Expr& v) {
        const Expr column = code_.let("column", (vectors.begin + v) * lanes);
        const Expr unit = code_.let("unit", column % product_.pitch);
        const Expr to = code_.let("to", packed_ + panel * panel_floats() + v * lanes);
        Expr active = lanes;
        if (product_.pitch != layer_.hidden) {
          active = code_.let("active", ir::min(layer_.hidden - unit, lanes));
          code_.when(ir::less(active, lanes), [&] {
            code_.loop("k", product_.depth,
                       [&](const Expr& k) { code_.store(to + k * panel_width_, ir::real(0)); });
          });
        }
        const Expr from =
            code_.argument(id) + (column / product_.pitch * layer_.hidden + unit) * across;
        emit_copy(code_, to, from, {{product_.depth, down, panel_width_}, {active, across, 1}});
      });
    };
    code_.stage("pack", panels, pack_panel, constant);
  }

  [[nodiscard]] std::int64_t panel_floats() const { return product_.depth * panel_width_; }

  void run_sequence() {
    each_units([&](const Units& units) {
      if (layer_.lstm) code_.store(carried(units), load(node_.inputs[3], 0, units, 1)[0]);
      if (layer_.gradient) return;
      const Expr h = load(node_.inputs[2], 0, units, 1)[0];
      code_.store(factor(units, 0), h);
      if (!layer_.lstm) code_.store(carried(units), h);
    });
    const Expr steps = axis_extent(subgraph_, node_.inputs[0], 0);
    const bool backwards = (node_.ints("reverse")[0] != 0) != layer_.gradient;
    code_.loop("step", steps, [&](const Expr& i) {
      const Expr step = code_.let("t", backwards ? steps - 1 - i : i);
      if (!layer_.gradient) code_.outlined("multiply", [&] { multiply(); });
      code_.outlined("cell", [&] { each_units([&](const Units& units) { cell(step, units); }); });
      if (layer_.gradient) code_.outlined("multiply", [&] { multiply(); });
    });
    each_units([&](const Units& units) {
      const Expr rest = code_.let("rest", code_.load(carried(units)));
      if (layer_.lstm) store(node_.outputs[2], 0, units, {rest});
      if (!layer_.gradient) return;
      const Expr dh = code_.load(sum(units, 0));
      store(node_.outputs[1], 0, units, {layer_.lstm ? dh : dh + rest});
    });
  }

  void multiply() {
    const std::int64_t lanes = code_.lanes();
    const std::int64_t row_floats = product_.depth_parts * product_.pitch;
    const std::int64_t sum_floats = product_.column_parts * product_.pitch;
    const Expr row_tiles = code_.let("row_tiles", block_count(count_, schedule_.rows));
    const auto multiply_panel = [&](const Expr& panel, std::int64_t width) {
      const Expr weights = code_.let("weights", packed_ + panel * panel_floats());
      code_.loop("row_tile", row_tiles, [&](const Expr& row_tile) {
        const Expr row = code_.let("row", row_tile * schedule_.rows);
        const Expr factors = code_.let("a_tile", factors_ + row * row_floats);
        RegisterTile tile{
            .depth = {{product_.depth_parts, product_.pitch, layer_.hidden * panel_width_},
                      {layer_.hidden, 1, panel_width_}},
            .unroll = schedule_.unroll};
        for (std::int64_t i = 0; i < schedule_.rows; ++i)
          tile.rows.push_back(factors + i * row_floats);
        for (std::int64_t j = 0; j < width; ++j) tile.columns.push_back(weights + j * lanes);
        if (schedule_.prefetch != 0) {
          const Expr more = ir::less((panel + 1) * schedule_.vectors, product_.vectors);
          const Expr next = code_.let("next", ir::select(more, weights + panel_floats(), packed_));
          tile.lookahead = {
              share_of_next(code_, next, panel_width_, product_.depth, row_tile, row_tiles)};
        }
        accumulate_tile(code_, tile, sums_ + row * sum_floats + panel * panel_width_, sum_floats,
                        0);
      });
    };
    for_tiles(code_, "panel", product_.vectors, {product_.vectors}, schedule_.vectors,
              multiply_panel);
  }

  void cell(const Expr& step, const Units& units) {
    const std::int64_t gates = layer_.gates();
    CellInputs in{.sequence = load(node_.inputs[0], step, units, layer_.gradient ? 1 : gates),
                  .carried = code_.let("carried", code_.load(carried(units)))};
    const bool biased = !layer_.lstm && !layer_.gradient;
    const Vectors bias = biased ? load(node_.inputs[3], 0, units, gates) : Vectors{};
    for (std::int64_t part = 0; part < product_.column_parts; ++part) {
      const Expr total = code_.load(sum(units, part));
      in.product.push_back(code_.let("product", biased ? total + bias[part] : total));
    }
    if (layer_.gradient)
      in.saved = load(node_.inputs[2], step, units, graph::Recurrence::kSavedParts);
    const CellResults out = emit_cell(code_, layer_, in);
    store(node_.outputs[0], step, units, out.sequence);
    if (!layer_.gradient) store(node_.outputs[1], step, units, out.saved);
    if (layer_.gradient && !layer_.lstm) store(node_.outputs[2], step, units, out.factors);
    for (std::int64_t part = 0; part < product_.depth_parts; ++part)
      code_.store(factor(units, part), out.factors[part]);
    code_.store(carried(units), out.carried);
  }

  void each_units(const std::function<void(const Units&)>& body) {
    code_.loop("row", count_, [&](const Expr& row) {
      code_.vector_loop("unit", layer_.hidden,
                        [&](const Expr& first, const Expr& active) { body({row, first, active}); });
    });
  }

  [[nodiscard]] Expr in_scratch(const Expr& scratch, std::int64_t parts, const Units& units,
                                std::int64_t part) const {
    return scratch + units.row * (parts * product_.pitch) + units.first + part * product_.pitch;
  }
  [[nodiscard]] Expr factor(const Units& units, std::int64_t part) const {
    return in_scratch(factors_, product_.depth_parts, units, part);
  }
  [[nodiscard]] Expr sum(const Units& units, std::int64_t part) const {
    return in_scratch(sums_, product_.column_parts, units, part);
  }
  [[nodiscard]] Expr carried(const Units& units) const { return in_scratch(carried_, 1, units, 0); }

  [[nodiscard]] Expr address(ValueId id, const Expr& step, const Units& units,
                             std::int64_t part) const {
    const auto stride = [&](std::size_t axis) { return axis_stride(subgraph_, id, axis); };
    return code_.argument(id) + step * stride(0) + (first_ + units.row) * stride(1) +
           (units.first + part * layer_.hidden) * stride(2);
  }
  Vectors load(ValueId id, const Expr& step, const Units& units, std::int64_t parts) {
    Vectors values;
    for (std::int64_t part = 0; part < parts; ++part) {
      values.push_back(code_.let("x", code_.load(address(id, step, units, part), units.active,
                                                 axis_stride(subgraph_, id, 2))));
    }
    return values;
  }
  void store(ValueId id, const Expr& step, const Units& units, const Vectors& values) {
    std::int64_t part = 0;
    for (const Expr& value : values) {
      code_.store(address(id, step, units, part++), value, units.active,
                  axis_stride(subgraph_, id, 2));
    }
  }

  ir::Builder& code_;
  const graph::Subgraph& subgraph_;
  const graph::Node& node_;
  graph::Recurrence layer_;
  RecurrenceSchedule schedule_;
  StepProduct product_;
  std::int64_t panel_width_;
  Expr packed_;
  // A task's samples, and its scratch. That has whole register tiles of rows.
  Expr first_;
  Expr count_;
  Expr factors_;
  Expr sums_;
  Expr carried_;
};

class RecurrenceFamily final : public CpuFamily {
 public:
  RecurrenceFamily(graph::Subgraph subgraph, Target target)
      : subgraph_(std::move(subgraph)),
        target_(std::move(target)),
        layer_(graph::recurrence_of(subgraph_, subgraph_.nodes.front())),
        product_(layer_, target_.chip.lanes()) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kMostRows = 14;
    constexpr std::int64_t kMostVectors = 8;
    return {{"rows", consecutive_values(1, std::min(layer_.batch, kMostRows))},
            {"vectors", consecutive_values(1, std::min(product_.vectors, kMostVectors))},
            {"tasks", consecutive_values(1, std::min<std::int64_t>(layer_.batch, target_.threads))},
            {"unroll", {1, 2, 4}},
            {"prefetch", {0, 1}, {"no", "yes"}}};
  }

  /// The register tiles that take the fewest cycles for a task's rows.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    constexpr std::size_t kStarts = 3;
    const std::vector<search::Knob> all = knobs();
    const std::int64_t tasks = all[2].values.back();
    const std::int64_t share = ir::ceil_div(layer_.batch, tasks);
    const std::int64_t bytes = product_.depth * product_.vectors * target_.chip.lanes() * 4;
    const std::int64_t prefetch = 2 * bytes > target_.chip.l2_bytes ? 1 : 0;
    std::vector<std::pair<double, Tiling>> ranked;
    for (const std::int64_t rows : all[0].values) {
      for (const std::int64_t vectors : all[1].values) {
        if (!tile_fits(target_.chip, rows, vectors)) continue;
        ranked.push_back(
            {grid_cycles(target_.chip, ir::round_up(share, rows), product_.vectors, rows, vectors),
             {rows, vectors, tasks, 2, prefetch}});
      }
    }
    std::ranges::sort(ranked);
    std::vector<Tiling> best(std::min(ranked.size(), kStarts));
    for (std::size_t i = 0; i < best.size(); ++i) best[i] = ranked[i].second;
    return best;
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const RecurrenceSchedule schedule = kRecurrenceFields.unpack(tiling);
    return tile_fits(target_.chip, schedule.rows, schedule.vectors);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    RecurrenceEmitter{code, subgraph_, kRecurrenceFields.unpack(tiling)}.emit();
  }

 private:
  graph::Subgraph subgraph_;
  Target target_;
  graph::Recurrence layer_;
  StepProduct product_;
};

}  // namespace
}  // namespace recurrence

FamilyPointer make_recurrence(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<recurrence::RecurrenceFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
