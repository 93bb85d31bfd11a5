// The tensors that pass between a model's regions and its host operators.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "frontend/onnx/definition.h"

namespace aoe::host {

using graph::Dims;
using onnx::ElementType;

/// The bytes that hold one element. A type of fewer than 8 bits takes a byte. Throws
/// `std::invalid_argument` for a type that is not a real number or a bool.
std::int64_t element_bytes(ElementType type);

/// A dense, row-major tensor, a sequence of tensors, or an optional that holds nothing. Elements
/// never change once their operator has returned, so values share them freely.
struct Value {
  ElementType type = 0;  ///< 0 unless it is a tensor.
  Dims shape;
  std::shared_ptr<char> data;  ///< Aligned to the size of an element. Not null for a tensor.
  std::shared_ptr<const std::vector<Value>> sequence;

  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] std::int64_t bytes() const { return elements() * element_bytes(type); }
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data.get()), static_cast<std::size_t>(elements())};
  }
};

/// Throws `std::invalid_argument` if a size is negative or beyond the limits.
void check_shape(const Dims& shape);
/// A tensor whose elements are not initialised. It checks the shape.
Value allocate(ElementType type, Dims shape);

/// These convert between the two forms of a tensor, and share its elements where they can.
Value value_of(const onnx::TensorDef& tensor);
onnx::TensorDef tensor_of(const Value& value);

}  // namespace aoe::host
