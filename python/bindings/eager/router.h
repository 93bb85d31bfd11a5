// Divides a call between generated kernels and PyTorch, and counts what went where.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/aten/single_call/lower.h"
#include "python/bindings/eager/kernel_selector.h"

namespace aoe::python {

/// Where a call runs: on which of the router's devices, and on the CPU with how many threads.
struct Placement {
  int device = 0;
  int threads = 1;
};

/// One kernel of a call, and where its buffers and scalars are among the arguments and results.
struct KernelLaunch {
  struct Buffer {
    aten::Slot slot;
    std::int64_t bytes = 0;
    std::int64_t alignment = 0;
  };
  /// Two buffers, one of which is updated in place.
  struct Hazard {
    std::size_t updated = 0;
    std::size_t other = 0;
    bool may_coincide = false;
  };

  AnyKernel kernel;
  std::vector<Buffer> buffers;
  std::vector<std::size_t> scalars;
  std::vector<Hazard> hazards;
  bool reads_indices = false;
  graph::Dims sizes;  ///< The actual sizes, if the kernel serves a bucket.
  std::string description;

  /// Whether these addresses are aligned, and overlap only where the kernel allows it.
  [[nodiscard]] bool accepts(void* const* addresses) const;
};

/// What to do with every call of one signature. With no launches, PyTorch does it all.
struct Route {
  std::vector<KernelLaunch> launches;
  /// The call's results. One that no launch writes is empty.
  std::vector<aten::Result> results;
  /// The results that PyTorch is asked for through the `mask` argument. Empty if there are none.
  std::vector<bool> from_pytorch;
  std::size_t mask = 0;
  /// If set, PyTorch is asked for the last result as the first argument summed over these axes.
  std::optional<graph::Dims> bias_axes;
  bool nan_means_bad_index = false;
  /// The counts in `Router::stats` that each call adds to.
  std::vector<std::int64_t*> counts;
};

/// A line of `aoe.stats()`.
struct StatsEntry {
  bool generated = false;
  std::string op;
  std::string call;
  std::string key;
  std::string note;
  auto operator<=>(const StatsEntry&) const = default;
};

class Router {
 public:
  using Chooser = std::function<KernelChoice(const graph::Subgraph&, std::size_t part, Placement)>;

  explicit Router(Chooser chooser) : chooser_(std::move(chooser)) {}

  Route route(const aten::Call& call, Placement placement);
  /// The count of calls with this outcome. It lives as long as the router.
  std::int64_t& count(StatsEntry entry);
  [[nodiscard]] const std::map<StatsEntry, std::int64_t>& stats() const { return stats_; }

  std::int64_t generated_calls = 0;
  std::int64_t fallback_calls = 0;

 private:
  Chooser chooser_;
  std::map<StatsEntry, std::int64_t> stats_;
};

/// A router that runs the first part of any call on `kernel`, for races.
std::shared_ptr<Router> single_kernel_router(AnyKernel kernel);

}  // namespace aoe::python
