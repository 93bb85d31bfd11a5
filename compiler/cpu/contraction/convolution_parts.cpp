#include "compiler/cpu/contraction/convolution_parts.h"

#include <algorithm>
#include <numeric>

namespace aoe::compiler::cpu::contraction {

using analysis::PixelClass;
using analysis::TermRange;
using analysis::WindowAxis;

namespace {

/// The map of each way to choose one of `pieces_of(d)` for every axis. The last varies fastest.
template <typename Piece, typename PiecesOf>
std::vector<analysis::IndexMap> all_combinations(const analysis::Convolution& conv,
                                                 const PiecesOf& pieces_of) {
  std::vector<std::vector<Piece>> chosen(1);
  for (std::size_t d = 0; d < conv.axes.size(); ++d) {
    const std::vector<Piece> pieces = pieces_of(d);
    for (const std::vector<Piece>& before : std::exchange(chosen, {})) {
      for (const Piece& piece : pieces) chosen.emplace_back(before).push_back(piece);
    }
  }
  std::vector<analysis::IndexMap> maps;
  maps.reserve(chosen.size());
  for (const std::vector<Piece>& part : chosen) maps.push_back(conv.map(part));
  return maps;
}

}  // namespace

ConvolutionParts::ConvolutionParts(const graph::Subgraph& subgraph, bool trim) : conv_(subgraph) {
  for (std::size_t d = 0; d < conv_.axes.size(); ++d)
    open_.at(d) = subgraph.open.slot(graph::OpenSizes::kExtent, 2 + d) != graph::OpenSizes::kFixed;
  const bool strided = std::ranges::max(conv_.axes, {}, &WindowAxis::stride).stride > 1;
  if (!trim || (conv_.op == graph::Opcode::ConvInputGrad && strided)) return;
  // Each part has its own code, so trim an axis only if that saves a fifth of the terms.
  constexpr std::size_t kMaxParts = 25;
  std::size_t parts = 1;
  for (std::size_t d = 0; d < conv_.axes.size(); ++d) {
    const std::vector<TermRange> ranges = without_padding(d);
    std::int64_t terms = 0;
    for (const TermRange& range : ranges) terms += range.count * range.terms;
    const TermRange all = conv_.full_range(d);
    if (5 * terms > 4 * all.count * all.terms || parts * ranges.size() > kMaxParts) continue;
    parts *= ranges.size();
    trimmed_.at(d) = true;
  }
}

std::vector<TermRange> ConvolutionParts::without_padding(std::size_t d) const {
  // Term t of result i reads position `origin + i * result_step + t * term_step` of `size`.
  const WindowAxis& axis = conv_.axes.at(d);
  std::int64_t origin = -axis.pad;
  std::int64_t result_step = axis.stride;
  std::int64_t term_step = axis.dilation;
  std::int64_t size = axis.pixels;
  if (conv_.op == graph::Opcode::ConvWeightGrad) std::swap(result_step, term_step);
  if (conv_.op == graph::Opcode::ConvInputGrad) {
    // Count positions from the far end, because later taps read earlier pixels.
    size = axis.windows;
    origin += size - 1;
    result_step = -1;
  }
  const TermRange all = conv_.full_range(d);
  const auto terms_before = [&](std::int64_t distance) {
    return std::min(ir::ceil_div(std::max<std::int64_t>(distance, 0), term_step), all.terms);
  };
  std::vector<TermRange> ranges;
  for (std::int64_t i = 0; i < all.count; ++i) {
    const std::int64_t start = origin + i * result_step;
    const std::int64_t terms = terms_before(size - start) - terms_before(-start);
    const std::int64_t term = terms > 0 ? terms_before(-start) : 0;
    if (!ranges.empty() && ranges.back().term == term && ranges.back().terms == terms) {
      ++ranges.back().count;
    } else {
      ranges.push_back({i, 1, term, terms});
    }
  }
  return ranges;
}

std::vector<TermRange> ConvolutionParts::term_ranges(std::size_t d) const {
  return trimmed_.at(d) ? without_padding(d) : std::vector{conv_.full_range(d)};
}

std::vector<PixelClass> ConvolutionParts::pixel_classes(std::size_t d) const {
  const WindowAxis& axis = conv_.axes.at(d);
  std::vector<PixelClass> classes;
  if (trimmed_.at(d)) {
    for (const auto& [first, count, tap, taps] : without_padding(d)) {
      classes.push_back({.first = first,
                         .pixels = count,
                         .tap = tap,
                         .taps = taps,
                         .source = taps > 0 ? first + axis.pad - tap * axis.dilation : 0,
                         .source_step = axis.dilation});
    }
    return classes;
  }
  const std::int64_t common = std::gcd(axis.stride, axis.dilation);
  // An open image may have pixels of every class, and their numbers are found at run time.
  const std::int64_t pixels = open_.at(d) ? ir::round_up(axis.pixels, axis.stride) : axis.pixels;
  for (std::int64_t first = 0; first < std::min(axis.stride, pixels); ++first) {
    PixelClass next{.first = first,
                    .pixels = ir::ceil_div(pixels - first, axis.stride),
                    .tap_step = axis.stride / common,
                    .source_step = axis.dilation / common};
    for (std::int64_t tap = axis.taps; tap-- > 0;) {
      const std::int64_t span = first + axis.pad - tap * axis.dilation;
      if (span % axis.stride != 0) continue;
      next.tap = tap;
      next.source = span / axis.stride;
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

std::vector<analysis::IndexMap> ConvolutionParts::maps() const {
  if (conv_.op == graph::Opcode::ConvInputGrad)
    return all_combinations<PixelClass>(conv_, [&](std::size_t d) { return pixel_classes(d); });
  return all_combinations<TermRange>(conv_, [&](std::size_t d) { return term_ranges(d); });
}

std::pair<std::int64_t, std::int64_t> ConvolutionParts::read_range(std::size_t d) const {
  std::pair<std::int64_t, std::int64_t> ends{0, 0};
  if (trimmed_.at(d)) return ends;
  const WindowAxis& axis = conv_.axes.at(d);
  if (conv_.op != graph::Opcode::ConvInputGrad) return {-axis.pad, axis.last_pixel()};
  for (const PixelClass& pixels : pixel_classes(d)) {
    if (pixels.taps == 0) continue;
    ends.first = std::min(ends.first, pixels.source - (pixels.taps - 1) * pixels.source_step);
    ends.second = std::max(ends.second, pixels.source + pixels.pixels - 1);
  }
  return ends;
}

}  // namespace aoe::compiler::cpu::contraction
