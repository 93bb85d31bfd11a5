// Decides whether eager mode runs a subgraph on a generated kernel, and loads that kernel.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "bank/snapshot.h"
#include "compiler/plan/loading.h"
#include "runtime/device/device_kernel.h"

namespace aoe::python {

using AnyKernel = std::variant<runtime::Kernel, runtime::DeviceKernel>;

struct KernelChoice {
  std::optional<AnyKernel> kernel;
  std::string key;
  /// Where the kernel's tiling came from, or why there is no kernel.
  std::string note;
};

/// Selects kernels for one device. A failure of the bank, the cache or the compiler does not throw:
/// it gives a miss and a warning.
class KernelSelector {
 public:
  /// Without `force`, only a tiling that won its race is used. A GPU is opened with its first
  /// kernel. Throws `std::invalid_argument` on a bad variable.
  KernelSelector(bool force, target::Chip chip);

  /// The operators that are worth overriding, with their overloads.
  [[nodiscard]] std::vector<std::string> operators() const;
  /// A subgraph that the bank lacks gets its bucket's kernel, if the bank has that.
  KernelChoice choose(const graph::Subgraph& subgraph, int threads);
  /// The warnings since the last call.
  std::vector<std::string> take_warnings();

 private:
  std::optional<KernelChoice> choose_bucket(const graph::Subgraph& subgraph, int threads);
  [[nodiscard]] compiler::Target target(int threads) const;
  [[nodiscard]] toolchain::LoadedKernel load(const plan::KernelRequest& wanted,
                                             const compiler::Target& target);
  void warn(const std::string& message);

  bool force_;
  target::Chip chip_;
  support::Environment environment_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  bank::Snapshot snapshot_;
  std::map<std::string, KernelChoice> buckets_;  ///< By key.
  std::string compiler_error_;
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
};

}  // namespace aoe::python
