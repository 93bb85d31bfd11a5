// One call of a framework's operator, as plain data.
#pragma once

#include <cstdint>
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
  /// What keeps it from being plain strided memory, such as "sparse_coo" or a subclass's name.
  std::string special;
  bool operator==(const Tensor&) const = default;
};

inline constexpr std::string_view kCpu = "cpu";
inline constexpr std::string_view kCuda = "cuda";

/// Throws `std::invalid_argument`, with the reason, unless kernels on `device` can read such a
/// tensor.
graph::TensorType plain_type(const Tensor& tensor, std::string_view device = kCpu);

/// A number that may change from call to call, such as a learning rate.
struct Scalar {
  double value = 0;
  bool integer = false;
  bool operator==(const Scalar&) const = default;
};

struct Value;
using List = std::vector<Value>;

/// An argument or a result. A dtype, a device or a memory format is its name.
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
  std::string op;                   ///< With its overload: "aten.addmm.default".
  std::vector<Argument> arguments;  ///< All of the schema's, in its order.
  List results;                     ///< Empty before the call is made.
  bool tf32 = false;                ///< PyTorch allowed it to round float32 operands to TF32.
  bool operator==(const Call&) const = default;
};

/// The tensors of the arguments, then of the results, lists included.
std::vector<const Tensor*> tensors_of(const Call& call);
/// `kCuda` if any of its tensors is there, and else `kCpu`.
std::string_view device_of(const Call& call);
/// The scalars of the arguments, then of the results, lists included.
std::vector<Scalar*> scalars_of(Call& call);

/// Whether calls that differ in this scalar's value may need different kernels. Those that differ
/// only in other scalars are one operator.
bool shapes_kernel(std::string_view op, double scalar);

/// A short line for people: "aten.mm.default(64x784, 784x10)".
std::string describe(const Call& call);

}  // namespace aoe::aten
