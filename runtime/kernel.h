// A loaded kernel, and running it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/abi.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace aoe::runtime {

/// What one call of a kernel needs.
struct KernelNeeds {
  std::int64_t shared_bytes = 0;
  std::int64_t local_bytes = 0;
  std::span<const std::int64_t> tasks;  ///< For each stage.
};

/// Copies share the loaded code. Any number of threads may run one kernel at once, at any thread
/// count, and so may a forked child.
class Kernel {
 public:
  /// Throws `std::runtime_error` if the file is not a kernel. It may be deleted once loaded.
  explicit Kernel(const std::filesystem::path& library);
  /// Loads a kernel from a library's bytes, which must be complete. It touches no disk, and keeps
  /// no file open.
  static Kernel from_image(std::string_view image);

  /// The bytes of the file that it was loaded from. Empty after `from_image`.
  [[nodiscard]] std::string_view image() const { return image_ ? *image_ : std::string_view{}; }
  [[nodiscard]] const KernelHeader& header() const { return *header_; }
  /// At these sizes, or by default at the typical ones. `tasks` is valid until the calling thread's
  /// next call of this.
  [[nodiscard]] KernelNeeds needs(std::span<const std::int64_t> sizes = {}) const;

  /// Runs the preparing stages, which read only the constant inputs among `buffers`.
  [[nodiscard]] Memory prepare(void* const* buffers, Threading threading) const;

  /// `buffers` are the inputs, then the outputs. Without `prepared`, constants are prepared anew.
  /// Scratch comes from `scratch_arena`. Returns false if the kernel met an index out of range.
  /// Without `sizes`, a kernel with open sizes runs at the typical ones.
  bool run(void* const* buffers, const float* scalars, Threading threading,
           const Memory* prepared = nullptr, std::span<const std::int64_t> sizes = {}) const;
  [[nodiscard]] bool serves_bucket() const { return typical_sizes_ != nullptr; }

  /// The scratch that `run` takes from the arena, when given `prepared`.
  [[nodiscard]] std::int64_t scratch_bytes(int threads) const;

  [[nodiscard]] KernelEntry entry() const { return entry_; }

 private:
  Kernel() = default;
  void load(const std::string& path);
  void run_stages(const KernelCall& call, const KernelNeeds& wanted, std::int64_t first,
                  std::int64_t end, char* locals, Threading threading) const;

  std::shared_ptr<void> library_;
  std::shared_ptr<const std::string> image_;
  const KernelHeader* header_ = nullptr;
  void (*needs_)(const KernelCall*, std::int64_t*) = nullptr;
  KernelEntry entry_ = nullptr;
  const std::int64_t* typical_sizes_ = nullptr;
};

}  // namespace aoe::runtime
