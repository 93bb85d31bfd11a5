// Turns loaded plans into the contents of an .om file.
#pragma once

#include "compiler/plan/open_region.h"
#include "compiler/plan/plan.h"
#include "graph/model.h"
#include "runtime/om/contents.h"

namespace aoe::plan {

enum class Weights : std::uint8_t {
  /// Folded and packed for the program's kernels, so that it runs as soon as it is read. Only
  /// quantised weights that a kernel needs as floats are widened and packed when it is read.
  Packed,
  /// As in the model, together with the steps that pack them, so that specialisations can share
  /// them. A program for a device always has raw weights, so that converting it needs no device.
  Raw,
};

/// Adds `model` as a specialisation. `program` is the result of `load` for its plan. Throws like
/// `runtime::prepare`.
void add_specialisation(runtime::om::Contents& contents, const graph::Model& model,
                        const Plan& plan, runtime::Program program, Weights weights);

/// Returns a region with its program and packed weights, and adds its kernels and subgraphs.
runtime::om::Region package_region(runtime::om::Contents& contents,
                                   runtime::om::Specialisation& specialisation,
                                   const OpenRegion& open, const Plan& plan,
                                   runtime::Program program);

/// For each input that is a tensor, the number of rows of the smallest table that it indexes,
/// directly or through views and pointwise operators. 0 if it indexes none.
graph::Dims index_bounds(const graph::Graph& graph);

}  // namespace aoe::plan
