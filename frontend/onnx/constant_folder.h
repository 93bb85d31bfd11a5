// Constant folding while a graph is being built: computes the values that depend only on small
// constants.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/graph.h"

namespace aoe::onnx {

using graph::ValueId;

/// The largest tensors that are folded. Larger ones are left to kernels, which run once when the
/// model is converted. No kernel supports float64, so float64 tensors get the larger limit of
/// integers.
inline constexpr std::int64_t kMaxFoldedFloats = std::int64_t{1} << 14;
inline constexpr std::int64_t kMaxFoldedIntegers = std::int64_t{1} << 22;

/// Values are computed lazily, and cached.
class ConstantFolder {
 public:
  explicit ConstantFolder(const graph::Graph& graph) : graph_(graph) {}

  /// Sets the contents of a constant input. With `float64`, its type says float32, but `data` holds
  /// doubles.
  void set(ValueId input, std::shared_ptr<const char> data, bool float64);
  /// While this is on, the float32 results of new nodes are computed and stored as float64.
  void set_float64_mode(bool on);
  [[nodiscard]] bool float64_mode() const { return float64_mode_; }
  /// Marks a value that kernels compute in every run, with all that depends on it, so that it is
  /// not stored in the model.
  void set_unstored(ValueId id);

  /// Lifts every limit: any node whose operands are known is folded.
  void fold_everything() { folds_everything_ = true; }

  /// From now on, a value that counts or repeats along an axis is unstored, as its size may be
  /// open.
  void open_sizes() { open_sizes_ = true; }
  [[nodiscard]] bool has_open_sizes() const { return open_sizes_; }

  bool is_float64(ValueId id) { return entry(id).float64; }
  bool is_unstored(ValueId id) { return entry(id).unstored; }
  bool depends_on_input(ValueId id) { return entry(id).depends_on_input; }
  /// Whether the value can be folded. An empty tensor always can.
  bool is_known(ValueId id) { return entry(id).known; }
  /// The elements of a known value, in row-major order.
  std::shared_ptr<const char> data(ValueId id);
  /// The node that computes the value, or null for an input.
  const graph::Node* producer(ValueId id);

 private:
  struct Entry {
    bool known = false;
    bool depends_on_input = true;
    bool float64 = false;
    bool unstored = false;
    std::ptrdiff_t producer = -1;
    std::shared_ptr<const char> data;
  };

  Entry& entry(ValueId id);
  void scan_new_nodes();
  bool can_fold(const graph::Node& node);
  [[nodiscard]] bool is_small(ValueId id) const;
  [[nodiscard]] std::shared_ptr<const char> compute(const graph::Node& node, ValueId result) const;

  const graph::Graph& graph_;
  std::vector<Entry> entries_;
  std::size_t nodes_seen_ = 0;
  bool float64_mode_ = false;
  bool folds_everything_ = false;
  bool open_sizes_ = false;
  std::int64_t budget_used_ = 0;
};

}  // namespace aoe::onnx
