// An .om file that is open, and running it. The C API, `aoe.Session` and `aoe run` all use this.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/device/device_program.h"
#include "runtime/om/contents.h"

namespace aoe::runtime {

/// What a caller says of one of its inputs.
struct Given {
  std::string_view name;
  std::string_view dtype;
  std::span<const std::int64_t> shape;
};

/// Any number of threads may use one at once, and on the CPU so may a forked child. What is wrong
/// with the file or with the inputs is `std::invalid_argument`.
class Session {
 public:
  /// It runs on `threads` threads, or on all usable cores if that is 0 or more than they are. A
  /// model for a device runs on the one of that number, which by default is ASCEND_DEVICE_ID.
  explicit Session(std::filesystem::path path, int threads = 0, std::optional<int> device = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] const om::Contents& contents() const { return contents_; }
  [[nodiscard]] int threads() const { return threading_.threads; }
  [[nodiscard]] const target::Chip& chip() const { return chip_; }

  [[nodiscard]] std::size_t input_position(std::string_view name) const;
  [[nodiscard]] std::size_t output_position(std::string_view name) const;
  /// Which specialisation takes these inputs, which may be in any order.
  [[nodiscard]] std::size_t select(std::span<const Given> inputs) const;

  /// The buffers are in the order of that specialisation's ports, and as large. The first run of
  /// one of several packs its weights, and a thread's first run takes its working memory. No other
  /// run on the CPU allocates.
  void run(std::size_t specialisation, std::span<void* const> inputs,
           std::span<void* const> outputs) const;

 private:
  struct Lazy {
    std::atomic<bool> ready{false};
    std::unique_ptr<Executable> program;
  };

  const Executable& program(std::size_t specialisation) const;
  [[noreturn]] void refuse_shapes(std::span<const Given> inputs) const;

  std::filesystem::path path_;
  Threading threading_;
  om::Contents contents_;
  target::Chip chip_;
  std::unique_ptr<DeviceWeights> device_;  ///< Null on the CPU.
  int opener_;                             ///< The process.
  mutable std::mutex preparing_on_device_;
  mutable std::vector<Lazy> programs_;
};

}  // namespace aoe::runtime
