// What is known of each value of a model before it runs.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "converter/regions/size_solver.h"
#include "frontend/onnx/definition.h"
#include "runtime/host/operator.h"

namespace aoe::regions {

using onnx::NodeDef;
using Names = std::vector<std::string>;
/// Sizes, of which some may be known only when the model runs.
using PartialExtents = std::vector<std::optional<Extent>>;

inline constexpr onnx::ElementType kInt32 = 6;
inline constexpr onnx::ElementType kInt64 = 7;
inline constexpr onnx::ElementType kBool = 9;
/// The elements of integer tensors up to this size are followed, as they may be shapes.
inline constexpr std::int64_t kMostFollowedElements = 64;

struct Facts {
  onnx::ElementType type = 0;    ///< 0 if it is unknown, or if the value is not a tensor.
  std::optional<Extents> shape;  ///< Empty if the rank is unknown.
  std::optional<PartialExtents> elements;
  /// It comes from a product, a convolution or a table of weights, through nodes that kernels run.
  bool heavy = false;
  /// For a sequence: what its tensors have in common, if it has any.
  std::optional<host::StaticType> items;

  /// A constant has its contents, or else the node that computes it from other constants.
  std::optional<onnx::TensorDef> tensor;
  std::shared_ptr<const NodeDef> producer;

  [[nodiscard]] bool is_constant() const { return tensor || producer; }
  /// All the elements, if each is a constant or an expression of sizes.
  [[nodiscard]] std::optional<Extents> known_elements() const;
  /// Whether no node computes it in a run.
  [[nodiscard]] bool is_static() const { return is_constant() || known_elements(); }
};

/// Names are unique in the whole model, its branches included.
class Values {
 public:
  /// Adds a value of which nothing is known. Its name is `wanted`, if that is free.
  std::string add(const std::string& wanted);
  Facts& operator[](const std::string& name) { return facts_.at(name); }
  const Facts& operator[](const std::string& name) const { return facts_.at(name); }

  void set_constant(const std::string& name, onnx::TensorDef tensor);
  /// Sets an integer or bool tensor from its elements. It is a constant if they all are.
  void set_elements(const std::string& name, onnx::ElementType type, const Dims& shape,
                    PartialExtents elements);
  /// A new int64 tensor. Without a shape, it is a vector.
  std::string add_sizes(const Extents& sizes, const std::optional<Dims>& shape = {});

  /// Computes a constant if need be. These two throw like a host operator.
  host::Value contents(const std::string& constant);
  std::vector<host::Value> evaluate(const NodeDef& node_of_constants);
  /// The numbers of an input that is an integer constant.
  std::optional<Dims> integers(const NodeDef& node, std::size_t index);
  /// What is known of an input, or null if the node leaves it out.
  [[nodiscard]] const Facts* input(const NodeDef& node, std::size_t index) const;

 private:
  std::unordered_map<std::string, Facts> facts_;
};

/// The shape as numbers, if all its sizes are constants.
std::optional<Dims> fixed_shape(const std::optional<Extents>& shape);
host::Value integer_tensor(onnx::ElementType type, const Dims& shape, const Dims& numbers);

/// "Conv", or "com.microsoft.Attention".
std::string op_of(const NodeDef& node);
template <class T>
T attribute_or(const NodeDef& node, std::string_view name, const T& otherwise) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second.value);
  return value != nullptr ? *value : otherwise;
}
inline std::int64_t integer_or(const NodeDef& node, std::string_view name, std::int64_t otherwise) {
  return attribute_or(node, name, otherwise);
}
/// The graph that is the attribute `name`. Throws `std::invalid_argument` if there is none.
const onnx::GraphDef& body_of(const NodeDef& node, std::string_view name);

/// Makes nodes that stand for one of the model's, and hands each to `take`.
struct NodeWriter {
  Values& values;
  std::string name;
  std::function<void(NodeDef)> take;

  /// Returns the name of the node's one output, which is new unless it is given.
  std::string add(const std::string& op, Names inputs, onnx::AttributeDefs attributes = {},
                  const std::string& output = "") const;
  [[nodiscard]] std::string number(std::int64_t value) const {
    return values.add_sizes({value}, Dims{});
  }
  [[nodiscard]] std::string list(const Extents& sizes) const { return values.add_sizes(sizes); }
};

}  // namespace aoe::regions
