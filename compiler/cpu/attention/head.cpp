#include "compiler/cpu/attention/head.h"

#include <algorithm>
#include <limits>

#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

Expr scale_of(const ir::Builder& code, const AttentionLayer& layer) {
  for (const graph::Node& node : layer.subgraph.nodes) {
    if (node.op == graph::Opcode::Constant) return ir::real(node.real("value"));
  }
  const Expr argument = code.argument(layer.scale);
  return argument.type() == ir::kFloat32 ? argument : ir::element(argument);
}

/// `value` belongs to the panel's queries from `lane` on. Zeroes it for those that come before
/// `key`.
Expr unless_hidden(const ir::Builder& code, const Panel& panel, const Expr& lane, const Expr& key,
                   const Expr& value) {
  return ir::select(ir::less(code.iota(), code.splat(key - panel.first - lane)), ir::real(0),
                    value);
}

}  // namespace

bool is_buffer(const AttentionLayer& layer, graph::ValueId id) {
  return std::ranges::count(graph::buffer_values(layer.subgraph), id) != 0;
}

void copy_rows(ir::Builder& code, const Matrix& to, const Matrix& from, const Expr& rows) {
  emit_copy(
      code, to.data, from.data,
      {{rows, from.row_stride, to.row_stride}, {from.width, from.column_stride, to.column_stride}});
}

Matrix head_of(ir::Builder& code, const AttentionLayer& layer, graph::ValueId id,
               const Expr& head) {
  const graph::TensorType& type = layer.subgraph.type(id);
  const std::int64_t per_sample = layer.subgraph.type(layer.q).shape[1];
  const Expr offset = head / per_sample * type.strides[0] + head % per_sample * type.strides[1];
  const Expr data = code.let("matrix", code.argument(id) + offset);
  if (type.rank() == 3) return {data, 1, type.strides[2], 0};
  return {data, type.shape[3], type.strides[2], type.strides[3]};
}

HeadEmitter::HeadEmitter(ir::Builder& code, const AttentionLayer& layer,
                         const AttentionSchedule& schedule, const Expr& task)
    : code_(code),
      layer_(layer),
      schedule_(schedule),
      pitch_(schedule.vectors * code.lanes()),
      block_keys_(std::min(schedule.rows * schedule.key_tiles, layer.keys)),
      head_(code.let("head", task / schedule.parts)),
      part_(code.let("part", task % schedule.parts)),
      scale_(code.let("scale", scale_of(code, layer))),
      keys_(packed("keys", tensor(layer.k))),
      values_(packed("values", tensor(layer.v))),
      queries_(allocate("queries", layer.key_width)) {
  if (layer.mask) mask_ = tensor(*layer.mask);
  if (layer.fill) {
    fill_ = tensor(*layer.fill);
    fill_scratch_ = allocate("fill", block_keys_);
  }
}

Matrix HeadEmitter::tensor(graph::ValueId id) const { return head_of(code_, layer_, id, head_); }

Matrix HeadEmitter::packed(const std::string& name, const Matrix& matrix) const {
  if (!schedule_.pack && !ir::is_narrow(matrix.data.type())) return matrix;
  Matrix copy{code_.local(name, layer_.keys * matrix.width), matrix.width, matrix.width, 1};
  copy_rows(code_, copy, matrix, layer_.keys);
  return copy;
}

Expr HeadEmitter::allocate(const std::string& name, std::int64_t rows) const {
  return code_.local(name, rows * pitch_);
}

Expr HeadEmitter::at(const Expr& scratch, const Expr& row, std::int64_t vector) const {
  return scratch + row * pitch_ + vector * code_.lanes();
}

void HeadEmitter::for_panels(const std::function<void(const Panel&)>& body) const {
  const auto visit = [&](const Expr& index, std::int64_t queries) {
    const Panel panel{code_.let("query", index * pitch_), queries,
                      ir::ceil_div(queries, code_.lanes())};
    read(panel, queries_, tensor(layer_.q));
    rescale(panel, queries_, layer_.key_width, [&](std::int64_t) { return scale_; });
    body(panel);
  };
  // Panels are assigned to parts round-robin, because with causal attention later panels cost more.
  const std::int64_t whole = layer_.queries / pitch_;
  if (whole > 0) {
    code_.loop("panel", part_, whole, schedule_.parts, [&](const Expr& i) { visit(i, pitch_); });
  }
  if (const std::int64_t rest = layer_.queries % pitch_; rest > 0) {
    code_.when(ir::equal(part_, whole % schedule_.parts), [&] { visit(whole, rest); });
  }
}

void HeadEmitter::for_blocks(const Panel& panel,
                             const std::function<void(const ir::Range&)>& body) const {
  Expr end = layer_.keys;
  if (layer_.causal) {
    // Round up to whole tiles, so that only the tile at the last key can be partial.
    const Expr tiles = (panel.first + panel.queries + schedule_.rows - 1) / schedule_.rows;
    end = code_.let("keys_seen", ir::min(end, tiles * schedule_.rows));
  }
  const Expr blocks = block_keys_ == layer_.keys ? Expr{1} : (end + block_keys_ - 1) / block_keys_;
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
  const Matrix next = head_of(code_, layer_, id, ir::min(head_ + 1, layer_.heads - 1));
  if (next.column_stride != 1) return;
  const std::int64_t panels = ir::ceil_div(layer_.queries, pitch_);
  const Expr end = ir::min(key + rows, layer_.subgraph.type(id).shape[2]);
  code_.loop("ahead", key + panel.first / pitch_, code_.let("end", end), panels,
             [&](const Expr& row) {
               for (std::int64_t column = 0; column < next.width; column += kLineFloats) {
                 code_.prefetch(next.from(row).data + column);
               }
             });
}

void HeadEmitter::for_key_tiles(const Panel& panel, const ir::Range& block,
                                const std::vector<graph::ValueId>& ahead,
                                const std::function<void(const Expr&, std::int64_t)>& body) const {
  std::vector<std::int64_t> counts{block_keys_, layer_.keys};
  if (layer_.causal) counts.push_back(0);
  if (block.count.constant()) counts = {block.count->integer};
  for_tiles(code_, "tile", block.count, counts, schedule_.rows,
            [&](const Expr& tile, std::int64_t rows) {
              const Expr row = tile * schedule_.rows;
              for (const graph::ValueId id : ahead)
                prefetch_next_head(panel, id, block.begin + row, rows);
              body(row, rows);
            });
}

void HeadEmitter::read(const Panel& panel, const Expr& scratch, const Matrix& from) const {
  // Zero the unused lanes. They reach no result, but a denormal left in them would be slow.
  if (panel.queries % code_.lanes() != 0) {
    code_.loop("row", from.width, [&](const Expr& row) {
      code_.store(at(scratch, row, panel.vectors - 1), ir::real(0));
    });
  }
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

RegisterTile HeadEmitter::product(const Panel& panel, const Matrix& by, std::int64_t rows,
                                  const Expr& depth, const Expr& scratch) const {
  RegisterTile tile{.depth = {{depth, by.column_stride, pitch_}}, .unroll = schedule_.unroll};
  const Expr corner = code_.let("a_tile", by.data);
  for (std::int64_t i = 0; i < rows; ++i) tile.rows.push_back(corner + i * by.row_stride);
  for (std::int64_t j = 0; j < panel.vectors; ++j) tile.columns.push_back(at(scratch, 0, j));
  return tile;
}

void HeadEmitter::read_mask(const Panel& panel, const ir::Range& block, const Matrix& mask,
                            const Expr& scratch) const {
  if (mask.row_stride == 0) return;
  if (panel.queries % code_.lanes() != 0) emit_fill(code_, scratch, block_keys_ * pitch_);
  emit_copy(code_, scratch, mask.from(panel.first).data + block.begin * mask.column_stride,
            {{block.count, mask.column_stride, pitch_}, {panel.queries, mask.row_stride, 1}});
}

void HeadEmitter::mask_tile(const Panel& panel, const Sums& sums, const Expr& row, const Expr& key,
                            const Expr& scores) const {
  const auto change = [&](const std::function<Expr(const Expr&, std::int64_t, std::int64_t)>& to) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t j = 0; j < sums[i].size(); ++j) {
        code_.assign(sums[i][j],
                     to(sums[i][j], static_cast<std::int64_t>(i), static_cast<std::int64_t>(j)));
      }
    }
  };
  const auto element = [&](const Matrix& mask, const Expr& corner, std::int64_t i, std::int64_t j) {
    if (mask.row_stride != 0) return code_.load(at(corner, i, j));
    return code_.splat(ir::element(mask.data, (key + i) * mask.column_stride));
  };
  if (fill_) {
    const Expr corner = code_.let("f_tile", at(fill_scratch_, row, 0));
    change([&](const Expr& sum, std::int64_t i, std::int64_t j) {
      const Expr fill = code_.let("filler", element(*fill_, corner, i, j));
      return ir::select(ir::equal(fill, ir::real(0)), sum, fill);
    });
  }
  if (mask_) {
    change([&](const Expr& sum, std::int64_t i, std::int64_t j) {
      return sum + element(*mask_, scores, i, j);
    });
  }
  if (!layer_.causal) return;
  code_.when(ir::less(panel.first, key + (sums.size() - 1)), [&] {
    // How many of the panel's queries come before the tile's first key.
    const Expr before = code_.let("before", code_.splat(key - panel.first));
    change([&](const Expr& sum, std::int64_t i, std::int64_t j) {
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
    for_key_tiles(panel, block, ahead, [&](const Expr& row, std::int64_t rows) {
      const Expr key = code_.let("key", block.begin + row);
      const Sums sums =
          emit_tile(code_, product(panel, keys_.from(key), rows, keys_.width, queries_));
      const Expr corner = code_.let("s_tile", at(scores, row, 0));
      mask_tile(panel, sums, row, key, corner);
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        // This maximum may ignore a NaN score. The NaN still reaches the results through its own
        // weight.
        Expr largest = code_.load(at(row_max.value_or(scores), 0, j));
        for (std::size_t i = 0; i < sums.size(); ++i) {
          const Expr& sum = sums[i][static_cast<std::size_t>(j)];
          code_.store(at(corner, i, j), sum);
          largest = ir::lanewise(ir::Op::MaxOrSecond, sum, largest);
        }
        if (row_max) code_.store(at(*row_max, 0, j), largest);
      }
    });
  });
}

void HeadEmitter::multiply_by_keys(const Panel& panel, const ir::Range& block, const Expr& to,
                                   const Matrix& by, const Expr& scratch,
                                   const std::vector<graph::ValueId>& ahead) const {
  code_.outlined("project", [&] {
    for_key_tiles(panel, block, ahead, [&](const Expr& row, std::int64_t rows) {
      accumulate_tile(code_, product(panel, by.from(block.begin + row), rows, by.width, scratch),
                      at(to, row, 0), pitch_, 0);
    });
  });
}

void HeadEmitter::sum_over_keys(const Panel& panel, const ir::Range& block, const Expr& to,
                                const Matrix& by, const Expr& scratch, const Expr& finite) const {
  const Matrix transposed{by.from(block.begin).data, block.max_count, by.column_stride,
                          by.row_stride};
  const auto in_tiles = [&] {
    for_tiles(code_, "tile", by.width, {by.width}, schedule_.rows,
              [&](const Expr& tile, std::int64_t rows) {
                const Expr row = tile * schedule_.rows;
                accumulate_tile(code_,
                                product(panel, transposed.from(row), rows, block.count, scratch),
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
        code_.assign(sum, sum + unless_hidden(code_, panel, lane, key, term));
      });
      code_.store(result, sum);
    });
  });
}

Expr HeadEmitter::may_multiply_hidden(const Matrix& matrix, std::int64_t rows) const {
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

std::int64_t HeadEmitter::keys_read() const {
  return std::min(layer_.keys, ir::round_up(layer_.queries, schedule_.rows));
}

void HeadEmitter::clear_hidden(const Panel& panel, const ir::Range& block,
                               const Expr& scratch) const {
  if (!layer_.causal) return;
  const Expr first = code_.let("first", ir::max(panel.first + 1 - block.begin, 0));
  code_.loop("row", first, block.count, 1, [&](const Expr& row) {
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      const Expr place = at(scratch, row, j);
      code_.store(place, unless_hidden(code_, panel, j * code_.lanes(), block.begin + row,
                                       code_.load(place)));
    }
  });
}

}  // namespace aoe::compiler::cpu::attention
