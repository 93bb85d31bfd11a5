#include "frontend/onnx/file/sparse.h"

#include <cstdlib>
#include <cstring>

#include "frontend/decompositions/axes.h"
#include "frontend/onnx/held_integers.h"

namespace aoe::onnx {

TensorDef densified(const TensorDef& values, const TensorDef& indices, Dims shape) {
  using frontend::require;
  TensorDef dense{values.name, values.type, std::move(shape)};
  if (!values.data) return dense;
  const std::int64_t elements = graph::contiguous(dense.shape).elements();
  const std::int64_t count = frontend::product(values.shape);
  const Dims sizes = indices.shape == Dims{count} ? Dims{elements} : dense.shape;
  require(dtype_of(indices.type) == DType::Int64 &&
              frontend::product(indices.shape) == count * std::ssize(sizes),
          "its indices must be int64, and fit its values");
  const std::optional<IntegerType> held = held_integer(values.type);
  const std::int64_t width =
      held ? graph::element_bytes(held->dtype()) : (element_bits(values.type) + 7) / 8;
  // A tiny file could otherwise fill the memory.
  require(elements * width <= std::int64_t{1} << 30, "it would take over 1 GiB as a dense tensor");
  // The system gives zeroed pages only when they are touched.
  const std::shared_ptr<char> data(static_cast<char*>(std::calloc(elements + 1, width)), std::free);
  if (!data) throw std::bad_alloc();
  const auto* index = reinterpret_cast<const std::int64_t*>(indices.data.get());
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t position = 0;
    for (const std::int64_t size : sizes) {
      require(*index >= 0 && *index < size, "an index is out of range");
      position = position * size + *index++;
    }
    std::memcpy(data.get() + position * width, values.data.get() + i * width, width);
  }
  dense.data = data;
  return dense;
}

}  // namespace aoe::onnx
