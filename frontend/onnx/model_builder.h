// Builds a `graph::Model`. Rules add nodes whether or not their operands are constants, and
// `finish` folds what it can.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/decompositions/graph_builder.h"
#include "frontend/onnx/constant_folder.h"
#include "graph/model.h"

namespace aoe::onnx {

using graph::Dims;
using graph::DType;
using graph::Opcode;

/// The longest table of indices that a rule may make for one axis, such as a padded or resized one.
inline constexpr std::int64_t kMaxAxisTable = std::int64_t{1} << 22;

/// A graph builder that also knows the contents of constants.
class ModelBuilder : public frontend::GraphBuilder {
 public:
  ModelBuilder() : GraphBuilder(graph_) {}

  ValueId input(std::string name, const graph::TensorType& type);
  /// With `float64`, the type says float32, but `data` holds doubles.
  ValueId weight(const graph::TensorType& type, std::shared_ptr<const char> data,
                 bool float64 = false);
  /// These add a constant of int64 or float32. Without a shape, it is a vector.
  ValueId integers(Dims values, const std::optional<Dims>& shape = {});
  ValueId floats(const std::vector<double>& values, const std::optional<Dims>& shape = {});
  /// A uint8 vector of the values of 2 or 4 bits that a known uint8 tensor packs.
  ValueId unpacked(ValueId known, std::int64_t bits);
  /// Returns the row and column numbers of a matrix in the last two of `rank` axes, from which to
  /// build a mask. A large mask is not stored: kernels compute it in every run. Its positions are
  /// then float32 if `prefer_float` and they fit, so that they fuse with a float kernel.
  std::pair<ValueId, ValueId> mask_positions(std::int64_t rows, std::int64_t columns,
                                             std::size_t rank, bool prefer_float);

  /// Only constants can be float64, and their dtype reads as float32. While this mode is on, the
  /// float32 results of new nodes are float64.
  void set_float64_mode(bool on) { folder_.set_float64_mode(on); }
  bool is_float64(ValueId id) { return folder_.is_float64(id); }

  ValueId cast(ValueId x, DType dtype);
  /// Takes the slices of `x` at these indices, which must be in range. Uses a view if possible.
  ValueId select(ValueId x, std::size_t axis, const Dims& indices);

  /// Whether the value is a constant that can be read now.
  bool is_known(ValueId id) { return folder_.is_known(id); }
  /// Whether a known value may be another at other open sizes, as positions are.
  bool follows_open_sizes(ValueId id) {
    return folder_.has_open_sizes() && folder_.is_unstored(id);
  }
  bool depends_on_input(ValueId id) { return folder_.depends_on_input(id); }
  /// Throws `std::invalid_argument` if the value is a constant too large to compute at conversion.
  void check_size(ValueId id);
  /// The sizes stand for any. See `translate`.
  void open_sizes() { folder_.open_sizes(); }
  /// For a host operator, whose inputs are all constants. Then `data` gives its results.
  void fold_everything() { folder_.fold_everything(); }
  std::shared_ptr<const char> data(ValueId known) { return folder_.data(known); }
  Dims read_integers(ValueId known);
  std::vector<double> read_reals(ValueId known);
  /// Returns the value as a number, if it is known and has one element.
  std::optional<double> known_scalar(ValueId id);

  /// Notes that the values from `first` on, up to the newest, come from the file's node `name`.
  void name_values(std::string name, ValueId first) {
    sources_.push_back({std::move(name), first, graph_.values.size()});
  }
  /// Notes a scale that is computed in each run. The model multiplies it by the weights' scales.
  void mark_dynamic_scale(ValueId id) { dynamic_scales_.insert(id); }
  void output(std::string name, ValueId id);
  /// Returns the model, without the nodes that no output needs.
  graph::Model finish();

 private:
  class Pruner;
  struct Source {
    std::string name;
    ValueId first = 0, end = 0;
  };

  ValueId table(const graph::TensorType& type, std::shared_ptr<const char> data,
                bool float64 = false);

  graph::Graph graph_;
  ConstantFolder folder_{graph_};
  std::map<std::pair<ValueId, std::int64_t>, ValueId> unpacked_;  ///< By tensor and bits.
  std::int64_t table_elements_ = 0;
  std::int64_t given_elements_ = 0;  ///< The total of all inputs and weights.
  std::int64_t largest_varying_elements_ = 0;
  std::vector<std::pair<std::string, ValueId>> inputs_;
  std::vector<std::pair<std::string, ValueId>> outputs_;
  std::vector<Source> sources_;
  std::set<ValueId> dynamic_scales_;
};

}  // namespace aoe::onnx
