#include "compiler/gpu/contraction/loader.h"

#include <algorithm>
#include <utility>

namespace aoe::compiler::gpu {

Loader::Loader(DeviceBuilder& code, const Gemm& gemm, const GemmSchedule& schedule,
               std::size_t side, Array source, const Expr& batch, Expr first, Expr thread)
    : code_(code),
      gemm_(gemm),
      schedule_(schedule),
      operand_(gemm.operands.at(side)),
      staging_(schedule.staging.at(side)),
      extent_(gemm.sides.at(side)),
      tile_(schedule.sides.at(side).tile()),
      source_(std::move(source)),
      first_(std::move(first)),
      thread_(std::move(thread)),
      tiles_(code.block_array(side == 0 ? "a_tiles" : "b_tiles", staging_.dtype,
                              schedule.stages * staging_.elements)),
      origin_(operand_.offsets.begin(), operand_.offsets.end()) {
  advance(code, origin_, operand_.batch, batch);
  if (staging_.async) return;
  held_ = code.registers(side == 0 ? "a_next" : "b_next", operand_.dtype,
                         staging_.vectors * staging_.width);
}

void Loader::each_vector(const Visit& visit) const {
  const std::int64_t threads = schedule_.threads();
  const std::int64_t lines = staging_.along_depth ? tile_ : schedule_.depth;
  const std::int64_t in_line = tile_ * schedule_.depth / lines / staging_.width;
  // Adjacent threads load the same line, so that a thread's vectors are at constant offsets from
  // each other.
  const std::int64_t threads_per_line = std::min(in_line, threads);
  const std::int64_t rounds = in_line / threads_per_line;
  code_.when(lines * in_line < threads ? ir::less(thread_, lines * in_line) : 1, [&] {
    code_.unrolled("vector", staging_.vectors, [&](const Expr& i) {
      const Expr line =
          code_.let("line", thread_ / threads_per_line + i / rounds * (threads / threads_per_line));
      const Expr along = code_.let(
          "along", (thread_ % threads_per_line + i % rounds * threads_per_line) * staging_.width);
      visit(i, staging_.along_depth ? line : along, staging_.along_depth ? along : line);
    });
  });
}

Array Loader::place(const Expr& stage, const Expr& across, const Expr& deep) const {
  return tile(stage) +
         (staging_.depth_lines() ? across * staging_.pitch + deep : deep * staging_.pitch + across);
}

void Loader::begin(const Expr& depth, const Expr& stage) const {
  // If a step never wraps around the innermost axis, the divisions are the same for all threads,
  // and are done once.
  const GemmAxis& innermost = operand_.inner.back();
  const bool shared = operand_.inner.size() == 1 || innermost.extent % schedule_.depth == 0;
  std::vector<Expr> base = origin_;
  if (shared) advance(code_, base, operand_.inner, depth);
  each_vector([&](const Expr& i, const Expr& across, const Expr& deep) {
    std::vector<Expr> slots = base;
    // Past the edge, read the last row or column again. Those results are never stored.
    const std::int64_t last = extent_ - (staging_.along_depth ? 1 : staging_.width);
    advance(code_, slots, operand_.across,
            extent_ % tile_ == 0 ? first_ + across : ir::min(first_ + across, last));
    advance(code_, slots, shared ? Axes{innermost} : operand_.inner, shared ? deep : depth + deep);
    const Expr in_depth =
        gemm_.depth % schedule_.depth == 0 ? 1 : ir::less(depth + deep, gemm_.depth);
    const Expr valid = code_.let("valid", ir::both(in_depth, operand_.within(slots)));
    if (staging_.async) {
      code_.move_async(place(stage, across, deep), source_, slots[operand_.slot], staging_.width,
                       valid);
    } else {
      code_.move(held_ + i * staging_.width, source_ + slots[operand_.slot], staging_.width, valid);
    }
  });
}

void Loader::finish(const Expr& stage) const {
  if (staging_.async) return;
  each_vector([&](const Expr& i, const Expr& across, const Expr& deep) {
    const Array from = held_ + i * staging_.width;
    if (!staging_.transposed && staging_.dtype == operand_.dtype) {
      code_.move(place(stage, across, deep), from, staging_.width);
      return;
    }
    code_.unrolled("v", staging_.width, [&](const Expr& v) {
      code_.write(
          staging_.along_depth ? place(stage, across, deep + v) : place(stage, across + v, deep),
          DeviceBuilder::read(from + v));
    });
  });
}

Expr Loader::live_depth() const {
  Expr live = gemm_.depth;
  for (const Bound& bound : operand_.bounds) {
    const auto still = [&](const GemmAxis& axis) { return axis.strides[bound.slot] == 0; };
    const GemmAxis& outermost = operand_.inner.front();
    const std::int64_t stride = outermost.strides[bound.slot];
    if (stride < 0 || !std::ranges::all_of(operand_.across, still) ||
        !std::all_of(operand_.inner.begin() + 1, operand_.inner.end(), still)) {
      continue;
    }
    const Expr room = ir::max(Expr{bound.limit} - origin_[bound.slot], 0);
    live = ir::min(live, stride == 0
                             ? ir::min(room, 1) * gemm_.depth
                             : (room + stride - 1) / stride * (gemm_.depth / outermost.extent));
  }
  return live;
}

}  // namespace aoe::compiler::gpu
