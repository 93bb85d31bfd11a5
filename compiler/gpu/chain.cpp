// Chains of pointwise operators and reductions, in any dtypes.
//
// A team holds one row, which is a point of the axes that are not reduced, and sweeps the others
// once for each level of reductions. A chain that reduces nothing is one long row. Vectors lie
// along the last axis, which may be of either kind.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/gpu/generator.h"
#include "compiler/gpu/team.h"
#include "compiler/gpu/values.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/integers.h"

namespace aoe::kernels::gpu {
namespace {

using graph::ValueId;
using search::Tiling;
using ValueIds = std::vector<ValueId>;

/// Where some buffer is contiguous along another axis than the last, a warp covers a strip of one
/// and a stretch of the other, so that both sides move whole sectors.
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

struct ChainPlan {
  explicit ChainPlan(graph::Subgraph subgraph)
      : graph(std::move(subgraph)), axes(graph::merged_axes(graph)) {
    const graph::Dims none(graph.values.size(), 0);
    if (axes.empty()) axes.push_back({1, false, none, none});
    std::vector<std::size_t> level(graph.values.size());
    for (const graph::Node& node : graph.nodes) {
      const ValueId id = node.outputs[0];
      for (const ValueId operand : node.inputs) level[id] = std::max(level[id], level[operand]);
      if (!is_reduction(id)) continue;
      levels.resize(std::max(levels.size(), ++level[id]));
      levels[level[id] - 1].push_back(id);
    }
    if (levels.empty()) {
      cut_strips(axes);
      for (graph::ChainAxis& axis : axes) axis.reduced = true;
    }
    for (const ValueId id : graph.outputs) {
      (levels.empty() || swept(id) ? swept_outputs : held_outputs).push_back(id);
    }
  }

  [[nodiscard]] bool is_reduction(ValueId id) const {
    const graph::Node* node = producer_of(graph, id);
    return node != nullptr && graph::kind_of(*node) == graph::OpKind::Reduction &&
           graph.type(id).shape != graph.type(node->inputs[0]).shape;
  }
  [[nodiscard]] bool swept(ValueId buffer) const {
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

  /// The input buffers and the reductions that the targets follow from.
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

  /// Of the swept or of the held axes, in vectors of `width`; 1 for the others.
  [[nodiscard]] graph::Dims extents(bool of_swept, std::int64_t width) const {
    graph::Dims all;
    for (const graph::ChainAxis& axis : axes) {
      const std::int64_t unit = &axis == &axes.back() ? width : 1;
      all.push_back(axis.reduced == of_swept ? axis.extent / unit : 1);
    }
    return all;
  }
  [[nodiscard]] Work work(std::int64_t width) const {
    return {product(extents(false, width)), product(extents(true, width)), axes.back().reduced};
  }

  graph::Subgraph graph;
  std::vector<graph::ChainAxis> axes;
  std::vector<ValueIds> levels;  ///< The reductions of each sweep.
  ValueIds swept_outputs;
  ValueIds held_outputs;
};

struct ChainSchedule {
  Teams teams;
  std::int64_t width = 1;
  std::int64_t unroll = 1;  ///< The vectors that a thread loads before it uses the first.

  [[nodiscard]] std::int64_t chunks() const {
    return ir::ceil_div(teams.work.terms, teams.split * teams.lanes * unroll);
  }
  [[nodiscard]] std::int64_t held_width() const { return teams.work.terms_adjacent ? 1 : width; }
};

/// A reduction's partial results in scratch, and how many each row has.
using Partials = std::map<ValueId, std::pair<Array, std::int64_t>>;

/// What one thread of one stage does.
class ChainThread {
 public:
  ChainThread(Code& code, const ChainPlan& plan, const ChainSchedule& schedule,
              const Arguments& arguments, const Partials& partials, const Member& member)
      : code_(code),
        plan_(plan),
        schedule_(schedule),
        arguments_(arguments),
        partials_(partials),
        member_(member),
        held_(code.unflatten(member.row, plan.extents(false, schedule.width))) {}

  /// Leaves the reductions over this block's part in every lane.
  void reduce(const ValueIds& reductions) {
    ValueIds operands;
    for (const ValueId id : reductions) {
      operands.push_back(plan_.operand(id));
      const Array total = totals_[id] =
          code_.registers("total", plan_.total_dtype(id), schedule_.held_width());
      code_.unrolled("v", schedule_.held_width(),
                     [&](const Expr& v) { code_.write(total + v, identity(id)); });
    }
    sweep(operands, [&](const Step& step) {
      code_.unrolled("v", schedule_.width, [&](const Expr& v) {
        Evaluator value = evaluator(step, v);
        for (const ValueId id : reductions) {
          const Expr term = converted(value(plan_.operand(id)), plan_.total_dtype(id));
          accumulate(code_, plan_.kind(id), totals_[id] + held_lane(v),
                     ir::select(step.valid, term, identity(id)));
        }
      });
    });
    for (const ValueId id : reductions) {
      member_.all_reduce(plan_.kind(id), totals_[id], schedule_.held_width());
    }
  }

  void write_swept_outputs() {
    if (plan_.swept_outputs.empty()) return;
    sweep(plan_.swept_outputs, [&](const Step& step) {
      write(plan_.swept_outputs, step, schedule_.width, ir::both(member_.live, step.valid));
    });
  }

  void write_held_outputs() {
    if (plan_.held_outputs.empty()) return;
    hold(plan_.leaves(plan_.held_outputs));
    // One may overwrite an input that other lanes have yet to load.
    if (schedule_.teams.lanes > 1) code_.barrier();
    write(plan_.held_outputs, {held_, 0, 1}, schedule_.held_width(), member_.leads);
  }

  void save(ValueId reduction, const Array& to) {
    hold({reduction});
    member_.scatter(to, totals_.at(reduction), schedule_.held_width());
  }

 private:
  /// One vector of a sweep.
  struct Step {
    std::vector<Expr> position;  ///< In vectors along the last axis.
    Expr slot;                   ///< Which of the vectors that were loaded together.
    Expr valid;
  };

  [[nodiscard]] Expr identity(ValueId id) const {
    return identity_of(plan_.kind(id), graph::is_float(plan_.total_dtype(id)));
  }
  [[nodiscard]] Expr held_lane(const Expr& v) const { return schedule_.held_width() > 1 ? v : 0; }

  [[nodiscard]] Expr along(const std::vector<Expr>& position, graph::Dims graph::ChainAxis::* steps,
                           ValueId id) const {
    Expr sum = 0;
    for (std::size_t i = 0; i < position.size(); ++i) {
      const std::int64_t unit = i + 1 == position.size() ? schedule_.width : 1;
      sum = sum + position[i] * ((plan_.axes[i].*steps)[id] * unit);
    }
    return sum;
  }

  [[nodiscard]] Run run_of(ValueId id, const std::vector<Expr>& position) const {
    const std::int64_t step = plan_.axes.back().strides[id];
    const bool aligned =
        std::all_of(plan_.axes.begin(), plan_.axes.end() - 1,
                    [&](const auto& axis) { return axis.strides[id] % schedule_.width == 0; });
    return {arguments_.at(id) + along(position, &graph::ChainAxis::strides, id), step,
            step == 0 ? 1 : schedule_.width, step == 1 && aligned};
  }

  /// Gets into registers those of the leaves that stay the same throughout a row.
  void hold(const std::set<ValueId>& leaves) {
    for (const ValueId id : leaves) {
      if (plan_.is_reduction(id)) {
        if (totals_.contains(id)) continue;
        const auto& [array, parts] = partials_.at(id);
        totals_[id] = code_.registers("total", array.dtype, schedule_.held_width());
        member_.gather(plan_.kind(id), array, parts, totals_[id], schedule_.held_width());
      } else if (!plan_.swept(id) && !loaded_.contains(id)) {
        const Run run = run_of(id, held_);
        loaded_[id] = code_.registers("held", run.first.dtype, run.width);
        run.load(code_, loaded_[id]);
      }
    }
  }

  /// A step beyond the row's end repeats its last vector, so that no load needs a branch.
  Step step_at(const Expr& chunk, const Expr& slot) {
    const Teams& teams = schedule_.teams;
    Step step{held_, slot, 1};
    Expr term = code_.let("term", ((member_.part * schedule_.chunks() + chunk) * schedule_.unroll +
                                   slot) * teams.lanes +
                                      member_.lane);
    if (teams.split * schedule_.chunks() * schedule_.unroll * teams.lanes != teams.work.terms) {
      step.valid = ir::less(term, teams.work.terms);
      term = code_.let("term", ir::min(term, teams.work.terms - 1));
    }
    const std::vector<Expr> digits = code_.unflatten(term, plan_.extents(true, schedule_.width));
    for (std::size_t i = 0; i < digits.size(); ++i) step.position[i] = held_[i] + digits[i];
    return step;
  }

  void sweep(const ValueIds& targets, const std::function<void(const Step&)>& body) {
    const std::set<ValueId> leaves = plan_.leaves(targets);
    hold(leaves);
    ValueIds wanted;
    for (const ValueId id : leaves) {
      if (plan_.is_reduction(id) || loaded_.contains(id)) continue;
      const Run run = run_of(id, held_);
      loaded_[id] = code_.registers("loaded", run.first.dtype, run.width * schedule_.unroll);
      wanted.push_back(id);
    }
    code_.loop("chunk", schedule_.chunks(), [&](const Expr& chunk) {
      code_.unrolled("slot", wanted.empty() ? 0 : schedule_.unroll, [&](const Expr& slot) {
        const Step step = step_at(chunk, slot);
        for (const ValueId id : wanted) {
          const Run run = run_of(id, step.position);
          run.load(code_, loaded_[id] + slot * run.width);
        }
      });
      code_.unrolled("slot", schedule_.unroll,
                     [&](const Expr& slot) { body(step_at(chunk, slot)); });
    });
    // A row that fits in one chunk stays in registers for the later sweeps.
    if (schedule_.chunks() == 1) return;
    for (const ValueId id : wanted) loaded_.erase(id);
  }

  Evaluator evaluator(const Step& step, const Expr& v) {
    const auto counter = [this, &step, v](ValueId id) {
      return along(step.position, &graph::ChainAxis::steps, id) + v * plan_.axes.back().steps[id];
    };
    const auto leaf = [this, &step, v, counter](ValueId id) -> std::optional<Expr> {
      if (plan_.is_reduction(id)) return Code::read(totals_.at(id) + held_lane(v));
      if (const graph::Node* node = producer_of(plan_.graph, id)) {
        return node->op == graph::Opcode::Iota ? std::optional{counter(id)} : std::nullopt;
      }
      if (!loaded_.contains(id)) return Code::read(arguments_.at(id));
      const bool vector = plan_.axes.back().strides[id] != 0;
      const Expr slot = plan_.swept(id) ? step.slot : 0;
      return Code::read(loaded_[id] + (vector ? slot * schedule_.width + v : slot));
    };
    return {code_, plan_.graph, leaf, counter};
  }

  void write(const ValueIds& outputs, const Step& step, std::int64_t width, const Expr& valid) {
    std::map<ValueId, Array> results;
    for (const ValueId id : outputs) {
      results[id] = code_.registers("result", plan_.graph.type(id).dtype, width);
    }
    code_.unrolled("v", width, [&](const Expr& v) {
      Evaluator value = evaluator(step, v);
      for (const ValueId id : outputs) code_.write(results[id] + v, value(id));
    });
    code_.when(valid, [&] {
      for (const ValueId id : outputs) run_of(id, step.position).store(code_, results[id]);
    });
  }

  Code& code_;
  const ChainPlan& plan_;
  const ChainSchedule& schedule_;
  const Arguments& arguments_;
  const Partials& partials_;
  const Member& member_;
  std::vector<Expr> held_;
  std::map<ValueId, Array> loaded_;
  std::map<ValueId, Array> totals_;
};

/// Its knobs are those of `Teams`, then `vector` and `unroll`.
class ChainGenerator final : public Generator {
 public:
  ChainGenerator(const graph::Subgraph& subgraph, const Target& target)
      : plan_(subgraph), gpu_(gpu_of(target)) {
    std::int64_t narrowest = 4;
    for (const ValueId id : graph::buffer_values(subgraph)) {
      const std::int64_t bytes = graph::element_bytes(subgraph.type(id).dtype);
      if (plan_.axes.back().strides[id] == 1 && bytes > 1) narrowest = std::min(narrowest, bytes);
      if (plan_.swept(id) && producer_of(subgraph, id) == nullptr) swept_bytes_ += bytes;
    }
    while (widest_ * narrowest < kVectorBytes && plan_.axes.back().extent % (2 * widest_) == 0) {
      widest_ *= 2;
    }
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all = Teams::knobs(gpu_, plan_.work(1), reduces());
    if (!reduces()) all[1].values = {1};
    all.push_back({"vector", powers_of_two(1, widest_)});
    all.push_back({"unroll", {1, 2, 3, 4, 6, 8, 12, 16}});
    return all;
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> all;
    for (std::int64_t width = widest_; width >= 1; width /= 2) {
      const Work work = plan_.work(width);
      const Teams teams = Teams::suggested(gpu_, work, reduces());
      const std::int64_t each = ir::ceil_div(work.terms, teams.lanes * teams.split);
      const bool large = work.terms >= 4 * gpu_.multiprocessors * gpu_.threads_per_multiprocessor;
      if (!reduces()) {
        for (const std::int64_t unroll : {large ? 2 : 1, 1})
          all.push_back({256, 1, 1, width, unroll});
        continue;
      }
      const std::int64_t whole = ladder(1, each).back();
      for (const std::int64_t unroll : {whole <= 8 ? whole : 4, std::int64_t{2}, std::int64_t{1}}) {
        all.push_back({teams.threads, teams.lanes, teams.split, width, unroll});
      }
    }
    return all;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    const Teams teams = schedule(tiling).teams;
    if (reduces()) {
      tiling[1] = teams.lanes;
      tiling[2] = teams.split;
    }
    const std::int64_t lanes = teams.lanes * (reduces() ? teams.split : 1);
    tiling[4] = std::min(tiling[4], ladder(1, ir::ceil_div(teams.work.terms, lanes)).back());
    return tiling;
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    const std::int64_t budget = std::min(gpu_.registers_per_thread,
                                         gpu_.registers_per_multiprocessor / chosen.teams.threads);
    const bool least = chosen.width * chosen.unroll == 1;
    return chosen.teams.fits(gpu_, reduces() ? chosen.held_width() : 0) &&
           (least || loaded_registers(chosen) <= budget / 2);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    std::vector<double> all = chosen.teams.features(gpu_);
    all.push_back(std::log2(1 + static_cast<double>(loaded_registers(chosen))));
    all.push_back(chosen.chunks() == 1 && chosen.teams.split == 1 ? 1 : 0);
    return all;
  }

  void emit(Code& code, const Arguments& arguments, const Tiling& tiling) const override {
    const ChainSchedule chosen = schedule(tiling);
    const Teams& teams = chosen.teams;
    Partials partials;
    const auto stage = [&](const char* name, std::int64_t parts, const auto& body) {
      code.launch(name, {teams.row_blocks() * parts, teams.threads},
                  [&](const Expr& block, const Expr& thread) {
                    const Member member{code, teams, parts, block, thread};
                    body(ChainThread{code, plan_, chosen, arguments, partials, member});
                  });
    };
    if (teams.split == 1 || !reduces()) {
      stage("chain", teams.split, [&](ChainThread thread) {
        for (const ValueIds& level : plan_.levels) thread.reduce(level);
        thread.write_swept_outputs();
        thread.write_held_outputs();
      });
      return;
    }

    const auto save = [&](ChainThread& thread, const ValueIds& level, std::int64_t parts) {
      for (const ValueId id : level) {
        const Array array = code.scratch("partials", plan_.total_dtype(id),
                                         parts * teams.work.rows * chosen.held_width());
        thread.save(id, array);
        partials[id] = {array, parts};
      }
    };
    for (const ValueIds& level : plan_.levels) {
      stage("reduce", teams.split, [&](ChainThread thread) {
        thread.reduce(level);
        save(thread, level, teams.split);
      });
      // Each block of the next sweep combines the partial results itself, unless they are many.
      const bool sweeps_again = &level != &plan_.levels.back() || !plan_.swept_outputs.empty();
      if (sweeps_again && teams.split > 4 * teams.lanes) {
        stage("combine", 1, [&](ChainThread thread) { save(thread, level, 1); });
      }
    }
    if (!plan_.swept_outputs.empty()) {
      stage("map", teams.split, [](ChainThread thread) { thread.write_swept_outputs(); });
    }
    if (!plan_.held_outputs.empty()) {
      stage("finish", 1, [](ChainThread thread) { thread.write_held_outputs(); });
    }
  }

 private:
  [[nodiscard]] bool reduces() const { return !plan_.levels.empty(); }

  [[nodiscard]] ChainSchedule schedule(const Tiling& tiling) const {
    Teams teams = Teams::from(tiling, plan_.work(tiling[3])).trimmed();
    if (!reduces()) {
      teams.lanes = teams.threads;
      teams.split = ir::ceil_div(teams.work.terms, teams.threads * tiling[4]);
    }
    return {teams, tiling[3], tiling[4]};
  }

  [[nodiscard]] std::int64_t loaded_registers(const ChainSchedule& chosen) const {
    return chosen.width * chosen.unroll * std::max<std::int64_t>(swept_bytes_, 4) / 4;
  }

  ChainPlan plan_;
  target::Gpu gpu_;
  std::int64_t widest_ = 1;
  std::int64_t swept_bytes_ = 0;  ///< Of one element of each input that a sweep loads.
};

}  // namespace

GeneratorPointer make_chain(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_shared<ChainGenerator>(subgraph, target);
}

}  // namespace aoe::kernels::gpu
