// What a family of kernels for a GPU implements, and the families.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compiler/family.h"
#include "compiler/gpu/code.h"

namespace aoe::kernels::gpu {

class Generator : public Schedules {
 public:
  /// Adds its stages. The arguments may be the kernel's own, or scratch of a larger family's.
  virtual void emit(Code& code, const Arguments& arguments, const search::Tiling& tiling) const = 0;
  /// See `Source::tolerance`.
  [[nodiscard]] virtual double tolerance(const search::Tiling& /*tiling*/) const { return 0; }
};

using GeneratorPointer = std::shared_ptr<const Generator>;

/// The family that takes the subgraph. Throws `std::invalid_argument`, with the reason, if none
/// does.
GeneratorPointer make_generator(const graph::Subgraph& subgraph, const Target& target);
Source generate_source(const Generator& generator, const graph::Subgraph& subgraph,
                       const Target& target, const search::Tiling& tiling);
Source peak_source(const Target& target);

GeneratorPointer make_chain(const graph::Subgraph& subgraph, const Target& target);
GeneratorPointer make_contraction(const graph::Subgraph& subgraph, const Target& target);
/// Pooling and depthwise convolution, with their gradients.
GeneratorPointer make_window(const graph::Subgraph& subgraph, const Target& target);
/// Embedding and its gradient, `take`, `argmax` and `cumsum`.
GeneratorPointer make_indexing(const graph::Subgraph& subgraph, const Target& target);
GeneratorPointer make_attention(const graph::Subgraph& subgraph, const Target& target);

/// Throws `std::logic_error` unless the target is a GPU.
const target::Gpu& gpu_of(const Target& target);
/// From `least` up to `most`, and at least the first.
std::vector<std::int64_t> powers_of_two(std::int64_t least, std::int64_t most);
std::int64_t next_power_of_two(std::int64_t value);
std::int64_t product(const graph::Dims& extents);

}  // namespace aoe::kernels::gpu
