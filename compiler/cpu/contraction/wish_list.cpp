#include "compiler/cpu/contraction/wish_list.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace aoe::kernels {
namespace {

using ir::Expr;

/// The position in the list is in fixed point.
constexpr std::int64_t kFractionBits = 16;

void nest(ir::Builder& code, const Expr& corner, std::span<const BoxAxis> axes,
          const ir::Builder::IndexedBody& body) {
  if (axes.empty()) {
    body(corner);
    return;
  }
  code.loop("i", axes.back().count, [&](const Expr& i) {
    nest(code, corner + i * axes.back().stride, axes.first(axes.size() - 1), body);
  });
}

}  // namespace

WishList::WishList(ir::Builder& code, std::int64_t most_bytes)
    : code_(&code), most_lines_(most_bytes / 4 / kLineFloats) {
  if (most_lines_ == 0) return;
  list_ = code.let(
      "wishes", ir::cast(ir::Type::Int64Pointer, code.local("wish_list", 2 * (most_lines_ + 1))));
  length_ = code.var("wished", 0);
}

void WishList::add(const Expr& corner, std::vector<BoxAxis> axes, std::int64_t times) {
  const std::int64_t line = kLineFloats * (ir::is_half(corner.type()) ? 2 : 1);
  Expr first = corner;
  for (BoxAxis& axis : axes) {
    if (axis.stride >= 0) continue;
    first = first + (axis.count - 1) * axis.stride;
    axis.stride = -axis.stride;
  }
  // The axes that leave no whole line out make one run.
  std::erase_if(axes, [](const BoxAxis& axis) { return axis.most == 1; });
  std::ranges::sort(axes, {}, &BoxAxis::stride);
  BoxAxis run{1, 1};
  while (!axes.empty() && axes.front().stride < run.most + line) {
    run.count = run.count + (axes.front().count - 1) * axes.front().stride;
    run.most += (axes.front().most - 1) * axes.front().stride;
    axes.erase(axes.begin());
  }
  // A run of whole lines is taken to begin at one. Any other probably straddles one more.
  const std::int64_t slack = run.most % line == 0 ? 0 : line / 2;
  std::int64_t lines = times * ir::ceil_div(run.most + slack, line);
  for (const BoxAxis& axis : axes) lines *= axis.most;
  if (lines_ + lines > most_lines_) return;
  lines_ += lines;

  const Expr end = code_->let("run", run.count + slack);
  nest(*code_, code_->let("wanted", first), axes, [&](const Expr& start) {
    code_->loop("j", 0, end, line, [&](const Expr& j) {
      code_->assign(ir::element(list_, length_), ir::cast(ir::Type::Index, start + j));
      code_->assign(length_, length_ + 1);
    });
  });
}

void WishList::close(const Expr& steps, std::int64_t most_steps) {
  if (lines_ == 0) return;
  lines_per_step_ = static_cast<double>(lines_) / static_cast<double>(most_steps);
  // An empty list still has its first entry read.
  code_->assign(ir::element(list_, length_), ir::cast(ir::Type::Index, list_));
  pace_ = code_->let("pace", length_ * (std::int64_t{1} << kFractionBits) / steps);
  position_ = code_->var("wish", 0);
}

void WishList::advance(std::int64_t steps) const {
  if (lines_ == 0) return;
  // More than a line a step is more than memory delivers; the hardware fetches some neighbours.
  const auto wanted =
      static_cast<std::int64_t>(std::ceil(lines_per_step_ * static_cast<double>(steps)));
  const std::int64_t fetches = std::min(wanted, steps);
  for (std::int64_t i = 0; i < fetches; ++i) {
    const Expr entry = ir::call(ir::Op::ShiftRight, ir::Type::Index, {position_, kFractionBits});
    code_->prefetch(ir::cast(ir::Type::FloatPointer, ir::element(list_, entry)));
    code_->assign(position_, position_ + pace_ * steps / fetches);
  }
}

}  // namespace aoe::kernels
