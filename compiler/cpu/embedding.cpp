// Embedding look-up and its gradient. A task owns a rectangle of the result. For the gradient it
// reads all the ids and adds the rows that fall in its rectangle, so no two tasks write the same
// element, and the order of each sum is fixed.
#include <algorithm>
#include <stdexcept>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu {
namespace {

using ir::ceil_div;
using ir::Expr;
using search::Tiling;

/// With less work than this, waking the other threads takes longer than the work.
constexpr std::int64_t kSerialFloats = 8192;

class EmbeddingFamily final : public CpuFamily {
 public:
  EmbeddingFamily(const graph::Subgraph& subgraph, const Target& target)
      : subgraph_(subgraph),
        node_(subgraph.nodes.front()),
        source_(subgraph.type(node_.inputs[0])),
        ids_(subgraph.type(node_.inputs[1])),
        result_(subgraph.type(node_.outputs[0])),
        count_(ir::open_size(subgraph.open.slot(graph::OpenSizes::kExtent, 0), ids_.shape[0])),
        threads_(target.threads) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kMaxTasksPerThread = 32;
    return {{"row_parts",
             geometric_values(1, std::min(result_.shape[0], kMaxTasksPerThread * threads_))},
            {"column_parts", geometric_values(1, std::min(lines(), threads_))}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    if (std::max(ids_.shape[0], result_.shape[0]) * result_.shape[1] < kSerialFloats) {
      return {{1, 1}, {threads_, 1}};
    }
    // With a small table the ids may all be equal, and then only a split by columns balances the
    // tasks.
    if (gradient() && ids_.shape[0] > result_.shape[0]) return {{1, threads_}, {threads_, 1}};
    return {{threads_, 1}, {4 * threads_, 1}, {1, threads_}};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    // In a gradient, only the number of ids can be open.
    const Expr height = gradient() ? result_.shape[0] : count_;
    const Expr width = axis_extent(subgraph_, node_.outputs[0], 1);
    const Expr tasks =
        task_count(code, height * width,
                   {tiling[0] * tiling[1], result_.elements(), kSerialFloats / 2, threads_});
    // Tasks that find no rows to divide take columns.
    const Split row_parts(code, height, ir::max(tasks / tiling[1], 1));
    const bool fixed_columns =
        tasks.constant() || (tiling[1] == 1 && ir::less(width, kSerialFloats).is(1));
    const Split column_parts(code, width, fixed_columns ? tiling[1] : tasks / row_parts.count(),
                             kLineFloats);
    const std::vector grid{row_parts.count(), column_parts.count()};
    code.stage(node_.name(), grid[0] * grid[1], [&](const Expr& task) {
      const std::vector<Expr> place = open_unflatten(code, task, grid);
      const ir::Range rows = row_parts.part(code, "row", place[0]);
      const ir::Range columns = column_parts.part(code, "column", place[1]);
      if (gradient()) {
        accumulate(code, rows, columns);
      } else {
        look_up(code, rows, columns);
      }
    });
  }

 private:
  [[nodiscard]] bool gradient() const { return node_.op == graph::Opcode::EmbeddingGrad; }
  [[nodiscard]] std::int64_t lines() const { return ceil_div(result_.shape[1], kLineFloats); }

  [[nodiscard]] Expr stride(graph::ValueId buffer, std::size_t axis) const {
    return axis_stride(subgraph_, buffer, axis);
  }

  Expr id(ir::Builder& code, const Expr& i) const {
    return code.let("id",
                    ir::element(code.argument(node_.inputs[1]), i * stride(node_.inputs[1], 0)));
  }

  Expr source_at(const ir::Builder& code, const Expr& row, const Expr& column) const {
    const graph::ValueId source = node_.inputs[0];
    return code.argument(source) + row * stride(source, 0) + column * stride(source, 1);
  }

  Expr result_at(const ir::Builder& code, const Expr& row, const Expr& column) const {
    const graph::ValueId result = node_.outputs[0];
    return code.argument(result) + row * stride(result, 0) + column * stride(result, 1);
  }

  void look_up(ir::Builder& code, const ir::Range& rows, const ir::Range& columns) const {
    code.loop("i", rows.begin, rows.begin + rows.count, 1, [&](const Expr& i) {
      const Expr row = id(code, i);
      const auto copy = [&] {
        emit_copy(code, result_at(code, i, columns.begin), source_at(code, row, columns.begin),
                  {{columns.count, stride(node_.inputs[0], 1), stride(node_.outputs[0], 1)}});
      };
      code.when(ir::inside(row, axis_extent(subgraph_, node_.inputs[0], 0)), copy,
                [&] { code.fault(); });
    });
  }

  /// A 16-bit result is summed in float32 scratch, as many rows at a time as fit in the cache.
  void accumulate(ir::Builder& code, const ir::Range& rows, const ir::Range& columns) const {
    if (result_.dtype == graph::DType::Float32) {
      accumulate(code, rows, columns, result_at(code, rows.begin, columns.begin), result_.strides);
      return;
    }
    constexpr std::int64_t kSumFloats = 65536;
    const std::int64_t height = std::min(ceil_div(kSumFloats, columns.max_count), rows.max_count);
    const Expr sums = code.local("sums", height * columns.max_count);
    const Expr end = code.let("end", rows.begin + rows.count);
    code.loop("top", rows.begin, end, height, [&](const Expr& top) {
      const Expr count = code.let("rows", ir::min(end - top, height));
      accumulate(code, {top, count, height}, columns, sums, {columns.max_count, 1});
      emit_copy(
          code, result_at(code, top, columns.begin), sums,
          {{count, columns.max_count, result_.strides[0]}, {columns.count, 1, result_.strides[1]}});
    });
  }

  void accumulate(ir::Builder& code, const ir::Range& rows, const ir::Range& columns,
                  const Expr& corner, const graph::Dims& strides) const {
    const std::int64_t step = strides[1];
    const auto sum_at = [&](const Expr& row, const Expr& j) {
      return corner + (row - rows.begin) * strides[0] + j * step;
    };
    code.loop("row", rows.begin, rows.begin + rows.count, 1, [&](const Expr& row) {
      code.vector_loop("j", columns.count, [&](const Expr& j, const Expr& active) {
        code.store(sum_at(row, j), ir::real(0), active, step);
      });
    });
    code.loop("i", count_, [&](const Expr& i) {
      const Expr row = id(code, i);
      const auto add = [&] {
        code.vector_loop("j", columns.count, [&](const Expr& j, const Expr& active) {
          const Expr to = sum_at(row, j);
          const Expr from = source_at(code, i, columns.begin + j);
          code.store(to, code.load(to, active, step) + code.load(from, active, source_.strides[1]),
                     active, step);
        });
      };
      const auto add_if_ours = [&] {
        const Expr counted = ir::equal(ir::equal(row, node_.ints("skip")[0]), 0);
        code.when(ir::both(ir::inside(row - rows.begin, rows.count), counted), add);
      };
      code.when(ir::inside(row, result_.shape[0]), add_if_ours, [&] { code.fault(); });
    });
  }

  graph::Subgraph subgraph_;
  graph::Node node_;
  graph::TensorType source_;
  graph::TensorType ids_;
  graph::TensorType result_;
  Expr count_;  ///< The number of ids.
  std::int64_t threads_;
};

}  // namespace

FamilyPointer make_embedding(const graph::Subgraph& subgraph, const Target& target) {
  if (subgraph.nodes.size() != 1) {
    throw std::invalid_argument("an embedding is not fused with other operators");
  }
  return std::make_unique<EmbeddingFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
