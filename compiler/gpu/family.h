// The families of kernels for GPUs. Each builds one program, to print as CUDA C or OpenCL C.
//
//   builder.h, values.h    the builder for device code, and scalar formulas
//   printer.h, prelude.h   the two languages
//   thread_groups.h        threads that cooperate on a reduction
//   elements.h             a thread group for each result, used by window.cpp and indexing.cpp
//   sequence.h             several families in a row, used by attention.cpp
#pragma once

#include <memory>

#include "compiler/family.h"
#include "compiler/gpu/builder.h"

namespace aoe::compiler::gpu {

class GpuFamily : public Family {
 public:
  /// Adds the kernel's stages to `code`. If this family is part of a sequence, some arguments are
  /// that sequence's scratch.
  virtual void emit(DeviceBuilder& code, const Arguments& arguments,
                    const search::Tiling& tiling) const = 0;

  [[nodiscard]] Source generate(const graph::Subgraph& subgraph, const Target& target,
                                const search::Tiling& tiling) const final;
};

using FamilyPointer = std::shared_ptr<const GpuFamily>;

/// Chooses among the families below. Throws `std::invalid_argument`, with the reason, if none
/// supports the subgraph.
FamilyPointer make_family(const graph::Subgraph& subgraph, const Target& target);

/// Chains of pointwise operators and reductions.
FamilyPointer make_chain(const graph::Subgraph& subgraph, const Target& target);
/// Matmul, convolution and its gradients, on multiply-adds or on tensor cores.
FamilyPointer make_contraction(const graph::Subgraph& subgraph, const Target& target);
/// Pooling and depthwise convolution, with their gradients.
FamilyPointer make_window(const graph::Subgraph& subgraph, const Target& target);
/// Embedding look-up, `take`, `argmax` and `cumsum`.
FamilyPointer make_indexing(const graph::Subgraph& subgraph, const Target& target);
FamilyPointer make_embedding_gradient(const graph::Subgraph& subgraph, const Target& target);
FamilyPointer make_attention(const graph::Subgraph& subgraph, const Target& target);
/// A subgraph with several heavy operators, as a sequence of one part for each.
FamilyPointer make_pieces(const graph::Subgraph& subgraph, const Target& target);

/// Throws `std::logic_error` unless the target is a GPU.
const target::Gpu& gpu_of(const Target& target);

}  // namespace aoe::compiler::gpu
