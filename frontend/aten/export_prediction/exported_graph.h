// Translates a forward pass to the graph that the ONNX front end will build from its export.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "frontend/aten/export_prediction/forward_pass.h"
#include "frontend/aten/traced_graph/bound_call.h"
#include "frontend/decompositions/graph_builder.h"

namespace aoe::aten {

/// The choices of an export that a dump does not reveal.
struct ExportStyle {
  enum class Exporter : std::uint8_t { Dynamo, TorchScript };
  /// In training, Hugging Face models drop an attention mask that hides nothing, and request causal
  /// attention with a flag. During an export, they always pass a full mask.
  enum class Mask : std::uint8_t { AsRecorded, Input, Constant };

  Exporter exporter = Exporter::Dynamo;
  Mask mask = Mask::AsRecorded;
};

struct ExportedGraph {
  /// Useful only for its keys, as its constants have no data. A call whose export is unknown is
  /// opaque.
  graph::Graph graph;
  LoweredOperators lowered_operators;
};

/// `batch` is the number of samples.
ExportedGraph exported_graph(const ForwardPass& pass, ExportStyle style, std::int64_t batch);

/// The state of the translation, which the rules in `export_rules.h` work on. Its methods throw
/// `std::invalid_argument` if a call does not have the expected arguments.
class ExportBuilder : public frontend::GraphBuilder {
 public:
  using Name = std::string_view;

  ExportBuilder(const ForwardPass& forward, ExportStyle chosen, std::int64_t samples);
  ExportedGraph build() &&;

  const ForwardPass& pass;
  const ExportStyle style;
  const std::int64_t batch;

  // These methods refer to the call that is being translated.
  [[nodiscard]] const Call& call() const { return bound_.call; }
  /// Null if the argument is missing or None.
  [[nodiscard]] const Value* find(Name name) const;
  [[nodiscard]] double number_argument(Name name) const;
  [[nodiscard]] const LocatedTensor& tensor(Name name) const;
  [[nodiscard]] const LocatedTensor& result() const;
  [[nodiscard]] bool is_constant(const LocatedTensor& tensor) const;
  /// Whether some call reads the first result in that shape.
  [[nodiscard]] bool result_is_read_as(const graph::Dims& shape) const;
  graph::ValueId read(Name name) { return read(tensor(name)); }
  graph::ValueId read(const LocatedTensor& tensor);
  /// Lowers `call` with graph mode's rules, and returns its first result. It must have the same
  /// tensors as the current call.
  graph::ValueId lower(const Call& call);

  /// Adds a constant, rounded to float32 as it would be in an ONNX file.
  graph::ValueId literal(double value);
  graph::ValueId weight(graph::Dims shape, graph::DType dtype = graph::DType::Float32);

 private:
  graph::ValueId read_external(const LocatedTensor& tensor);
  graph::ValueId inline_part(const Call& call, const Part& part);
  void translate(const Event& event);
  void add_opaque(const Event& event);

  graph::Graph graph_;
  BoundCall bound_;
  /// Indexed like `ForwardPass::values`.
  std::map<std::size_t, graph::ValueId> computed_;
  std::set<std::pair<std::size_t, graph::Dims>> shapes_read_;
  /// The graph's inputs so far, by value, offset, shape and strides.
  std::map<std::tuple<std::size_t, std::int64_t, graph::Dims, graph::Dims>, graph::ValueId> inputs_;
};

}  // namespace aoe::aten
