#include "compiler/cpu/copy_stages.h"

#include <algorithm>
#include <numeric>

#include "compiler/cpu/constants.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu {
namespace {

using graph::Dims;
using graph::TensorType;
using ir::Expr;

/// The floats that a task copies: enough to justify a task, and few enough to fit in L1 and L2.
constexpr std::int64_t kTaskFloats = 8192;

/// A task covers one index of each axis before `cut`, `size` indices of that axis, and all of each
/// later axis.
struct Boxes {
  std::size_t cut;
  std::int64_t size;
};

Boxes choose_boxes(const TensorType& to, const TensorType& from,
                   const std::vector<std::size_t>& order, const ir::Builder& code) {
  const std::int64_t floats = task_floats(code, to.elements(), kTaskFloats);
  // A transposition needs whole vectors along the source's contiguous axis.
  const auto contiguous = static_cast<std::size_t>(
      std::ranges::find_if(order, [&](std::size_t axis) { return from.strides[axis] == 1; }) -
      order.begin());
  std::size_t cut = order.size() - 1;
  std::int64_t inner = 1;
  while (cut > 0 && (cut > contiguous || inner * to.shape[order[cut]] <= floats)) {
    inner *= to.shape[order[cut--]];
  }
  const std::int64_t size = std::max<std::int64_t>(floats / inner, 1);
  return {cut, cut == contiguous ? ir::round_up(size, code.lanes()) : size};
}

}  // namespace

std::vector<std::size_t> axis_order(const TensorType& type) {
  std::vector<std::size_t> order(type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t axis) {
    return std::pair{type.shape[axis] == 1, type.strides[axis]};
  });
  return order;
}

TensorType dense_type(Dims shape, const std::vector<std::size_t>& order) {
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = shape[*axis] == 1 ? 0 : stride;
    stride *= shape[*axis];
  }
  return {graph::DType::Float32, std::move(shape), std::move(strides)};
}

TensorType with_innermost(const TensorType& type, std::size_t axis) {
  std::vector<std::size_t> order = axis_order(type);
  std::erase(order, axis);
  order.push_back(axis);
  return dense_type(type.shape, order);
}

std::int64_t task_floats(const ir::Builder& code, std::int64_t all, std::int64_t usual) {
  // Less than this takes about as long as claiming a task from another core.
  constexpr std::int64_t kLeastFloats = 2048;
  if (all <= usual) return usual;
  return std::clamp(ir::ceil_div(all, code.threads()), kLeastFloats, usual);
}

void relayout_stage(ir::Builder& code, const std::string& name, const Tensor& to,
                    const Tensor& from, const Dims& origin, bool preparing) {
  const std::vector<std::size_t> order = axis_order(to.type);
  const Boxes boxes = choose_boxes(to.type, from.type, order, code);
  Dims grid;
  for (std::size_t i = 0; i <= boxes.cut; ++i) grid.push_back(to.type.shape[order[i]]);
  grid.back() = ir::ceil_div(grid.back(), boxes.size);

  const auto move_box = [&](const Expr& task) {
    const std::vector<Expr> box = code.unflatten(task, grid, "box");
    Expr box_start = to.pointer;
    Expr box_floats = 1;
    Expr target = to.pointer;
    Expr source = from.pointer;
    Expr occupied = 1;
    std::vector<CopyAxis> axes;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const std::size_t axis = order[i];
      const std::int64_t extent = to.type.shape[axis];
      ir::Range range{0, extent};
      if (i <= boxes.cut)
        range = code.block("part", box[i], i < boxes.cut ? 1 : boxes.size, extent);
      box_start = box_start + range.begin * to.type.strides[axis];
      box_floats = box_floats * range.count;
      if (extent != from.type.shape[axis]) {
        const Expr end = ir::min(range.begin + range.count, origin[axis] + from.type.shape[axis]);
        range.begin = code.let("first", ir::max(range.begin, origin[axis]));
        range.count = code.let("count", end - range.begin);
        occupied = ir::both(occupied, ir::less(0, range.count));
      }
      target = target + range.begin * to.type.strides[axis];
      source = source + (range.begin - origin[axis]) * from.type.strides[axis];
      axes.push_back({range.count, from.type.strides[axis], to.type.strides[axis]});
    }
    if (to.type.shape != from.type.shape) emit_fill(code, box_start, box_floats);
    code.when(occupied, [&] { emit_copy(code, target, source, axes, from.lane_terms); });
  };
  code.stage(name, product_of(grid), move_box, preparing);
}

void combine_stages(ir::Builder& code, const Tensor& to, const Tensor& first, std::int64_t parts) {
  const std::int64_t floats = first.type.elements();
  const bool finishes = parts > 1 && to.type.strides == first.type.strides;
  if (parts > 1) {
    // Tasks do not share cache lines.
    const std::int64_t size = ir::round_up(
        ir::ceil_div(task_floats(code, floats * parts, 2 * kTaskFloats), parts), kLineFloats);
    code.stage("combine", ir::ceil_div(floats, size), [&](const Expr& task) {
      const ir::Range range = code.block("part", task, size, floats);
      code.vector_loop("i", range.count, [&](const Expr& i, const Expr& active) {
        const Expr at = code.let("at", range.begin + i);
        const Expr sum = code.var("sum", code.load(first.pointer + at, active));
        code.loop("part", 1, parts, 1, [&](const Expr& part) {
          code.assign(sum, sum + code.load(first.pointer + part * floats + at, active));
        });
        code.store((finishes ? to : first).pointer + at, sum, active);
      });
    });
  }
  if (!finishes) relayout_stage(code, "write_result", to, first, Dims(to.type.rank()));
}

}  // namespace aoe::compiler::cpu
