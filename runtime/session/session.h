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
#include <unordered_map>
#include <vector>

#include "runtime/device/device_program.h"
#include "runtime/om/contents.h"
#include "runtime/session/interpreter.h"

namespace aoe::runtime {

/// The name, dtype and shape of an input that a caller passes.
struct InputSpec {
  std::string_view name;
  std::string_view dtype;
  std::span<const std::int64_t> shape;
};

/// A tensor in the caller's memory. `dtype` must be one of `element_types`.
host::Value borrow(std::string_view dtype, graph::Dims shape, void* data);

class Session;

/// What a decoder keeps from one run to the next: the outputs that become inputs. One thread may
/// use it at a time. A copy continues from the same state on its own.
class Cache {
 public:
  /// Throws `std::invalid_argument` if the model has no such outputs.
  explicit Cache(const Session& session);
  Cache(const Cache& other);
  Cache& operator=(const Cache&) = delete;

 private:
  friend class Session;
  const Session* session_;
  std::vector<GrowingValue> values_;  ///< One for each `om::CachedPair`.
};

/// Any number of threads may use one at once, and on the CPU so may a forked child. A bad file or
/// input throws `std::invalid_argument`.
class Session {
 public:
  /// Runs on `threads` threads, up to the usable cores, or with 0 on the physical cores. A model
  /// for a device runs on device number `device`, which defaults to ASCEND_DEVICE_ID.
  explicit Session(const std::filesystem::path& path, int threads = 0,
                   std::optional<int> device = {});
  /// For contents that are not in a file. Messages call them `path`.
  Session(om::Contents contents, std::filesystem::path path, int threads,
          std::optional<int> device = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] const om::Contents& contents() const { return contents_; }
  [[nodiscard]] int threads() const { return threading_.threads; }
  [[nodiscard]] const target::Chip& chip() const { return chip_; }

  [[nodiscard]] std::size_t input_position(std::string_view name) const;
  [[nodiscard]] std::size_t output_position(std::string_view name) const;
  /// Which specialisation takes these inputs, which may be in any order. With `cached`, those that
  /// a cache holds may be missing.
  [[nodiscard]] std::size_t select(std::span<const InputSpec> inputs, bool cached = false) const;
  [[nodiscard]] std::span<const om::CachedPair> cached_pairs() const;

  /// Runs any model. `inputs` are in the model's order, and `select` must have given
  /// `specialisation` for them. Each output has memory of its own. With a cache, an input that it
  /// holds may be an empty value, and the outputs that it keeps are.
  [[nodiscard]] std::vector<host::Value> run(std::size_t specialisation,
                                             std::span<const host::Value> inputs,
                                             Cache* cache) const;

  /// For ports that are not open. The buffers must match them in order and size. If the model has
  /// several specialisations, each packs its weights on its first run. A thread's first run
  /// allocates its working memory. No other run on the CPU allocates, unless the model is
  /// interpreted.
  void run(std::size_t specialisation, std::span<void* const> inputs,
           std::span<void* const> outputs) const;

 private:
  struct LazyProgram {
    std::atomic<bool> ready{false};
    std::unique_ptr<Executable> program;
    std::unique_ptr<Interpreter> interpreter;  ///< In place of `program`.
  };

  const LazyProgram& prepared(std::size_t specialisation) const;
  [[nodiscard]] Program loaded(Program program, const std::vector<std::size_t>& kernels) const;
  [[nodiscard]] std::vector<host::Value> interpret(std::size_t specialisation,
                                                   std::span<const host::Value> inputs,
                                                   Cache* cache) const;
  [[noreturn]] void refuse_shapes(std::span<const InputSpec> inputs) const;

  std::filesystem::path path_;
  Threading threading_;
  om::Contents contents_;
  std::unordered_map<std::string_view, std::size_t> input_positions_;
  target::Chip chip_;
  std::unique_ptr<DeviceWeights> device_;  ///< Null on the CPU.
  int opening_process_;                    ///< Its process id, to detect a fork.
  mutable std::mutex preparing_on_device_;
  mutable std::vector<LazyProgram> programs_;
};

}  // namespace aoe::runtime
