// The families of kernels for CPUs. They share the other files at the top of this folder, and the
// register tile of micro_kernel/.
#pragma once

#include <memory>

#include "compiler/family.h"
#include "compiler/ir/builder.h"
#include "graph/analysis/separable.h"

namespace aoe::compiler::cpu {

class CpuFamily : public Family {
 public:
  /// Adds the kernel's stages to `code`.
  virtual void emit(ir::Builder& code, const search::Tiling& tiling) const = 0;

  [[nodiscard]] Source generate(const graph::Subgraph& subgraph, const Target& target,
                                const search::Tiling& tiling) const final;
};

using FamilyPointer = std::unique_ptr<CpuFamily>;

/// Chooses among the families below. Each of them throws `std::invalid_argument`, with the reason,
/// for a subgraph that it does not support.
FamilyPointer make_family(const graph::Subgraph& subgraph, const Target& target);

/// Matmul, convolution and its gradients, each with an epilogue.
FamilyPointer make_contraction(const graph::Subgraph& subgraph, const Target& target);
/// Pooling and depthwise convolution, with their gradients except that of max pooling.
FamilyPointer make_window(const graph::Subgraph& subgraph, const Target& target);
/// A convolution's weight gradient that has open sizes, or is depthwise on volumes.
FamilyPointer make_weight_gradient(const graph::Subgraph& subgraph, const Target& target);
/// Resampling and, on volumes, the rest of what `make_window` does on images.
FamilyPointer make_stencil(const graph::Subgraph& subgraph, const Target& target);
/// The gradient of max pooling.
FamilyPointer make_unpooling(const graph::Subgraph& subgraph, const Target& target);
/// A depthwise convolution, fused with the 1×1 convolutions before and after it.
FamilyPointer make_separable(const graph::Separable& parts, const Target& target);
/// `integer_matmul` and `integer_conv`, with an epilogue.
FamilyPointer make_integer_product(const graph::Subgraph& subgraph, const Target& target);
/// Pooling and depthwise convolution of bytes. Returns null for any other convolution.
FamilyPointer make_integer_window(const graph::Subgraph& subgraph, const Target& target);
/// `dequantize_matmul`, with an epilogue.
FamilyPointer make_narrow_product(const graph::Subgraph& subgraph, const Target& target);
/// Fused attention and its gradient.
FamilyPointer make_attention(const graph::Subgraph& subgraph, const Target& target);
/// LSTMs, GRUs and their gradients.
FamilyPointer make_recurrence(const graph::Subgraph& subgraph, const Target& target);
/// Embedding look-up and its gradient.
FamilyPointer make_embedding(const graph::Subgraph& subgraph, const Target& target);
/// Vectorised chains of pointwise operators and reductions.
FamilyPointer make_map_reduce(const graph::Subgraph& subgraph, const Target& target);
/// Work that is not vectorised: chains in int64, `take`, `argmax` and `cumsum`.
FamilyPointer make_indexing(const graph::Subgraph& subgraph, const Target& target);

/// Adds the knob `stream` to a family, if the subgraph has a result that is too large for L3.
FamilyPointer with_streaming(FamilyPointer family, const graph::Subgraph& subgraph,
                             const Target& target);

}  // namespace aoe::compiler::cpu
