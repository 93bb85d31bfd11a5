// Embeddings.
#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"

namespace aoe::aten {
namespace {

/// Merges the first `axes` axes into one.
TensorType flattened(const TensorType& type, std::size_t axes) {
  TensorType flat{type.dtype, {1}, {0}};
  for (std::size_t axis = axes; axis-- > 0;) {
    if (type.shape[axis] == 1) continue;
    if (flat.shape[0] == 1) flat.strides[0] = type.strides[axis];
    require(type.strides[axis] == flat.strides[0] * flat.shape[0], "its rows are unevenly spaced");
    flat.shape[0] *= type.shape[axis];
  }
  for (std::size_t axis = axes; axis < type.rank(); ++axis) {
    flat.shape.push_back(type.shape[axis]);
    flat.strides.push_back(type.strides[axis]);
  }
  return flat;
}

void look_up(CallBuilder& b, Name table_name, Name ids_name) {
  require(!b.on_cuda(), kUncheckedIndex);
  const TensorType table = b.tensor(table_name);
  const TensorType ids = b.tensor(ids_name, graph::DType::Int64);
  require(table.rank() == 2, "its table is not a matrix");
  const TensorType rows = laid_out({ids.elements(), table.shape[1]}, false);
  Graph& g = b.part();
  const ValueId y = g.add(Opcode::Embedding,
                          {b.read(table_name, table), b.read(ids_name, flattened(ids, ids.rank()))},
                          {}, {rows})[0];
  Dims shape = ids.shape;
  shape.push_back(table.shape[1]);
  b.result(0, laid_out(shape, false), y, rows.strides);
}

void index_select(CallBuilder& b) {
  require(b.tensor("self").rank() == 2 && wrap_axis(b.integer("dim"), 2) == 0 &&
              b.tensor("index", graph::DType::Int64).rank() == 1,
          "it does not select rows of a matrix");
  look_up(b, "self", "index");
}

void embedding_backward(CallBuilder& b) {
  require(!b.flag("scale_grad_by_freq"), "it scales by frequency");
  const TensorType gradient = b.tensor("grad_output");
  const TensorType ids = b.tensor("indices", graph::DType::Int64);
  require(gradient.rank() > 0 && b.integer("num_weights") > 0 &&
          Dims(gradient.shape.begin(), gradient.shape.end() - 1) == ids.shape);
  const TensorType table = laid_out({b.integer("num_weights"), gradient.shape.back()}, false);
  Graph& g = b.part();
  const ValueId dy = b.read("grad_output", flattened(gradient, ids.rank()));
  const ValueId rows = b.read("indices", flattened(ids, ids.rank()));
  const Dims skip{b.integer("padding_idx")};
  b.result(0, table, g.add(Opcode::EmbeddingGrad, {dy, rows}, {{"skip", skip}}, {table})[0]);
}

}  // namespace

void add_gather_rules(Rules& rules) {
  rules["aten.embedding.default"] = [](CallBuilder& b) { look_up(b, "weight", "indices"); };
  rules["aten.index_select.default"] = index_select;
  rules["aten.embedding_dense_backward.default"] = embedding_backward;
}

}  // namespace aoe::aten
