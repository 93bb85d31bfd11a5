// Computes the values of a growing graph that depend on small constants alone.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/graph.h"

namespace aoe::onnx {

using graph::ValueId;

/// Arithmetic on larger tensors is left to kernels, which run once when the model is converted.
/// Kernels have no float64, so that has the limit of integers.
inline constexpr std::int64_t kMaxFoldedFloats = std::int64_t{1} << 14;
inline constexpr std::int64_t kMaxFoldedIntegers = std::int64_t{1} << 22;

/// A value is computed only when it is asked for, and only once.
class Folder {
 public:
  explicit Folder(const graph::Graph& graph) : graph_(graph) {}

  /// With `float64`, the input is declared as float32, and `data` holds doubles.
  void set(ValueId input, std::shared_ptr<const char> data, bool float64);
  /// While this is on, each float32 value that a new node computes stands for a float64 one.
  void set_float64_mode(bool on);
  [[nodiscard]] bool float64_mode() const { return float64_mode_; }
  /// Has kernels compute this value, and all that follows from it, in place of storing them.
  void set_unstored(ValueId id);

  bool is_float64(ValueId id) { return entry(id).float64; }
  bool is_unstored(ValueId id) { return entry(id).unstored; }
  /// Whether it depends on an input of the model.
  bool varies(ValueId id) { return entry(id).varies; }
  /// An empty tensor always is.
  bool is_known(ValueId id) { return entry(id).known; }
  /// Of a known value, in row-major order.
  std::shared_ptr<const char> data(ValueId id);
  /// Null for an input.
  const graph::Node* maker(ValueId id);

 private:
  struct Entry {
    bool known = false;
    bool varies = true;
    bool float64 = false;
    bool unstored = false;
    std::ptrdiff_t maker = -1;
    std::shared_ptr<const char> data;
  };

  Entry& entry(ValueId id);
  void catch_up();
  bool can_fold(const graph::Node& node);
  [[nodiscard]] bool is_small(ValueId id) const;
  [[nodiscard]] std::shared_ptr<const char> compute(const graph::Node& node) const;

  const graph::Graph& graph_;
  std::vector<Entry> entries_;
  std::size_t nodes_seen_ = 0;
  bool float64_mode_ = false;
  std::int64_t promised_elements_ = 0;
};

}  // namespace aoe::onnx
