#include "runtime/host/value.h"

#include <fmt/format.h>

#include <atomic>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "frontend/onnx/held_integers.h"
#include "runtime/host/cast.h"
#include "runtime/memory.h"
#include "runtime/port.h"

namespace aoe::host {
namespace {

/// See `held_integers.h`.
bool is_widened_in_files(ElementType type) { return type == kInt16 || type == kUint16; }

std::shared_ptr<char> new_block(std::int64_t bytes) {
  // malloc maps a block of this size anew each time, and huge pages save most of the faults.
  if (bytes >= 30 << 20) {
    const auto memory = std::make_shared<runtime::Memory>(bytes);
    return {memory, memory->data()};
  }
  // Large tensors start at a cache line. Page alignment would make malloc map and unmap them.
  const std::uintptr_t alignment = bytes < 1024 ? 8 : 64;
  // NOLINTNEXTLINE(*-avoid-c-arrays): one allocation holds the count and the elements.
  auto words = std::make_shared_for_overwrite<std::int64_t[]>((bytes + alignment) / 8 + 1);
  char* first = reinterpret_cast<char*>(words.get());
  first += -reinterpret_cast<std::uintptr_t>(first) % alignment;
  return {std::move(words), first};
}

constexpr std::int64_t kLeastKeptBytes = 4 << 20;
constexpr std::int64_t kMostKeptBytes = 256 << 20;

/// The block that was freed last is kept for the next tensor of about its size. malloc would return
/// it to the system, and each run would pay a fault for every page of a result such as logits.
std::shared_ptr<char> kept_block(std::int64_t bytes) {
  struct Block {
    std::int64_t bytes;
    std::shared_ptr<char> data;
  };
  static std::atomic<Block*> spare{nullptr};
  std::unique_ptr<Block> block(spare.exchange(nullptr));
  if (!block || block->bytes < bytes || block->bytes > 2 * bytes) {
    block.reset();
    block = std::make_unique<Block>(Block{bytes, new_block(bytes)});
  }
  char* const first = block->data.get();
  return {first, [own = block.release()](char* /*first*/) { delete spare.exchange(own); }};
}

}  // namespace

std::int64_t element_bytes(ElementType type) {
  if (const std::int64_t bits = onnx::element_bits(type); bits > 0) return (bits + 7) / 8;
  throw std::invalid_argument(fmt::format("the type {} is not supported", onnx::type_name(type)));
}

std::int64_t Value::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

void check_shape(const Dims& shape) {
  if (!runtime::within_limits(shape)) {
    throw std::invalid_argument(
        fmt::format("a tensor of shape {} has a negative size, or is beyond the limits of 16 axes "
                    "and 2^40 elements",
                    runtime::bracketed(shape)));
  }
}

Value allocate(ElementType type, Dims shape) {
  check_shape(shape);
  Value value{type, std::move(shape)};
  const std::int64_t bytes = value.bytes();
  value.data =
      bytes >= kLeastKeptBytes && bytes <= kMostKeptBytes ? kept_block(bytes) : new_block(bytes);
  return value;
}

Value value_of(const onnx::TensorDef& tensor) {
  element_bytes(tensor.type);
  if (is_widened_in_files(tensor.type)) {
    return cast({kInt32, tensor.shape, std::const_pointer_cast<char>(tensor.data)}, tensor.type);
  }
  return {tensor.type, tensor.shape, std::const_pointer_cast<char>(tensor.data)};
}

onnx::TensorDef tensor_of(const Value& value) {
  return {"", value.type, value.shape,
          is_widened_in_files(value.type) ? cast(value, kInt32).data : value.data};
}

}  // namespace aoe::host
