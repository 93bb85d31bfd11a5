#include "graph/dense_images.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "graph/analysis/open_sizes.h"

namespace aoe::graph {
namespace {

Piece copy_piece(const Graph& graph, ValueId from, ValueId to) {
  Piece piece{.inputs = {from}, .outputs = {to}};
  Subgraph& copy = piece.subgraph;
  copy.outputs = copy.add(Opcode::Copy, {copy.input(graph.type(from))}, {}, {graph.type(to)});
  return piece;
}

}  // namespace

void add_with_dense_images(Graph& graph, Piece piece, std::vector<Piece>& pieces) {
  Subgraph& subgraph = piece.subgraph;
  const auto replace = [&](ValueId local, ValueId& id) -> std::optional<ValueId> {
    if (!needs_dense_copy(subgraph, local)) return std::nullopt;
    const TensorType type = subgraph.type(local);
    Graph dense;
    subgraph.values[local] = dense.values[dense.input(channels_last(type.shape, type.dtype))];
    graph.values.push_back(subgraph.values[local]);
    return std::exchange(id, graph.values.size() - 1);
  };
  for (std::size_t i = 0; i < piece.inputs.size(); ++i) {
    if (const auto from = replace(subgraph.inputs[i], piece.inputs[i]))
      pieces.push_back(copy_piece(graph, *from, piece.inputs[i]));
  }
  std::vector<Piece> after;
  for (std::size_t i = 0; i < piece.outputs.size(); ++i) {
    if (const auto to = replace(subgraph.outputs[i], piece.outputs[i]))
      after.push_back(copy_piece(graph, piece.outputs[i], *to));
  }
  pieces.push_back(std::move(piece));
  std::ranges::move(after, std::back_inserter(pieces));
}

}  // namespace aoe::graph
