// Attention for so few queries that a panel's lanes would be mostly idle, as in a decoder's step.
//
// Its time goes into reading the keys and values, so a task takes a chunk of them, in place, and
// serves every query of every head that shares it. The lanes go along a key's width. Each chunk has
// a softmax of its own, and a second stage merges the chunks.
#include <algorithm>
#include <limits>
#include <vector>

#include "compiler/cpu/attention/matrix.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

/// Enough to hide a task's fixed costs, and few enough for a short past to occupy several threads.
constexpr std::int64_t kChunkKeys = 64;
/// The vectors of a result that are summed at once.
constexpr std::int64_t kStripVectors = 8;
/// A finite start for a maximum. With −∞, a query whose keys are all masked would compute ∞ − ∞.
constexpr double kLowestScore = std::numeric_limits<float>::lowest();

/// Takes a vector for each lane. Lane `i` of the result is the sum of the lanes of vector `i`.
Expr sum_each_vector(ir::Builder& code, std::vector<Expr> vectors) {
  for (std::int64_t bit = 1; vectors.size() > 1; bit *= 2) {
    const auto blend = [&](std::int64_t lane) {
      return lane + ((lane & bit) != 0 ? code.lanes() : 0);
    };
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const Expr other = code.let("other", code.shuffle(vectors[i + 1], vectors[i], blend));
      vectors[i / 2] = code.let(
          "pair", code.shuffle(vectors[i], vectors[i + 1], blend) +
                      code.shuffle(other, other, [&](std::int64_t lane) { return lane ^ bit; }));
    }
    vectors.resize(vectors.size() / 2);
  }
  return vectors.front();
}

class FewQueries {
 public:
  FewQueries(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule,
             const Expr& chosen)
      : code_(code),
        layer_(layer),
        schedule_(schedule),
        groups_(code.derived("groups", ir::select(chosen, layer.head_count / layer.group, 0))),
        chunks_(code.derived("chunks", block_count(layer.key_count, kChunkKeys))),
        rows_(code.derived("group_rows", layer.query_count * layer.group)),
        padded_width_(ir::round_up(layer.value_width, code.lanes())),
        partial_floats_(padded_width_ + 2 * code.lanes()),
        partials_(code.shared("partials", groups_ * chunks_ * rows_ * partial_floats_)) {}

  void emit() {
    if (!chunks_.is(0)) {
      code_.stage("attend_to_chunk", groups_ * chunks_, [&](const Expr& task) { attend(task); });
    }
    code_.stage("merge_chunks", groups_,
                [&](const Expr& group) { for_rows(group, [&](const Row& row) { merge(row); }); });
  }

 private:
  /// One query of one head.
  struct Row {
    Expr group;
    Expr head;
    Expr query;
    Expr index;  ///< Its position among the rows of its group.
  };

  /// What one chunk contributes to a row. `most` and `total` hold one number in every lane.
  struct Partial {
    Expr result;
    Expr most;
    Expr total;
  };

  void for_rows(const Expr& group, const std::function<void(const Row&)>& body) {
    code_.loop("member", layer_.group, [&](const Expr& member) {
      const Expr head = code_.let("head", group * layer_.group + member);
      code_.loop("query", layer_.query_count, [&](const Expr& query) {
        body({group, head, query, code_.let("row", member * layer_.query_count + query)});
      });
    });
  }

  Matrix row_of(graph::ValueId id, const Row& row) {
    Matrix matrix = head_of(code_, layer_, id, row.head).from(row.query);
    matrix.data = code_.let("line", matrix.data);
    return matrix;
  }

  Expr load(const Matrix& row, const Expr& column, const Expr& active) {
    return code_.load(row.data + column * row.column_stride, active, row.column_stride);
  }

  Partial partial(const Row& row, const Expr& chunk) {
    const Expr at =
        code_.let("partial", partials_ + ((row.group * chunks_ + chunk) * rows_ + row.index) *
                                             partial_floats_);
    return {at, at + padded_width_, at + padded_width_ + code_.lanes()};
  }

  void attend(const Expr& task) {
    const Expr group = code_.let("group", task / chunks_);
    const Expr chunk = code_.let("chunk", task % chunks_);
    const ir::Range keys = code_.block("key", chunk, kChunkKeys, layer_.key_count);
    const std::int64_t most_rows = layer_.group * few_queries_limit(layer_, code_.lanes());
    const Expr scores = code_.local("scores", most_rows * kChunkKeys);
    const Matrix k = head_of(code_, layer_, layer_.k, group * layer_.group).from(keys.begin);
    const Matrix v = head_of(code_, layer_, layer_.v, group * layer_.group).from(keys.begin);
    code_.loop("tile", 0, keys.count, code_.lanes(), [&](const Expr& tile) {
      prefetch_tile(k.from(tile + 2 * code_.lanes()));
      prefetch_tile(v.from(tile));
      // Past the last key, read that key again.
      std::vector<Expr> lines(code_.lanes());
      for (std::int64_t i = 0; i < code_.lanes(); ++i)
        lines[i] = code_.let("line", k.from(ir::min(tile + i, keys.count - 1)).data);
      for_rows(group, [&](const Row& row) {
        code_.store(scores + row.index * kChunkKeys + tile, score(row, lines));
      });
    });
    const Expr next = code_.let("next", ir::min(task + 1, groups_ * chunks_ - 1));
    const Matrix next_keys = head_of(code_, layer_, layer_.k, next / chunks_ * layer_.group)
                                 .from(next % chunks_ * kChunkKeys);
    for_rows(group, [&](const Row& row) {
      Expr seen = keys.count;
      if (layer_.causal) {
        const Expr up_to_query = layer_.past + row.query + 1 - keys.begin;
        seen = code_.let("seen", ir::max(ir::min(up_to_query, seen), 0));
      }
      const Expr weights = code_.let("weights", scores + row.index * kChunkKeys);
      const Partial own = partial(row, chunk);
      softmax(row, {keys.begin, seen}, weights, own);
      weigh_values(v, seen, weights, own.result, share_of(next_keys, row));
    });
  }

  void prefetch_tile(const Matrix& matrix) {
    code_.loop("ahead", code_.lanes(), [&](const Expr& row) {
      for (std::int64_t column = 0; column < matrix.width; column += kLineFloats)
        code_.prefetch(matrix.from(row).data + column);
    });
  }

  /// The part of a chunk that the row's head prefetches, so that memory stays busy while the values
  /// are weighed.
  std::vector<Lookahead> share_of(const Matrix& chunk, const Row& row) {
    if (!chunk.row_stride.is(chunk.width) || ir::is_narrow(chunk.data.type())) return {};
    return {share_of_next(code_, chunk.data, chunk.width, kChunkKeys, row.head % layer_.group,
                          layer_.group)};
  }

  /// The row's scaled scores for the keys at `lines`.
  Expr score(const Row& row, const std::vector<Expr>& lines) {
    const Matrix q = row_of(layer_.q, row);
    std::vector<Expr> sums(lines.size());
    for (Expr& sum : sums) sum = code_.var("sum", code_.splat(0));
    code_.vector_loop("column", q.width, [&](const Expr& column, const Expr& active) {
      const Expr terms = code_.let("terms", code_.keep_lanes(load(q, column, active), active, 0));
      for (std::size_t i = 0; i < sums.size(); ++i)
        code_.assign(sums[i], sums[i] + terms * code_.load(lines[i] + column, active));
    });
    return sum_each_vector(code_, sums) * scale_of(code_, layer_);
  }

  /// Masks the scores, and replaces them by weights relative to the largest.
  void softmax(const Row& row, const ir::Range& keys, const Expr& scores, const Partial& into) {
    const Expr largest = code_.var("largest", code_.splat(ir::real(kLowestScore)));
    const std::optional fill =
        layer_.fill ? std::optional{row_of(*layer_.fill, row)} : std::nullopt;
    const std::optional mask =
        layer_.mask ? std::optional{row_of(*layer_.mask, row)} : std::nullopt;
    code_.vector_loop("key", keys.count, [&](const Expr& key, const Expr& active) {
      Expr value = code_.load(scores + key);
      if (fill) {
        const Expr filler = code_.let("filler", load(*fill, keys.begin + key, active));
        value = ir::select(ir::equal(filler, ir::real(0)), value, filler);
      }
      if (mask) value = value + load(*mask, keys.begin + key, active);
      value = code_.let("score",
                        code_.keep_lanes(value, active, -std::numeric_limits<double>::infinity()));
      code_.store(scores + key, value);
      code_.assign(largest, ir::lanewise(ir::Op::MaxOrSecond, value, largest));
    });
    const Expr most = code_.let("most", code_.splat(ir::max_lanes(largest)));
    const Expr total = code_.var("total", code_.splat(0));
    code_.loop("key", 0, keys.count, code_.lanes(), [&](const Expr& key) {
      const Expr weight =
          code_.let("weight", ir::lanewise(ir::Op::Exp, code_.load(scores + key) - most));
      code_.store(scores + key, weight);
      code_.assign(total, total + weight);
    });
    code_.store(into.most, most);
    code_.store(into.total, ir::sum_lanes(total));
  }

  void weigh_values(const Matrix& v, const Expr& keys, const Expr& weights, const Expr& result,
                    const std::vector<Lookahead>& ahead) {
    const auto strip = [&](const Expr& first, std::int64_t width) {
      RegisterTile tile{
          .rows = {weights}, .depth = {{keys, 1, v.row_stride}}, .unroll = schedule_.unroll};
      tile.lookahead = ahead;
      const Expr corner = code_.let("v_tile", v.data + first);
      for (std::int64_t column = 0; column < width; column += code_.lanes()) {
        tile.columns.push_back(corner + column);
        tile.active.emplace_back(std::min(code_.lanes(), width - column));
      }
      accumulate_tile(code_, tile, result + first, 0, 0);
    };
    const std::int64_t size = kStripVectors * code_.lanes();
    for_tiles(code_, "strip", v.width, {v.width}, size,
              [&](const Expr& index, std::int64_t width) { strip(index * size, width); });
  }

  /// Scales each chunk's sums to the row's largest score, and adds them up.
  void merge(const Row& row) {
    const auto for_partials = [&](const std::function<void(const Partial&)>& body) {
      code_.loop("chunk", chunks_, [&](const Expr& chunk) { body(partial(row, chunk)); });
    };
    const auto for_columns = [&](const ir::Builder::IndexedBody& body) {
      code_.loop("column", 0, padded_width_, code_.lanes(), body);
    };
    const Expr most = code_.var("most", code_.splat(ir::real(kLowestScore)));
    for_partials([&](const Partial& one) {
      code_.assign(most, ir::lanewise(ir::Op::MaxOrSecond, code_.load(one.most), most));
    });
    const Expr result = code_.local("result", padded_width_);
    for_columns([&](const Expr& column) { code_.store(result + column, ir::real(0)); });
    const Expr total = code_.var("total", code_.splat(0));
    for_partials([&](const Partial& one) {
      const Expr decay = code_.let("decay", ir::lanewise(ir::Op::Exp, code_.load(one.most) - most));
      code_.assign(total, total + decay * code_.load(one.total));
      for_columns([&](const Expr& column) {
        code_.store(result + column,
                    code_.load(result + column) + decay * code_.load(one.result + column));
      });
    });
    if (layer_.softmax == graph::SoftmaxKind::ZeroIfNan) {
      code_.when(ir::equal(ir::equal(ir::first_lane(total), ir::first_lane(total)), 0), [&] {
        const Matrix v = head_of(code_, layer_, layer_.v, row.head);
        code_.loop("column", v.width, [&](const Expr& column) {
          code_.assign(ir::element(result, column),
                       column_times_zero(code_, v, column, layer_.key_count));
        });
        code_.assign(total, ir::real(0));
      });
    }
    write_results(row, result, most, total);
  }

  void write_results(const Row& row, const Expr& result, const Expr& most, const Expr& total) {
    const auto unless_masked = [&](const Expr& value) {
      if (layer_.softmax == graph::SoftmaxKind::Plain) return value;
      return ir::select(ir::equal(total, ir::real(0)), ir::real(0), value);
    };
    if (const graph::ValueId id = layer_.node.outputs[0]; is_buffer(layer_, id)) {
      const Matrix out = row_of(id, row);
      const Expr share =
          code_.let("share", ir::select(ir::equal(layer_.key_count, 0), code_.splat(0),
                                        unless_masked(ir::real(1) / total)));
      code_.vector_loop("column", out.width, [&](const Expr& column, const Expr& active) {
        code_.store(out.data + column * out.column_stride, code_.load(result + column) * share,
                    active, out.column_stride);
      });
    }
    if (const graph::ValueId id = layer_.node.outputs[1]; is_buffer(layer_, id))
      code_.store(row_of(id, row).data, unless_masked(most + ir::lanewise(ir::Op::Log, total)), 1);
  }

  ir::Builder& code_;
  const AttentionLayer& layer_;
  const AttentionSchedule& schedule_;
  Expr groups_;  ///< The heads of k in the whole batch, or 0 if these stages are not chosen.
  Expr chunks_;
  Expr rows_;
  std::int64_t padded_width_;
  std::int64_t partial_floats_;
  Expr partials_;
};

}  // namespace

std::int64_t few_queries_limit(const AttentionLayer& layer, std::int64_t lanes) {
  if (layer.gradient || layer.seed) return 0;
  // The stored tilings of the other subgraphs were measured with panels.
  const bool applies = layer.open || layer.group > 1 || !layer.past.is(0);
  const bool dense = axis_stride(layer.subgraph, layer.k, 3).is(1) &&
                     axis_stride(layer.subgraph, layer.v, 3).is(1);
  return applies && dense ? lanes / 2 : 0;
}

void emit_few_queries(ir::Builder& code, const AttentionLayer& layer,
                      const AttentionSchedule& schedule, const Expr& chosen) {
  FewQueries{code, layer, schedule, chosen}.emit();
}

}  // namespace aoe::compiler::cpu::attention
