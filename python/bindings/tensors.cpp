#include "python/bindings/tensors.h"

#include <nanobind/ndarray.h>

#include <bit>
#include <memory>
#include <stdexcept>

#include "python/bindings/block_pool.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

/// These live as long as the interpreter.
struct TensorNames {
  PyObject* data_ptr = PyUnicode_InternFromString("data_ptr");
  PyObject* dtype = PyUnicode_InternFromString("dtype");
  PyObject* shape = PyUnicode_InternFromString("shape");
  PyObject* stride = PyUnicode_InternFromString("stride");
  PyObject* is_neg = PyUnicode_InternFromString("is_neg");
  PyObject* is_inference = PyUnicode_InternFromString("is_inference");
  PyObject* version = PyUnicode_InternFromString("_version");
};

const TensorNames& tensor_names() {
  static const TensorNames names;
  return names;
}

nb::object call_method(nb::handle tensor, PyObject* method) {
  return checked(PyObject_CallMethodObjArgs(tensor.ptr(), method, nullptr));
}

void append_ints(nb::handle tuple, std::vector<std::int64_t>& signature) {
  const Py_ssize_t size = PyTuple_Size(tuple.ptr());
  signature.push_back(size);
  for (Py_ssize_t i = 0; i < size; ++i) {
    signature.push_back(PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), i)));
  }
}

nb::dlpack::dtype exchange_dtype(graph::DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = graph::is_float(dtype) ? Code::Float : Code::Int;
  if (dtype == graph::DType::BFloat16) code = Code::Bfloat;
  if (dtype == graph::DType::Uint8) code = Code::UInt;
  if (dtype == graph::DType::Bool) code = Code::Bool;
  return {static_cast<std::uint8_t>(code),
          static_cast<std::uint8_t>(8 * graph::element_bytes(dtype)), 1};
}

}  // namespace

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::int64_t identity(nb::handle object) { return std::bit_cast<std::intptr_t>(object.ptr()); }

void* data_pointer(nb::handle tensor) {
  return PyLong_AsVoidPtr(call_method(tensor, tensor_names().data_ptr).ptr());
}

char* address_of(nb::handle tensor) {
  void* const address = data_pointer(tensor);
  if (address == nullptr) throw std::runtime_error("a tensor that a kernel needs has no memory");
  return static_cast<char*>(address);
}

void append_layout(nb::handle tensor, std::vector<std::int64_t>& signature) {
  const TensorNames& names = tensor_names();
  signature.push_back(identity(nb::getattr(tensor, names.dtype)));
  signature.push_back(identity(call_method(tensor, names.is_neg)));
  append_ints(nb::getattr(tensor, names.shape), signature);
  append_ints(call_method(tensor, names.stride), signature);
}

nb::bytes signature_of(const nb::list& arguments, int threads) {
  std::vector<std::int64_t> words{threads};
  words.reserve(12 * arguments.size());
  for (const nb::handle argument : arguments) {
    words.push_back(identity(argument.type()));
    if (PyLong_Check(argument.ptr())) {
      words.push_back(PyLong_AsLongLong(argument.ptr()));
    } else {
      append_layout(argument, words);
    }
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
}

void append_weight_stamp(nb::handle tensor, std::vector<std::uint64_t>& stamp) {
  stamp.push_back(std::bit_cast<std::uintptr_t>(address_of(tensor)));
  if (!call_method(tensor, tensor_names().is_inference).is(Py_True)) {
    stamp.push_back(nb::cast<std::uint64_t>(nb::getattr(tensor, tensor_names().version)));
  }
}

nb::object pooled_tensor(const graph::TensorType& type) {
  using Block = std::shared_ptr<char>;
  auto block = std::make_unique<Block>(take_block(type.span_bytes()));
  char* const data = block->get();
  const nb::capsule owner(block.release(), [](void* held) noexcept {
    const std::unique_ptr<Block> dropped(static_cast<Block*>(held));
  });
  const std::vector<std::size_t> shape(type.shape.begin(), type.shape.end());
  return nb::ndarray<nb::pytorch>(data, shape.size(), shape.data(), owner, type.strides.data(),
                                  exchange_dtype(type.dtype), nb::device::cpu::value)
      .cast();
}

}  // namespace aoe::python
