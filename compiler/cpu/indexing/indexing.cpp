// Work that is done one element at a time: chains in int64, `take`, `argmax` and `cumsum`.
//
// Each operator is the body of one loop nest with independent iterations. Tasks share the outer
// loops, and split the innermost one only if the outer ones have too few iterations.
#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <stdexcept>
#include <utility>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/indexing/scalar.h"
#include "compiler/cpu/sizes.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/cost.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::cpu {
namespace indexing {
namespace {

using graph::ChainAxis;
using graph::Dims;
using graph::ValueId;
using ir::Expr;

/// With fewer cycles of work than this, the kernel ends before another thread has woken.
constexpr double kMinCycles = 16384;

/// For each `ValueId`: the offset into that buffer, or the value of that iota.
using Position = std::vector<Expr>;
using Body = std::function<void(const Position&)>;

Position moved(Position position, const ChainAxis& axis, const Expr& count) {
  for (ValueId id = 0; id < position.size(); ++id) {
    position[id] = position[id] + count * (loop_stride(axis, id) + loop_step(axis, id));
  }
  return position;
}

void for_each_position(ir::Builder& code, const Position& from, std::span<const ChainAxis> axes,
                       const Body& body) {
  if (axes.empty()) return body(from);
  code.loop("r", loop_extent(axes[0]), [&](const Expr& i) {
    for_each_position(code, moved(from, axes[0], i), axes.subspan(1), body);
  });
}

/// The loops over a heavy operator's result, in memory order. They omit the operator's own axis,
/// except for `take`, where only the input `x` has stride 0 along it.
std::vector<ChainAxis> free_axes(const graph::Subgraph& subgraph, const graph::Node& node) {
  const std::int64_t axis = node.ints("axis")[0];
  graph::Graph view{.values = subgraph.values, .inputs = node.outputs, .open = subgraph.open};
  for (const ValueId id : node.inputs) view.inputs.push_back(id);
  for (const ValueId id : view.inputs) {
    graph::TensorType& type = view.values[id].type;
    if (node.op == graph::Opcode::Take && id != node.inputs[0]) continue;
    type.shape[axis] = 1;
    type.strides[axis] = 0;
  }
  return graph::merged_axes(view);
}

class IndexingFamily final : public CpuFamily {
 public:
  IndexingFamily(graph::Subgraph subgraph, const Target& target)
      : graph_(std::move(subgraph)), heavy_(graph::heavy_node(graph_)), threads_(target.threads) {
    if (heavy_ != nullptr && heavy_->op == graph::Opcode::Take &&
        heavy_->inputs[0] == heavy_->inputs[1]) {
      // The tensor indexes itself. Its two uses have different strides, so give the indices their
      // own id.
      const ValueId x = heavy_->inputs[0];
      const ValueId indices = graph_.nodes[0].inputs[1] = graph_.values.size();
      graph_.values.push_back(graph_.values[x]);
      for (std::size_t axis = 0; axis < graph_.type(x).rank(); ++axis)
        graph_.open.slots[{indices, axis}] = graph_.open.slot(x, axis);
    }
    for (ChainAxis& axis :
         heavy_ != nullptr ? free_axes(graph_, *heavy_) : graph::merged_axes(graph_)) {
      (axis.reduced ? reduced_ : outer_).push_back(std::move(axis));
    }
    const Dims none(graph_.values.size());
    inner_ = outer_.empty() ? ChainAxis{1, false, none, none} : outer_.back();
    if (!outer_.empty()) outer_.pop_back();
    for (const ChainAxis& axis : outer_) rows_ *= axis.extent;
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    Dims counts{1};
    for (std::int64_t each = 1; each <= 8 && counts.back() < rows_ * inner_.extent; each *= 2) {
      if (each * threads_ > 1) counts.push_back(each * threads_);
    }
    return {{"tasks", counts}};
  }

  [[nodiscard]] std::vector<search::Tiling> starts() const override {
    if (cycles() < kMinCycles) return {{1}, {threads_}};
    return {{threads_}, {1}, {4 * threads_}};
  }

  void emit(ir::Builder& code, const search::Tiling& tiling) const override {
    std::vector<Expr> grid;
    for (const ChainAxis& axis : outer_) grid.push_back(loop_extent(axis));
    const Expr rows = derived_volume(code, grid);
    const auto [per_step, typical_per_step] = step_work();
    const Expr row_work = loop_extent(inner_) * per_step;
    const std::int64_t work = rows_ * inner_.extent * typical_per_step;
    const auto least =
        static_cast<std::int64_t>(static_cast<double>(work) * kMinCycles / 2 / cycles());
    const Expr tasks = task_count(code, rows * row_work, {tiling[0], work, least, threads_});
    Expr whole_rows = ir::either(ir::equal(rows % tasks, 0), ir::less_equal(8 * tasks, rows));
    // A short row of fixed length is never worth cutting, and then keeps its constant bounds.
    if (!tasks.constant() && ir::less(row_work, least).is(1)) whole_rows = 1;
    const Split pieces(code, loop_extent(inner_), ir::select(whole_rows, 1, tasks));
    grid.push_back(pieces.count());
    const Split shares(code, rows * pieces.count(), tasks);
    code.stage("run", shares.count(), [&](const Expr& task) {
      const ir::Range own = shares.part(code, "rows", task);
      each_unflattened(code, "row", own, grid, "i", [&](const std::vector<Expr>& digits) {
        const ir::Range run = pieces.part(code, "run", digits.back());
        Position first = moved(Position(graph_.values.size()), inner_, run.begin);
        for (std::size_t i = 0; i < outer_.size(); ++i) first = moved(first, outer_[i], digits[i]);
        for (Expr& offset : first) offset = code.let("at", offset);
        emit_run(code, first, run.count);
      });
    });
  }

 private:
  /// An estimate, at the typical sizes.
  [[nodiscard]] double cycles() const {
    const auto results = static_cast<double>(graph_.type(graph_.outputs[0]).elements());
    return 2 * graph::flops(graph_) + results * (copies_runs() ? 0.25 : 2);
  }

  /// The iterations of all loops in one step of the innermost independent one: at the sizes of a
  /// call, and at the typical ones.
  [[nodiscard]] std::pair<Expr, std::int64_t> step_work() const {
    if (heavy_ != nullptr && !takes())
      return {length(), graph_.type(heavy_->inputs[0]).shape[own_axis()]};
    std::pair<Expr, std::int64_t> work{1, 1};
    for (const ChainAxis& loop : reduced_)
      work = {work.first * loop_extent(loop), work.second * loop.extent};
    return work;
  }

  [[nodiscard]] bool takes() const {
    return heavy_ != nullptr && heavy_->op == graph::Opcode::Take;
  }
  /// Whether the index is the same throughout the innermost loop, which then is a plain copy.
  [[nodiscard]] bool copies_runs() const {
    return takes() && inner_.strides[heavy_->inputs[1]] == 0;
  }

  [[nodiscard]] Expr pointer(const ir::Builder& code, ValueId id, const Position& at) const {
    const bool given = std::ranges::count(graph::buffer_values(graph_), id) > 0;
    return code.argument(given ? id : heavy_->inputs[0]) + at[id];
  }

  void emit_run(ir::Builder& code, const Position& first, const Expr& count) const {
    if (copies_runs()) return emit_take(code, first, count);
    code.loop("j", count, [&](const Expr& j) {
      const Position at = moved(first, inner_, j);
      if (heavy_ == nullptr) return emit_chain(code, at);
      if (takes()) return emit_take(code, at, 1);
      if (heavy_->op == graph::Opcode::Cumsum) return emit_cumsum(code, at);
      code.when(ir::less(0, length()), [&] { emit_argmax(code, at); }, [&] { code.fault(); });
    });
  }

  /// The heavy operator's axis, a buffer's stride along it, and the length of the first operand.
  [[nodiscard]] std::size_t own_axis() const { return heavy_->ints("axis")[0]; }
  [[nodiscard]] Expr step(ValueId id) const { return axis_stride(graph_, id, own_axis()); }
  [[nodiscard]] Expr length() const { return axis_extent(graph_, heavy_->inputs[0], own_axis()); }

  void emit_take(ir::Builder& code, const Position& at, const Expr& count) const {
    const ValueId x = heavy_->inputs[0];
    const ValueId y = heavy_->outputs[0];
    const Expr given = code.let("given", ir::element(pointer(code, heavy_->inputs[1], at)));
    const Expr index = code.let("index", ir::select(ir::less(given, 0), given + length(), given));
    const auto copy = [&] {
      const Expr from = code.let("from", pointer(code, x, at) + index * step(x));
      const Expr to = code.let("to", pointer(code, y, at));
      // Copy the bits as floats, whatever the dtype.
      const std::int64_t bytes = graph::element_bytes(graph_.type(x).dtype);
      const bool dense = inner_.strides[x] == 1 && inner_.strides[y] == 1 && !count.is(1);
      const Expr floats = code.let("floats", dense ? count * bytes / 4 : 0);
      const auto as_floats = [](const Expr& p) { return ir::cast(ir::kFloat32.pointer(), p); };
      if (!floats.is(0)) emit_copy(code, as_floats(to), as_floats(from), {{floats, 1, 1}});
      if (dense && bytes >= 4) return;
      code.loop("j", floats * 4 / bytes, count, 1, [&](const Expr& j) {
        code.assign(ir::element(to, j * loop_stride(inner_, y)),
                    ir::element(from, j * loop_stride(inner_, x)));
      });
    };
    code.when(ir::inside(index, length()), copy, [&] { code.fault(); });
  }

  void emit_argmax(ir::Builder& code, const Position& at) const {
    const Expr line = code.let("line", pointer(code, heavy_->inputs[0], at));
    const Expr most = code.var("most", ir::element(line));
    const Expr best = code.var("best", 0);
    code.loop("i", 1, length(), 1, [&](const Expr& i) {
      const Expr x = code.let("x", ir::element(line, i * step(heavy_->inputs[0])));
      const auto fails = [](const Expr& test) { return ir::equal(test, 0); };
      // A NaN counts as the greatest value. Every comparison with it is false.
      const Expr wins = heavy_->ints("last")[0] != 0
                            ? ir::either(ir::less_equal(most, x), fails(ir::equal(x, x)))
                            : ir::both(fails(ir::less_equal(x, most)), ir::equal(most, most));
      code.when(wins, [&] {
        code.assign(most, x);
        code.assign(best, i);
      });
    });
    code.assign(ir::element(pointer(code, heavy_->outputs[0], at)), best);
  }

  void emit_cumsum(ir::Builder& code, const Position& at) const {
    const ValueId x = heavy_->inputs[0];
    const ValueId y = heavy_->outputs[0];
    const Accumulator total{code, graph_, *heavy_};
    code.loop("i", length(), [&](const Expr& i) {
      total.add(ir::element(pointer(code, x, at), i * step(x)));
      code.assign(ir::element(pointer(code, y, at), i * step(y)), total.result());
    });
  }

  /// Emits the values of the inputs and of the first `nodes` nodes.
  std::map<ValueId, Expr> evaluate(ir::Builder& code, const Position& at, std::size_t nodes) const {
    std::map<ValueId, Expr> values;
    for (const ValueId id : graph_.inputs) {
      const bool scalar = graph_.values[id].role == graph::Role::Scalar;
      values[id] = scalar ? code.argument(id) : code.let("x", ir::element(pointer(code, id, at)));
    }
    for (const graph::Node& node : std::span{graph_.nodes}.first(nodes)) {
      const ValueId id = node.outputs[0];
      std::vector<Expr> operands;
      operands.reserve(node.inputs.size());
      for (const ValueId operand : node.inputs) operands.push_back(values.at(operand));
      if (node.op == graph::Opcode::Iota || graph::kind_of(node) == graph::OpKind::Reduction) {
        values[id] =
            converted(code, operands.empty() ? at[id] : operands[0], graph_.type(id).dtype);
      } else {
        values[id] = emit_scalar(code, graph_, node, operands);
      }
      values[id] = code.let("v", values[id]);
    }
    return values;
  }

  void emit_chain(ir::Builder& code, const Position& at) const {
    const auto store = [&](ValueId id, const Expr& value) {
      code.assign(ir::element(pointer(code, id, at)), value);
    };
    if (reduced_.empty()) {
      const std::map<ValueId, Expr> values = evaluate(code, at, graph_.nodes.size());
      for (const ValueId id : graph_.outputs) store(id, values.at(id));
      return;
    }
    const graph::Node& last = graph_.nodes.back();
    const Accumulator total{code, graph_, last};
    for_each_position(code, at, reduced_, [&](const Position& term) {
      total.add(evaluate(code, term, graph_.nodes.size() - 1).at(last.inputs[0]));
    });
    store(last.outputs[0], total.result());
  }

  graph::Subgraph graph_;
  const graph::Node* heavy_;
  std::int64_t threads_;
  std::vector<ChainAxis> outer_;
  ChainAxis inner_;
  std::vector<ChainAxis> reduced_;
  std::int64_t rows_ = 1;  ///< The iterations of the outer loops.
};

}  // namespace
}  // namespace indexing

FamilyPointer make_indexing(const graph::Subgraph& subgraph, const Target& target) {
  if (const auto why = graph::why_not_subgraph(subgraph)) throw std::invalid_argument(*why);
  return std::make_unique<indexing::IndexingFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
