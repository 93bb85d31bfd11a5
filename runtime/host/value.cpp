#include "runtime/host/value.h"

#include <fmt/format.h>

#include <array>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "runtime/memory.h"
#include "runtime/port.h"

namespace aoe::host {

std::int64_t element_bytes(ElementType type) {
  // By ONNX's numbers.
  constexpr auto kBytes = std::to_array<std::int64_t>(
      {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
  if (type >= 0 && type < std::ssize(kBytes) && kBytes.at(type) > 0) return kBytes.at(type);
  throw std::invalid_argument(fmt::format("the type {} is not supported", onnx::type_name(type)));
}

std::int64_t Value::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

Value allocate(ElementType type, Dims shape) {
  if (!runtime::within_limits(shape)) {
    throw std::invalid_argument(
        fmt::format("a tensor of shape {} has a negative size, or is beyond the limits of 16 axes "
                    "and 2^40 elements",
                    runtime::bracketed(shape)));
  }
  Value value{type, std::move(shape)};
  const std::int64_t bytes = value.bytes();
  if (bytes < 4096) {
    // NOLINTNEXTLINE(*-avoid-c-arrays): one allocation holds the count and the elements.
    const auto words = std::make_shared_for_overwrite<std::int64_t[]>(bytes / 8 + 1);
    value.data = {words, reinterpret_cast<char*>(words.get())};
  } else {
    const auto memory = std::make_shared<runtime::Memory>(bytes);
    value.data = {memory, memory->data()};
  }
  return value;
}

Value value_of(const onnx::TensorDef& tensor) {
  element_bytes(tensor.type);
  return {tensor.type, tensor.shape, std::const_pointer_cast<char>(tensor.data)};
}

onnx::TensorDef tensor_of(const Value& value) { return {"", value.type, value.shape, value.data}; }

}  // namespace aoe::host
