// Subgraphs whose kernels take some extents and strides at run time.
//
// An extent belongs to a loop. The loops are the axes of the result, or of a chain's domain. These
// operators have further loops, which are numbered after those:
//
//   a matrix product          the depth
//   a convolution or pooling  the rows, and the columns, of its first operand
//   a resampling              the spatial axes of its operand
//   a weight gradient         the same, then those of its second operand, and then the batch
//   attention                 the keys
//   embedding                 the rows of the table
//   take, argmax              the axis of the first operand that is indexed or searched
//
// The kernel must be right at every size, however far that is from the typical one. It is not run
// if all its outputs are empty, so only a loop that no output has can have the extent 0.
//
// In a convolution, a pooling or attention, the typical value of an open extent may be 1, as a
// batch often is. A type then has the stride 0 on that axis, and the true stride is given at run
// time, so ask for an axis's slots and do not go by the type. Elsewhere the typical value is at
// least 2.
//
// The channels of a convolution or pooling are fixed, and its images are `pixel_dense`.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// The loop that an axis of a value follows, unless the value is broadcast along it.
std::size_t loop_of(const Subgraph& subgraph, ValueId id, std::size_t axis);
/// The position of a buffer's extent among the run-time sizes, or `OpenSizes::kFixed`.
std::int64_t extent_slot(const Subgraph& subgraph, ValueId id, std::size_t axis);

/// Whether an image's pixels are equally far apart, across rows and across the batch, with each
/// one's channels adjacent. Its channels may also be broadcast, or be part of a wider tensor's.
bool pixel_dense(const TensorType& image);

/// Whether a buffer of a convolution or pooling is an image that a kernel with open sizes cannot
/// take as it is.
bool needs_dense_copy(const Subgraph& subgraph, ValueId id);

struct Opened {
  Subgraph subgraph;
  std::vector<Dims> sizes;  ///< For each run-time size, its value in each instance.
};

/// Takes one subgraph at several sizes, and opens each extent and stride that differs between them.
/// No open extent may be 1 in any instance. `typical` gets an extent's value in each instance, and
/// returns the one to tune at. Returns nothing if the instances differ in anything but sizes.
std::optional<Opened> open_subgraph(std::span<const Subgraph> instances,
                                    const std::function<std::int64_t(const Dims&)>& typical);

}  // namespace aoe::graph
