#include "compiler/cpu/map_reduce/passes.h"

#include <algorithm>
#include <functional>

namespace aoe::kernels::map_reduce {
namespace {

using graph::ValueId;
using ir::ceil_div;
using ir::Expr;

class PassEmitter {
 public:
  PassEmitter(ir::Builder& code, const Chain& chain, const Schedule& schedule,
              const Arguments& arguments)
      : code_(code),
        chain_(chain),
        schedule_(schedule),
        choices_(schedule.choices),
        arguments_(arguments),
        held_floats_(chain.units(chain.held) * chain.unit(chain.held.back())),
        swept_units_(chain.units(chain.swept)) {}

  /// A task takes each of its tiles through every pass, while the tile is in the cache.
  void emit_whole_sweeps() {
    code_.stage("chain", choices_.blocks, [&](const Expr& block) {
      for (const Pass& pass : chain_.passes) {
        if (!choices_.cache) break;
        for (const ValueId id : pass.reused) {
          cached_.emplace(id, code_.local("kept", choices_.jam * swept_units_ * chain_.lanes));
        }
      }
      each_tile(block, [&](Points& tile) {
        for (std::size_t p = 0; p < chain_.passes.size(); ++p) sweep(p, tile, 0);
        store_all(tile, chain_.held_outputs);
      });
    });
  }

  void emit_split_sweeps() {
    for (std::size_t p = 0; p < chain_.passes.size(); ++p) {
      for (const ValueId id : chain_.passes[p].reductions) {
        partials_.emplace(id, code_.shared("partials", choices_.parts * held_floats_));
      }
      code_.stage("pass", choices_.parts * choices_.blocks, [&](const Expr& task) {
        const std::vector<Expr> digits =
            code_.unflatten(task, graph::Dims{choices_.parts, choices_.blocks}, "share");
        each_tile(digits[1], [&](Points& tile) {
          combine_partials(tile, p);
          sweep(p, tile, digits[0]);
          store_partials(tile, p, digits[0]);
        });
      });
    }
    if (chain_.held_outputs.empty()) return;
    // A stage of its own, as these may overwrite inputs that every part reads.
    code_.stage("finish", choices_.blocks, [&](const Expr& block) {
      each_tile(block, [&](Points& tile) {
        combine_partials(tile, chain_.passes.size());
        store_all(tile, chain_.held_outputs);
      });
    });
  }

 private:
  /// The state of one sweep over a tile.
  struct Sweep {
    std::size_t pass;
    std::vector<Expr> part;
    /// By reduction, point of the tile and unrolled step.
    std::vector<std::vector<std::vector<Expr>>> accumulators;
  };

  void each_tile(const Expr& block, const std::function<void(Points&)>& body) {
    const std::size_t inner = chain_.held.back();
    const std::int64_t width = choices_.jam * chain_.unit(inner);
    std::vector<Expr> grid;
    grid.reserve(chain_.held.size());
    for (const std::size_t axis : chain_.held) {
      const Expr extent = loop_extent(chain_.axes[axis]);
      grid.push_back(code_.let("tiles", blocks_in(extent, axis == inner ? width : 1)));
    }
    const ir::Range tiles = portion(code_, "tiles", block, schedule_.tiles_per_block,
                                    volume_of(code_, grid), schedule_.tiles);
    code_.loop("tile", tiles.begin, tiles.begin + tiles.count, 1, [&](const Expr& number) {
      const std::vector<Expr> digits = digits_of(code_, number, grid, schedule_.tile_grid, "held");
      Point corner{code_, chain_, arguments_};
      for (std::size_t i = 0; i + 1 < digits.size(); ++i) {
        corner = corner.moved(chain_.held[i], digits[i], 0, 1);
      }
      const auto run = [&](std::int64_t elements) {
        Points tile;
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
                        Points tile{corner.moved(inner, first, 0, left)};
                        body(tile);
                      });
      };
      code_.when(whole, [&] { run(width); }, edge);
    });
  }

  /// Covers the end of an open axis, which is under `width` elements from `begin`, a register at a
  /// time: `body(first element, how many)`.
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

  [[nodiscard]] Expr partial(ValueId id, const Point& point, const Expr& part) const {
    return partials_.at(id) + part * held_floats_ + point.place(chain_.held);
  }

  void store_partials(Points& tile, std::size_t pass, const Expr& part) {
    for (Point& point : tile) {
      for (const ValueId id : chain_.passes[pass].reductions) {
        code_.store(partial(id, point, part), point.value(id),
                    chain_.sweeps_vectors() ? 1 : chain_.lanes);
      }
    }
  }

  /// Each task does this for itself, which costs less than waiting for another stage.
  void combine_partials(Points& tile, std::size_t ended_passes) {
    for (std::size_t p = 0; p < ended_passes; ++p) {
      for (const ValueId id : chain_.passes[p].reductions) {
        for (Point& point : tile) {
          point.define(id, code_.var("total", ir::splat(ir::real(chain_.identity(id)))));
        }
        code_.loop("part", choices_.parts, [&](const Expr& part) {
          for (Point& point : tile) {
            const Expr term =
                code_.load(partial(id, point, part), chain_.lanes, chain_.sweeps_vectors() ? 0 : 1);
            code_.assign(point.value(id), combine(chain_, id, point.value(id), term));
          }
        });
      }
    }
  }

  /// Leaves the pass's reductions defined in the tile.
  void sweep(std::size_t pass, Points& tile, const Expr& part) {
    const std::vector<ValueId>& reductions = chain_.passes[pass].reductions;
    if (chain_.passes[pass].targets.empty()) return;
    Sweep state{pass, code_.unflatten(part, schedule_.part_grid, "part")};
    for (const ValueId id : reductions) {
      for (std::vector<Expr>& steps : state.accumulators.emplace_back(tile.size())) {
        for (std::int64_t u = 0; u < choices_.unroll; ++u) {
          steps.push_back(code_.var("acc", ir::splat(ir::real(chain_.identity(id)))));
        }
      }
    }
    sweep_axis(state, tile, 0);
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
    if (!chain_.sweeps_vectors()) return terms.back();
    return ir::splat(chain_.is_sum(id) ? ir::sum_lanes(terms.back()) : ir::max_lanes(terms.back()));
  }

  void sweep_axis(const Sweep& state, Points& tile, std::size_t depth) {
    const AxisSet loops = axis_set({chain_.swept.begin() + depth, chain_.swept.end()});
    for (Point& point : tile) point.hoist(chain_.passes[state.pass].targets, loops);

    const std::size_t axis = chain_.swept[depth];
    const Expr extent = loop_extent(chain_.axes[axis]);
    const bool innermost = depth + 1 == chain_.swept.size();
    const std::int64_t width = innermost ? choices_.unroll * chain_.unit(axis) : 1;
    const Expr whole = code_.let("whole", extent / width * width);
    const Expr size =
        extent.constant()
            ? schedule_.part_size[depth]
            : code_.let("share", blocks_in(extent / width, schedule_.part_grid[depth]) * width);
    const Expr begin = code_.let("begin", state.part[depth] * size);
    const Expr end = code_.let("end", ir::min(begin + size, whole));
    code_.loop("swept", begin, end, width, [&](const Expr& first) {
      if (innermost) {
        step(state, tile, first, width);
        return;
      }
      Points inner;
      for (const Point& point : tile) inner.push_back(point.moved(axis, first, 0, 1));
      sweep_axis(state, inner, depth + 1);
    });
    if ((extent % width).is(0)) return;
    const auto rest = [&](const Expr& first, const Expr& left) { step(state, tile, first, left); };
    code_.when(ir::equal(state.part[depth], schedule_.part_grid[depth] - 1), [&] {
      if (extent.constant()) return rest(whole, extent - whole);
      each_leftover(axis, whole, width, rest);
    });
  }

  /// Covers `elements` of the innermost swept axis. Unless they are constant, they fit one
  /// register.
  void step(const Sweep& state, const Points& tile, const Expr& first, const Expr& elements) {
    const Pass& pass = chain_.passes[state.pass];
    const std::size_t axis = chain_.swept.back();
    for (std::int64_t u = 0; u < ceil_div(elements.constant().value_or(1), chain_.unit(axis));
         ++u) {
      Points points;
      for (std::size_t j = 0; j < tile.size(); ++j) {
        Point& point = points.emplace_back(tile[j].moved(axis, first, u, elements));
        prefetch(state.pass, point);
        if (choices_.cache) use_cache(state.pass, point, static_cast<std::int64_t>(j));
        for (std::size_t r = 0; r < pass.reductions.size(); ++r) {
          const ValueId id = pass.reductions[r];
          Expr term = point.value(chain_.producer(id)->inputs[0]);
          if (chain_.sweeps_vectors())
            term = code_.keep_lanes(term, point.active(), chain_.identity(id));
          const Expr& accumulator = state.accumulators[r][j][u];
          code_.assign(accumulator, combine(chain_, id, accumulator, term));
        }
      }
      store_all(points, pass.outputs);
    }
  }

  void use_cache(std::size_t pass, Point& point, std::int64_t j) {
    const Expr place = point.place(chain_.swept) * (chain_.sweeps_vectors() ? 1 : chain_.lanes) +
                       j * swept_units_ * chain_.lanes;
    for (std::size_t p = 0; p <= pass; ++p) {
      for (const ValueId id : chain_.passes[p].reused) {
        if (p == pass) {
          code_.store(cached_.at(id) + place, point.value(id));
        } else {
          point.define(id, code_.load(cached_.at(id) + place));
        }
      }
    }
  }

  void prefetch(std::size_t pass, const Point& point) {
    constexpr std::int64_t kVectorsAhead = 32;
    const bool ahead = choices_.prefetch == Prefetch::Ahead;
    const bool last = pass + 1 == chain_.passes.size();
    // The second pass finds its own inputs in the cache, and so has time for the next tile's.
    const bool idle = pass == std::min<std::size_t>(1, chain_.passes.size() - 1);
    if (!ahead && (choices_.prefetch == Prefetch::None || !idle)) return;

    const std::size_t axis = ahead ? chain_.swept.back() : chain_.held.back();
    // The lines down a column fall into few of L1's sets.
    const ir::Cache into = chain_.sweeps_vectors() ? ir::Cache::L1 : ir::Cache::L2;
    const std::int64_t units = ahead ? kVectorsAhead / choices_.jam : choices_.jam;
    for (const ValueId id : graph::buffer_values(chain_.graph)) {
      const auto moves = [&](std::size_t along) {
        return chain_.axes[along].strides[id] != 0 || chain_.axes[along].extent == 1;
      };
      if (!moves(chain_.swept.back()) || !moves(chain_.held.back())) continue;
      if (ahead && !last && chain_.producer(id) != nullptr) continue;
      code_.prefetch(
          point.address(id) + loop_stride(chain_.axes[axis], id) * (units * chain_.unit(axis)),
          into);
    }
  }

  ir::Builder& code_;
  const Chain& chain_;
  const Schedule& schedule_;
  const Choices& choices_;
  const Arguments& arguments_;
  std::int64_t held_floats_;
  std::int64_t swept_units_;
  std::map<ValueId, Expr> cached_;
  /// For each reduction, `held_floats_` from each part.
  std::map<ValueId, Expr> partials_;
};

}  // namespace

void emit_passes(ir::Builder& code, const Chain& chain, const Schedule& schedule,
                 const Arguments& arguments) {
  PassEmitter emitter{code, chain, schedule, arguments};
  if (schedule.choices.parts == 1) {
    emitter.emit_whole_sweeps();
  } else {
    emitter.emit_split_sweeps();
  }
}

}  // namespace aoe::kernels::map_reduce
