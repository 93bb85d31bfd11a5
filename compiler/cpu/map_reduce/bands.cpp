#include "compiler/cpu/map_reduce/bands.h"

#include <algorithm>
#include <functional>
#include <optional>

namespace aoe::kernels::map_reduce {
namespace {

using graph::ValueId;
using ir::ceil_div;
using ir::Expr;

constexpr std::size_t kRows = 1;
constexpr std::size_t kColumns = 2;

/// The reduction `id` = Σ (x − centre)², where the centre is the same in every row.
struct Spread {
  ValueId id;
  ValueId x;
  ValueId centre;
};

/// Σ (x − pivot) and Σ (x − pivot)². A pivot near the mean keeps every digit, and the sums can be
/// moved to another, so a spread need not wait for its centre.
struct Deviations {
  Expr pivot;
  Expr sum;
  Expr squares;
};

/// A pass, and the spreads of the pass after it, which it makes needless.
struct Walk {
  Pass pass;
  std::vector<Spread> spreads;
};

std::optional<Spread> as_spread(const Chain& chain, ValueId id) {
  const graph::Node* square = chain.producer(chain.producer(id)->inputs[0]);
  if (!chain.is_sum(id) || square == nullptr || square->op != graph::Opcode::Mul) return {};
  const graph::Node* difference = chain.producer(square->inputs[0]);
  if (square->inputs[0] != square->inputs[1] || difference == nullptr ||
      difference->op != graph::Opcode::Sub ||
      (chain.varies[difference->inputs[1]] & axis_set(chain.swept)) != 0) {
    return {};
  }
  for (const ValueId term : {square->outputs[0], difference->outputs[0], difference->inputs[1]}) {
    if (chain.graph.type(term).dtype != graph::DType::Float32) return {};
  }
  return Spread{id, difference->inputs[0], difference->inputs[1]};
}

std::vector<Walk> find_walks(const Chain& chain) {
  std::vector<Walk> walks;
  for (const Pass& pass : chain.passes) {
    std::vector<Spread> spreads;
    for (const ValueId id : pass.reductions) {
      const std::optional<Spread> spread = as_spread(chain, id);
      if (spread && !walks.empty() &&
          std::ranges::count(walks.back().pass.targets, spread->x) > 0) {
        spreads.push_back(*spread);
      }
    }
    if (spreads.empty() || spreads.size() < pass.targets.size()) {
      walks.push_back({pass, {}});
    } else {
      walks.back().spreads.insert(walks.back().spreads.end(), spreads.begin(), spreads.end());
    }
  }
  return walks;
}

class BandEmitter {
 public:
  BandEmitter(ir::Builder& code, const Chain& chain, const Schedule& schedule,
              const Arguments& arguments)
      : code_(code),
        chain_(chain),
        choices_(schedule.choices),
        origin_(code, chain, arguments),
        walks_(find_walks(chain)),
        part_rows_(schedule.part_size[0]),
        row_floats_(chain.units(kColumns) * chain.lanes) {}

  void emit() {
    for (std::size_t w = 0; w < walks_.size(); ++w) {
      const std::int64_t floats = choices_.parts * row_floats_;
      for (const ValueId id : walks_[w].pass.reductions) {
        partials_.emplace(id, code_.shared("partials", floats));
      }
      for (const Spread& spread : walks_[w].spreads) {
        deviations_.emplace(spread.id,
                            Deviations{code_.shared("pivots", floats), code_.shared("sums", floats),
                                       code_.shared("squares", floats)});
      }
      code_.stage("bands", choices_.parts, [&](const Expr& part) { walk(w, part); });
    }
    if (chain_.held_outputs.empty()) return;
    // A stage of its own, as these may overwrite inputs that every part reads.
    code_.stage("finish", 1, [&](const Expr&) {
      each_tile(1, [&](Points& tile) {
        combine_parts(tile[0], walks_.size());
        store_all(tile, chain_.held_outputs);
      });
    });
  }

 private:
  /// The state of one task.
  struct Task {
    const Walk* walk;
    Expr part;
    ir::Range rows;
    /// Scratch for the values that change only from column to column.
    std::map<ValueId, Expr> factors;
  };

  [[nodiscard]] bool is_one_tile() const { return choices_.jam == chain_.units(kColumns); }
  [[nodiscard]] ir::Range rows_of(const Expr& part) {
    const graph::ChainAxis& rows = chain_.axes[kRows];
    return portion(code_, "rows", part, part_rows_, loop_extent(rows), rows.extent);
  }
  [[nodiscard]] static Expr column(const Point& point) { return point.place({kColumns}); }
  [[nodiscard]] Expr slot(const Point& point, const Expr& part) const {
    return part * row_floats_ + column(point);
  }

  void each_tile(std::int64_t vectors, const std::function<void(Points&)>& body) {
    const auto run = [&](const Expr& first, std::int64_t elements) {
      Points tile;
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

  /// The same `count` terms, about another pivot.
  Deviations moved(const Deviations& from, const Expr& count, const Expr& pivot) {
    const Expr shift = code_.let("shift", pivot - from.pivot);
    const Expr sum = code_.let("sum", from.sum - shift * count);
    return {pivot, sum, from.squares - shift * (from.sum + sum)};
  }

  /// Defines the reductions of the walks that have ended.
  void combine_parts(Point& point, std::size_t ended) {
    const auto fold = [&](ValueId id, const std::function<Expr(const Expr&)>& term) {
      const Expr total = code_.var("total", ir::splat(ir::real(chain_.identity(id))));
      code_.loop("part", choices_.parts, [&](const Expr& part) {
        code_.assign(total, combine(chain_, id, total, term(part)));
      });
      return total;
    };
    for (std::size_t w = 0; w < ended; ++w) {
      for (const ValueId id : walks_[w].pass.reductions) {
        point.define(id, fold(id, [&](const Expr& part) {
                       return code_.load(partials_.at(id) + slot(point, part));
                     }));
      }
      for (const Spread& spread : walks_[w].spreads) {
        const Expr centre = point.value(spread.centre);
        point.define(
            spread.id, fold(spread.id, [&](const Expr& part) {
              const Expr count = ir::splat(ir::cast(ir::Type::Float, rows_of(part).count));
              return moved(load_deviations(spread.id, slot(point, part)), count, centre).squares;
            }));
      }
    }
  }

  void start(Task& task, std::size_t ended) {
    const Pass& pass = task.walk->pass;
    for (const ValueId id : chain_.invariants(pass.targets, axis_set(chain_.swept))) {
      if (chain_.varies[id] != 0) task.factors.emplace(id, code_.local("factors", row_floats_));
    }
    each_tile(1, [&](Points& tile) {
      Point& point = tile[0];
      combine_parts(point, ended);
      for (const auto& [id, scratch] : task.factors) {
        code_.store(scratch + column(point), point.value(id));
      }
      for (const ValueId id : pass.reductions) {
        code_.store(partials_.at(id) + slot(point, task.part),
                    ir::splat(ir::real(chain_.identity(id))));
      }
      const Expr zero = ir::splat(ir::real(0));
      for (const Spread& spread : task.walk->spreads) {
        const Expr first = point.moved(kRows, task.rows.begin, 0, 1).value(spread.x);
        store_deviations(spread.id, slot(point, task.part), {first, zero, zero});
      }
    });
  }

  void walk(std::size_t w, const Expr& part) {
    constexpr std::int64_t kStretchFloats = 32768;
    Task task{&walks_[w], part, rows_of(part), {}};
    if (task.walk->pass.targets.empty()) return;
    start(task, w);
    const bool reduces = !task.walk->pass.reductions.empty();
    // With no sums to keep in registers, it is fastest to go through memory in order.
    const std::int64_t height = reduces || is_one_tile() ? choices_.band : 1;
    const Expr end = code_.let("end", task.rows.begin + task.rows.count);
    const auto stretch = [&](const Expr& from, const Expr& to) {
      code_.loop("band", from, to, height, [&](const Expr& first) {
        const Expr stop = height == 1 ? first + 1 : code_.let("stop", ir::min(first + height, to));
        cross(task, first, stop, height == 1 || is_one_tile());
      });
    };
    if (w == 0 || reduces) {
      stretch(task.rows.begin, end);
      return;
    }
    // The rows that the walk before this read last are still in the cache, so they go first.
    const std::int64_t rows = ir::round_up(ceil_div(kStretchFloats, row_floats_), height);
    code_.loop("back", 0, task.rows.count, rows, [&](const Expr& back) {
      const Expr to = code_.let("to", end - back);
      stretch(code_.let("from", ir::max(to - rows, task.rows.begin)), to);
    });
  }

  /// Takes the rows from `first` up to `end` across every tile.
  void cross(const Task& task, const Expr& first, const Expr& end, bool in_order) {
    const Pass& pass = task.walk->pass;
    const std::vector<Spread>& spreads = task.walk->spreads;
    Expr count;
    Expr share;
    if (!spreads.empty()) {
      count = code_.let("count", ir::cast(ir::Type::Float, end - task.rows.begin));
      share = code_.let("share", ir::splat(ir::real(1) / count));
      count = code_.let("count", ir::splat(count));
    }
    each_tile(choices_.jam, [&](Points& tile) {
      // A band's sums start afresh, so that long columns do not drift.
      std::vector<std::map<ValueId, Expr>> totals(tile.size());
      std::vector<std::map<ValueId, Deviations>> deviations(tile.size());
      for (std::size_t j = 0; j < tile.size(); ++j) {
        for (const auto& [id, scratch] : task.factors) {
          tile[j].define(id, code_.let("factor", code_.load(scratch + column(tile[j]))));
        }
        tile[j].hoist(pass.targets, axis_set(chain_.swept));
        for (const ValueId id : pass.reductions) {
          totals[j][id] = code_.var("acc", ir::splat(ir::real(chain_.identity(id))));
        }
        for (const Spread& spread : spreads) {
          const Expr pivot = deviations_.at(spread.id).pivot + slot(tile[j], task.part);
          deviations[j][spread.id] = {code_.let("pivot", code_.load(pivot)),
                                      code_.var("sum", ir::splat(ir::real(0))),
                                      code_.var("squares", ir::splat(ir::real(0)))};
        }
      }
      code_.loop("row", first, end, 1, [&](const Expr& row) {
        Points points;
        for (std::size_t j = 0; j < tile.size(); ++j) {
          Point& point = points.emplace_back(tile[j].moved(kRows, row, 0, 1));
          if (choices_.prefetch == Prefetch::Ahead) prefetch(pass, point, in_order);
          for (const auto& [id, total] : totals[j]) {
            const Expr term = point.value(chain_.producer(id)->inputs[0]);
            code_.assign(total, combine(chain_, id, total, term));
          }
          for (const Spread& spread : spreads) {
            const Deviations& own = deviations[j].at(spread.id);
            const Expr deviation = code_.let("deviation", point.value(spread.x) - own.pivot);
            code_.assign(own.sum, own.sum + deviation);
            code_.assign(own.squares, own.squares + deviation * deviation);
          }
        }
        store_all(points, pass.outputs);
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

  /// One stream stalls at the end of each page. A wide band is too many short streams for the
  /// hardware to follow, so it fetches the next band.
  void prefetch(const Pass& pass, const Point& point, bool in_order) {
    constexpr std::int64_t kElementsAhead = 512;
    for (const ValueId id : graph::buffer_values(chain_.graph)) {
      const std::int64_t stride = chain_.axes[kColumns].strides[id];
      if (stride == 0 || chain_.axes[kRows].strides[id] == 0) continue;
      if (chain_.producer(id) != nullptr && pass.outputs.empty()) continue;
      const std::int64_t ahead =
          in_order ? kElementsAhead * stride : choices_.band * chain_.axes[kRows].strides[id];
      code_.prefetch(point.address(id) + ahead, in_order ? ir::Cache::L1 : ir::Cache::L2);
    }
  }

  ir::Builder& code_;
  const Chain& chain_;
  const Choices& choices_;
  Point origin_;
  std::vector<Walk> walks_;
  std::int64_t part_rows_;
  std::int64_t row_floats_;
  /// For each reduction and each spread, `row_floats_` from each part.
  std::map<ValueId, Expr> partials_;
  std::map<ValueId, Deviations> deviations_;
};

}  // namespace

void emit_bands(ir::Builder& code, const Chain& chain, const Schedule& schedule,
                const Arguments& arguments) {
  BandEmitter{code, chain, schedule, arguments}.emit();
}

}  // namespace aoe::kernels::map_reduce
