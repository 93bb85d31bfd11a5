// The callable that stands in for one of PyTorch's kernels. This is the hot path: it runs for
// every call of an overridden operator, so all that can be is decided once for each signature.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "python/bindings/gpu_launcher.h"
#include "python/bindings/router.h"

namespace aoe::python {

/// The GIL guards it, and the router.
class Override {
 public:
  /// `site` is an `aoe._eager.Site`: the operator's schema, and all that needs PyTorch's API.
  Override(std::shared_ptr<Router> router, nanobind::object site);

  /// Takes what the dispatcher gives a kernel: its key set, then the operator's arguments.
  nanobind::object operator()(const nanobind::args& args, const nanobind::kwargs& kwargs);

 private:
  using Values = std::span<const nanobind::handle>;
  using Signature = std::vector<std::int64_t>;
  struct Parameter {
    nanobind::object name;
    nanobind::object fallback;  ///< Its default.
    bool scalar = false;
  };
  struct Plan {
    Route route;
    Seat seat;
    /// For each new result, the arguments that allocate it.
    std::vector<nanobind::object> allocations;
    nanobind::object original;  ///< Called like this override.
  };
  struct Hash {
    std::size_t operator()(const Signature& signature) const;
  };

  void sign(nanobind::handle value, bool scalar, Signature& signature) const;
  std::shared_ptr<const Plan> find_plan(Values values, int threads);
  std::shared_ptr<const Plan> make_plan(Values values, int threads);
  /// The GPU that has all of the tensors, if one does.
  [[nodiscard]] std::optional<int> common_gpu(Values values) const;
  /// Leaves the call to PyTorch.
  std::shared_ptr<const Plan> refusal(Values values, const char* reason);
  /// False if the kernel's results must not be used.
  bool execute(const Plan& plan, const Launch& launch, void* const* buffers,
               const float* scalars) const;
  /// Null if this call must be PyTorch's after all.
  nanobind::object run(const Plan& plan, nanobind::handle keys, Values values) const;

  std::shared_ptr<Router> router_;
  nanobind::object site_;
  std::string op_;
  std::optional<GpuLauncher> gpu_;  ///< If it stands in for a CUDA kernel.
  std::vector<Parameter> parameters_;
  nanobind::object tensor_type_, parameter_type_, allocate_, thread_count_;
  std::unordered_map<Signature, std::shared_ptr<const Plan>, Hash> plans_;
};

}  // namespace aoe::python
