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
struct Loaded {
  std::optional<runtime::Kernel> kernel;  ///< For a CPU.
  std::string image;                      ///< For a device: what `runtime::DeviceKernel` takes.
  std::string error;
  bool compiled = false;  ///< As opposed to found in the cache.
  bool cached = false;    ///< The cache holds it now.

  [[nodiscard]] bool ok() const { return kernel || !image.empty(); }
};

/// An entry is the very library that was tuned, whichever compiler is at hand later, or none.
/// Address it by `kernels::Source::body`. Any number of processes may share the cache, and a cache
/// that cannot be written only costs time.
class KernelCache {
 public:
  static constexpr std::int64_t kDefaultBytes = std::int64_t{2} << 30U;

  KernelCache(const support::Environment& environment, target::Isa isa,
              std::int64_t most_bytes = kDefaultBytes);
  KernelCache(const support::Environment& environment, const target::Chip& chip,
              std::int64_t most_bytes = kDefaultBytes);

  /// Not `ok` if the entry is missing or damaged.
  [[nodiscard]] Loaded fetch(std::string_view source) const;
  /// The same for a CPU.
  [[nodiscard]] std::optional<runtime::Kernel> find(std::string_view source) const {
    return fetch(source).kernel;
  }
  /// Stores a copy of `library`, and evicts the entries longest unused. Says why if it cannot.
  std::error_code publish(std::string_view source, const std::filesystem::path& library) const;
  /// Removes its entry, so that it is compiled again.
  void forget(std::string_view source) const;

  /// Given a source's index and its new library, says what is wrong with it: "" if nothing is.
  using Inspection = std::function<std::string(std::size_t, const std::filesystem::path&)>;

  /// Finds each source, or compiles and publishes it. The compiler is untouched if all are found;
  /// otherwise this throws like `Compiler::check`.
  [[nodiscard]] std::vector<Loaded> load_all(std::span<const std::string> sources,
                                             const Compiler& compiler,
                                             const Deadline& deadline = {},
                                             const Inspection& inspect = {}) const;

  /// Empty if the environment names no place for it.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  [[nodiscard]] std::filesystem::path entry_for(std::string_view source) const;
  [[nodiscard]] Loaded open_file(const std::filesystem::path& file, std::string content) const;

  std::filesystem::path folder_;
  target::Isa isa_;
  std::string image_kind_;  ///< Empty for a CPU.
  std::int64_t most_bytes_;
};

/// 32 hexadecimal digits that stand for `content`.
std::string digest(std::string_view content);

}  // namespace aoe::toolchain
