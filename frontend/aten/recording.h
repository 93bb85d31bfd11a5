// What one rank recorded: the calls of each step in order, and the memory that they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/call.h"

namespace aoe::aten {

/// How kernels are run: one operator at a time (eager mode), or fused (graph mode).
enum class Mode : std::uint8_t { Eager, Graph };

/// The part of a training step in which a call was made.
enum class Phase : std::uint8_t { Forward, NoGrad, Backward, Optimizer };

/// Whether a graph gets kernels for its exact sizes, or for buckets of sizes. See
/// `graph/analysis/bucket.h`.
enum class Sizing : std::uint8_t {
  Exact,
  Buckets,      ///< A subgraph that has no bucket gets an exact kernel.
  OnlyBuckets,  ///< A call that has no bucket is left to PyTorch.
};

/// How a graph's matrix products and convolutions use bfloat16.
enum class ProductPrecision : std::uint8_t {
  AsGiven,
  Rounded,  ///< Float32 operands may be rounded to bfloat16.
};

/// A block of memory. Views of one tensor share it.
struct Storage {
  std::int64_t bytes = 0;
  bool parameter = false;
  bool kept = false;  ///< Still in use when the step ended.
  bool operator==(const Storage&) const = default;
};

/// Where a tensor lies in memory.
struct Place {
  std::size_t storage = 0;  ///< An index into `Step::storages`.
  std::int64_t offset = 0;  ///< In elements.
  bool written = false;     ///< The call writes to it. False for a view that the call returns.
  bool operator==(const Place&) const = default;
};

/// A recorded call, with the memory that it used.
struct Event {
  Call call;                  ///< Its `op` is empty if its operator file was lost.
  std::vector<Place> places;  ///< One for each of `tensors_of(call)`.
  Phase phase = Phase::Forward;
  bool operator==(const Event&) const = default;
};

/// Calls that are compiled together: a graph of `torch.compile`, or one phase of an eager step. It
/// has its own numbering of storages. Each storage is an input, or is first written in full as a
/// call's result. Tensors have the strides that they were traced with.
struct TracedGraph {
  struct Input {
    std::size_t storage = 0;
    Tensor tensor;
    graph::Dims strides;    ///< Its strides at run time, which may not be the traced ones.
    bool constant = false;  ///< A weight that seldom changes.
    bool operator==(const Input&) const = default;
  };
  struct Output {
    Tensor tensor;
    Place place;
    bool saved = false;   ///< Only the backward graph reads it, so any strides will do.
    graph::Dims strides;  ///< The strides that its consumer prefers, if any.
    bool operator==(const Output&) const = default;
  };

  std::vector<Input> inputs;
  std::vector<Event> events;  ///< Calls that only make views are left out.
  std::vector<Output> outputs;
  int level = 2;  ///< See `graph::OptimizeOptions::level`.
  Sizing sizing = Sizing::Exact;
  ProductPrecision products = ProductPrecision::AsGiven;
  bool operator==(const TracedGraph&) const = default;
};

struct Step {
  std::vector<Storage> storages;
  std::vector<Event> events;        ///< The calls outside compiled graphs.
  std::vector<TracedGraph> graphs;  ///< One for each run of a compiled graph.
  bool operator==(const Step&) const = default;
};

/// The process and the hardware that a recording was made on.
struct Context {
  Mode mode = Mode::Eager;
  std::string device = "cpu";
  int threads = 1;
  std::string framework;  ///< PyTorch's release.
  int rank = 0;
  std::string soc_version;  ///< The chip behind `device`. Empty if the dump does not say.
  bool operator==(const Context&) const = default;
};

struct Recording {
  Context context;
  std::vector<Step> steps;
  bool operator==(const Recording&) const = default;
};

}  // namespace aoe::aten
