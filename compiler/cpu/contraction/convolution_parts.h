// Splits a convolution into parts that multiply no zeros: none from the padding, and none from the
// taps that a strided input gradient skips.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/analysis/index_map.h"

namespace aoe::compiler::cpu::contraction {

/// `d` counts the spatial axes, outermost first.
class ConvolutionParts {
 public:
  /// With `trim`, the terms that read padding are left out along each axis where they are many.
  ConvolutionParts(const graph::Subgraph& subgraph, bool trim);

  [[nodiscard]] bool trimmed() const { return trimmed_ != decltype(trimmed_){}; }
  /// The parts, which together cover the result once.
  [[nodiscard]] std::vector<analysis::IndexMap> maps() const;
  /// The lowest and the highest index at which the parts read their image, padding included.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> read_range(std::size_t d) const;

 private:
  [[nodiscard]] std::vector<analysis::TermRange> without_padding(std::size_t d) const;
  [[nodiscard]] std::vector<analysis::TermRange> term_ranges(std::size_t d) const;
  [[nodiscard]] std::vector<analysis::PixelClass> pixel_classes(std::size_t d) const;

  analysis::Convolution conv_;
  std::array<bool, 3> trimmed_{};
  std::array<bool, 3> open_{};  ///< Whether the result's extent is known only at run time.
};

}  // namespace aoe::compiler::cpu::contraction
