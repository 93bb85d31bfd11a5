// Attention and its gradient, as contractions and chains that pass the scores through scratch.
#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/gpu/sequence.h"
#include "compiler/gpu/values.h"
#include "graph/analysis/attention.h"

namespace aoe::kernels::gpu {
namespace {

/// A buffer of the whole subgraph or a scratch, as one part sees it.
struct Seen {
  graph::ValueId id = 0;  ///< Scratch is numbered on from the subgraph's values.
  graph::TensorType type;

  [[nodiscard]] Seen transposed() const {
    Seen other = *this;
    std::swap(other.type.shape[2], other.type.shape[3]);
    std::swap(other.type.strides[2], other.type.strides[3]);
    return other;
  }
  /// Of one number for each query: as a column beside the scores.
  [[nodiscard]] Seen column() const {
    Seen other = *this;
    other.type.shape.push_back(1);
    other.type.strides.push_back(0);
    return other;
  }
};

struct OpenPart : Part {
  graph::ValueId read(const Seen& seen) {
    const graph::ValueId id = graph.input(seen.type);
    outer[id] = seen.id;
    return id;
  }
  void write(graph::ValueId value, const Seen& seen) {
    const graph::ValueId id = graph.add(graph::Opcode::Copy, {value}, {},
                                        {graph::contiguous(seen.type.shape, seen.type.dtype)})[0];
    graph.output(id, seen.type.strides);
    outer[id] = seen.id;
  }
};

class AttentionParts {
 public:
  explicit AttentionParts(const graph::Subgraph& subgraph)
      : subgraph_(subgraph),
        node_(*graph::heavy_node(subgraph)),
        form_(graph::attention_params(node_)) {
    if (node_.op == graph::Opcode::Attention) {
      forward();
    } else {
      backward();
    }
  }

  GeneratorPointer finish(const Target& target) && {
    return make_sequence({parts_.begin(), parts_.end()}, std::move(scratch_), target);
  }

 private:
  [[nodiscard]] Seen operand(std::size_t i) const {
    return {node_.inputs[i], subgraph_.type(node_.inputs[i])};
  }
  [[nodiscard]] Seen result(std::size_t i) const {
    return {node_.outputs[i], subgraph_.type(node_.outputs[i])};
  }
  Seen scratch(graph::Dims shape, graph::DType dtype = graph::DType::Float32) {
    Seen seen{subgraph_.values.size() + scratch_.size(),
              graph::contiguous(std::move(shape), dtype)};
    scratch_[seen.id] = seen.type;
    return seen;
  }
  /// Weights may be as narrow as what they multiply, if what they give is no wider.
  Seen weights(const Seen& scores, const Seen& other, std::initializer_list<Seen> results) {
    const bool narrow = std::ranges::all_of(
        results, [&](const Seen& seen) { return seen.type.dtype == other.type.dtype; });
    return scratch(scores.type.shape, narrow ? other.type.dtype : graph::DType::Float32);
  }
  OpenPart& part(std::string name) { return parts_.emplace_back(OpenPart{{std::move(name)}}); }

  /// The scale or the mask, which may be a run-time scalar or a constant.
  graph::ValueId number(OpenPart& into, std::size_t i) const {
    const graph::ValueId id = node_.inputs[i];
    if (const graph::Node* constant = producer_of(subgraph_, id)) {
      return into.graph.constant(constant->real("value"));
    }
    if (subgraph_.values[id].role != graph::Role::Scalar) return into.read(operand(i));
    const graph::ValueId scalar = into.graph.scalar();
    into.outer[scalar] = id;
    return scalar;
  }

  void multiply(const char* name, const Seen& a, const Seen& b, const Seen& c) {
    OpenPart& made = part(name);
    made.write(made.graph.add(graph::Opcode::Matmul, {made.read(a), made.read(b)}), c);
  }

  Seen products(const char* name, const Seen& a, const Seen& b) {
    graph::Dims shape = a.type.shape;
    shape[3] = b.type.shape[2];
    Seen seen = scratch(shape);
    multiply(name, a, b.transposed(), seen);
    return seen;
  }

  /// The scaled and masked scores.
  graph::ValueId masked(OpenPart& into, const Seen& scores) const {
    graph::Graph& g = into.graph;
    graph::ValueId value =
        g.add(graph::Opcode::Mul, {into.read(scores), number(into, form_.scale)});
    if (form_.fill) {
      const graph::ValueId fill = number(into, *form_.fill);
      value = g.add(graph::Opcode::Where, {fill, fill, value});
    }
    if (form_.mask) value = g.add(graph::Opcode::Add, {value, number(into, *form_.mask)});
    return if_hidden(g, value, kNever);
  }

  /// Replaces the elements for a query and a later key, if the attention is causal.
  graph::ValueId if_hidden(graph::Graph& g, graph::ValueId value, double replacement) const {
    if (!form_.causal) return value;
    const auto iota = [&](std::int64_t axis) {
      return g.add(graph::Opcode::Iota, {}, {{"axis", graph::Dims{axis}}},
                   {graph::contiguous(g.type(value).shape)})[0];
    };
    return g.add(graph::Opcode::MaskedFill,
                 {value, g.add(graph::Opcode::Gt, {iota(3), iota(2)}), g.constant(replacement)});
  }

  void forward() {
    const Seen scores = products("scores", operand(0), operand(1));
    const Seen shares = weights(scores, operand(2), {result(0)});
    OpenPart& softmax = part("softmax");
    graph::Graph& g = softmax.graph;
    const graph::Attributes keys{{"axes", graph::Dims{3}}};
    const graph::ValueId x = masked(softmax, scores);
    const graph::ValueId top = g.add(graph::Opcode::Amax, {x}, keys);
    // A query whose keys are all masked attends to nothing, unless the softmax is a plain one.
    const graph::ValueId blind = form_.softmax == graph::SoftmaxKind::Plain
                                     ? g.constant(0)
                                     : g.add(graph::Opcode::Eq, {top, g.constant(kNever)});
    const graph::ValueId shift = g.add(graph::Opcode::MaskedFill, {top, blind, g.constant(0)});
    const graph::ValueId powers =
        g.add(graph::Opcode::Exp, {g.add(graph::Opcode::Sub, {x, shift})});
    const graph::ValueId sum =
        g.add(graph::Opcode::Add, {g.add(graph::Opcode::Sum, {powers}, keys), blind});
    const auto unless_nan = [&](graph::ValueId value) {
      if (form_.softmax != graph::SoftmaxKind::ZeroIfNan) return value;
      return g.add(graph::Opcode::MaskedFill,
                   {value, g.add(graph::Opcode::Isnan, {sum}), g.constant(0)});
    };
    softmax.write(
        unless_nan(g.add(graph::Opcode::Mul, {powers, g.add(graph::Opcode::Reciprocal, {sum})})),
        shares);
    softmax.write(unless_nan(g.add(graph::Opcode::Add, {shift, g.add(graph::Opcode::Log, {sum})})),
                  result(1).column());
    multiply("out", shares, operand(2), result(0));
  }

  void backward() {
    const Seen scores = products("scores", operand(1), operand(2));
    const Seen dshares = products("dshares", operand(0), operand(3));
    const Seen level = scratch(operand(5).column().type.shape);
    OpenPart& dot = part("level");
    dot.write(dot.graph.add(
                  graph::Opcode::Sum,
                  {dot.graph.add(graph::Opcode::Mul, {dot.read(operand(0)), dot.read(operand(4))})},
                  {{"axes", graph::Dims{3}}}),
              level);

    const Seen shares = weights(scores, operand(0), {result(2)});
    const Seen dscores = weights(scores, operand(1), {result(0), result(1)});
    OpenPart& softmax = part("softmax");
    graph::Graph& g = softmax.graph;
    const graph::ValueId share = g.add(
        graph::Opcode::Exp,
        {g.add(graph::Opcode::Sub, {masked(softmax, scores), softmax.read(operand(5).column())})});
    const graph::ValueId excess =
        g.add(graph::Opcode::Sub, {softmax.read(dshares), softmax.read(level)});
    const graph::ValueId dscore =
        g.add(graph::Opcode::Mul, {g.add(graph::Opcode::Mul, {share, excess}), number(softmax, 6)});
    softmax.write(if_hidden(g, share, 0), shares);
    softmax.write(if_hidden(g, dscore, 0), dscores);

    multiply("dq", dscores, operand(2), result(0));
    multiply("dk", dscores.transposed(), operand(1), result(1));
    multiply("dv", shares.transposed(), operand(0), result(2));
  }

  static constexpr double kNever = -std::numeric_limits<double>::infinity();

  graph::Subgraph subgraph_;
  graph::Node node_;
  graph::AttentionParams form_;
  std::map<graph::ValueId, graph::TensorType> scratch_;
  std::vector<OpenPart> parts_;
};

}  // namespace

GeneratorPointer make_attention(const graph::Subgraph& subgraph, const Target& target) {
  return AttentionParts{subgraph}.finish(target);
}

}  // namespace aoe::kernels::gpu
