// The per-user cache of compiled kernels, addressed by their source.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "compiler/toolchain/compiler.h"
#include "runtime/kernel.h"
#include "support/environment.h"
#include "target/chip.h"

namespace aoe::toolchain {

/// A kernel, or why its source did not compile.
struct LoadedKernel {
  std::optional<runtime::Kernel> kernel;  ///< For a CPU.
  std::string image;                      ///< For a device: what `runtime::DeviceKernel` takes.
  std::string error;
  bool compiled = false;  ///< It was compiled by this call, and not found in the cache.
  bool cached = false;    ///< It is in the cache.

  [[nodiscard]] bool ok() const { return kernel || !image.empty(); }
};

/// An entry is the exact library that was tuned, so it stays valid if the compiler changes or is
/// removed. The key is `compiler::Source::body`. Any number of processes may share the cache. If it
/// cannot be written, kernels are compiled each time.
class KernelCache {
 public:
  static constexpr std::int64_t kDefaultBytes = std::int64_t{2} << 30U;

  KernelCache(const support::Environment& environment, target::Isa isa,
              std::int64_t max_bytes = kDefaultBytes);
  KernelCache(const support::Environment& environment, const target::Chip& chip,
              std::int64_t max_bytes = kDefaultBytes);

  /// The result is not `ok` if the entry is missing or damaged.
  [[nodiscard]] LoadedKernel fetch(std::string_view source) const;
  /// Stores a copy of `library`, and evicts the least recently used entries. Returns the error if
  /// it cannot. A library that the tuner has `linked` from shared objects has the same code as one
  /// that was compiled alone, but its bytes depend on the other candidates.
  std::error_code publish(std::string_view source, const std::filesystem::path& library,
                          bool linked = false) const;
  [[nodiscard]] bool has_only_linked(std::string_view source) const;
  /// Removes the source's entry, so that it is compiled again.
  void forget(std::string_view source) const;

  /// Takes a source's index and its new library, and returns an error message, or "" to accept it.
  using Validator = std::function<std::string(std::size_t, const std::filesystem::path&)>;

  /// Finds each source, or compiles and publishes it. The compiler is untouched if all are found;
  /// otherwise this throws like `Compiler::check`.
  [[nodiscard]] std::vector<LoadedKernel> load_all(std::span<const std::string> sources,
                                                   const Compiler& compiler,
                                                   const support::Deadline& deadline = {},
                                                   const Validator& validate = {}) const;

  /// Empty if the environment names no place for it.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  [[nodiscard]] std::filesystem::path entry_for(std::string_view source, bool linked) const;
  [[nodiscard]] LoadedKernel open_file(const std::filesystem::path& file,
                                       std::string content) const;

  std::filesystem::path folder_;
  target::Isa isa_;
  std::string image_kind_;  ///< Empty for a CPU.
  std::int64_t max_bytes_;
};

}  // namespace aoe::toolchain
