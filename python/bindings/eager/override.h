// The callable that replaces one of PyTorch's kernels. It runs for every call of an overridden
// operator, so as much as possible is decided once for each signature of the arguments.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "python/bindings/eager/gpu_launcher.h"
#include "python/bindings/eager/router.h"

namespace aoe::python {

/// The GIL guards an override and its router.
class Override {
 public:
  /// `adapter` is an `_OperatorAdapter` of `python/aoe/_eager/overrides.py`.
  Override(std::shared_ptr<Router> router, nanobind::object adapter);

  /// Takes what the dispatcher gives a kernel: its key set, then the operator's arguments.
  nanobind::object operator()(const nanobind::args& args, const nanobind::kwargs& kwargs);

 private:
  using Values = std::span<const nanobind::handle>;
  using Signature = std::vector<std::int64_t>;
  struct Parameter {
    nanobind::object name;
    nanobind::object default_value;
    bool scalar = false;
  };
  struct CallPlan {
    Route route;
    Placement placement;
    /// For each new result, the arguments that allocate it.
    std::vector<nanobind::object> allocations;
    nanobind::object original;  ///< PyTorch's kernel, which takes the same arguments as we do.
  };
  struct Hash {
    std::size_t operator()(const Signature& signature) const;
  };

  void append_signature(nanobind::handle value, bool scalar, Signature& signature) const;
  std::shared_ptr<const CallPlan> find_plan(Values values, int threads);
  std::shared_ptr<const CallPlan> make_plan(Values values, int threads);
  /// The GPU that has all of the tensors, if one does.
  [[nodiscard]] std::optional<int> common_gpu(Values values) const;
  /// A plan that leaves the call to PyTorch.
  std::shared_ptr<const CallPlan> refusal(Values values, const char* reason);
  /// False if the kernel's results must not be used.
  bool execute(const CallPlan& plan, const KernelLaunch& launch, void* const* buffers,
               const float* scalars) const;
  /// Null if the call must go to PyTorch after all, because of its addresses or values.
  nanobind::object run(const CallPlan& plan, nanobind::handle keys, Values values) const;

  std::shared_ptr<Router> router_;
  nanobind::object adapter_;
  std::string op_;
  std::optional<GpuLauncher> gpu_;  ///< Set if this replaces a CUDA kernel.
  std::vector<Parameter> parameters_;
  nanobind::object tensor_type_, parameter_type_, allocate_, thread_count_;
  std::unordered_map<Signature, std::shared_ptr<const CallPlan>, Hash> plans_;
};

}  // namespace aoe::python
