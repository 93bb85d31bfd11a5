// A model while it is being built. Rules add nodes whether or not their operands are constants, and
// what can be folded is folded at the end.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/folder.h"
#include "graph/model.h"

namespace aoe::onnx {

using graph::Opcode;

class Draft {
 public:
  using Dims = graph::Dims;
  using DType = graph::DType;

  Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  graph::Graph graph;

  // These copy, as adding a node moves the graph's types.
  [[nodiscard]] Dims shape(ValueId id) const { return graph.type(id).shape; }
  [[nodiscard]] DType dtype(ValueId id) const { return graph.type(id).dtype; }
  [[nodiscard]] std::size_t rank(ValueId id) const { return graph.type(id).rank(); }
  [[nodiscard]] std::int64_t elements(ValueId id) const { return graph.type(id).elements(); }

  ValueId input(std::string name, const graph::TensorType& type);
  /// With `float64`, the type says float32, and `data` holds doubles.
  ValueId weight(const graph::TensorType& type, std::shared_ptr<const char> data,
                 bool float64 = false);
  /// Constants of int64 and float32. Without a shape, they are lists.
  ValueId integers(Dims values, const std::optional<Dims>& shape = {});
  ValueId floats(const std::vector<double>& values, const std::optional<Dims>& shape = {});
  ValueId number(double value) { return graph.constant(value); }
  ValueId filled(const Dims& shape, double value, DType dtype);
  /// 0, 1, ... as int64 along one axis; the others have size 1.
  ValueId positions(std::int64_t count, std::size_t axis, std::size_t rank);
  /// Like `positions`, for a mask that is too large to store: kernels compute it, and all that
  /// follows from it, in each run. `dtype` is int64, or float32 up to a count of 2^24.
  ValueId unstored_positions(std::int64_t count, std::size_t axis, std::size_t rank, DType dtype);

  /// Only constants can be float64, and their dtype reads as float32. While this mode is on, what
  /// rules compute as float32 is float64.
  void set_float64_mode(bool on) { folder_.set_float64_mode(on); }
  bool is_float64(ValueId id) { return folder_.is_float64(id); }

  /// A pointwise operator whose operands broadcast by NumPy's rule. Without a dtype, the result
  /// has the first operand's.
  ValueId map(Opcode op, std::vector<ValueId> operands, std::optional<DType> dtype = {});
  ValueId cast(ValueId x, DType dtype);
  ValueId reshape(ValueId x, const Dims& shape);
  /// With leading axes of size 1.
  ValueId raised(ValueId x, std::size_t rank);
  /// A list as a tensor of that rank, whose other axes have size 1.
  ValueId along(ValueId list, std::size_t axis, std::size_t rank);
  /// Leaves out the empty parts.
  ValueId concat(std::vector<ValueId> parts, std::size_t axis);
  /// The slices of `x` at these indices, which must be in range. A view where one will do.
  ValueId select(ValueId x, std::size_t axis, const Dims& indices);

  bool is_known(ValueId id) { return folder_.is_known(id); }
  /// Whether it depends on an input of the model.
  bool varies(ValueId id) { return folder_.varies(id); }
  /// Throws `std::invalid_argument` if it is a constant too large to compute at conversion.
  void check_size(ValueId id);
  Dims read_integers(ValueId known);
  std::vector<double> read_reals(ValueId known);
  /// Its value, if it is known and has one element.
  std::optional<double> single(ValueId id);

  void output(std::string name, ValueId id);
  /// Only what the outputs need.
  graph::Model finish();

 private:
  class Pruner;

  ValueId table(const graph::TensorType& type, std::shared_ptr<const char> data,
                bool float64 = false);

  Folder folder_{graph};
  std::int64_t table_elements_ = 0;
  std::int64_t given_elements_ = 0;  ///< Of all inputs and weights.
  std::int64_t largest_varying_elements_ = 0;
  std::vector<std::pair<std::string, ValueId>> inputs_;
  std::vector<std::pair<std::string, ValueId>> outputs_;
};

/// Of the sizes from `first` up to, and without, `last`.
std::int64_t product(const graph::Dims& shape, std::size_t first = 0, std::size_t last = SIZE_MAX);
/// By NumPy's rule. Throws `std::invalid_argument` where they do not agree.
graph::Dims broadcast_shapes(const graph::Dims& a, const graph::Dims& b);

}  // namespace aoe::onnx
