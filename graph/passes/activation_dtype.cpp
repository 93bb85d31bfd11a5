// Makes quantised activations uint8 or int8, whichever the chip's dot products take. Otherwise each
// product would first copy its operand. Adding 128 to the bytes and to their zero point changes no
// value that they stand for.
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Replaces each quantiser by one of the wanted dtype and a conversion back, and then lets the
/// readers skip that conversion.
class DTypeChanger {
 public:
  explicit DTypeChanger(DType wanted)
      : wanted_(wanted), other_(wanted == DType::Uint8 ? DType::Int8 : DType::Uint8) {}

  std::optional<ValueId> rewrite(Rewriter& rewriter, const Node& node) {
    Graph& graph = rewriter.graph;
    if (node.op == Opcode::Quantize) {
      if (graph.type(node.outputs[0]).dtype != other_ || rewriter.is_constant(node.inputs[0]) ||
          !rewriter.is_constant(node.inputs[2])) {
        return std::nullopt;
      }
      const ValueId zero = zero_point(graph, node.inputs[2]);
      return convert_back(graph, quantize(graph, node.inputs[0], node.inputs[1], zero));
    }
    if (node.inputs.empty() || !originals_.contains(node.inputs[0])) return std::nullopt;
    const ValueId bytes = originals_.at(node.inputs[0]);
    if (node.op == Opcode::View)
      return convert_back(graph, view(graph, bytes, view_of(graph, node)));
    if (node.op != Opcode::Dequantize || graph.type(node.outputs[0]).dtype != DType::Float32)
      return std::nullopt;
    return dequantize(graph, bytes, node.inputs[1], zero_point(graph, node.inputs[2]));
  }

 private:
  static ValueId shifted(Graph& graph, ValueId bytes, DType dtype) {
    const ValueId shift = graph.constant(dtype == DType::Uint8 ? 128 : -128);
    return graph.add(Opcode::Add, {bytes, shift}, {},
                     {contiguous(graph.type(bytes).shape, dtype)})[0];
  }

  ValueId convert_back(Graph& graph, ValueId bytes) {
    return originals_.emplace(shifted(graph, bytes, other_), bytes).first->first;
  }

  /// Later rules recognise a round trip by its shared zero point.
  ValueId zero_point(Graph& graph, ValueId zero) {
    if (!zero_points_.contains(zero)) zero_points_[zero] = shifted(graph, zero, wanted_);
    return zero_points_.at(zero);
  }

  DType wanted_;
  DType other_;
  std::map<ValueId, ValueId> originals_;  ///< For each conversion back, its operand.
  std::map<ValueId, ValueId> zero_points_;
};

}  // namespace

Graph with_activation_dtype(const Graph& graph, DType dtype) {
  DTypeChanger changer(dtype);
  return Rewriter::apply(graph, [&](Rewriter& rewriter, ValueId id) {
    return changer.rewrite(rewriter, *rewriter.producer(id));
  });
}

}  // namespace aoe::graph::passes
