// Chains of pointwise operators and reductions, in any dtypes.
//
// A row is one position along the axes that are not reduced. A thread group takes one row, and
// makes a pass over the reduced axes for each level of reductions. A chain without reductions is
// treated as one long row. Vectors lie along the last axis, which may be of either kind.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/gpu/family.h"
#include "compiler/gpu/thread_groups.h"
#include "compiler/gpu/values.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::gpu {
namespace {

using graph::ValueId;
using search::Tiling;
using ValueIds = std::vector<ValueId>;

/// If some buffer is contiguous along another axis than the last, reorders the axes so that a warp
/// covers a short strip of both. All buffers are then accessed in whole memory sectors.
void cut_strips(std::vector<graph::ChainAxis>& axes) {
  constexpr std::int64_t kStrip = 16;
  const auto turns = [&](const graph::ChainAxis& axis) {
    for (std::size_t id = 0; id < axis.strides.size(); ++id) {
      if (axis.strides[id] == 1 && axes.back().strides[id] > 1) return true;
    }
    return false;
  };
  const auto other = std::ranges::find_if(axes, turns);
  if (other == axes.end()) return;
  std::rotate(other, other + 1, axes.end() - 1);
  if (axes.back().extent % kStrip != 0) {
    if (axes.end()[-2].extent % kStrip != 0) return;
    std::swap(axes.back(), axes.end()[-2]);
  }
  graph::ChainAxis strips = axes.back();
  strips.extent /= kStrip;
  for (std::int64_t& stride : strips.strides) stride *= kStrip;
  for (std::int64_t& step : strips.steps) step *= kStrip;
  axes.back().extent = kStrip;
  axes.insert(axes.end() - 2, strips);
}

struct ChainAnalysis {
  explicit ChainAnalysis(graph::Subgraph subgraph)
      : graph(std::move(subgraph)), axes(graph::merged_axes(graph)) {
    const graph::Dims none(graph.values.size(), 0);
    if (axes.empty()) axes.push_back({1, false, none, none});
    const std::vector<std::size_t> level = analysis::reduction_levels(graph);
    for (const graph::Node& node : graph.nodes) {
      const ValueId id = node.outputs[0];
      if (!is_reduction(id)) continue;
      levels.resize(std::max(levels.size(), level[id]));
      levels[level[id] - 1].push_back(id);
    }
    if (levels.empty()) {
      cut_strips(axes);
      for (graph::ChainAxis& axis : axes) axis.reduced = true;
    }
    for (const ValueId id : graph.outputs) {
      (levels.empty() || varies_in_row(id) ? full_outputs : reduced_outputs).push_back(id);
    }
  }

  [[nodiscard]] bool is_reduction(ValueId id) const { return analysis::is_reduction(graph, id); }
  [[nodiscard]] bool varies_in_row(ValueId buffer) const {
    return std::ranges::any_of(axes, [&](const graph::ChainAxis& axis) {
      return axis.reduced && axis.strides[buffer] != 0;
    });
  }
  [[nodiscard]] ValueId operand(ValueId reduction) const {
    return producer_of(graph, reduction)->inputs[0];
  }
  [[nodiscard]] Reduction kind(ValueId reduction) const {
    return producer_of(graph, reduction)->op == graph::Opcode::Sum ? Reduction::Sum
                                                                   : Reduction::Max;
  }
  [[nodiscard]] graph::DType total_dtype(ValueId reduction) const {
    const bool integers = graph::integer_operands(graph, *producer_of(graph, reduction))[0];
    return integers ? graph::DType::Int64 : graph::DType::Float32;
  }

  /// The input buffers and the reductions that the given values are computed from.
  [[nodiscard]] std::set<ValueId> leaves(ValueIds open) const {
    std::set<ValueId> seen;
    std::set<ValueId> found;
    while (!open.empty()) {
      const ValueId id = open.back();
      open.pop_back();
      if (!seen.insert(id).second || graph.values[id].role == graph::Role::Scalar) continue;
      const graph::Node* node = producer_of(graph, id);
      if (node == nullptr || is_reduction(id)) {
        found.insert(id);
      } else {
        open.insert(open.end(), node->inputs.begin(), node->inputs.end());
      }
    }
    return found;
  }

  /// The extents of the reduced axes or of the others, in vectors of `width`. The remaining axes
  /// get 1.
  [[nodiscard]] graph::Dims extents(bool of_reduced, std::int64_t width) const {
    graph::Dims all;
    for (const graph::ChainAxis& axis : axes) {
      const std::int64_t unit = &axis == &axes.back() ? width : 1;
      all.push_back(axis.reduced == of_reduced ? axis.extent / unit : 1);
    }
    return all;
  }
  [[nodiscard]] ReductionWork work(std::int64_t width) const {
    return {product_of(extents(false, width)), product_of(extents(true, width)),
            axes.back().reduced};
  }

  graph::Subgraph graph;
  std::vector<graph::ChainAxis> axes;
  std::vector<ValueIds> levels;  ///< The reductions of each pass.
  ValueIds full_outputs;
  ValueIds reduced_outputs;
};

struct ChainSchedule {
  ThreadGroups groups;
  std::int64_t width = 1;
  std::int64_t unroll = 1;  ///< The vectors that a thread loads before it uses the first.

  [[nodiscard]] std::int64_t chunks() const {
    return ir::ceil_div(groups.work.terms, groups.split * groups.lanes * unroll);
  }
  [[nodiscard]] std::int64_t row_width() const { return groups.work.terms_adjacent ? 1 : width; }
};

/// For each reduction: its partial results in scratch, and how many each row has.
using Partials = std::map<ValueId, std::pair<Array, std::int64_t>>;

/// Emits the code of one thread in one stage.
class ChainThread {
 public:
  ChainThread(DeviceBuilder& code, const ChainAnalysis& chain, const ChainSchedule& schedule,
              const Arguments& arguments, const Partials& partials, const GroupThread& member)
      : code_(code),
        chain_(chain),
        schedule_(schedule),
        arguments_(arguments),
        partials_(partials),
        member_(member),
        row_position_(code.unflatten(member.row, chain.extents(false, schedule.width))) {}

  /// Computes the reductions over this block's part of the row. Every lane gets the results.
  void reduce(const ValueIds& reductions) {
    ValueIds operands;
    for (const ValueId id : reductions) {
      operands.push_back(chain_.operand(id));
      const Array total = totals_[id] =
          code_.registers("total", chain_.total_dtype(id), schedule_.row_width());
      code_.unrolled("v", schedule_.row_width(),
                     [&](const Expr& v) { code_.write(total + v, identity(id)); });
    }
    for_each_vector(operands, [&](const Step& step) {
      code_.unrolled("v", schedule_.width, [&](const Expr& v) {
        Evaluator value = evaluator(step, v);
        for (const ValueId id : reductions) {
          const Expr term = converted(value(chain_.operand(id)), chain_.total_dtype(id));
          accumulate(code_, chain_.kind(id), totals_[id] + row_lane(v),
                     ir::select(step.valid, term, identity(id)));
        }
      });
    });
    for (const ValueId id : reductions) {
      member_.all_reduce(chain_.kind(id), totals_[id], schedule_.row_width());
    }
  }

  void write_full_outputs() {
    if (chain_.full_outputs.empty()) return;
    for_each_vector(chain_.full_outputs, [&](const Step& step) {
      write(chain_.full_outputs, step, schedule_.width, ir::both(member_.live, step.valid));
    });
  }

  void write_reduced_outputs() {
    if (chain_.reduced_outputs.empty()) return;
    load_row_constants(chain_.leaves(chain_.reduced_outputs));
    // An output may overwrite an input that other lanes have not loaded yet.
    if (schedule_.groups.lanes > 1) code_.barrier();
    write(chain_.reduced_outputs, {row_position_, 0, 1}, schedule_.row_width(), member_.is_leader);
  }

  void save(ValueId reduction, const Array& to) {
    load_row_constants({reduction});
    member_.scatter(to, totals_.at(reduction), schedule_.row_width());
  }

 private:
  /// One vector of a pass.
  struct Step {
    std::vector<Expr> position;  ///< The last axis is counted in vectors.
    Expr slot;                   ///< Its index among the vectors that were loaded together.
    Expr valid;
  };

  [[nodiscard]] Expr identity(ValueId id) const {
    return identity_of(chain_.kind(id), graph::is_float(chain_.total_dtype(id)));
  }
  [[nodiscard]] Expr row_lane(const Expr& v) const { return schedule_.row_width() > 1 ? v : 0; }

  [[nodiscard]] Expr along(const std::vector<Expr>& position, graph::Dims graph::ChainAxis::* steps,
                           ValueId id) const {
    Expr sum = 0;
    for (std::size_t i = 0; i < position.size(); ++i) {
      const std::int64_t unit = i + 1 == position.size() ? schedule_.width : 1;
      sum = sum + position[i] * ((chain_.axes[i].*steps)[id] * unit);
    }
    return sum;
  }

  [[nodiscard]] StridedVector vector_of(ValueId id, const std::vector<Expr>& position) const {
    const std::int64_t step = chain_.axes.back().strides[id];
    const bool aligned =
        std::all_of(chain_.axes.begin(), chain_.axes.end() - 1,
                    [&](const auto& axis) { return axis.strides[id] % schedule_.width == 0; });
    return {arguments_.at(id) + along(position, &graph::ChainAxis::strides, id), step,
            step == 0 ? 1 : schedule_.width, step == 1 && aligned};
  }

  /// Loads into registers those of the leaves that are constant within a row.
  void load_row_constants(const std::set<ValueId>& leaves) {
    for (const ValueId id : leaves) {
      if (chain_.is_reduction(id)) {
        if (totals_.contains(id)) continue;
        const auto& [array, parts] = partials_.at(id);
        totals_[id] = code_.registers("total", array.dtype, schedule_.row_width());
        member_.gather(chain_.kind(id), array, parts, totals_[id], schedule_.row_width());
      } else if (!chain_.varies_in_row(id) && !loaded_.contains(id)) {
        const StridedVector run = vector_of(id, row_position_);
        loaded_[id] = code_.registers("held", run.first.dtype, run.width);
        run.load(code_, loaded_[id]);
      }
    }
  }

  /// A step beyond the row's end repeats its last vector, so that no load needs a branch.
  Step step_at(const Expr& chunk, const Expr& slot) {
    const ThreadGroups& groups = schedule_.groups;
    Step step{row_position_, slot, 1};
    Expr term = code_.let("term", ((member_.part * schedule_.chunks() + chunk) * schedule_.unroll +
                                   slot) * groups.lanes +
                                      member_.lane);
    if (groups.split * schedule_.chunks() * schedule_.unroll * groups.lanes != groups.work.terms) {
      step.valid = ir::less(term, groups.work.terms);
      term = code_.let("term", ir::min(term, groups.work.terms - 1));
    }
    const std::vector<Expr> digits = code_.unflatten(term, chain_.extents(true, schedule_.width));
    for (std::size_t i = 0; i < digits.size(); ++i) step.position[i] = row_position_[i] + digits[i];
    return step;
  }

  void for_each_vector(const ValueIds& targets, const std::function<void(const Step&)>& body) {
    const std::set<ValueId> leaves = chain_.leaves(targets);
    load_row_constants(leaves);
    ValueIds wanted;
    for (const ValueId id : leaves) {
      if (chain_.is_reduction(id) || loaded_.contains(id)) continue;
      const StridedVector run = vector_of(id, row_position_);
      loaded_[id] = code_.registers("loaded", run.first.dtype, run.width * schedule_.unroll);
      wanted.push_back(id);
    }
    code_.loop("chunk", schedule_.chunks(), [&](const Expr& chunk) {
      code_.unrolled("slot", wanted.empty() ? 0 : schedule_.unroll, [&](const Expr& slot) {
        const Step step = step_at(chunk, slot);
        for (const ValueId id : wanted) {
          const StridedVector run = vector_of(id, step.position);
          run.load(code_, loaded_[id] + slot * run.width);
        }
      });
      code_.unrolled("slot", schedule_.unroll,
                     [&](const Expr& slot) { body(step_at(chunk, slot)); });
    });
    // A row that fits in one chunk stays in registers for the later passes.
    if (schedule_.chunks() == 1) return;
    for (const ValueId id : wanted) loaded_.erase(id);
  }

  Evaluator evaluator(const Step& step, const Expr& v) {
    const auto counter = [this, &step, v](ValueId id) {
      return along(step.position, &graph::ChainAxis::steps, id) + v * chain_.axes.back().steps[id];
    };
    const auto leaf = [this, &step, v, counter](ValueId id) -> std::optional<Expr> {
      if (chain_.is_reduction(id)) return DeviceBuilder::read(totals_.at(id) + row_lane(v));
      if (const graph::Node* node = producer_of(chain_.graph, id)) {
        return node->op == graph::Opcode::Iota ? std::optional{counter(id)} : std::nullopt;
      }
      if (!loaded_.contains(id)) return DeviceBuilder::read(arguments_.at(id));
      const bool vector = chain_.axes.back().strides[id] != 0;
      const Expr slot = chain_.varies_in_row(id) ? step.slot : 0;
      return DeviceBuilder::read(loaded_[id] + (vector ? slot * schedule_.width + v : slot));
    };
    return {code_, chain_.graph, leaf, counter};
  }

  void write(const ValueIds& outputs, const Step& step, std::int64_t width, const Expr& valid) {
    std::map<ValueId, Array> results;
    for (const ValueId id : outputs) {
      results[id] = code_.registers("result", chain_.graph.type(id).dtype, width);
    }
    code_.unrolled("v", width, [&](const Expr& v) {
      Evaluator value = evaluator(step, v);
      for (const ValueId id : outputs) code_.write(results[id] + v, value(id));
    });
    code_.when(valid, [&] {
      for (const ValueId id : outputs) vector_of(id, step.position).store(code_, results[id]);
    });
  }

  DeviceBuilder& code_;
  const ChainAnalysis& chain_;
  const ChainSchedule& schedule_;
  const Arguments& arguments_;
  const Partials& partials_;
  const GroupThread& member_;
  std::vector<Expr> row_position_;
  std::map<ValueId, Array> loaded_;
  std::map<ValueId, Array> totals_;
};

/// Its knobs are those of `ThreadGroups`, then `vector` and `unroll`.
class ChainFamily final : public GpuFamily {
 public:
  ChainFamily(const graph::Subgraph& subgraph, const Target& target)
      : chain_(subgraph), gpu_(gpu_of(target)) {
    std::int64_t narrowest = 4;
    for (const ValueId id : graph::buffer_values(subgraph)) {
      const std::int64_t bytes = graph::element_bytes(subgraph.type(id).dtype);
      if (chain_.axes.back().strides[id] == 1 && bytes > 1) narrowest = std::min(narrowest, bytes);
      if (chain_.varies_in_row(id) && producer_of(subgraph, id) == nullptr) loaded_bytes_ += bytes;
    }
    while (widest_ * narrowest < kVectorBytes && chain_.axes.back().extent % (2 * widest_) == 0) {
      widest_ *= 2;
    }
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all = ThreadGroups::knobs(gpu_, chain_.work(1), reduces());
    if (!reduces()) all[1].values = {1};
    all.push_back({"vector", powers_of_two(1, widest_)});
    all.push_back({"unroll", {1, 2, 3, 4, 6, 8, 12, 16}});
    return all;
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> all;
    for (std::int64_t width = widest_; width >= 1; width /= 2) {
      const ReductionWork work = chain_.work(width);
      const ThreadGroups groups = ThreadGroups::suggested(gpu_, work, reduces());
      const std::int64_t each = ir::ceil_div(work.terms, groups.lanes * groups.split);
      const bool large = work.terms >= 4 * gpu_.multiprocessors * gpu_.threads_per_multiprocessor;
      if (!reduces()) {
        for (const std::int64_t unroll : {large ? 2 : 1, 1})
          all.push_back({256, 1, 1, width, unroll});
        continue;
      }
      const std::int64_t whole = geometric_values(1, each).back();
      for (const std::int64_t unroll : {whole <= 8 ? whole : 4, std::int64_t{2}, std::int64_t{1}}) {
        all.push_back({groups.threads, groups.lanes, groups.split, width, unroll});
      }
    }
    return all;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    const ThreadGroups groups = schedule(tiling).groups;
    if (reduces()) {
      tiling[1] = groups.lanes;
      tiling[2] = groups.split;
    }
    const std::int64_t lanes = groups.lanes * (reduces() ? groups.split : 1);
    tiling[4] =
        std::min(tiling[4], geometric_values(1, ir::ceil_div(groups.work.terms, lanes)).back());
    return tiling;
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    const std::int64_t budget = std::min(gpu_.registers_per_thread,
                                         gpu_.registers_per_multiprocessor / chosen.groups.threads);
    const bool least = chosen.width * chosen.unroll == 1;
    return chosen.groups.fits(gpu_, reduces() ? chosen.row_width() : 0) &&
           (least || loaded_registers(chosen) <= budget / 2);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    std::vector<double> all = chosen.groups.features(gpu_);
    all.push_back(std::log2(1 + static_cast<double>(loaded_registers(chosen))));
    all.push_back(chosen.chunks() == 1 && chosen.groups.split == 1 ? 1 : 0);
    return all;
  }

  void emit(DeviceBuilder& code, const Arguments& arguments, const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    const ThreadGroups& groups = chosen.groups;
    Partials partials;
    const auto stage = [&](const char* name, std::int64_t parts, const auto& body) {
      code.launch(name, {groups.row_blocks() * parts, groups.threads},
                  [&](const Expr& block, const Expr& thread) {
                    const GroupThread member{code, groups, parts, block, thread};
                    body(ChainThread{code, chain_, chosen, arguments, partials, member});
                  });
    };
    if (groups.split == 1 || !reduces()) {
      stage("chain", groups.split, [&](ChainThread thread) {
        for (const ValueIds& level : chain_.levels) thread.reduce(level);
        thread.write_full_outputs();
        thread.write_reduced_outputs();
      });
      return;
    }

    const auto save = [&](ChainThread& thread, const ValueIds& level, std::int64_t parts) {
      for (const ValueId id : level) {
        const Array array = code.scratch("partials", chain_.total_dtype(id),
                                         parts * groups.work.rows * chosen.row_width());
        thread.save(id, array);
        partials[id] = {array, parts};
      }
    };
    for (const ValueIds& level : chain_.levels) {
      stage("reduce", groups.split, [&](ChainThread thread) {
        thread.reduce(level);
        save(thread, level, groups.split);
      });
      // Each block of the next pass combines the partial results itself, unless there are many.
      const bool reads_again = &level != &chain_.levels.back() || !chain_.full_outputs.empty();
      if (reads_again && groups.split > 4 * groups.lanes) {
        stage("combine", 1, [&](ChainThread thread) { save(thread, level, 1); });
      }
    }
    if (!chain_.full_outputs.empty()) {
      stage("map", groups.split, [](ChainThread thread) { thread.write_full_outputs(); });
    }
    if (!chain_.reduced_outputs.empty()) {
      stage("finish", 1, [](ChainThread thread) { thread.write_reduced_outputs(); });
    }
  }

 private:
  [[nodiscard]] bool reduces() const { return !chain_.levels.empty(); }

  [[nodiscard]] ChainSchedule schedule(const Tiling& tiling) const {
    ThreadGroups groups = ThreadGroups::from(tiling, chain_.work(tiling[3])).trimmed();
    if (!reduces()) {
      groups.lanes = groups.threads;
      groups.split = ir::ceil_div(groups.work.terms, groups.threads * tiling[4]);
    }
    return {groups, tiling[3], tiling[4]};
  }

  [[nodiscard]] std::int64_t loaded_registers(const ChainSchedule& chosen) const {
    return chosen.width * chosen.unroll * std::max<std::int64_t>(loaded_bytes_, 4) / 4;
  }

  ChainAnalysis chain_;
  target::Gpu gpu_;
  std::int64_t widest_ = 1;
  std::int64_t loaded_bytes_ = 0;  ///< The bytes that a pass loads for one element.
};

}  // namespace

FamilyPointer make_chain(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_shared<ChainFamily>(subgraph, target);
}

}  // namespace aoe::compiler::gpu
