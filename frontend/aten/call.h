// One call of a PyTorch (ATen) operator, as plain data.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/tensor.h"

namespace aoe::aten {

/// A tensor without its data.
struct Tensor {
  std::string dtype = "float32";
  graph::Dims shape;
  graph::Dims strides;
  std::string device = "cpu";
  /// Empty for plain strided memory. Otherwise says what the tensor is instead, such as
  /// "sparse_coo" or the name of a subclass.
  std::string special;
  bool operator==(const Tensor&) const = default;
};

inline constexpr std::string_view kCpu = "cpu";
inline constexpr std::string_view kCuda = "cuda";

/// Converts the tensor to a graph's type. Throws `std::invalid_argument`, with the reason, if
/// kernels on `device` cannot read it.
graph::TensorType plain_type(const Tensor& tensor, std::string_view device = kCpu);

/// A number that may change from call to call, such as a learning rate.
struct Scalar {
  double value = 0;
  bool integer = false;
  bool operator==(const Scalar&) const = default;
};

struct Value;
using List = std::vector<Value>;

/// An argument or a result. Dtypes, devices and memory formats are stored as their names.
struct Value {
  std::variant<std::monostate, bool, std::int64_t, Scalar, std::string, Tensor, List> data;

  template <class T>
  [[nodiscard]] const T* get() const {
    return std::get_if<T>(&data);
  }
  [[nodiscard]] bool none() const { return data.index() == 0; }
  bool operator==(const Value&) const = default;
};

struct Argument {
  std::string name;
  Value value;
  bool operator==(const Argument&) const = default;
};

struct Call {
  std::string op;                   ///< Includes the overload: "aten.addmm.default".
  std::vector<Argument> arguments;  ///< Every argument of the schema, in order.
  List results;                     ///< Empty before the call is made.
  bool tf32 = false;                ///< PyTorch allowed it to round float32 operands to TF32.
  bool operator==(const Call&) const = default;
};

/// The PyTorch call that a kernel replaces, and is raced against.
struct Origin {
  /// The operator without overload or in-place mark, such as "add". It becomes the `framework_op`
  /// of the race's verdict, and eager mode overrides only the operators that a verdict names.
  std::string op;
  double op_calls = 0;  ///< The calls of `op` in one step, with any arguments.
  Call call;
  std::size_t part = 0;  ///< The part of `call` that the kernel computes.
};

/// Returns null if the call has no such argument.
const Value* find_argument(const Call& call, std::string_view name);
/// Tests the name of an operator, an argument or a dtype.
bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names);

/// The tensors of the arguments, then of the results, lists included.
std::vector<const Tensor*> tensors_of(const Call& call);
/// Returns `kCuda` if any of the call's tensors is on CUDA, and otherwise `kCpu`.
std::string_view device_of(const Call& call);
/// The scalars of the arguments, then of the results, lists included.
std::vector<Scalar*> scalars_of(Call& call);

/// Whether this value of a scalar argument may select a different kernel. Any other value is passed
/// to the kernel at run time, so calls that differ only in such values share their kernels.
bool selects_kernel(std::string_view op, double scalar);

/// Describes the call for messages: "aten.mm.default(64x784, 784x10)".
std::string describe(const Call& call);

}  // namespace aoe::aten
