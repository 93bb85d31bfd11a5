#include "graph/shapes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "graph/operators.h"

namespace aoe::graph {
namespace {

/// Keeps the product of a window's attribute and a size far from overflow.
constexpr std::int64_t kMaxWindow = std::int64_t{1} << 20;
/// Positions are float32, which counts exactly up to here.
constexpr std::int64_t kMaxIota = std::int64_t{1} << 24;
/// The counter behind a random number has 32 bits.
constexpr std::int64_t kMaxRandom = std::int64_t{1} << 32;

std::optional<WindowShapes> window_shapes(const Node& node, const std::vector<Dims>& operands,
                                          const Dims& result) {
  if (node.op == "conv") return WindowShapes{operands[0], operands[1], result};
  if (node.op == "conv_input_grad") return WindowShapes{result, operands[1], operands[0]};
  if (node.op == "conv_weight_grad") return WindowShapes{operands[1], result, operands[0]};
  if (kind_of(node) != OpKind::Window) return std::nullopt;
  const Dims& size = node.ints("size");
  const Dims filter{result[1], 1, size[0], size[1]};
  if (node.op.ends_with("_grad")) return WindowShapes{result, filter, operands[0]};
  return WindowShapes{operands[0], filter, result};
}

/// Checks one node, and words the refusal.
class Checker {
 public:
  Checker(const Graph& graph, const Node& node) : graph_(graph), node_(node) {
    for (const ValueId id : node.inputs) {
      if (id >= graph.values.size()) {
        throw std::invalid_argument(
            fmt::format("{} reads value {}, which is undefined", node.op, id));
      }
      in_.push_back(graph.type(id).shape);
    }
    const Operator* row = find_operator(node.op);
    if (row == nullptr) return;
    kind_ = row->kind;
    const std::size_t arity =
        row->arity + (kind_ == OpKind::Attention ? node.attributes.count("fill") : 0);
    const bool masked = kind_ == OpKind::Attention && in_.size() == arity + 1;
    const bool longer = node.op == "concat" && in_.size() > arity;
    require(in_.size() == arity || masked || longer, fmt::format("it takes {} operands", arity));
  }

  [[nodiscard]] Dims infer() const {
    require(kind_ != OpKind::Opaque, "there is no such operator");
    if (kind_ == OpKind::Pointwise) return pointwise();
    if (kind_ == OpKind::Reduction) return reduction();
    if (kind_ == OpKind::Indexing) return indexing();
    require(node_.op == "matmul", "the types of its results must be given");
    return matmul();
  }

  void check(const std::vector<TensorType>& results) const {
    if (kind_ == OpKind::Opaque) return;
    if (kind_ == OpKind::Alias) return alias(results);
    const bool on_floats = is_heavy(kind_) && kind_ != OpKind::Indexing;
    if (on_floats) check_floats(results);
    require(on_floats || results.size() == 1, "it has one result");
    const Dims& shape = results[0].shape;
    if (kind_ == OpKind::Source) {
      source(results[0]);
    } else if (kind_ == OpKind::Random) {
      random(results[0]);
    } else if (kind_ == OpKind::Indexing) {
      expect("the result", shape, indexing());
      if (node_.op == "argmax") expect_dtype(results[0], DType::Int64);
      if (node_.op == "take") expect_dtype(results[0], dtype(0));
    } else if (kind_ == OpKind::Pointwise) {
      require(broadcast(pointwise(), shape) == shape, "the operands must broadcast to the result");
    } else if (kind_ == OpKind::Reduction || node_.op == "matmul") {
      expect("the result", shape, infer());
    } else if (kind_ == OpKind::Gather) {
      gather(shape);
    } else if (kind_ == OpKind::Attention) {
      attention(results);
    } else {
      window(results);
    }
  }

 private:
  void require(bool holds, std::string_view why) const {
    if (holds) return;
    std::vector<std::string> shapes(in_.size());
    std::ranges::transform(in_, shapes.begin(), shape_text);
    throw std::invalid_argument(fmt::format("{}({}): {}", node_.op, fmt::join(shapes, ", "), why));
  }

  void expect(std::string_view what, const Dims& shape, const Dims& wanted) const {
    if (shape == wanted) return;
    require(false,
            fmt::format("{} must be {}, not {}", what, shape_text(wanted), shape_text(shape)));
  }

  /// An attribute that nothing reads would be silently ignored.
  void allow_attributes(std::initializer_list<std::string_view> names) const {
    for (const auto& [name, value] : node_.attributes) {
      require(std::ranges::find(names, name) != names.end(), "it has no attribute " + name);
    }
  }

  void require_ints(std::string_view name, std::size_t count, std::int64_t low,
                    std::int64_t high) const {
    const Dims& values = node_.ints(name);
    const auto fits = [&](std::int64_t value) { return low <= value && value <= high; };
    require(values.size() == count && std::ranges::all_of(values, fits),
            fmt::format("{} must hold {} integer(s) from {} to {}", name, count, low, high));
  }

  [[nodiscard]] DType dtype(std::size_t operand) const {
    return graph_.type(node_.inputs[operand]).dtype;
  }

  void expect_dtype(const TensorType& result, DType wanted) const {
    require(result.dtype == wanted, fmt::format("the result must be {}", dtype_name(wanted)));
  }

  /// All operands and results are floats, except for indices.
  void check_floats(const std::vector<TensorType>& results) const {
    std::size_t count = node_.op == "attention_grad" ? 3 : 1;
    if (node_.op == "attention" || (node_.op == "max_pool" && results.size() == 2)) count = 2;
    require(results.size() == count, fmt::format("it has {} result(s)", count));
    const auto check = [&](std::string_view what, std::size_t i, DType given, bool indices) {
      require(indices ? given == DType::Int64 : is_float(given),
              fmt::format("{} {} must be {}", what, i, indices ? "int64" : "a float"));
    };
    for (std::size_t i = 0; i < count; ++i) {
      check("result", i, results[i].dtype, node_.op == "max_pool" && i == 1);
    }
    const bool indexed = kind_ == OpKind::Gather || node_.op == "max_pool_grad";
    for (std::size_t i = 0; i < in_.size(); ++i) check("operand", i, dtype(i), indexed && i == 1);
  }

  void alias(const std::vector<TensorType>& results) const {
    require(results.size() == 1, "it has one result");
    const Dims& shape = results[0].shape;
    for (const ValueId id : node_.inputs) {
      require(graph_.type(id).dtype == results[0].dtype,
              "its operands and result must have one dtype");
    }
    if (node_.op == "view") {
      allow_attributes({"strides", "offset"});
      require_ints("offset", 1, 0, kMaxElements);
      const TensorType seen{results[0].dtype, shape, node_.ints("strides")};
      validate(seen);
      require(seen.elements() == 0 ||
                  node_.ints("offset")[0] + seen.span() <= graph_.type(node_.inputs[0]).elements(),
              "it reaches past its operand");
      return;
    }
    allow_attributes({"axis"});
    require_ints("axis", 1, 0, std::ssize(shape) - 1);
    const std::int64_t axis = node_.ints("axis")[0];
    std::int64_t total = 0;
    for (Dims part : in_) {
      require(part.size() == shape.size(), "the operands must have one rank");
      total += std::exchange(part[axis], shape[axis]);
      require(part == shape, "the operands may differ only along its axis");
    }
    require(total == shape[axis], "the result must be as long as its operands together");
  }

  void source(const TensorType& result) const {
    const Dims& shape = result.shape;
    if (node_.op == "constant") {
      allow_attributes({"value"});
      static_cast<void>(node_.real("value"));
      expect("the result", shape, {});
      return;
    }
    allow_attributes({"axis"});
    require_ints("axis", 1, 0, std::ssize(shape) - 1);
    if (result.dtype == DType::Int64) return;
    require(result.dtype == DType::Float32 || result.dtype == DType::Int32,
            "the result must be float32, int32 or int64");
    require(shape[node_.ints("axis")[0]] <= kMaxIota, "only in int64 does it count past 2^24");
  }

  void random(const TensorType& result) const {
    allow_attributes({});
    require(dtype(0) == DType::Int64 && (in_[0].empty() || in_[0] == Dims(result.rank(), 1)),
            "the seed must be one int64, of rank 0 or of the result's rank");
    expect_dtype(result, DType::Float32);
    require(result.elements() <= kMaxRandom, "one seed gives 2^32 numbers at most");
  }

  [[nodiscard]] Dims indexing() const {
    Dims shape = in_[0];
    require_ints("axis", 1, 0, std::ssize(shape) - 1);
    const std::int64_t axis = node_.ints("axis")[0];
    if (node_.op == "argmax") {
      allow_attributes({"axis", "last"});
      require_ints("last", 1, 0, 1);
      require(std::exchange(shape[axis], 1) > 0, "an empty axis has no maximum");
      return shape;
    }
    allow_attributes({"axis"});
    if (node_.op == "cumsum") return shape;
    require(dtype(1) == DType::Int64 || dtype(1) == DType::Int32,
            "the indices must be int64 or int32");
    shape[axis] = 1;
    const auto both = broadcast(shape, in_[1]);
    require(both.has_value() && !in_[1].empty(),
            "the operands must have one rank, and broadcast along the other axes");
    return both.value_or(Dims{});
  }

  [[nodiscard]] Dims pointwise() const {
    allow_attributes({});
    Dims shape;
    for (const Dims& operand : in_) {
      const auto both = broadcast(shape, operand);
      require(both.has_value(), "the operands must have one rank, or rank 0, and broadcast");
      shape = both.value_or(Dims{});
    }
    return shape;
  }

  [[nodiscard]] Dims reduction() const {
    allow_attributes({"axes"});
    Dims shape = in_[0];
    const Dims& axes = node_.ints("axes");
    require_ints("axes", axes.size(), 0, std::ssize(shape) - 1);
    for (const std::int64_t axis : axes) {
      require(std::ranges::count(axes, axis) == 1, "an axis is listed twice");
      require(node_.op == "sum" || shape[axis] > 0, "an empty axis has no maximum");
      shape[axis] = 1;
    }
    return shape;
  }

  [[nodiscard]] Dims matmul() const {
    allow_attributes({"tf32"});
    Dims a = in_[0];
    Dims b = in_[1];
    const std::size_t rank = a.size();
    require(rank >= 2 && b.size() == rank, "the operands must have one rank, of at least 2");
    require(a[rank - 1] == b[rank - 2], "the inner sizes differ");
    a[rank - 1] = b[rank - 2] = 1;
    const auto shape = broadcast(a, b);
    require(shape.has_value(), "the batch axes do not broadcast");
    return shape.value_or(Dims{});
  }

  void window(const std::vector<TensorType>& results) const {
    const Dims& shape = results[0].shape;
    require(shape.size() == 4, "the result must have 4 axes");
    for (const Dims& operand : in_) require(operand.size() == 4, "operands must have 4 axes");
    require_ints("stride", 2, 1, kMaxWindow);
    require_ints("dilation", 2, 1, kMaxWindow);
    require_ints("pad", 2, 0, kMaxWindow);
    if (kind_ == OpKind::Contraction) {
      allow_attributes({"stride", "dilation", "pad", "groups", "tf32"});
      require_ints("groups", 1, 1, kMaxWindow);
      convolution(window_shapes(node_, in_, shape).value_or(WindowShapes{}));
      return;
    }
    require_ints("size", 2, 1, kMaxWindow);
    if (node_.op.starts_with("avg_pool")) {
      allow_attributes({"stride", "dilation", "pad", "size", "counted"});
      require_ints("counted", 4, 0, kMaxWindow);
    } else {
      allow_attributes({"stride", "dilation", "pad", "size"});
    }
    expect("the result", shape, {in_[0][0], in_[0][1], shape[2], shape[3]});
    if (results.size() == 2) expect("the indices", results[1].shape, shape);
    if (in_.size() == 2) expect("the indices", in_[1], in_[0]);
  }

  void convolution(const WindowShapes& shapes) const {
    const auto& [image, filter, result] = shapes;
    const std::int64_t groups = node_.ints("groups")[0];
    require(filter[2] > 0 && filter[3] > 0, "the filter is empty");
    require(image[0] == result[0], "the batch sizes differ");
    require(filter[0] == result[1] && filter[0] % groups == 0 && filter[1] * groups == image[1],
            fmt::format("a {} filter in {} group(s) does not take {} channels to {}",
                        shape_text(filter), groups, image[1], result[1]));
  }

  void gather(const Dims& shape) const {
    require(in_[0].size() == 2 && in_[1].size() == 1 && shape.size() == 2,
            "it takes a matrix and a list of ids, and gives a matrix");
    if (node_.op == "embedding") {
      allow_attributes({});
      expect("the result", shape, {in_[1][0], in_[0][1]});
      return;
    }
    allow_attributes({"skip"});
    require_ints("skip", 1, -1, shape[0] - 1);
    expect("the gradient", in_[0], {in_[1][0], shape[1]});
  }

  void attention(const std::vector<TensorType>& results) const {
    const bool gradient = node_.op == "attention_grad";
    allow_attributes({"causal", "softmax", "fill"});
    if (gradient) allow_attributes({"causal"});
    require_ints("causal", 1, 0, 1);
    if (node_.attributes.contains("softmax")) require_ints("softmax", 1, 0, 2);
    if (node_.attributes.contains("fill")) require_ints("fill", 1, 1, 1);
    const std::size_t first = gradient ? 1 : 0;
    const std::size_t scale = gradient ? 6 : 3;
    const Dims& q = in_[first];
    const Dims& k = in_[first + 1];
    const Dims& v = in_[first + 2];
    require(q.size() == 4 && k.size() == 4 && v.size() == 4, "q, k and v must have 4 axes");
    expect("k", k, {q[0], q[1], k[2], q[3]});
    expect("v", v, {q[0], q[1], k[2], v[3]});
    expect("the scale", in_[scale], {});
    for (std::size_t i = scale + 1; i < in_.size(); ++i) {
      const Dims scores{q[0], q[1], q[2], k[2]};
      require(broadcast(in_[i], scores) == scores, "the mask must broadcast to the scores");
    }
    const Dims out{q[0], q[1], q[2], v[3]};
    expect("out", gradient ? in_[4] : results[0].shape, out);
    expect("logsumexp", gradient ? in_[5] : results[1].shape, {q[0], q[1], q[2]});
    if (!gradient) return;
    expect("dout", in_[0], out);
    for (std::size_t i = 0; i < 3; ++i) expect("a gradient", results[i].shape, in_[i + 1]);
  }

  const Graph& graph_;
  const Node& node_;
  OpKind kind_ = OpKind::Opaque;
  std::vector<Dims> in_;
};

}  // namespace

std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  if (a.size() != b.size()) return std::nullopt;
  Dims shape = a;
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) shape[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != shape[axis]) return std::nullopt;
  }
  return shape;
}

Dims infer_shape(const Graph& graph, const Node& node) { return Checker(graph, node).infer(); }

void check_node(const Graph& graph, const Node& node, const std::vector<TensorType>& results) {
  Checker(graph, node).check(results);
}

std::optional<WindowShapes> window_shapes(const Graph& graph, const Node& node) {
  if (!is_heavy(kind_of(node))) return std::nullopt;
  std::vector<Dims> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) operands.push_back(graph.type(id).shape);
  return window_shapes(node, operands, graph.type(node.outputs[0]).shape);
}

}  // namespace aoe::graph
