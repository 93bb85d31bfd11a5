// The gradient of attention. It recomputes the softmax weights from the saved logsumexp. Each panel
// computes its own rows of dq. dk and dv are summed over a task's panels, and then over the tasks
// that share a head of k and v, in a fixed order.
#include <vector>

#include "compiler/cpu/attention/head.h"
#include "compiler/cpu/attention/masked_keys.h"
#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

/// A matrix whose rows are padded to whole vectors.
Matrix padded(const ir::Builder& code, const Expr& data, std::int64_t width) {
  return {data, width, ir::round_up(width, code.lanes()), 1};
}

/// One task's partial sums: dk, followed by dv.
struct KeySums {
  KeySums(const ir::Builder& code, const AttentionLayer& layer, const Expr& data)
      : dk(padded(code, data, layer.key_width)),
        dv(padded(code, dk.from(layer.key_count).data, layer.value_width)) {}

  static Expr floats(const ir::Builder& code, const AttentionLayer& layer) {
    const KeySums sums{code, layer, 0};
    return layer.key_count * (sums.dk.row_stride + sums.dv.row_stride);
  }

  void write(ir::Builder& code, const AttentionLayer& layer, const Expr& head) const {
    for (const std::size_t i : {1, 2}) {
      const graph::ValueId result = layer.node.outputs[i];
      if (!is_buffer(layer, result)) continue;
      copy_rows(code, head_of(code, layer, result, head), i == 1 ? dk : dv, layer.key_count);
    }
  }

  Matrix dk;
  Matrix dv;
};

class Backward {
 public:
  Backward(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule,
           const Expr& task)
      : code_(code),
        layer_(layer),
        schedule_(schedule),
        head_(code, layer, schedule, task),
        weights_(head_.allocate("weights", head_.block_keys())),
        dscores_(head_.allocate("dscores", head_.block_keys())),
        dout_(head_.allocate("dout", layer.value_width)),
        out_(head_.allocate("result", layer.value_width)),
        dq_(head_.allocate("dq", layer.key_width)),
        logsumexp_(head_.allocate("norm", layer.seed ? 2 : 1)),
        delta_(head_.allocate("level", 1)),
        q_rows_(panel_rows("q_rows", layer.key_width)),
        dout_rows_(panel_rows("dout_rows", layer.value_width)),
        finite_keys_(head_.may_multiply_hidden(head_.keys(), head_.keys_read())) {}

  void emit(const KeySums& sums) {
    const std::vector<graph::ValueId>& inputs = layer_.node.inputs;
    const std::vector<graph::ValueId>& outputs = layer_.node.outputs;
    head_.for_panels([&](const Panel& panel) {
      read(panel);
      const Expr finite = ir::both(head_.may_multiply_hidden(q_rows_, panel.queries),
                                   head_.may_multiply_hidden(dout_rows_, panel.queries));
      head_.for_blocks(panel, keys_needed(panel), [&](const ir::Range& block) {
        head_.score(panel, block, weights_, {layer_.k, layer_.v});
        head_.multiply_by_keys(panel, block, dscores_, head_.values(), dout_,
                               {layer_.q, inputs[0]});
        code_.outlined("weigh", [&] { compute_weights(panel, block); });
        code_.when(
            finite,
            [&] {
              sum_over_queries(panel, block, sums.dv, weights_, dout_rows_,
                               {inputs[4], outputs[0]});
              sum_over_queries(panel, block, sums.dk, dscores_, q_rows_, {outputs[1], outputs[2]});
            },
            [&] {
              sum_over_visible_queries(panel, block, sums.dv, weights_, dout_rows_);
              sum_over_visible_queries(panel, block, sums.dk, dscores_, q_rows_);
            });
        head_.sum_over_keys(panel, block, dq_, head_.keys(), dscores_, finite_keys_);
      });
      head_.write(panel, outputs[0], dq_);
    });
  }

 private:
  Matrix panel_rows(const std::string& name, std::int64_t width) {
    const std::int64_t floats = head_.pitch() * ir::round_up(width, code_.lanes());
    Matrix rows = padded(code_, code_.local(name, floats), width);
    if (!rows.row_stride.is(width)) emit_fill(code_, rows.data, floats);
    return rows;
  }

  Expr keys_needed(const Panel& panel) {
    if (!may_skip_keys(layer_)) return layer_.key_count;
    Expr keys = unmasked_keys(code_, layer_, head_, panel);
    code_.when(ir::less(keys, layer_.key_count), [&] {
      const Expr exact =
          adds_nothing_from(code_, layer_, head_, panel, keys, logsumexp_, {dout_, out_});
      code_.assign(keys, ir::select(exact, keys, layer_.key_count));
    });
    return keys;
  }

  void read(const Panel& panel) {
    const std::vector<graph::ValueId>& inputs = layer_.node.inputs;
    const Matrix dout = head_.tensor(inputs[0]);
    copy_rows(code_, q_rows_, head_.tensor(layer_.q).from(panel.first), panel.queries);
    copy_rows(code_, dout_rows_, dout.from(panel.first), panel.queries);
    head_.read(panel, dout_, dout);
    head_.read(panel, out_, head_.tensor(inputs[4]));
    head_.read(panel, logsumexp_, head_.tensor(inputs[5]));
    // The softmax's gradient subtracts delta = Σ weight · dweight over all keys. That equals dout ·
    // out, which needs no pass over the keys.
    std::vector<Expr> deltas(panel.vectors);
    for (Expr& delta : deltas) delta = code_.var("sum", code_.splat(0));
    code_.loop("row", layer_.value_width, [&](const Expr& row) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        code_.assign(deltas[j], deltas[j] + load(dout_, row, j) * load(out_, row, j));
      }
    });
    for (std::int64_t j = 0; j < panel.vectors; ++j) code_.store(head_.at(delta_, 0, j), deltas[j]);
  }

  [[nodiscard]] Expr load(const Expr& scratch, const Expr& row, std::int64_t vector) const {
    return code_.load(head_.at(scratch, row, vector));
  }

  /// Turns the scores into softmax weights, and the weights' gradient into the gradient of the
  /// unscaled scores.
  void compute_weights(const Panel& panel, const ir::Range& block) {
    code_.loop("row", block.count, [&](const Expr& row) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        Expr exponent = load(weights_, row, j) - load(logsumexp_, 0, j);
        if (layer_.seed) exponent = exponent - load(logsumexp_, 1, j);
        const Expr weight = code_.let("weight", ir::lanewise(ir::Op::Exp, exponent));
        Expr kept = weight;
        Expr dweight = load(dscores_, row, j);
        if (layer_.seed) {
          const Expr factors =
              code_.let("factors", head_.dropout_factors(panel, block.begin + row, j));
          kept = kept * factors;
          dweight = dweight * factors;
        }
        code_.store(head_.at(weights_, row, j), kept);
        code_.store(head_.at(dscores_, row, j),
                    weight * ((dweight - load(delta_, 0, j)) * head_.scale()));
      }
    });
    head_.clear_hidden(panel, block, weights_);
    head_.clear_hidden(panel, block, dscores_);
  }

  /// to[key] += Σ over queries of scratch[key][query] · by[query]
  void sum_over_queries(const Panel& panel, const ir::Range& block, const Matrix& to,
                        const Expr& scratch, const Matrix& by,
                        const std::vector<graph::ValueId>& ahead) {
    const std::int64_t lanes = code_.lanes();
    // These tiles have the schedule's width in any panel, and so need its height too.
    const Panel tiled{panel.first, panel.queries, panel.vectors, schedule_.rows};
    const auto strip = [&](const Expr& index, std::int64_t vectors) {
      const Expr column = index * (schedule_.vectors * lanes);
      head_.for_key_tiles(tiled, block, ahead,
                          [&](const Expr& row, const HeadEmitter::TileRows& rows) {
                            RegisterTile tile{.depth = {{panel.queries, 1, by.row_stride}},
                                              .unroll = schedule_.unroll};
                            const Expr corner = code_.let("a_tile", head_.at(scratch, row, 0));
                            for (const Expr& i : rows) tile.rows.push_back(head_.at(corner, i, 0));
                            for (std::int64_t j = 0; j < vectors; ++j) {
                              tile.columns.push_back(by.data + column + j * lanes);
                            }
                            head_.accumulate(tile, rows, to.from(block.begin + row).data + column,
                                             to.row_stride->integer, true);
                          });
    };
    const std::int64_t vectors = by.row_stride->integer / lanes;
    code_.outlined(
        "spread", [&] { for_tiles(code_, "strip", vectors, {vectors}, schedule_.vectors, strip); });
  }

  /// A slow `sum_over_queries` that skips the pairs that causal attention hides.
  void sum_over_visible_queries(const Panel& panel, const ir::Range& block, const Matrix& to,
                                const Expr& scratch, const Matrix& by) {
    code_.loop("row", block.count, [&](const Expr& row) {
      const Expr first = code_.let("first", ir::max(block.begin + row - panel.first, 0));
      code_.loop("query", first, panel.queries, 1, [&](const Expr& query) {
        const Expr weight = ir::element(head_.at(scratch, row, 0), query);
        code_.loop("column", 0, by.row_stride, code_.lanes(), [&](const Expr& column) {
          const Expr sum = to.from(block.begin + row).data + column;
          code_.store(sum, code_.load(sum) + code_.load(by.from(query).data + column) * weight);
        });
      });
    });
  }

  ir::Builder& code_;
  const AttentionLayer& layer_;
  const AttentionSchedule& schedule_;
  HeadEmitter head_;
  Expr weights_;
  Expr dscores_;
  Expr dout_;
  Expr out_;
  Expr dq_;
  Expr logsumexp_;
  Expr delta_;
  Matrix q_rows_;
  Matrix dout_rows_;
  Expr finite_keys_;
};

}  // namespace

void emit_backward(ir::Builder& code, const AttentionLayer& layer,
                   const AttentionSchedule& schedule) {
  const Expr floats = code.derived("sum_floats", KeySums::floats(code, layer));
  const Expr parts = part_count(code, layer, schedule);
  const Expr tasks = layer.head_count * parts;
  // A task that has a head of k and v to itself writes dk and dv. Otherwise a second stage does.
  const Expr alone = layer.group > 1 ? Expr{0} : code.derived("alone", ir::equal(parts, 1));
  const Expr partial =
      alone.is(1) ? Expr{} : code.shared("partial", ir::select(alone, 0, tasks * floats));
  code.stage("attend", tasks, [&](const Expr& task) {
    const Expr own = alone.is(0) ? Expr{} : code.local("sums", floats);
    const Expr data = code.let("sums", ir::select(alone, own, partial + task * floats));
    emit_fill(code, data, floats);
    const KeySums sums{code, layer, data};
    Backward{code, layer, schedule, task}.emit(sums);
    code.when(alone, [&] { sums.write(code, layer, task); });
  });
  if (alone.is(1)) return;
  const Expr sharers = parts * layer.group;
  code.stage("add_parts", ir::select(alone, 0, layer.head_count / layer.group),
             [&](const Expr& head) {
               const Expr data = code.let("sums", partial + head * (sharers * floats));
               code.loop("part", 1, sharers, 1, [&](const Expr& part) {
                 code.loop("i", 0, floats, code.lanes(), [&](const Expr& i) {
                   code.store(data + i, code.load(data + i) + code.load(data + part * floats + i));
                 });
               });
               KeySums{code, layer, data}.write(code, layer, head * layer.group);
             });
}

}  // namespace aoe::compiler::cpu::attention
