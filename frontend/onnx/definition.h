// An ONNX model as plain data: the contents of the file, not yet checked or interpreted.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "graph/tensor.h"

namespace aoe::onnx {

using graph::Dims;
using graph::DType;

/// ONNX's number for an element type.
using ElementType = std::int64_t;
inline constexpr ElementType kFloat = 1;
inline constexpr ElementType kDouble = 11;

/// Returns nothing for a type that kernels do not support, such as float64.
std::optional<DType> dtype_of(ElementType type);
ElementType element_type(DType dtype);
std::string type_name(ElementType type);

struct TensorDef {
  std::string name;
  ElementType type = 0;
  Dims shape;
  /// Row-major and aligned. Null for an unsupported type, except float64 and the types of
  /// `held_integers.h`, which are unpacked.
  std::shared_ptr<const char> data;
};

/// A declared input or output.
struct ValueDef {
  std::string name;
  ElementType type = 0;              ///< 0 unless it is declared as a tensor.
  std::optional<Dims> shape;         ///< -1 where the size is left open.
  std::vector<std::string> symbols;  ///< The name of each size, or empty.
};

struct GraphDef;

struct AttributeDef {
  /// `monostate` stands for the kinds that no supported operator takes.
  std::variant<std::monostate, std::int64_t, double, std::string, Dims, std::vector<double>,
               std::vector<std::string>, TensorDef, std::shared_ptr<GraphDef>>
      value;
  std::string reference;  ///< Inside a function: the caller's attribute that gives the value.
};
using AttributeDefs = std::map<std::string, AttributeDef, std::less<>>;

/// Domain, name and overload. ONNX's own domain is empty.
using OperatorId = std::tuple<std::string, std::string, std::string>;

struct NodeDef {
  OperatorId op;
  std::string name;
  /// In `inputs` and `outputs`, an empty name marks an optional one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttributeDefs attributes;
  std::int64_t opset = 0;  ///< 0 for that of the model or function that it is in.
};

struct GraphDef {
  std::vector<ValueDef> inputs;
  std::vector<ValueDef> outputs;
  std::vector<TensorDef> initializers;
  std::vector<NodeDef> nodes;
};

struct FunctionDef {
  GraphDef body;
  AttributeDefs defaults;
  std::int64_t opset = 0;
};

struct ModelDef {
  GraphDef graph;
  std::map<OperatorId, FunctionDef> functions;
  std::int64_t opset = 0;  ///< The version of ONNX's own domain.
};

/// Thrown for a valid node that kernels cannot compute, because of a type or because its result's
/// shape depends on data. On a CPU, a host operator computes it.
struct NeedsHost : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Quotes text from the file, and makes it safe to print.
std::string quote(std::string_view text);
/// "Conv", or "com.microsoft.Attention".
std::string operator_name(const OperatorId& op);
/// The node's name in quotes, or its first output's name if it has none.
std::string node_name(const NodeDef& node);
/// `Conv node "stem"`, and the same followed by a cause.
std::string node_title(const NodeDef& node);
std::string in_node(const NodeDef& node, std::string_view cause);

}  // namespace aoe::onnx
