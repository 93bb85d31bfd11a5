// The steps that one rank recorded: its calls in order, and the dataflow between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/call.h"

namespace aoe::aten {

/// Who calls the kernels: eager mode one operator at a time, or graph mode fused.
enum class Mode : std::uint8_t { Eager, Graph };

enum class Phase : std::uint8_t { Forward, NoGrad, Backward, Optimizer };

/// Which kernels a graph gets. See `graph/analysis/bucket.h`.
enum class Sizing : std::uint8_t {
  Exact,
  Buckets,      ///< Exact ones only for what has no bucket.
  OnlyBuckets,  ///< A call that has none stays with the framework.
};

/// What a graph's contractions do about bfloat16.
enum class Products : std::uint8_t {
  AsGiven,
  Rounded,     ///< Those of float32 may round their operands to it.
  NoBFloat16,  ///< Those that have it stay with the framework, whose kernels use AMX.
};

/// A block of memory. Views of one tensor share it.
struct Storage {
  std::int64_t bytes = 0;
  bool parameter = false;
  bool kept = false;  ///< Still in use when the step ended.
  bool operator==(const Storage&) const = default;
};

/// Where a tensor lies.
struct Place {
  std::size_t storage = 0;  ///< An index into `Step::storages`.
  std::int64_t offset = 0;  ///< In elements.
  bool written = false;     ///< The call fills it or updates it; not so for a view that it returns.
  bool operator==(const Place&) const = default;
};

struct Event {
  Call call;                  ///< Has no `op` if its file was lost.
  std::vector<Place> places;  ///< For each of `tensors_of(call)`.
  Phase phase = Phase::Forward;
  bool operator==(const Event&) const = default;
};

/// Calls that are compiled together: a graph of `torch.compile`, or one phase of an eager step.
/// It numbers its own storages, and each is an input or is first written whole, as a result.
/// Tensors have the strides that the calls were traced with.
struct Traced {
  struct Input {
    std::size_t storage = 0;
    Tensor tensor;
    graph::Dims strides;    ///< Those that it really has.
    bool constant = false;  ///< A weight that seldom changes.
    bool operator==(const Input&) const = default;
  };
  struct Output {
    Tensor tensor;
    Place place;
    bool saved = false;   ///< Only the backward graph reads it, so any strides will do.
    graph::Dims strides;  ///< If not empty, those that its user would like better.
    bool operator==(const Output&) const = default;
  };

  std::vector<Input> inputs;
  std::vector<Event> events;  ///< Without the calls that only view.
  std::vector<Output> outputs;
  int level = 2;  ///< Of `graph::OptimizeOptions`.
  Sizing sizing = Sizing::Exact;
  Products products = Products::AsGiven;
  bool operator==(const Traced&) const = default;
};

struct Step {
  std::vector<Storage> storages;
  std::vector<Event> events;   ///< The calls outside compiled graphs.
  std::vector<Traced> graphs;  ///< One for each run of a compiled graph.
  bool operator==(const Step&) const = default;
};

struct Context {
  Mode mode = Mode::Eager;
  std::string device = "cpu";
  int threads = 1;
  std::string framework;  ///< PyTorch's release.
  int rank = 0;
  std::string soc_version;  ///< Of the chip that `device` was. Empty if the dump does not say.
  bool operator==(const Context&) const = default;
};

struct Recording {
  Context context;
  std::vector<Step> steps;
  bool operator==(const Recording&) const = default;
};

}  // namespace aoe::aten
