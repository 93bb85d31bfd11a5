#include "compiler/cpu/map_reduce/passes.h"

#include <algorithm>
#include <functional>

#include "compiler/cpu/map_reduce/tasks.h"

namespace aoe::compiler::cpu::map_reduce {
namespace {

using graph::ValueId;
using ir::ceil_div;
using ir::Expr;

class PassEmitter {
 public:
  PassEmitter(ir::Builder& code, const Chain& chain, const ChainKnobs& settings,
              const PassTasks& tasks, const Arguments& arguments)
      : code_(code),
        chain_(chain),
        settings_(settings),
        tasks_(tasks),
        arguments_(arguments),
        outer_floats_(code.derived("outer_floats", chain.actual_units(chain.outer_axes) *
                                                       chain.unit(chain.outer_axes.back()))),
        pass_units_(code.derived("pass_units", chain.actual_units(chain.pass_axes))) {}

  /// A task runs all passes over one tile before the next, so that the tile stays in the cache.
  void emit_whole_passes() {
    code_.stage("chain", tasks_.blocks.count(), [&](const Expr& block) {
      for (const Pass& pass : chain_.passes) {
        if (!settings_.cache) break;
        for (const ValueId id : pass.reused) {
          cached_.emplace(id, code_.local("kept", settings_.jam * pass_units_ * chain_.lanes));
        }
      }
      each_tile(block, [&](Cursors& tile) {
        for (std::size_t p = 0; p < chain_.passes.size(); ++p) emit_pass(p, tile, 0);
        store_all(tile, chain_.reduced_outputs);
      });
    });
  }

  void emit_split_passes() {
    const Expr& blocks = tasks_.blocks.count();
    for (std::size_t p = 0; p < chain_.passes.size(); ++p) {
      for (const ValueId id : chain_.passes[p].reductions) {
        partials_.emplace(id, code_.shared("partials", tasks_.parts * outer_floats_));
      }
      code_.stage("pass", tasks_.parts * blocks, [&](const Expr& task) {
        const std::vector<Expr> digits =
            open_unflatten(code_, task, std::vector{tasks_.parts, blocks}, "share");
        each_tile(digits[1], [&](Cursors& tile) {
          combine_partials(tile, p);
          emit_pass(p, tile, digits[0]);
          store_partials(tile, p, digits[0]);
        });
      });
    }
    if (chain_.reduced_outputs.empty()) return;
    // These outputs need their own stage, because they may overwrite inputs that every part reads.
    code_.stage("finish", blocks, [&](const Expr& block) {
      each_tile(block, [&](Cursors& tile) {
        combine_partials(tile, chain_.passes.size());
        store_all(tile, chain_.reduced_outputs);
      });
    });
  }

 private:
  /// The state of one pass over a tile.
  struct PassState {
    std::size_t pass;
    std::vector<Expr> part;
    /// Indexed by reduction, by cursor of the tile, and by unrolled step.
    std::vector<std::vector<std::vector<Expr>>> accumulators;
    /// If a sum may be too long for them: by reduction and cursor, what they have handed over.
    std::map<std::size_t, std::vector<Expr>> carried;
    Expr terms;  ///< A bound on the terms in an accumulator, if there are several pass axes.
  };

  void each_tile(const Expr& block, const std::function<void(Cursors&)>& body) {
    const std::size_t inner = chain_.outer_axes.back();
    const std::int64_t width = settings_.jam * chain_.unit(inner);
    const ir::Range tiles = tasks_.blocks.part(code_, "tiles", block);
    each_unflattened(
        code_, "tile", tiles, tasks_.tile_grid, "held", [&](const std::vector<Expr>& digits) {
          Cursor corner{code_, chain_, arguments_};
          for (std::size_t i = 0; i + 1 < digits.size(); ++i) {
            corner = corner.moved(chain_.outer_axes[i], digits[i], 0, 1);
          }
          const auto run = [&](std::int64_t elements) {
            Cursors tile;
            for (std::int64_t j = 0; j < ceil_div(elements, chain_.unit(inner)); ++j) {
              tile.push_back(corner.moved(inner, digits.back() * width, j, elements));
            }
            body(tile);
          };
          const Expr extent = loop_extent(chain_.axes[inner]);
          const Expr whole = (extent % width).is(0) ? 1 : ir::less(digits.back(), extent / width);
          const auto edge = [&] {
            if (extent.constant()) return run(extent->integer % width);
            each_leftover(inner, digits.back() * width, width,
                          [&](const Expr& first, const Expr& left) {
                            Cursors tile{corner.moved(inner, first, 0, left)};
                            body(tile);
                          });
          };
          code_.when(whole, [&] { run(width); }, edge);
        });
  }

  /// Covers the remainder of a run-time extent, which is less than `width` elements from `begin`.
  /// It calls `body(first element, element count)` for each register.
  void each_leftover(std::size_t axis, const Expr& begin, std::int64_t width,
                     const std::function<void(const Expr&, const Expr&)>& body) {
    const Expr extent = loop_extent(chain_.axes[axis]);
    const std::int64_t unit = chain_.unit(axis);
    const Expr whole = code_.let("whole", extent / unit * unit);
    if (width > unit) {
      code_.loop("leftover", begin, whole, unit, [&](const Expr& first) { body(first, unit); });
    }
    if (unit > 1) code_.when(ir::less(whole, extent), [&] { body(whole, extent - whole); });
  }

  [[nodiscard]] Expr partial(ValueId id, const Cursor& cursor, const Expr& part) const {
    return partials_.at(id) + part * outer_floats_ + cursor.place(chain_.outer_axes);
  }

  void store_partials(Cursors& tile, std::size_t pass, const Expr& part) {
    for (Cursor& cursor : tile) {
      for (const ValueId id : chain_.passes[pass].reductions) {
        code_.store(partial(id, cursor, part), cursor.value(id),
                    chain_.passes_along_vectors() ? 1 : chain_.lanes);
      }
    }
  }

  /// Combines the parts' results. Every task repeats this, which is cheaper than another stage.
  void combine_partials(Cursors& tile, std::size_t ended_passes) {
    for (std::size_t p = 0; p < ended_passes; ++p) {
      for (const ValueId id : chain_.passes[p].reductions) {
        for (Cursor& cursor : tile) {
          cursor.define(id, code_.var("total", code_.splat(ir::real(chain_.identity(id)))));
        }
        code_.loop("part", tasks_.parts, [&](const Expr& part) {
          for (Cursor& cursor : tile) {
            const Expr term = code_.load(partial(id, cursor, part), chain_.lanes,
                                         chain_.passes_along_vectors() ? 0 : 1);
            code_.assign(cursor.value(id), combine(chain_, id, cursor.value(id), term));
          }
        });
      }
    }
  }

  /// Emits one pass over a tile, and defines its reductions in the tile's cursors.
  void emit_pass(std::size_t pass, Cursors& tile, const Expr& part) {
    const std::vector<ValueId>& reductions = chain_.passes[pass].reductions;
    if (chain_.passes[pass].targets.empty()) return;
    PassState state{pass, open_unflatten(code_, part, tasks_.part_grid, "part")};
    for (const ValueId id : reductions) {
      for (std::vector<Expr>& steps : state.accumulators.emplace_back(tile.size())) {
        for (std::int64_t u = 0; u < settings_.unroll; ++u) {
          steps.push_back(code_.var("acc", code_.splat(ir::real(chain_.identity(id)))));
        }
      }
    }
    for (std::size_t r = 0; r < reductions.size(); ++r) {
      if (!chain_.is_sum(reductions[r]) || !may_be_long()) continue;
      for (std::size_t j = 0; j < tile.size(); ++j)
        state.carried[r].push_back(code_.var("carried", code_.splat(0)));
    }
    if (!state.carried.empty() && chain_.pass_axes.size() > 1) state.terms = code_.var("terms", 0);
    emit_pass_loop(state, tile, 0);
    for (std::size_t r = 0; r < reductions.size(); ++r) {
      for (std::size_t j = 0; j < tile.size(); ++j) {
        std::vector<Expr> terms = state.accumulators[r][j];
        if (state.carried.contains(r)) terms.push_back(state.carried[r][j]);
        tile[j].define(reductions[r], code_.let("total", fold(reductions[r], std::move(terms))));
      }
    }
  }

  /// Whether a part can have too many terms. A constant number of parts prevents that, if the
  /// length is constant too.
  [[nodiscard]] bool may_be_long() const {
    return !pass_units_.constant() ||
           (!tasks_.parts.constant() && pass_units_->integer > kMaxTerms * settings_.unroll);
  }

  /// Restarts the sums from zero, so that their rounding errors do not grow with the length.
  void carry(const PassState& state) {
    for (const auto& [r, totals] : state.carried) {
      for (std::size_t j = 0; j < totals.size(); ++j) {
        for (const Expr& accumulator : state.accumulators[r][j]) {
          code_.assign(totals[j], totals[j] + accumulator);
          code_.assign(accumulator, code_.splat(0));
        }
      }
    }
  }

  /// Counts the terms of one run along the innermost pass axis, and carries if there are enough.
  void count_terms(const PassState& state) {
    const Expr steps = chain_.actual_units({chain_.pass_axes.back()}) / settings_.unroll;
    code_.assign(state.terms, state.terms + steps + settings_.unroll);
    code_.when(ir::less(kMaxTerms, state.terms), [&] {
      carry(state);
      code_.assign(state.terms, 0);
    });
  }

  [[nodiscard]] Expr fold(ValueId id, std::vector<Expr> terms) const {
    for (std::size_t i = 0; i + 1 < terms.size(); i += 2) {
      terms.push_back(combine(chain_, id, terms[i], terms[i + 1]));
    }
    if (!chain_.passes_along_vectors()) return terms.back();
    return code_.splat(chain_.is_sum(id) ? ir::sum_lanes(terms.back())
                                         : ir::max_lanes(terms.back()));
  }

  void emit_pass_loop(const PassState& state, Cursors& tile, std::size_t depth) {
    const AxisSet loops = axis_set({chain_.pass_axes.begin() + depth, chain_.pass_axes.end()});
    for (Cursor& cursor : tile) cursor.hoist(chain_.passes[state.pass].targets, loops);

    const std::size_t axis = chain_.pass_axes[depth];
    const Expr extent = loop_extent(chain_.axes[axis]);
    const bool innermost = depth + 1 == chain_.pass_axes.size();
    const std::int64_t width = innermost ? settings_.unroll * chain_.unit(axis) : 1;
    const Expr whole = code_.let("whole", extent / width * width);
    const Expr& size = tasks_.part_size[depth];
    const Expr begin = code_.let("begin", state.part[depth] * size);
    const Expr end = code_.let("end", ir::min(begin + size, whole));
    const auto visit = [&](const Expr& first) {
      if (innermost) {
        step(state, tile, first, width);
        return;
      }
      Cursors inner;
      for (const Cursor& cursor : tile) inner.push_back(cursor.moved(axis, first, 0, 1));
      emit_pass_loop(state, inner, depth + 1);
      if (!state.carried.empty() && depth + 2 == chain_.pass_axes.size()) count_terms(state);
    };
    const std::int64_t longest = kMaxTerms * width;
    if (innermost && !state.carried.empty() && !ir::less_equal(extent, longest).is(1)) {
      code_.loop("stretch", begin, end, longest, [&](const Expr& from) {
        const Expr to = code_.let("to", ir::min(from + longest, end));
        code_.loop("swept", from, to, width, visit);
        code_.when(ir::less(to, end), [&] { carry(state); });
      });
    } else {
      code_.loop("swept", begin, end, width, visit);
    }
    if ((extent % width).is(0)) return;
    const auto rest = [&](const Expr& first, const Expr& left) { step(state, tile, first, left); };
    code_.when(ir::equal(state.part[depth], tasks_.part_grid[depth] - 1), [&] {
      if (extent.constant()) return rest(whole, extent - whole);
      each_leftover(axis, whole, width, rest);
    });
  }

  /// Processes `elements` of the innermost pass axis. If that count is not constant, it must fit in
  /// one register.
  void step(const PassState& state, const Cursors& tile, const Expr& first, const Expr& elements) {
    const Pass& pass = chain_.passes[state.pass];
    const std::size_t axis = chain_.pass_axes.back();
    for (std::int64_t u = 0; u < ceil_div(elements.constant().value_or(1), chain_.unit(axis));
         ++u) {
      Cursors cursors;
      for (std::size_t j = 0; j < tile.size(); ++j) {
        Cursor& cursor = cursors.emplace_back(tile[j].moved(axis, first, u, elements));
        prefetch(state.pass, cursor);
        if (!cached_.empty()) use_cache(state.pass, cursor, static_cast<std::int64_t>(j));
        for (std::size_t r = 0; r < pass.reductions.size(); ++r) {
          const ValueId id = pass.reductions[r];
          Expr term = cursor.value(chain_.producer(id)->inputs[0]);
          if (chain_.passes_along_vectors())
            term = code_.keep_lanes(term, cursor.active(), chain_.identity(id));
          const Expr& accumulator = state.accumulators[r][j][u];
          code_.assign(accumulator, combine(chain_, id, accumulator, term));
        }
      }
      store_all(cursors, pass.outputs);
    }
  }

  void use_cache(std::size_t pass, Cursor& cursor, std::int64_t j) {
    const Expr place =
        cursor.place(chain_.pass_axes) * (chain_.passes_along_vectors() ? 1 : chain_.lanes) +
        j * pass_units_ * chain_.lanes;
    for (std::size_t p = 0; p <= pass; ++p) {
      for (const ValueId id : chain_.passes[p].reused) {
        if (p == pass) {
          code_.store(cached_.at(id) + place, cursor.value(id));
        } else {
          cursor.define(id, code_.load(cached_.at(id) + place));
        }
      }
    }
  }

  void prefetch(std::size_t pass, const Cursor& cursor) {
    constexpr std::int64_t kVectorsAhead = 32;
    const bool ahead = settings_.prefetch == Prefetch::Ahead;
    const bool last = pass + 1 == chain_.passes.size();
    // The second pass reads from the cache, so memory is free to prefetch the next tile.
    const bool idle = pass == std::min<std::size_t>(1, chain_.passes.size() - 1);
    if (!ahead && (settings_.prefetch == Prefetch::None || !idle)) return;

    const std::size_t axis = ahead ? chain_.pass_axes.back() : chain_.outer_axes.back();
    // Prefetch a column only into L2, because its lines map to few of L1's sets.
    const ir::Cache into = chain_.passes_along_vectors() ? ir::Cache::L1 : ir::Cache::L2;
    const std::int64_t units = ahead ? kVectorsAhead / settings_.jam : settings_.jam;
    for (const ValueId id : graph::buffer_values(chain_.graph)) {
      const auto moves = [&](std::size_t along) {
        return chain_.axes[along].strides[id] != 0 || chain_.axes[along].extent == 1;
      };
      if (!moves(chain_.pass_axes.back()) || !moves(chain_.outer_axes.back())) continue;
      if (ahead && !last && chain_.producer(id) != nullptr) continue;
      code_.prefetch(cursor.address(id) + chain_.stride(axis, id) * (units * chain_.unit(axis)),
                     into);
    }
  }

  ir::Builder& code_;
  const Chain& chain_;
  const ChainKnobs& settings_;
  const PassTasks& tasks_;
  const Arguments& arguments_;
  Expr outer_floats_;
  Expr pass_units_;
  std::map<ValueId, Expr> cached_;
  /// The partial results of each reduction: `outer_floats_` for each part.
  std::map<ValueId, Expr> partials_;
};

}  // namespace

void emit_passes(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                 const TaskRule& rule, const Arguments& arguments) {
  const PassTasks tasks{code, chain, schedule, rule};
  PassEmitter emitter{code, chain, schedule.settings, tasks, arguments};
  if (tasks.parts.is(1)) {
    emitter.emit_whole_passes();
  } else {
    emitter.emit_split_passes();
  }
}

}  // namespace aoe::compiler::cpu::map_reduce
