// Optimises a region at several sizes, and makes of the results one plan for every size.
#pragma once

#include <stdexcept>
#include <vector>

#include "graph/analysis/extent_fitter.h"
#include "graph/model.h"
#include "graph/optimize.h"
#include "runtime/om/interpreted.h"

namespace aoe::plan {

/// The instances of a region differ in more than sizes, or a size has no expression. That may be an
/// accident of the points.
struct NotUniform : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A scalar input whose value is a size, such as the divisor of a mean.
struct SizeScalar {
  graph::Extent size;
  bool reciprocal = false;
};

struct OpenRegion {
  /// It has no program yet, and no arena.
  runtime::om::Region region;
  /// The first instance, with its weights. Its pieces have the subgraphs with open sizes.
  graph::Model model;
  graph::Optimized optimized;
  int opt_level = 2;
  graph::Dims point;  ///< The symbols of that instance.
  /// For each buffer of each step, the bytes of the value that owns it, as a position in the
  /// extents.
  std::vector<std::vector<std::size_t>> owner_bytes;
  graph::Dims index_bounds;  ///< For each input, as in `Port::rows`.
};

struct Sampling {
  std::vector<graph::Dims> points;  ///< One for each instance.
  graph::Dims typical;
  graph::ExtentFitter& fitter;
  int opt_level = 2;
};

/// `region` has the inputs, the outputs and the appends. Throws `NotUniform`, or
/// `std::invalid_argument` if no kernel computes some piece.
OpenRegion open_region(std::vector<graph::Model> instances, runtime::om::Region region,
                       const std::vector<SizeScalar>& scalars, const Sampling& sampling);

/// Adds the arena to a region's sizes. `program` is the plan of its first instance, and its steps
/// are changed to name the arena's blocks in order.
void open_arena(const OpenRegion& open, runtime::Program& program, runtime::om::RegionSizes& sizes);

}  // namespace aoe::plan
