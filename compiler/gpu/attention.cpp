// Attention and its gradient, as contractions and chains that pass the scores through scratch.
#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "compiler/gpu/sequence.h"
#include "compiler/gpu/values.h"
#include "graph/analysis/attention.h"

namespace aoe::compiler::gpu {
namespace {

/// A view of a buffer of the whole subgraph, or of a scratch tensor.
struct TensorRef {
  graph::ValueId id = 0;  ///< Scratch ids continue after the subgraph's values.
  graph::TensorType type;

  [[nodiscard]] TensorRef transposed() const {
    TensorRef other = *this;
    std::swap(other.type.shape[2], other.type.shape[3]);
    std::swap(other.type.strides[2], other.type.strides[3]);
    return other;
  }
  /// Splits the heads into `groups` runs, along which a tensor of that many heads broadcasts.
  [[nodiscard]] TensorRef in_groups(std::int64_t groups) const {
    TensorRef other = *this;
    const std::int64_t size = type.shape[1] / groups;
    other.type.shape[1] = groups;
    other.type.strides[1] = groups > 1 ? size * type.strides[1] : 0;
    other.type.shape.insert(other.type.shape.begin() + 2, size);
    other.type.strides.insert(other.type.strides.begin() + 2, size > 1 ? type.strides[1] : 0);
    return other;
  }
  /// Views a tensor that has one number for each query as a column that broadcasts to the scores.
  [[nodiscard]] TensorRef column() const {
    TensorRef other = *this;
    other.type.shape.push_back(1);
    other.type.strides.push_back(0);
    return other;
  }
};

struct PartBuilder : Part {
  graph::ValueId read(const TensorRef& ref) {
    const graph::ValueId id = graph.input(ref.type);
    outer[id] = ref.id;
    return id;
  }
  void write(graph::ValueId value, const TensorRef& ref) {
    const graph::ValueId id = graph.add(graph::Opcode::Copy, {value}, {},
                                        {graph::contiguous(ref.type.shape, ref.type.dtype)})[0];
    graph.output(id, ref.type.strides);
    outer[id] = ref.id;
  }
};

class AttentionParts {
 public:
  explicit AttentionParts(const graph::Subgraph& subgraph)
      : subgraph_(subgraph),
        node_(*graph::heavy_node(subgraph)),
        form_(graph::attention_params(node_)) {
    if (form_.seed) throw std::invalid_argument("on a GPU, attention has no dropout");
    if (node_.op == graph::Opcode::Attention) {
      forward();
    } else {
      backward();
    }
  }

  FamilyPointer finish(const Target& target) && {
    return make_sequence({parts_.begin(), parts_.end()}, std::move(scratch_), target);
  }

 private:
  [[nodiscard]] TensorRef operand(std::size_t i) const {
    return {node_.inputs[i], subgraph_.type(node_.inputs[i])};
  }
  [[nodiscard]] TensorRef result(std::size_t i) const {
    return {node_.outputs[i], subgraph_.type(node_.outputs[i])};
  }
  TensorRef scratch(graph::Dims shape, graph::DType dtype = graph::DType::Float32) {
    TensorRef ref{subgraph_.values.size() + scratch_.size(),
                  graph::contiguous(std::move(shape), dtype)};
    scratch_[ref.id] = ref.type;
    return ref;
  }
  /// Scratch for softmax weights. They have the dtype of `other`, which they multiply, if the
  /// results have it too. Otherwise they are float32.
  TensorRef weights(const TensorRef& scores, const TensorRef& other,
                    std::initializer_list<TensorRef> results) {
    const bool narrow = std::ranges::all_of(
        results, [&](const TensorRef& ref) { return ref.type.dtype == other.type.dtype; });
    return scratch(scores.type.shape, narrow ? other.type.dtype : graph::DType::Float32);
  }
  PartBuilder& part(std::string name) {
    return parts_.emplace_back(PartBuilder{{std::move(name)}});
  }

  /// Adds operand `i` to a part. It may be a tensor, a run-time scalar or a constant.
  graph::ValueId number(PartBuilder& into, std::size_t i) const {
    const graph::ValueId id = node_.inputs[i];
    if (const graph::Node* constant = producer_of(subgraph_, id)) {
      return into.graph.constant(constant->real("value"));
    }
    if (subgraph_.values[id].role != graph::Role::Scalar) return into.read(operand(i));
    const graph::ValueId scalar = into.graph.scalar();
    into.outer[scalar] = id;
    return scalar;
  }

  void multiply(const char* name, const TensorRef& a, const TensorRef& b, const TensorRef& c) {
    PartBuilder& made = part(name);
    const std::int64_t groups = b.type.shape[1];
    const auto seen = [&](const TensorRef& ref) {
      return groups == a.type.shape[1] ? ref : ref.in_groups(groups);
    };
    made.write(made.graph.add(graph::Opcode::Matmul, {made.read(seen(a)), made.read(seen(b))}),
               seen(c));
  }

  TensorRef products(const char* name, const TensorRef& a, const TensorRef& b) {
    graph::Dims shape = a.type.shape;
    shape[3] = b.type.shape[2];
    TensorRef ref = scratch(shape);
    multiply(name, a, b.transposed(), ref);
    return ref;
  }

  /// The scaled and masked scores.
  graph::ValueId masked(PartBuilder& into, const TensorRef& scores) const {
    graph::Graph& g = into.graph;
    graph::ValueId value =
        g.add(graph::Opcode::Mul, {into.read(scores), number(into, form_.scale)});
    if (form_.fill) {
      const graph::ValueId fill = number(into, *form_.fill);
      value = g.add(graph::Opcode::Where, {fill, fill, value});
    }
    if (form_.mask) value = g.add(graph::Opcode::Add, {value, number(into, *form_.mask)});
    return if_hidden(g, value, kMinusInfinity);
  }

  /// If the attention is causal, replaces the elements whose key comes after their query.
  graph::ValueId if_hidden(graph::Graph& g, graph::ValueId value, double replacement) const {
    if (!form_.causal) return value;
    const auto iota = [&](std::int64_t axis) {
      return g.add(graph::Opcode::Iota, {}, {{"axis", graph::Dims{axis}}},
                   {graph::contiguous(g.type(value).shape)})[0];
    };
    graph::ValueId key = iota(3);
    if (const std::int64_t past = form_.past(g.type(value).shape[2], g.type(value).shape[3]))
      key = g.add(graph::Opcode::Sub, {key, g.constant(static_cast<double>(past))});
    return g.add(graph::Opcode::MaskedFill,
                 {value, g.add(graph::Opcode::Gt, {key, iota(2)}), g.constant(replacement)});
  }

  void forward() {
    const TensorRef scores = products("scores", operand(0), operand(1));
    const TensorRef probabilities = weights(scores, operand(2), {result(0)});
    PartBuilder& softmax = part("softmax");
    graph::Graph& g = softmax.graph;
    const graph::Attributes keys{{"axes", graph::Dims{3}}};
    const graph::ValueId x = masked(softmax, scores);
    const graph::ValueId top = g.add(graph::Opcode::Amax, {x}, keys);
    // If all of a query's keys are masked, its powers are zeros. A plain softmax then gives 0 / 0
    // and a logsumexp of −∞. The other kinds use a sum of 1, and so give zeros.
    const graph::ValueId all_masked = g.add(graph::Opcode::Eq, {top, g.constant(kMinusInfinity)});
    const graph::ValueId shift = g.add(graph::Opcode::MaskedFill, {top, all_masked, g.constant(0)});
    const graph::ValueId powers =
        g.add(graph::Opcode::Exp, {g.add(graph::Opcode::Sub, {x, shift})});
    graph::ValueId sum = g.add(graph::Opcode::Sum, {powers}, keys);
    if (form_.softmax != graph::SoftmaxKind::Plain)
      sum = g.add(graph::Opcode::Add, {sum, all_masked});
    const auto unless_nan = [&](graph::ValueId value) {
      if (form_.softmax != graph::SoftmaxKind::ZeroIfNan) return value;
      return g.add(graph::Opcode::MaskedFill,
                   {value, g.add(graph::Opcode::Isnan, {sum}), g.constant(0)});
    };
    softmax.write(
        unless_nan(g.add(graph::Opcode::Mul, {powers, g.add(graph::Opcode::Reciprocal, {sum})})),
        probabilities);
    softmax.write(unless_nan(g.add(graph::Opcode::Add, {shift, g.add(graph::Opcode::Log, {sum})})),
                  result(1).column());
    multiply("out", probabilities, operand(2), result(0));
  }

  void backward() {
    if (operand(1).type.shape[1] != operand(2).type.shape[1])
      throw std::invalid_argument("on a GPU, attention's gradient has no grouped queries");
    const TensorRef scores = products("scores", operand(1), operand(2));
    const TensorRef dprobabilities = products("dshares", operand(0), operand(3));
    const TensorRef level = scratch(operand(5).column().type.shape);
    PartBuilder& dot = part("level");
    dot.write(dot.graph.add(
                  graph::Opcode::Sum,
                  {dot.graph.add(graph::Opcode::Mul, {dot.read(operand(0)), dot.read(operand(4))})},
                  {{"axes", graph::Dims{3}}}),
              level);

    const TensorRef probabilities = weights(scores, operand(0), {result(2)});
    const TensorRef dscores = weights(scores, operand(1), {result(0), result(1)});
    PartBuilder& softmax = part("softmax");
    graph::Graph& g = softmax.graph;
    const graph::ValueId share = g.add(
        graph::Opcode::Exp,
        {g.add(graph::Opcode::Sub, {masked(softmax, scores), softmax.read(operand(5).column())})});
    const graph::ValueId excess =
        g.add(graph::Opcode::Sub, {softmax.read(dprobabilities), softmax.read(level)});
    const graph::ValueId dscore =
        g.add(graph::Opcode::Mul, {g.add(graph::Opcode::Mul, {share, excess}), number(softmax, 6)});
    softmax.write(if_hidden(g, share, 0), probabilities);
    softmax.write(if_hidden(g, dscore, 0), dscores);

    multiply("dq", dscores, operand(2), result(0));
    multiply("dk", dscores.transposed(), operand(1), result(1));
    multiply("dv", probabilities.transposed(), operand(0), result(2));
  }

  static constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

  graph::Subgraph subgraph_;
  graph::Node node_;
  graph::AttentionParams form_;
  std::map<graph::ValueId, graph::TensorType> scratch_;
  std::vector<PartBuilder> parts_;
};

}  // namespace

FamilyPointer make_attention(const graph::Subgraph& subgraph, const Target& target) {
  return AttentionParts{subgraph}.finish(target);
}

}  // namespace aoe::compiler::gpu
