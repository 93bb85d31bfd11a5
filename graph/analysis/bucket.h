// Buckets: one subgraph that serves a range of sizes, so that changing shapes need few kernels and
// few records.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace aoe::graph {

struct Bucketed {
  /// The subgraph at the bucket's largest sizes, with its buffers and scalars in the original
  /// order. All members of a bucket give the same one. Its `open` lists the sizes given at run
  /// time.
  Subgraph subgraph;
  /// The run-time sizes with which the bucket's kernel computes the original subgraph.
  Dims sizes;
};

/// An open extent is rounded up to the next power of two. A subgraph does not say which of its
/// sizes will change, so fixed rules decide what is open:
///
///  - in a plain matmul, the rows, or else the depth if it is the outer axis of both operands;
///  - in a batched matmul, every extent;
///  - in attention and its gradient, the batch, the queries and the keys;
///  - in an embedding and its gradient, the number of ids;
///  - in a 2-D convolution or pooling of floats, or a gradient of one, the batch, and the rows and
///    columns of windows, from which the image's follow. No buffer may need a dense copy;
///  - in a resampling, every extent but the channels;
///  - in an LSTM or a GRU, the steps and the batch;
///  - in a chain, every extent, except the width of a matrix that comes with a vector of that
///  width;
///  - each stride that depends on one of those, or that leaves a gap.
///
/// Returns nothing for any other operator, for a subgraph that already is a bucket's, or if no open
/// extent is greater than 1.
std::optional<Bucketed> bucket_of(const Subgraph& subgraph);

/// Whether subgraphs with this node may have a bucket.
bool has_buckets(const Node& node);

}  // namespace aoe::graph
