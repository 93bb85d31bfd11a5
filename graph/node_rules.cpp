#include "graph/node_rules.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/analysis/recurrence.h"
#include "graph/analysis/resampling.h"
#include "graph/model.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// Keeps the product of a window's attribute and a size far from overflow.
constexpr std::int64_t kMaxWindow = std::int64_t{1} << 20;
/// float32 represents every integer up to this exactly.
constexpr std::int64_t kMaxIota = std::int64_t{1} << 24;
/// The counter behind a random number has 32 bits.
constexpr std::int64_t kMaxRandom = std::int64_t{1} << 32;

/// Checks one node against its operator's rules. Each error names the operator and its operand
/// shapes.
class NodeChecker {
 public:
  NodeChecker(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), kind_(kind_of(node)) {
    for (const ValueId id : node.inputs) {
      if (id >= graph.values.size()) {
        throw std::invalid_argument(
            fmt::format("{} reads value {}, which is undefined", node.name(), id));
      }
      operands_.push_back(graph.type(id).shape);
    }
    if (kind_ == OpKind::Opaque) {
      require(!node.opaque_name.empty(), "an operator that is not in the table needs a name");
      return;
    }
    std::size_t arity = operator_of(node.op).arity;
    if (kind_ == OpKind::Attention)
      arity += node.attributes.count("fill") + 2 * node.attributes.count("dropout");
    const bool optional =
        (kind_ == OpKind::Attention || is_integer_product(node)) && operands_.size() == arity + 1;
    const bool longer = node.op == Opcode::Concat && operands_.size() > arity;
    require(operands_.size() == arity || optional || longer,
            fmt::format("it takes {} operands", arity));
  }

  [[nodiscard]] Dims infer() const {
    require(kind_ != OpKind::Opaque, "there is no such operator");
    if (kind_ == OpKind::Pointwise) return pointwise();
    if (kind_ == OpKind::Reduction) return reduction();
    if (kind_ == OpKind::Indexing) return indexing();
    require(node_.op == Opcode::Matmul, "the types of its results must be given");
    return matmul();
  }

  void check(const std::vector<TensorType>& results) const {
    if (kind_ == OpKind::Opaque) return;
    if (!is_heavy(node_)) require_results(results, 1);
    switch (kind_) {
      case OpKind::Source:
        return source(results[0]);
      case OpKind::Pointwise:
        return require(broadcast(pointwise(), results[0].shape) == results[0].shape,
                       "the operands must broadcast to the result");
      case OpKind::Reduction:
        return expect("the result", results[0].shape, reduction());
      case OpKind::Random:
        return random(results[0]);
      case OpKind::Alias:
        return alias(results[0]);
      case OpKind::Contraction:
      case OpKind::Pooling:
      case OpKind::Recurrence:
      case OpKind::Embedding:
      case OpKind::Attention:
      case OpKind::Indexing:
        return heavy(results);
      case OpKind::Opaque:
        break;
    }
  }

 private:
  void heavy(const std::vector<TensorType>& results) const {
    switch (heavy_opcode(node_)) {
      case HeavyOpcode::Matmul:
        check_floats(results, 1);
        return expect("the result", results[0].shape, matmul());
      case HeavyOpcode::IntegerMatmul:
      case HeavyOpcode::IntegerConv:
        return integer_product(results);
      case HeavyOpcode::DequantizeMatmul:
        return dequantize_matmul(results);
      case HeavyOpcode::Conv:
      case HeavyOpcode::ConvInputGrad:
      case HeavyOpcode::ConvWeightGrad:
      case HeavyOpcode::MaxPool:
      case HeavyOpcode::MaxPoolGrad:
      case HeavyOpcode::AvgPool:
      case HeavyOpcode::AvgPoolGrad:
        check_floats(results, node_.op == Opcode::MaxPool && results.size() == 2 ? 2 : 1);
        return window(results);
      case HeavyOpcode::Resample:
      case HeavyOpcode::ResampleGrad:
        check_floats(results, 1);
        return resampling(results[0].shape);
      case HeavyOpcode::Lstm:
      case HeavyOpcode::LstmGrad:
      case HeavyOpcode::Gru:
      case HeavyOpcode::GruGrad:
        return recurrence(results);
      case HeavyOpcode::Embedding:
      case HeavyOpcode::EmbeddingGrad:
        check_floats(results, 1);
        return embedding(results[0].shape);
      case HeavyOpcode::Attention:
      case HeavyOpcode::AttentionGrad:
        return attention(results);
      case HeavyOpcode::Take:
      case HeavyOpcode::Argmax:
      case HeavyOpcode::Cumsum:
        require_results(results, 1);
        expect("the result", results[0].shape, indexing());
        if (node_.op == Opcode::Argmax) expect_dtype(results[0], DType::Int64);
        if (node_.op == Opcode::Take) expect_dtype(results[0], dtype(0));
    }
  }

  void require_results(const std::vector<TensorType>& results, std::size_t count) const {
    if (results.size() != count) require(false, fmt::format("it must have {} result(s)", count));
  }

  void require(bool holds, std::string_view why) const {
    if (holds) return;
    std::vector<std::string> shapes(operands_.size());
    std::ranges::transform(operands_, shapes.begin(), shape_text);
    throw std::invalid_argument(
        fmt::format("{}({}): {}", node_.name(), fmt::join(shapes, ", "), why));
  }

  void expect(std::string_view what, const Dims& shape, const Dims& wanted) const {
    if (shape == wanted) return;
    require(false,
            fmt::format("{} must be {}, not {}", what, shape_text(wanted), shape_text(shape)));
  }

  /// Rejects all other attributes, which would otherwise be silently ignored.
  void allow_attributes(std::initializer_list<std::string_view> names) const {
    for (const auto& [name, value] : node_.attributes) {
      require(std::ranges::find(names, name) != names.end() || name == kSourceAttribute,
              "it has no attribute " + name);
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

  /// All operands and results are floats, except for indices and for the bytes that pooling takes.
  void check_floats(const std::vector<TensorType>& results, std::size_t count) const {
    require_results(results, count);
    const auto check = [&](std::string_view what, std::size_t i, DType given, bool indices) {
      require(indices ? given == DType::Int64 : is_float(given),
              fmt::format("{} {} must be {}", what, i, indices ? "int64" : "a float"));
    };
    for (std::size_t i = 0; i < count; ++i) {
      check("result", i, results[i].dtype, node_.op == Opcode::MaxPool && i == 1);
    }
    const bool indexed = kind_ == OpKind::Embedding || node_.op == Opcode::MaxPoolGrad;
    const bool seeded = kind_ == OpKind::Attention && node_.attributes.contains("dropout");
    const bool pools = node_.op == Opcode::MaxPool || node_.op == Opcode::AvgPool;
    if (pools && count == 1 && is_byte(dtype(0))) return;
    for (std::size_t i = 0; i < operands_.size(); ++i)
      check("operand", i, dtype(i), (indexed && i == 1) || (seeded && i + 2 == operands_.size()));
  }

  void alias(const TensorType& result) const {
    const Dims& shape = result.shape;
    for (const ValueId id : node_.inputs) {
      require(graph_.type(id).dtype == result.dtype,
              "its operands and result must have the same dtype");
    }
    if (node_.op == Opcode::View) {
      allow_attributes({"strides", "offset"});
      require_ints("offset", 1, 0, kMaxElements);
      const TensorType seen{result.dtype, shape, node_.ints("strides")};
      validate(seen);
      require(seen.elements() == 0 ||
                  node_.ints("offset")[0] + seen.span() <= graph_.type(node_.inputs[0]).elements(),
              "the view reaches past the end of its operand");
      return;
    }
    allow_attributes({"axis"});
    require_ints("axis", 1, 0, std::ssize(shape) - 1);
    const std::int64_t axis = node_.ints("axis")[0];
    std::int64_t total = 0;
    for (Dims part : operands_) {
      require(part.size() == shape.size(), "the operands must have the same rank");
      total += std::exchange(part[axis], shape[axis]);
      require(part == shape, "the operands may differ only along its axis");
    }
    require(total == shape[axis], "the result must be as long as its operands together");
  }

  void source(const TensorType& result) const {
    const Dims& shape = result.shape;
    if (node_.op == Opcode::Constant) {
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
    require(shape[node_.ints("axis")[0]] <= kMaxIota,
            "an axis longer than 2^24 needs an int64 result");
  }

  void random(const TensorType& result) const {
    allow_attributes({});
    require(dtype(0) == DType::Int64 &&
                (operands_[0].empty() || operands_[0] == Dims(result.rank(), 1)),
            "the seed must be one int64, of rank 0 or of the result's rank");
    expect_dtype(result, DType::Float32);
    require(result.elements() <= kMaxRandom, "one seed gives 2^32 numbers at most");
  }

  [[nodiscard]] Dims indexing() const {
    Dims shape = operands_[0];
    require_ints("axis", 1, 0, std::ssize(shape) - 1);
    const std::int64_t axis = node_.ints("axis")[0];
    if (node_.op == Opcode::Argmax) {
      allow_attributes({"axis", "last"});
      require_ints("last", 1, 0, 1);
      require(std::exchange(shape[axis], 1) > 0, "an empty axis has no maximum");
      return shape;
    }
    allow_attributes({"axis"});
    if (node_.op == Opcode::Cumsum) return shape;
    require(dtype(1) == DType::Int64 || dtype(1) == DType::Int32,
            "the indices must be int64 or int32");
    shape[axis] = 1;
    const auto both = broadcast(shape, operands_[1]);
    require(both.has_value() && !operands_[1].empty(),
            "the operands must have the same rank, and broadcast along the other axes");
    return both.value_or(Dims{});
  }

  [[nodiscard]] Dims pointwise() const {
    allow_attributes({});
    Dims shape;
    for (const Dims& operand : operands_) {
      const auto both = broadcast(shape, operand);
      require(both.has_value(), "the operands must have the same rank, or rank 0, and broadcast");
      shape = both.value_or(Dims{});
    }
    return shape;
  }

  [[nodiscard]] Dims reduction() const {
    allow_attributes({"axes"});
    Dims shape = operands_[0];
    const Dims& axes = node_.ints("axes");
    require_ints("axes", axes.size(), 0, std::ssize(shape) - 1);
    for (const std::int64_t axis : axes) {
      require(std::ranges::count(axes, axis) == 1, "an axis is listed twice");
      require(node_.op == Opcode::Sum || shape[axis] > 0, "an empty axis has no maximum");
      shape[axis] = 1;
    }
    return shape;
  }

  [[nodiscard]] Dims matmul() const {
    if (node_.op == Opcode::Matmul) allow_attributes({"tf32", "activation_bits"});
    Dims a = operands_[0];
    Dims b = operands_[1];
    const std::size_t rank = a.size();
    require(rank >= 2 && b.size() == rank, "the operands must have the same rank, of at least 2");
    require(a[rank - 1] == b[rank - 2], "the inner sizes differ");
    a[rank - 1] = b[rank - 2] = 1;
    const auto shape = broadcast(a, b);
    require(shape.has_value(), "the batch axes do not broadcast");
    return shape.value_or(Dims{});
  }

  void integer_product(const std::vector<TensorType>& results) const {
    require_results(results, 1);
    expect_dtype(results[0], DType::Int32);
    if (node_.attributes.contains("bits")) require_ints("bits", 1, 7, 7);
    if (node_.attributes.contains("outliers")) require_ints("outliers", 1, 1, 1);
    // The largest shapes that the two zero points may have.
    std::array<Dims, 2> zeros{results[0].shape, results[0].shape};
    if (node_.op == Opcode::IntegerConv) {
      window(results);
      zeros.fill(Dims(results[0].rank(), 1));
      zeros[1][1] = operands_[1][0];
    } else {
      allow_attributes({"bits", "outliers"});
      expect("the result", results[0].shape, matmul());
      zeros[0].back() = *(zeros[1].end() - 2) = 1;
    }
    require(is_byte(dtype(0)) && is_byte(dtype(1)), "it multiplies int8 or uint8");
    for (std::size_t i = 2; i < operands_.size(); ++i) {
      require(dtype(i) == dtype(i - 2), "a zero point must have the dtype of its operand");
      require(broadcast(operands_[i], zeros.at(i - 2)) == zeros.at(i - 2),
              "a zero point must not vary along the sums");
    }
  }

  void dequantize_matmul(const std::vector<TensorType>& results) const {
    require_results(results, 1);
    expect_dtype(results[0], DType::Float32);
    allow_attributes({"block", "bits", "activation_bits"});
    if (node_.attributes.contains("activation_bits")) require_ints("activation_bits", 1, 8, 8);
    require_ints("block", 1, 1, kMaxElements);
    require(node_.ints("bits") == Dims{4} || node_.ints("bits") == Dims{8}, "bits must be 4 or 8");
    require(operands_[0].size() == 2, "it multiplies matrices");
    expect("the result", results[0].shape, matmul());
    require(dtype(0) == DType::Float32 && is_byte(dtype(1)) && dtype(2) == DType::Float32 &&
                dtype(3) == dtype(1),
            "it takes float32, bytes, float32 scales, and zero points with the dtype of the bytes");
    const std::int64_t block = node_.ints("block")[0];
    expect("the scales", operands_[2], {(operands_[1][0] + block - 1) / block, operands_[1][1]});
    require(broadcast(operands_[3], operands_[2]) == operands_[2],
            "the zero points must broadcast to the scales");
  }

  void window(const std::vector<TensorType>& results) const {
    const Dims& shape = results[0].shape;
    require(shape.size() == 4 || shape.size() == 5, "the result must have 4 or 5 axes");
    for (const Dims& operand : operands_ | std::views::take(2))
      require(operand.size() == shape.size(), "the operands must have the result's rank");
    const std::size_t spatial = shape.size() - 2;
    require_ints("stride", spatial, 1, kMaxWindow);
    require_ints("dilation", spatial, 1, kMaxWindow);
    require_ints("pad", spatial, 0, kMaxWindow);
    if (kind_ == OpKind::Contraction) {
      if (is_integer_product(node_)) {
        allow_attributes({"stride", "dilation", "pad", "groups", "bits", "outliers"});
      } else {
        allow_attributes({"stride", "dilation", "pad", "groups", "tf32"});
      }
      require_ints("groups", 1, 1, kMaxWindow);
      convolution(window_shapes(node_, operands_, shape).value_or(WindowShapes{}));
      return;
    }
    require_ints("size", spatial, 1, kMaxWindow);
    if (node_.op == Opcode::AvgPool || node_.op == Opcode::AvgPoolGrad) {
      allow_attributes({"stride", "dilation", "pad", "size", "counted"});
      require_ints("counted", 2 * spatial, 0, kMaxWindow);
    } else {
      allow_attributes({"stride", "dilation", "pad", "size"});
    }
    expect_same_channels(shape);
    if (results.size() == 2) expect("the indices", results[1].shape, shape);
    if (operands_.size() == 2) expect("the indices", operands_[1], operands_[0]);
  }

  /// The result has the images and channels of the first operand.
  void expect_same_channels(const Dims& shape) const {
    Dims wanted = shape;
    std::copy_n(operands_[0].begin(), 2, wanted.begin());
    expect("the result", shape, wanted);
  }

  void resampling(const Dims& shape) const {
    require(shape.size() >= 3 && shape.size() <= 5 && operands_[0].size() == shape.size(),
            "the operand and the result must have the same rank, from 3 to 5");
    expect_same_channels(shape);
    allow_attributes({"mode", "step0", "step1", "step2"});
    require_ints("mode", 1, 0, static_cast<std::int64_t>(ResampleMode::Area));
    for (std::size_t axis = 2; axis < shape.size(); ++axis) {
      const double step = node_.real(step_attribute(axis - 2));
      require(step >= 0 && step <= kMaxIota, "a step must be from 0 to 2^24");
      require(std::min(shape[axis], operands_[0][axis]) > 0 &&
                  std::max(shape[axis], operands_[0][axis]) <= kMaxIota / 2,
              "a spatial axis must have from 1 to 2^23 pixels");
    }
  }

  void recurrence(const std::vector<TensorType>& results) const {
    allow_attributes({"reverse"});
    require_ints("reverse", 1, 0, 1);
    require(operands_[0].size() == 3 && operands_[1].size() == 2,
            "it takes a sequence of matrices, and a matrix of weights");
    const Recurrence layer = recurrence_of(node_.op, operands_[0], operands_[1]);
    const std::vector<Dims> given = layer.operand_shapes();
    const std::vector<Dims> made = layer.result_shapes();
    check_floats(results, made.size());
    for (std::size_t i = 0; i < given.size(); ++i) expect("an operand", operands_[i], given[i]);
    for (std::size_t i = 0; i < made.size(); ++i) expect("a result", results[i].shape, made[i]);
  }

  void convolution(const WindowShapes& shapes) const {
    const auto& [image, filter, result] = shapes;
    const std::int64_t groups = node_.ints("groups")[0];
    require(std::count(filter.begin() + 2, filter.end(), 0) == 0, "the filter is empty");
    require(image[0] == result[0], "the batch sizes differ");
    require(filter[0] == result[1] && filter[0] % groups == 0 && filter[1] * groups == image[1],
            fmt::format("a {} filter in {} group(s) does not take {} channels to {}",
                        shape_text(filter), groups, image[1], result[1]));
  }

  void embedding(const Dims& shape) const {
    require(operands_[0].size() == 2 && operands_[1].size() == 1 && shape.size() == 2,
            "it takes a matrix and a list of ids, and gives a matrix");
    if (node_.op == Opcode::Embedding) {
      allow_attributes({});
      expect("the result", shape, {operands_[1][0], operands_[0][1]});
      return;
    }
    allow_attributes({"skip"});
    require_ints("skip", 1, -1, shape[0] - 1);
    expect("the gradient", operands_[0], {operands_[1][0], shape[1]});
  }

  void attention(const std::vector<TensorType>& results) const {
    const bool gradient = node_.op == Opcode::AttentionGrad;
    allow_attributes({"causal", "softmax", "fill", "dropout"});
    if (gradient) allow_attributes({"causal", "dropout"});
    require_ints("causal", 1, 0, gradient ? 1 : 2);
    if (node_.attributes.contains("softmax")) require_ints("softmax", 1, 0, 2);
    if (node_.attributes.contains("fill")) require_ints("fill", 1, 1, 1);
    if (node_.attributes.contains("dropout")) require_ints("dropout", 1, 1, 1);
    check_floats(results, gradient ? 3 : 2);
    const AttentionParams params = attention_params(node_);
    const Dims& q = operands_[params.q];
    const Dims& k = operands_[params.q + 1];
    const Dims& v = operands_[params.q + 2];
    require(q.size() == 4 && k.size() == 4 && v.size() == 4, "q, k and v must have 4 axes");
    const bool grouped = k[1] > 0 && k[1] < q[1] && q[1] % k[1] == 0;
    expect("k", k, {q[0], grouped ? k[1] : q[1], k[2], q[3]});
    expect("v", v, {q[0], k[1], k[2], v[3]});
    require(!params.after_past || k[2] >= q[2], "with a past, it needs a key for each query");
    expect("the scale", operands_[params.scale], {});
    const std::size_t masks_end = params.seed.value_or(operands_.size());
    for (std::size_t i = masks_end; i < operands_.size(); ++i)
      expect("dropout's seed or rate", operands_[i], {});
    for (std::size_t i = params.scale + 1; i < masks_end; ++i) {
      const Dims scores{q[0], q[1], q[2], k[2]};
      require(broadcast(operands_[i], scores) == scores, "the mask must broadcast to the scores");
    }
    const Dims out{q[0], q[1], q[2], v[3]};
    expect("out", gradient ? operands_[4] : results[0].shape, out);
    Dims norms{q[0], q[1], q[2]};
    if (params.seed) norms.push_back(2);
    expect("logsumexp", gradient ? operands_[5] : results[1].shape, norms);
    if (!gradient) return;
    expect("dout", operands_[0], out);
    for (std::size_t i = 0; i < 3; ++i) expect("a gradient", results[i].shape, operands_[i + 1]);
  }

  const Graph& graph_;
  const Node& node_;
  OpKind kind_;
  std::vector<Dims> operands_;
};

}  // namespace

Dims infer_shape(const Graph& graph, const Node& node) { return NodeChecker(graph, node).infer(); }

void check_node(const Graph& graph, const Node& node, const std::vector<TensorType>& results) {
  NodeChecker(graph, node).check(results);
}

}  // namespace aoe::graph
