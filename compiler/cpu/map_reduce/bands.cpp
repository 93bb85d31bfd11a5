#include "compiler/cpu/map_reduce/bands.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "compiler/cpu/map_reduce/tasks.h"

namespace aoe::compiler::cpu::map_reduce {
namespace {

using graph::ValueId;
using ir::ceil_div;
using ir::Expr;

constexpr std::size_t kRows = 1;
constexpr std::size_t kColumns = 2;

/// A reduction `id` = Σ (x − centre)² whose centre is the same in every row, as in a variance.
struct SquaredDeviation {
  ValueId id;
  ValueId x;
  ValueId centre;
};

/// Σ (x − pivot) and Σ (x − pivot)². With a pivot near the mean, these lose no precision, and they
/// can be shifted to any other pivot later. So a variance need not wait for the pass that finds its
/// centre.
struct Deviations {
  Expr pivot;
  Expr sum;
  Expr squares;
};

/// A pass, together with the variances of the next pass, which is then not needed.
struct FusedPass {
  Pass pass;
  std::vector<SquaredDeviation> variances;
};

std::optional<SquaredDeviation> as_squared_deviation(const Chain& chain, ValueId id) {
  const graph::Node* square = chain.producer(chain.producer(id)->inputs[0]);
  if (!chain.is_sum(id) || square == nullptr || square->op != graph::Opcode::Mul) return {};
  const graph::Node* difference = chain.producer(square->inputs[0]);
  if (square->inputs[0] != square->inputs[1] || difference == nullptr ||
      difference->op != graph::Opcode::Sub ||
      (chain.varies[difference->inputs[1]] & axis_set(chain.pass_axes)) != 0) {
    return {};
  }
  for (const ValueId term : {square->outputs[0], difference->outputs[0], difference->inputs[1]}) {
    if (chain.graph.type(term).dtype != graph::DType::Float32) return {};
  }
  return SquaredDeviation{id, difference->inputs[0], difference->inputs[1]};
}

std::vector<FusedPass> fuse_passes(const Chain& chain) {
  std::vector<FusedPass> fused;
  for (const Pass& pass : chain.passes) {
    std::vector<SquaredDeviation> variances;
    for (const ValueId id : pass.reductions) {
      const std::optional<SquaredDeviation> variance = as_squared_deviation(chain, id);
      if (variance && !fused.empty() &&
          std::ranges::count(fused.back().pass.targets, variance->x) > 0) {
        variances.push_back(*variance);
      }
    }
    if (variances.empty() || variances.size() < pass.targets.size()) {
      fused.push_back({pass, {}});
    } else {
      fused.back().variances.insert(fused.back().variances.end(), variances.begin(),
                                    variances.end());
    }
  }
  return fused;
}

class BandEmitter {
 public:
  BandEmitter(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
              const TaskRule& rule, const Arguments& arguments)
      : code_(code),
        chain_(chain),
        settings_(schedule.settings),
        origin_(code, chain, arguments),
        fused_passes_(fuse_passes(chain)),
        parts_(band_parts(code, chain, schedule, rule)),
        row_floats_(chain.units(kColumns) * chain.lanes) {}

  void emit() {
    for (std::size_t w = 0; w < fused_passes_.size(); ++w) {
      const Expr floats = parts_.count() * row_floats_;
      for (const ValueId id : fused_passes_[w].pass.reductions) {
        partials_.emplace(id, code_.shared("partials", floats));
      }
      for (const SquaredDeviation& variance : fused_passes_[w].variances) {
        deviations_.emplace(variance.id,
                            Deviations{code_.shared("pivots", floats), code_.shared("sums", floats),
                                       code_.shared("squares", floats)});
      }
      code_.stage("bands", parts_.count(), [&](const Expr& part) { emit_pass(w, part); });
    }
    if (chain_.reduced_outputs.empty()) return;
    // These outputs need their own stage, because they may overwrite inputs that every part reads.
    code_.stage("finish", 1, [&](const Expr&) {
      each_tile(1, [&](Cursors& tile) {
        combine_parts(tile[0], fused_passes_.size());
        store_all(tile, chain_.reduced_outputs);
      });
    });
  }

 private:
  /// The state of one task.
  struct Task {
    const FusedPass* current;
    Expr part;
    ir::Range rows;
    /// Scratch for the values that depend only on the column.
    std::map<ValueId, Expr> factors;
  };

  [[nodiscard]] bool is_one_tile() const { return settings_.jam == chain_.units(kColumns); }
  [[nodiscard]] ir::Range rows_of(const Expr& part) { return parts_.part(code_, "rows", part); }
  [[nodiscard]] static Expr column(const Cursor& cursor) { return cursor.place({kColumns}); }
  [[nodiscard]] Expr slot(const Cursor& cursor, const Expr& part) const {
    return part * row_floats_ + column(cursor);
  }

  void each_tile(std::int64_t vectors, const std::function<void(Cursors&)>& body) {
    const auto run = [&](const Expr& first, std::int64_t elements) {
      Cursors tile;
      for (std::int64_t j = 0; j < ceil_div(elements, chain_.lanes); ++j) {
        tile.push_back(origin_.moved(kColumns, first, j, elements));
      }
      body(tile);
    };
    const std::int64_t extent = chain_.axes[kColumns].extent;
    const std::int64_t width = vectors * chain_.lanes;
    const std::int64_t whole = extent / width * width;
    code_.loop("column", 0, whole, width, [&](const Expr& first) { run(first, width); });
    if (whole < extent) run(whole, extent - whole);
  }

  Deviations load_deviations(ValueId id, const Expr& at) {
    const Deviations& stored = deviations_.at(id);
    return {code_.let("pivot", code_.load(stored.pivot + at)),
            code_.let("sum", code_.load(stored.sum + at)),
            code_.let("squares", code_.load(stored.squares + at))};
  }

  void store_deviations(ValueId id, const Expr& at, const Deviations& values) {
    const Deviations& stored = deviations_.at(id);
    code_.store(stored.pivot + at, values.pivot);
    code_.store(stored.sum + at, values.sum);
    code_.store(stored.squares + at, values.squares);
  }

  /// Shifts the sums of `count` terms to another pivot.
  Deviations moved(const Deviations& from, const Expr& count, const Expr& pivot) {
    const Expr shift = code_.let("shift", pivot - from.pivot);
    const Expr sum = code_.let("sum", from.sum - shift * count);
    return {pivot, sum, from.squares - shift * (from.sum + sum)};
  }

  /// Combines the parts' results for the reductions of the first `ended` passes.
  void combine_parts(Cursor& cursor, std::size_t ended) {
    const auto fold = [&](ValueId id, const std::function<Expr(const Expr&)>& term) {
      const Expr total = code_.var("total", code_.splat(ir::real(chain_.identity(id))));
      code_.loop("part", parts_.count(), [&](const Expr& part) {
        code_.assign(total, combine(chain_, id, total, term(part)));
      });
      return total;
    };
    for (std::size_t w = 0; w < ended; ++w) {
      for (const ValueId id : fused_passes_[w].pass.reductions) {
        cursor.define(id, fold(id, [&](const Expr& part) {
                        return code_.load(partials_.at(id) + slot(cursor, part));
                      }));
      }
      for (const SquaredDeviation& variance : fused_passes_[w].variances) {
        const Expr centre = cursor.value(variance.centre);
        cursor.define(
            variance.id, fold(variance.id, [&](const Expr& part) {
              const Expr count = code_.splat(ir::cast(ir::kFloat32, rows_of(part).count));
              return moved(load_deviations(variance.id, slot(cursor, part)), count, centre).squares;
            }));
      }
    }
  }

  void start(Task& task, std::size_t ended) {
    const Pass& pass = task.current->pass;
    for (const ValueId id : chain_.invariants(pass.targets, axis_set(chain_.pass_axes))) {
      if (chain_.varies[id] != 0) task.factors.emplace(id, code_.local("factors", row_floats_));
    }
    each_tile(1, [&](Cursors& tile) {
      Cursor& cursor = tile[0];
      combine_parts(cursor, ended);
      for (const auto& [id, scratch] : task.factors) {
        code_.store(scratch + column(cursor), cursor.value(id));
      }
      for (const ValueId id : pass.reductions) {
        code_.store(partials_.at(id) + slot(cursor, task.part),
                    code_.splat(ir::real(chain_.identity(id))));
      }
      const Expr zero = code_.splat(0);
      for (const SquaredDeviation& variance : task.current->variances) {
        const Expr first = cursor.moved(kRows, task.rows.begin, 0, 1).value(variance.x);
        store_deviations(variance.id, slot(cursor, task.part), {first, zero, zero});
      }
    });
  }

  void emit_pass(std::size_t w, const Expr& part) {
    constexpr std::int64_t kStretchFloats = 32768;
    Task task{&fused_passes_[w], part, rows_of(part), {}};
    if (task.current->pass.targets.empty()) return;
    start(task, w);
    const bool reduces = !task.current->pass.reductions.empty();
    // If there are no sums to keep in registers, going through memory in order is fastest.
    const std::int64_t height = reduces || is_one_tile() ? settings_.band : 1;
    const Expr end = code_.let("end", task.rows.begin + task.rows.count);
    const auto stretch = [&](const Expr& from, const Expr& to) {
      code_.loop("band", from, to, height, [&](const Expr& first) {
        const Expr stop = height == 1 ? first + 1 : code_.let("stop", ir::min(first + height, to));
        emit_band(task, first, stop, height == 1 || is_one_tile());
      });
    };
    if (w == 0 || reduces) {
      stretch(task.rows.begin, end);
      return;
    }
    // Start with the rows that the previous pass read last, because they are still in the cache.
    const std::int64_t rows = ir::round_up(ceil_div(kStretchFloats, row_floats_), height);
    code_.loop("back", 0, task.rows.count, rows, [&](const Expr& back) {
      const Expr to = code_.let("to", end - back);
      stretch(code_.let("from", ir::max(to - rows, task.rows.begin)), to);
    });
  }

  /// Processes the rows from `first` up to `end` in every tile.
  void emit_band(const Task& task, const Expr& first, const Expr& end, bool in_order) {
    const Pass& pass = task.current->pass;
    const std::vector<SquaredDeviation>& variances = task.current->variances;
    Expr count;
    Expr share;
    if (!variances.empty()) {
      count = code_.let("count", ir::cast(ir::kFloat32, end - task.rows.begin));
      share = code_.let("share", code_.splat(ir::real(1) / count));
      count = code_.let("count", code_.splat(count));
    }
    each_tile(settings_.jam, [&](Cursors& tile) {
      // Each band is summed from zero, so that long columns do not accumulate rounding error.
      std::vector<std::map<ValueId, Expr>> totals(tile.size());
      std::vector<std::map<ValueId, Deviations>> deviations(tile.size());
      for (std::size_t j = 0; j < tile.size(); ++j) {
        for (const auto& [id, scratch] : task.factors) {
          tile[j].define(id, code_.let("factor", code_.load(scratch + column(tile[j]))));
        }
        tile[j].hoist(pass.targets, axis_set(chain_.pass_axes));
        for (const ValueId id : pass.reductions) {
          totals[j][id] = code_.var("acc", code_.splat(ir::real(chain_.identity(id))));
        }
        for (const SquaredDeviation& variance : variances) {
          const Expr pivot = deviations_.at(variance.id).pivot + slot(tile[j], task.part);
          deviations[j][variance.id] = {code_.let("pivot", code_.load(pivot)),
                                        code_.var("sum", code_.splat(0)),
                                        code_.var("squares", code_.splat(0))};
        }
      }
      code_.loop("row", first, end, 1, [&](const Expr& row) {
        Cursors cursors;
        for (std::size_t j = 0; j < tile.size(); ++j) {
          Cursor& cursor = cursors.emplace_back(tile[j].moved(kRows, row, 0, 1));
          if (settings_.prefetch == Prefetch::Ahead) prefetch(pass, cursor, in_order);
          for (const auto& [id, total] : totals[j]) {
            const Expr term = cursor.value(chain_.producer(id)->inputs[0]);
            code_.assign(total, combine(chain_, id, total, term));
          }
          for (const SquaredDeviation& variance : variances) {
            const Deviations& own = deviations[j].at(variance.id);
            const Expr deviation = code_.let("deviation", cursor.value(variance.x) - own.pivot);
            code_.assign(own.sum, own.sum + deviation);
            code_.assign(own.squares, own.squares + deviation * deviation);
          }
        }
        store_all(cursors, pass.outputs);
      });
      for (std::size_t j = 0; j < tile.size(); ++j) {
        const Expr at = slot(tile[j], task.part);
        for (const auto& [id, total] : totals[j]) {
          const Expr partial = partials_.at(id) + at;
          code_.store(partial, combine(chain_, id, code_.load(partial), total));
        }
        for (const auto& [id, own] : deviations[j]) {
          const Deviations before = load_deviations(id, at);
          const Deviations all{own.pivot, code_.let("sum", before.sum + own.sum),
                               before.squares + own.squares};
          store_deviations(id, at,
                           moved(all, count, code_.let("mean", all.pivot + all.sum * share)));
        }
      }
    });
  }

  /// When reading in order, prefetch a little ahead, because the hardware stops at each page's end.
  /// Otherwise prefetch the next band: a wide band has more streams than the hardware can follow.
  void prefetch(const Pass& pass, const Cursor& cursor, bool in_order) {
    constexpr std::int64_t kElementsAhead = 512;
    for (const ValueId id : graph::buffer_values(chain_.graph)) {
      const std::int64_t stride = chain_.axes[kColumns].strides[id];
      if (stride == 0 || chain_.axes[kRows].strides[id] == 0) continue;
      if (chain_.producer(id) != nullptr && pass.outputs.empty()) continue;
      const Expr ahead =
          in_order ? kElementsAhead * stride : settings_.band * chain_.stride(kRows, id);
      code_.prefetch(cursor.address(id) + ahead, in_order ? ir::Cache::L1 : ir::Cache::L2);
    }
  }

  ir::Builder& code_;
  const Chain& chain_;
  const ChainKnobs& settings_;
  Cursor origin_;
  std::vector<FusedPass> fused_passes_;
  Split parts_;
  std::int64_t row_floats_;
  /// The partial results of each reduction and variance: `row_floats_` for each part.
  std::map<ValueId, Expr> partials_;
  std::map<ValueId, Deviations> deviations_;
};

}  // namespace

void emit_bands(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                const TaskRule& rule, const Arguments& arguments) {
  BandEmitter{code, chain, schedule, rule, arguments}.emit();
}

}  // namespace aoe::compiler::cpu::map_reduce
