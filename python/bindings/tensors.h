// Reads and makes PyTorch tensors through Python's API, as the module does not link PyTorch. Every
// function needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "graph/tensor.h"

namespace aoe::python {

/// Takes ownership of a result of Python's C API. If that is null, throws the pending error.
nanobind::object checked(PyObject* result);
std::int64_t identity(nanobind::handle object);

/// Null if the tensor has no memory.
void* data_pointer(nanobind::handle tensor);
/// Like `data_pointer`, but throws `std::runtime_error` if the tensor has no memory.
char* address_of(nanobind::handle tensor);

/// Appends a strided tensor's dtype and layout.
void append_layout(nanobind::handle tensor, std::vector<std::int64_t>& signature);
/// A key for a list of strided tensors and integers. Lists with equal keys can share a program.
nanobind::bytes signature_of(const nanobind::list& arguments, int threads);

/// Appends a frozen weight's address and its version counter, which an inference tensor lacks.
void append_weight_stamp(nanobind::handle tensor, std::vector<std::uint64_t>& stamp);

/// A tensor whose memory is from `take_block`. It cannot be resized.
nanobind::object pooled_tensor(const graph::TensorType& type);

}  // namespace aoe::python
