// Page-aligned memory for scratch and prepared constants.
#pragma once

#include <cstdint>
#include <memory>

namespace aoe::runtime {

/// An uninitialised block. Large blocks ask for huge pages.
class Memory {
 public:
  Memory() = default;
  /// Throws `std::bad_alloc`.
  explicit Memory(std::int64_t bytes);
  /// For data that one thread writes and `threads` threads read. If those need several NUMA nodes,
  /// a large block is spread over them, so that all the nodes' bandwidth serves it.
  static Memory for_weights(std::int64_t bytes, int threads);

  [[nodiscard]] char* data() const { return data_.get(); }
  [[nodiscard]] std::int64_t bytes() const { return data_ ? bytes_ : 0; }

 private:
  struct Free {
    void operator()(char* block) const;
  };
  std::unique_ptr<char, Free> data_;
  std::int64_t bytes_ = 0;
};

/// The calling thread's arena, grown to at least `bytes`. All kernels take their scratch from it,
/// so that it stays in cache, and it never shrinks.
char* scratch_arena(std::int64_t bytes);

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace aoe::runtime
