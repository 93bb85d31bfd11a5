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

struct Choice {
  std::optional<AnyKernel> kernel;
  std::string key;
  /// With a kernel, where its tiling is from. Without, why there is none.
  std::string note;
};

/// For one device. No fault of the bank, the cache or the compiler throws: it is a miss, and a
/// warning.
class Reuse {
 public:
  /// Without `force`, only a tiling that won its race is used. A GPU is opened with its first
  /// kernel. Throws `std::invalid_argument` on a bad variable.
  Reuse(bool force, target::Chip chip);

  /// Those worth overriding, with their overloads.
  [[nodiscard]] std::vector<std::string> operators() const;
  /// A subgraph that the bank lacks gets its bucket's kernel, if the bank has that.
  Choice choose(const graph::Subgraph& subgraph, int threads);
  /// Each is given once.
  std::vector<std::string> take_warnings();

 private:
  std::optional<Choice> choose_bucket(const graph::Subgraph& subgraph, int threads);
  [[nodiscard]] kernels::Target target(int threads) const;
  [[nodiscard]] toolchain::LoadedKernel load(const plan::KernelRequest& wanted,
                                             const kernels::Target& target);
  void warn(const std::string& message);

  bool force_;
  target::Chip chip_;
  support::Environment environment_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  bank::Snapshot snapshot_;
  std::map<std::string, Choice> buckets_;  ///< By key.
  std::string compiler_fault_;
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
};

}  // namespace aoe::python
