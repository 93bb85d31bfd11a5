#include "compiler/cpu/attention/head.h"

#include <algorithm>
#include <limits>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

std::vector<Expr> first_rows(std::int64_t count) {
  std::vector<Expr> rows;
  for (std::int64_t i = 0; i < count; ++i) rows.emplace_back(i);
  return rows;
}

}  // namespace

OpenPanels::OpenPanels(ir::Builder& code, const AttentionLayer& layer,
                       const AttentionSchedule& schedule) {
  const Expr vectors = code.derived("query_vectors", block_count(layer.query_count, code.lanes()));
  wide = code.derived("wide_panels", vectors / schedule.vectors);
  all = code.derived("panels", wide + vectors % schedule.vectors);
}

Expr part_count(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule) {
  if (!layer.open) return schedule.parts;
  // If the threads cannot share the heads equally, give each of them several smaller tasks.
  const Expr heads = code.derived("heads", ir::max(layer.head_count, 1));
  const Expr balanced = ir::select(ir::equal(heads % schedule.threads, 0), 1,
                                   (heads + (kTasksPerThread * schedule.threads - 1)) / heads);
  return code.derived(
      "parts", ir::min(OpenPanels{code, layer, schedule}.all, ir::max(balanced, schedule.parts)));
}

HeadEmitter::HeadEmitter(ir::Builder& code, const AttentionLayer& layer,
                         const AttentionSchedule& schedule, const Expr& task)
    : code_(code),
      layer_(layer),
      schedule_(schedule),
      pitch_(schedule.vectors * code.lanes()),
      block_keys_(layer.open ? schedule.rows * schedule.key_tiles
                             : std::min(schedule.rows * schedule.key_tiles, layer.keys)),
      parts_(part_count(code, layer, schedule)),
      head_(code.let("head", task / parts_)),
      part_(code.let("part", task % parts_)),
      scale_(code.let("scale", scale_of(code, layer))),
      keys_(packed("keys", tensor(layer.k))),
      values_(packed("values", tensor(layer.v))),
      queries_(allocate("queries", layer.key_width)) {
  if (layer.mask) mask_ = tensor(*layer.mask);
  if (layer.fill) {
    fill_ = tensor(*layer.fill);
    fill_scratch_ = allocate("fill", block_keys_);
  }
  if (layer.seed) {
    random_key_ = code.let("dropout_key",
                           ir::call(ir::Op::RandomKey, ir::kIndex, {number_of(code, *layer.seed)}));
    dropout_rate_ = code.let("rate", number_of(code, layer.rate));
    dropout_scale_ = code.let("boost", ir::real(1) / (ir::real(1) - dropout_rate_));
  }
}

Matrix HeadEmitter::tensor(graph::ValueId id) const { return head_of(code_, layer_, id, head_); }

Matrix HeadEmitter::packed(const std::string& name, const Matrix& matrix) const {
  if (!schedule_.pack && !ir::is_narrow(matrix.data.type())) return matrix;
  Matrix copy{code_.local(name, layer_.key_count * matrix.width), matrix.width, matrix.width, 1};
  copy_rows(code_, copy, matrix, layer_.key_count);
  return copy;
}

Expr HeadEmitter::allocate(const std::string& name, std::int64_t rows) const {
  return code_.local(name, rows * pitch_);
}

Expr HeadEmitter::at(const Expr& scratch, const Expr& row, std::int64_t vector) const {
  return scratch + row * pitch_ + vector * code_.lanes();
}

void HeadEmitter::for_panels(const std::function<void(const Panel&)>& body) const {
  const auto start = [&](const Panel& panel) {
    read(panel, queries_, tensor(layer_.q));
    rescale(panel, queries_, layer_.key_width, [&](std::int64_t) { return scale_; });
    body(panel);
  };
  // Panels are assigned to parts round-robin, because with causal attention later panels cost more.
  if (layer_.open) {
    const OpenPanels panels{code_, layer_, schedule_};
    const auto start_at = [&](const Expr& vector, std::int64_t vectors, std::int64_t rows) {
      const Expr first = code_.let("query", vector * code_.lanes());
      const Expr rest = ir::min(layer_.query_count - first, vectors * code_.lanes());
      start({first, code_.let("query_count", rest), vectors, rows});
    };
    // A tile needs this many sums to hide the latency of a multiply-add.
    constexpr std::int64_t kLeastSums = 8;
    code_.loop("turn", code_.let("turns", (panels.all - part_ + parts_ - 1) / parts_),
               [&](const Expr& turn) {
                 const Expr i = code_.let("panel", part_ + turn * parts_);
                 code_.when(
                     schedule_.vectors == 1 ? Expr{1} : ir::less(i, panels.wide),
                     [&] { start_at(i * schedule_.vectors, schedule_.vectors, schedule_.rows); },
                     [&] { start_at(i + panels.wide * (schedule_.vectors - 1), 1, kLeastSums); });
               });
    return;
  }
  const auto visit = [&](const Expr& index, std::int64_t queries) {
    start({code_.let("query", index * pitch_), queries, ir::ceil_div(queries, code_.lanes()),
           schedule_.rows});
  };
  const std::int64_t whole = layer_.queries / pitch_;
  if (whole > 0) {
    code_.loop("panel", part_, whole, schedule_.parts, [&](const Expr& i) { visit(i, pitch_); });
  }
  if (const std::int64_t rest = layer_.queries % pitch_; rest > 0) {
    code_.when(ir::equal(part_, whole % schedule_.parts), [&] { visit(whole, rest); });
  }
}

void HeadEmitter::for_blocks(const Panel& panel, const Expr& keys,
                             const std::function<void(const ir::Range&)>& body) const {
  Expr end = keys;
  if (layer_.causal) {
    // Round up to whole tiles, so that only the tile at the last key can be partial.
    const Expr tiles = (panel.first + layer_.past + panel.queries + panel.rows - 1) / panel.rows;
    end = code_.let("keys_seen", ir::min(end, tiles * panel.rows));
  }
  const Expr blocks =
      layer_.key_count.is(block_keys_) ? Expr{1} : (end + block_keys_ - 1) / block_keys_;
  code_.loop("block", blocks, [&](const Expr& index) {
    const Expr first = code_.let("key", index * block_keys_);
    body({first, code_.let("key_count", ir::min(end - first, block_keys_)), block_keys_});
  });
}

// The rows of a head are too far apart for the hardware prefetcher. Each panel prefetches a share
// of them, which spreads the requests so thinly that they never stall a tile.
void HeadEmitter::prefetch_next_head(const Panel& panel, graph::ValueId id, const Expr& key,
                                     std::int64_t rows) const {
  if (!schedule_.prefetch || !is_buffer(layer_, id)) return;
  const Matrix next = head_of(code_, layer_, id, ir::min(head_ + 1, layer_.head_count - 1));
  if (!next.column_stride.is(1)) return;
  const auto fetch = [&](const Expr& row) {
    for (std::int64_t column = 0; column < next.width; column += kLineFloats) {
      code_.prefetch(next.from(row).data + column);
    }
  };
  const Expr panels = code_.derived("prefetching_panels", block_count(layer_.query_count, pitch_));
  const Expr first = key + panel.first / pitch_;
  const Expr end = code_.let("end", ir::min(key + rows, axis_extent(layer_.subgraph, id, 2)));
  if (panels.constant()) return code_.loop("ahead", first, end, panels->integer, fetch);
  code_.when(ir::less(first, end), [&] {
    code_.loop("ahead", code_.let("rows", (end - first + panels - 1) / panels),
               [&](const Expr& i) { fetch(first + i * panels); });
  });
}

void HeadEmitter::for_key_tiles(
    const Panel& panel, const ir::Range& block, const std::vector<graph::ValueId>& ahead,
    const std::function<void(const Expr&, const TileRows&)>& body) const {
  std::vector<std::int64_t> counts{block_keys_, layer_.keys};
  if (layer_.causal) counts.push_back(0);
  if (block.count.constant()) counts = {block.count->integer};
  if (layer_.open) counts = {panel.rows};
  for_tiles(code_, "tile", block.count, counts, panel.rows,
            [&](const Expr& tile, std::int64_t rows) {
              const Expr row = tile * panel.rows;
              for (const graph::ValueId id : ahead)
                prefetch_next_head(panel, id, block.begin + row, rows);
              body(row, first_rows(rows));
            });
  if (!layer_.open) return;
  const Expr rest = code_.let("rest", block.count % panel.rows);
  code_.when(rest, [&] {
    TileRows rows{0};
    for (std::int64_t i = 1; i + 1 < panel.rows; ++i)
      rows.push_back(code_.let("row", ir::min(rest - 1, i)));
    body(block.count - rest, rows);
  });
}

void HeadEmitter::accumulate(const RegisterTile& tile, const TileRows& rows, const Expr& result,
                             std::int64_t row_stride, bool adding) const {
  if (rows.back().constant())
    return accumulate_tile(code_, tile, result, row_stride, adding ? 1 : 0);
  const Sums sums = emit_tile(code_, tile);
  const auto each = [&](const std::function<void(const Expr&, const Expr&)>& body) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t j = 0; j < sums[i].size(); ++j)
        body(sums[i][j], result + rows[i] * row_stride + Expr{j} * code_.lanes());
    }
  };
  // All loads come before the stores, so that a repeated row is added only once.
  if (adding)
    each([&](const Expr& sum, const Expr& at) { code_.assign(sum, sum + code_.load(at)); });
  each([&](const Expr& sum, const Expr& at) { code_.store(at, sum); });
}

Expr HeadEmitter::dropout_factors(const Panel& panel, const Expr& key, std::int64_t vector) const {
  const Expr query = head_ * layer_.query_count + panel.first + vector * code_.lanes();
  const Expr chance = ir::call(ir::Op::Uniform, code_.vector_type(),
                               {random_key_, query * layer_.key_count + key, layer_.key_count});
  return ir::select(ir::less(chance, code_.splat(dropout_rate_)), code_.splat(0),
                    code_.splat(dropout_scale_));
}

void HeadEmitter::read(const Panel& panel, const Expr& scratch, const Matrix& from) const {
  // Zero the unused lanes. They reach no result, but a denormal left in them would be slow.
  code_.when(panel.queries % code_.lanes(), [&] {
    code_.loop("row", from.width, [&](const Expr& row) {
      code_.store(at(scratch, row, panel.vectors - 1), ir::real(0));
    });
  });
  copy_rows(code_, {scratch, from.width, 1, pitch_}, from.from(panel.first), panel.queries);
}

void HeadEmitter::write(const Panel& panel, graph::ValueId result, const Expr& scratch) const {
  if (!is_buffer(layer_, result)) return;
  const Matrix to = tensor(result);
  copy_rows(code_, to.from(panel.first), {scratch, to.width, 1, pitch_}, panel.queries);
}

void HeadEmitter::rescale(const Panel& panel, const Expr& scratch, std::int64_t rows,
                          const std::function<Expr(std::int64_t)>& factor) const {
  code_.loop("row", rows, [&](const Expr& row) {
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      code_.store(at(scratch, row, j), code_.load(at(scratch, row, j)) * factor(j));
    }
  });
}

RegisterTile HeadEmitter::product(const Panel& panel, const Matrix& by, const TileRows& rows,
                                  const Expr& depth, const Expr& scratch) const {
  RegisterTile tile{.depth = {{depth, by.column_stride, pitch_}}, .unroll = schedule_.unroll};
  const Expr corner = code_.let("a_tile", by.data);
  for (const Expr& row : rows) tile.rows.push_back(corner + row * by.row_stride);
  for (std::int64_t j = 0; j < panel.vectors; ++j) tile.columns.push_back(at(scratch, 0, j));
  return tile;
}

void HeadEmitter::read_mask(const Panel& panel, const ir::Range& block, const Matrix& mask,
                            const Expr& scratch) const {
  if (mask.row_stride.is(0)) return;
  code_.when(panel.queries % code_.lanes(), [&] {
    emit_fill(code_, scratch, (layer_.open ? block.count : Expr{block_keys_}) * pitch_);
  });
  emit_copy(code_, scratch, mask.from(panel.first).data + block.begin * mask.column_stride,
            {{block.count, mask.column_stride, pitch_}, {panel.queries, mask.row_stride, 1}});
}

void HeadEmitter::mask_tile(const Panel& panel, const Sums& sums, const Expr& row,
                            const TileRows& rows, const Expr& key, const Expr& scores) const {
  const auto change = [&](const std::function<Expr(const Expr&, const Expr&, std::int64_t)>& to) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t j = 0; j < sums[i].size(); ++j) {
        code_.assign(sums[i][j], to(sums[i][j], rows[i], static_cast<std::int64_t>(j)));
      }
    }
  };
  const auto element = [&](const Matrix& mask, const Expr& corner, const Expr& i, std::int64_t j) {
    if (!mask.row_stride.is(0)) return code_.load(at(corner, i, j));
    return code_.splat(ir::element(mask.data, (key + i) * mask.column_stride));
  };
  if (fill_) {
    const Expr corner = code_.let("f_tile", at(fill_scratch_, row, 0));
    change([&](const Expr& sum, const Expr& i, std::int64_t j) {
      const Expr fill = code_.let("filler", element(*fill_, corner, i, j));
      return ir::select(ir::equal(fill, ir::real(0)), sum, fill);
    });
  }
  if (mask_) {
    change([&](const Expr& sum, const Expr& i, std::int64_t j) {
      return sum + element(*mask_, scores, i, j);
    });
  }
  if (!layer_.causal) return;
  const Expr first = panel.first + layer_.past;
  code_.when(ir::less(first, key + (sums.size() - 1)), [&] {
    // How many of the panel's queries come before the tile's first key.
    const Expr before = code_.let("before", code_.splat(key - first));
    change([&](const Expr& sum, const Expr& i, std::int64_t j) {
      return ir::select(ir::less(code_.iota() + code_.splat(j * code_.lanes() - i), before),
                        ir::real(-std::numeric_limits<double>::infinity()), sum);
    });
  });
}

void HeadEmitter::score(const Panel& panel, const ir::Range& block, const Expr& scores,
                        const std::vector<graph::ValueId>& ahead,
                        const std::optional<Expr>& row_max) const {
  // The mask is transposed into the scores' own scratch, and each tile reads it before overwriting
  // it.
  if (mask_) read_mask(panel, block, *mask_, scores);
  if (fill_) read_mask(panel, block, *fill_, fill_scratch_);
  code_.outlined("score", [&] {
    for_key_tiles(panel, block, ahead, [&](const Expr& row, const TileRows& rows) {
      score_tile(panel, block, row, rows, scores, row_max);
    });
  });
}

void HeadEmitter::score_tile(const Panel& panel, const ir::Range& block, const Expr& row,
                             const TileRows& rows, const Expr& scores,
                             const std::optional<Expr>& row_max) const {
  const Expr key = code_.let("key", block.begin + row);
  const Sums sums = emit_tile(code_, product(panel, keys_.from(key), rows, keys_.width, queries_));
  const Expr corner = code_.let("s_tile", at(scores, row, 0));
  mask_tile(panel, sums, row, rows, key, corner);
  for (std::int64_t j = 0; j < panel.vectors; ++j) {
    // This maximum may ignore a NaN score. The NaN still reaches the results through its own
    // weight.
    Expr largest = code_.load(at(row_max.value_or(scores), 0, j));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Expr& sum = sums[i][static_cast<std::size_t>(j)];
      code_.store(at(corner, rows[i], j), sum);
      largest = ir::lanewise(ir::Op::MaxOrSecond, sum, largest);
    }
    if (row_max) code_.store(at(*row_max, 0, j), largest);
  }
}

void HeadEmitter::multiply_by_keys(const Panel& panel, const ir::Range& block, const Expr& to,
                                   const Matrix& by, const Expr& scratch,
                                   const std::vector<graph::ValueId>& ahead) const {
  code_.outlined("project", [&] {
    for_key_tiles(panel, block, ahead, [&](const Expr& row, const TileRows& rows) {
      accumulate(product(panel, by.from(block.begin + row), rows, by.width, scratch), rows,
                 at(to, row, 0), pitch_, false);
    });
  });
}

void HeadEmitter::sum_over_keys(const Panel& panel, const ir::Range& block, const Expr& to,
                                const Matrix& by, const Expr& scratch, const Expr& finite) const {
  const Matrix transposed{by.from(block.begin).data, block.max_count, by.column_stride,
                          by.row_stride};
  const auto in_tiles = [&] {
    for_tiles(
        code_, "tile", by.width, {by.width}, panel.rows, [&](const Expr& tile, std::int64_t rows) {
          const Expr row = tile * panel.rows;
          accumulate_tile(
              code_, product(panel, transposed.from(row), first_rows(rows), block.count, scratch),
              at(to, row, 0), pitch_, ir::less(0, block.begin));
        });
  };
  code_.when(
      finite, [&] { code_.outlined("collect", in_tiles); },
      [&] {
        code_.outlined("collect", [&] { sum_over_visible_keys(panel, block, to, by, scratch); });
      });
}

void HeadEmitter::sum_over_visible_keys(const Panel& panel, const ir::Range& block, const Expr& to,
                                        const Matrix& by, const Expr& scratch) const {
  code_.loop("column", by.width, [&](const Expr& column) {
    code_.loop("lane", 0, panel.vectors * code_.lanes(), code_.lanes(), [&](const Expr& lane) {
      const Expr result = at(to, column, 0) + lane;
      const Expr sum = code_.var(
          "sum", ir::select(ir::less(0, block.begin), code_.load(result), code_.splat(0)));
      code_.loop("row", block.count, [&](const Expr& row) {
        const Expr key = block.begin + row;
        const Expr term = code_.load(at(scratch, row, 0) + lane) *
                          ir::element(by.from(key).data, column * by.column_stride);
        code_.assign(sum, sum + unless_hidden(panel, lane, key, term));
      });
      code_.store(result, sum);
    });
  });
}

Expr HeadEmitter::unless_hidden(const Panel& panel, const Expr& lane, const Expr& key,
                                const Expr& value) const {
  const Expr before = code_.splat(key - (panel.first + layer_.past) - lane);
  return ir::select(ir::less(code_.iota(), before), ir::real(0), value);
}

Expr HeadEmitter::may_multiply_hidden(const Matrix& matrix, const Expr& rows) const {
  if (!layer_.causal) return 1;
  const Expr total = code_.var("sum", code_.splat(0));
  code_.loop("row", rows, [&](const Expr& row) {
    const Expr sum = code_.var("sum", code_.splat(0));
    code_.vector_loop("column", matrix.width, [&](const Expr& column, const Expr& active) {
      const Expr first = matrix.from(row).data + column * matrix.column_stride;
      code_.assign(sum, sum + code_.load(first, active, matrix.column_stride));
    });
    code_.assign(total, total + sum);
  });
  // x − x is 0 only if x is finite.
  const Expr difference = total - total;  // NOLINT(misc-redundant-expression)
  return code_.let("finite", ir::equal(ir::sum_lanes(difference), ir::real(0)));
}

Expr HeadEmitter::keys_read() const {
  if (layer_.open || !layer_.past.is(0)) return layer_.key_count - layer_.past;
  return std::min(layer_.keys, ir::round_up(layer_.queries, schedule_.rows));
}

void HeadEmitter::clear_hidden(const Panel& panel, const ir::Range& block,
                               const Expr& scratch) const {
  if (!layer_.causal) return;
  const Expr first = code_.let("first", ir::max(panel.first + 1 - block.begin, 0));
  code_.loop("row", first, block.count, 1, [&](const Expr& row) {
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      const Expr place = at(scratch, row, j);
      code_.store(place,
                  unless_hidden(panel, j * code_.lanes(), block.begin + row, code_.load(place)));
    }
  });
}

}  // namespace aoe::compiler::cpu::attention
