#include "compiler/cpu/contraction/convolution.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/builder.h"

namespace aoe::kernels {

Convolution::Convolution(const graph::Subgraph& subgraph, bool trim) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  op = node.op;
  x = subgraph.type(node.inputs[0]).shape;
  w = subgraph.type(node.inputs[1]).shape;
  y = subgraph.type(node.outputs[0]).shape;
  stride = node.ints("stride");
  dilation = node.ints("dilation");
  pad = node.ints("pad");
  groups = node.ints("groups")[0];
  if (op != graph::Opcode::Conv) std::swap(x, y);
  if (op == graph::Opcode::ConvWeightGrad) std::swap(x, w);
  if (!trim || (op == graph::Opcode::ConvInputGrad && stride != graph::Dims{1, 1})) return;

  // Each pair of stretches has code of its own.
  constexpr std::size_t kMostParts = 25;
  std::size_t parts = 1;
  for (std::size_t d = 2; d < 4; ++d) {
    const std::vector<Stretch> cut = without_padding(d);
    std::int64_t terms = 0;
    for (const Stretch& stretch : cut) terms += stretch.count * stretch.terms;
    const Stretch all = whole(d);
    if (5 * terms > 4 * all.count * all.terms || parts * cut.size() > kMostParts) continue;
    parts *= cut.size();
    trimmed_.at(d - 2) = true;
  }
}

Stretch Convolution::whole(std::size_t d) const {
  if (op == graph::Opcode::ConvWeightGrad) return {.count = w[d], .terms = y[d]};
  return {.count = op == graph::Opcode::Conv ? y[d] : x[d], .terms = w[d]};
}

std::vector<Stretch> Convolution::without_padding(std::size_t d) const {
  // Term t of index i reads position `origin + i * across + t * along` of `size`.
  std::int64_t origin = -pad[d - 2];
  std::int64_t across = stride[d - 2];
  std::int64_t along = dilation[d - 2];
  std::int64_t size = x[d];
  if (op == graph::Opcode::ConvWeightGrad) std::swap(across, along);
  if (op == graph::Opcode::ConvInputGrad) {
    // Counted from the far end, as later taps read earlier pixels.
    size = y[d];
    origin += size - 1;
    across = -1;
  }
  const Stretch all = whole(d);
  const auto terms_before = [&](std::int64_t distance) {
    return std::min(ir::ceil_div(std::max<std::int64_t>(distance, 0), along), all.terms);
  };
  std::vector<Stretch> cut;
  for (std::int64_t i = 0; i < all.count; ++i) {
    const std::int64_t start = origin + i * across;
    const std::int64_t terms = terms_before(size - start) - terms_before(-start);
    const std::int64_t term = terms > 0 ? terms_before(-start) : 0;
    if (!cut.empty() && cut.back().term == term && cut.back().terms == terms) {
      ++cut.back().count;
    } else {
      cut.push_back({i, 1, term, terms});
    }
  }
  return cut;
}

std::vector<Stretch> Convolution::stretches(std::size_t d) const {
  return trimmed_.at(d - 2) ? without_padding(d) : std::vector{whole(d)};
}

std::vector<PixelClass> Convolution::pixel_classes(std::size_t d) const {
  const std::int64_t step = stride[d - 2];
  const std::int64_t gap = dilation[d - 2];
  const std::int64_t common = std::gcd(step, gap);
  std::vector<PixelClass> classes;
  if (trimmed_.at(d - 2)) {
    for (const auto& [first, count, tap, taps] : without_padding(d)) {
      classes.push_back({.first = first,
                         .pixels = count,
                         .tap = tap,
                         .taps = taps,
                         .source = taps > 0 ? first + pad[d - 2] - tap * gap : 0,
                         .source_step = gap});
    }
    return classes;
  }
  for (std::int64_t first = 0; first < std::min(step, x[d]); ++first) {
    PixelClass next{.first = first,
                    .pixels = ir::ceil_div(x[d] - first, step),
                    .tap_step = step / common,
                    .source_step = gap / common};
    for (std::int64_t tap = w[d]; tap-- > 0;) {
      const std::int64_t span = first + pad[d - 2] - tap * gap;
      if (span % step != 0) continue;
      next.tap = tap;
      next.source = span / step;
      ++next.taps;
    }
    PixelClass* last = classes.empty() ? nullptr : &classes.back();
    if (last != nullptr && last->pixels == next.pixels && last->taps == next.taps &&
        last->source == next.source && (next.taps == 0 || next.tap == last->tap + last->phases)) {
      ++last->phases;
    } else {
      classes.push_back(next);
    }
  }
  return classes;
}

std::pair<std::int64_t, std::int64_t> Convolution::reach(std::size_t d) const {
  std::pair<std::int64_t, std::int64_t> ends{0, 0};
  if (trimmed_.at(d - 2)) return ends;
  if (op != graph::Opcode::ConvInputGrad) {
    return {-pad[d - 2], (y[d] - 1) * stride[d - 2] + (w[d] - 1) * dilation[d - 2] - pad[d - 2]};
  }
  for (const PixelClass& pixels : pixel_classes(d)) {
    if (pixels.taps == 0) continue;
    ends.first = std::min(ends.first, pixels.source - (pixels.taps - 1) * pixels.source_step);
    ends.second = std::max(ends.second, pixels.source + pixels.pixels - 1);
  }
  return ends;
}

}  // namespace aoe::kernels
