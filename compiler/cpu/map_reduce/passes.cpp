#include "compiler/cpu/map_reduce/passes.h"

#include <algorithm>
#include <functional>

namespace aoe::compiler::cpu::map_reduce {
namespace {

using graph::ValueId;
using ir::ceil_div;
using ir::Expr;

class PassEmitter {
 public:
  PassEmitter(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
              const Arguments& arguments)
      : code_(code),
        chain_(chain),
        schedule_(schedule),
        settings_(schedule.settings),
        arguments_(arguments),
        outer_floats_(chain.units(chain.outer_axes) * chain.unit(chain.outer_axes.back())),
        pass_units_(chain.units(chain.pass_axes)) {}

  /// A task runs all passes over one tile before the next, so that the tile stays in the cache.
  void emit_whole_passes() {
    code_.stage("chain", settings_.blocks, [&](const Expr& block) {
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
    for (std::size_t p = 0; p < chain_.passes.size(); ++p) {
      for (const ValueId id : chain_.passes[p].reductions) {
        partials_.emplace(id, code_.shared("partials", settings_.parts * outer_floats_));
      }
      code_.stage("pass", settings_.parts * settings_.blocks, [&](const Expr& task) {
        const std::vector<Expr> digits =
            code_.unflatten(task, graph::Dims{settings_.parts, settings_.blocks}, "share");
        each_tile(digits[1], [&](Cursors& tile) {
          combine_partials(tile, p);
          emit_pass(p, tile, digits[0]);
          store_partials(tile, p, digits[0]);
        });
      });
    }
    if (chain_.reduced_outputs.empty()) return;
    // These outputs need their own stage, because they may overwrite inputs that every part reads.
    code_.stage("finish", settings_.blocks, [&](const Expr& block) {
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
  };

  void each_tile(const Expr& block, const std::function<void(Cursors&)>& body) {
    const std::size_t inner = chain_.outer_axes.back();
    const std::int64_t width = settings_.jam * chain_.unit(inner);
    std::vector<Expr> grid;
    grid.reserve(chain_.outer_axes.size());
    for (const std::size_t axis : chain_.outer_axes) {
      const Expr extent = loop_extent(chain_.axes[axis]);
      grid.push_back(code_.let("tiles", block_count(extent, axis == inner ? width : 1)));
    }
    const ir::Range tiles = open_block(code_, "tiles", block, schedule_.tiles_per_block,
                                       volume_of(code_, grid), schedule_.tiles);
    code_.loop("tile", tiles.begin, tiles.begin + tiles.count, 1, [&](const Expr& number) {
      const std::vector<Expr> digits =
          open_unflatten(code_, number, grid, schedule_.tile_grid, "held");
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
        code_.loop("part", settings_.parts, [&](const Expr& part) {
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
    PassState state{pass, code_.unflatten(part, schedule_.part_grid, "part")};
    for (const ValueId id : reductions) {
      for (std::vector<Expr>& steps : state.accumulators.emplace_back(tile.size())) {
        for (std::int64_t u = 0; u < settings_.unroll; ++u) {
          steps.push_back(code_.var("acc", code_.splat(ir::real(chain_.identity(id)))));
        }
      }
    }
    emit_pass_loop(state, tile, 0);
    for (std::size_t r = 0; r < reductions.size(); ++r) {
      for (std::size_t j = 0; j < tile.size(); ++j) {
        tile[j].define(reductions[r],
                       code_.let("total", fold(reductions[r], state.accumulators[r][j])));
      }
    }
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
    const Expr size =
        extent.constant()
            ? schedule_.part_size[depth]
            : code_.let("share", block_count(extent / width, schedule_.part_grid[depth]) * width);
    const Expr begin = code_.let("begin", state.part[depth] * size);
    const Expr end = code_.let("end", ir::min(begin + size, whole));
    code_.loop("swept", begin, end, width, [&](const Expr& first) {
      if (innermost) {
        step(state, tile, first, width);
        return;
      }
      Cursors inner;
      for (const Cursor& cursor : tile) inner.push_back(cursor.moved(axis, first, 0, 1));
      emit_pass_loop(state, inner, depth + 1);
    });
    if ((extent % width).is(0)) return;
    const auto rest = [&](const Expr& first, const Expr& left) { step(state, tile, first, left); };
    code_.when(ir::equal(state.part[depth], schedule_.part_grid[depth] - 1), [&] {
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
        if (settings_.cache) use_cache(state.pass, cursor, static_cast<std::int64_t>(j));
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
      code_.prefetch(
          cursor.address(id) + loop_stride(chain_.axes[axis], id) * (units * chain_.unit(axis)),
          into);
    }
  }

  ir::Builder& code_;
  const Chain& chain_;
  const MapReduceSchedule& schedule_;
  const ChainKnobs& settings_;
  const Arguments& arguments_;
  std::int64_t outer_floats_;
  std::int64_t pass_units_;
  std::map<ValueId, Expr> cached_;
  /// The partial results of each reduction: `outer_floats_` for each part.
  std::map<ValueId, Expr> partials_;
};

}  // namespace

void emit_passes(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                 const Arguments& arguments) {
  PassEmitter emitter{code, chain, schedule, arguments};
  if (schedule.settings.parts == 1) {
    emitter.emit_whole_passes();
  } else {
    emitter.emit_split_passes();
  }
}

}  // namespace aoe::compiler::cpu::map_reduce
