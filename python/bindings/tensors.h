// PyTorch's tensors, through Python's API alone. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "graph/tensor.h"

namespace aoe::python {

/// Takes over what Python's API returned, or throws the error that null stands for.
nanobind::object checked(PyObject* result);
std::int64_t identity(nanobind::handle object);

/// Null if the tensor has no memory.
void* data_pointer(nanobind::handle tensor);
/// Throws `std::runtime_error` instead.
char* address_of(nanobind::handle tensor);

/// Appends a strided tensor's dtype and layout.
void sign_tensor(nanobind::handle tensor, std::vector<std::int64_t>& signature);
/// Bytes that are equal for lists of tensors and integers that one program can take. Tensors must
/// be strided.
nanobind::bytes signature_of(const nanobind::list& arguments, int threads);

/// Appends a frozen weight's address and its version counter, which an inference tensor lacks.
void stamp_weight(nanobind::handle tensor, std::vector<std::uint64_t>& stamp);

/// A tensor whose memory is from `take_block`. It cannot be resized.
nanobind::object pooled_tensor(const graph::TensorType& type);

}  // namespace aoe::python
