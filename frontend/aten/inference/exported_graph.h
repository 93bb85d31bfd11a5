// A forward pass as the graph that the ONNX reader will build from its export.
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

#include "frontend/aten/binding.h"
#include "frontend/aten/inference/forward_pass.h"
#include "graph/graph.h"

namespace aoe::aten {

/// What a dump cannot tell about the export that will be converted.
struct ExportStyle {
  enum class Exporter : std::uint8_t { Dynamo, TorchScript };
  /// Hugging Face models drop an attention mask that hides nothing, and ask for causal attention
  /// with a flag. While they are being exported, they always pass a full mask.
  enum class Mask : std::uint8_t { AsRecorded, Input, Constant };

  Exporter exporter = Exporter::Dynamo;
  Mask mask = Mask::AsRecorded;
};

struct ExportedGraph {
  /// Good for its keys only: its constants have no data. A call with no known export is opaque.
  graph::Graph graph;
  /// Each framework operator, with the graph's operators that it became.
  std::set<std::pair<std::string, std::set<std::string>>> spellings;
};

/// `batch` is the number of samples.
ExportedGraph exported_graph(const ForwardPass& pass, ExportStyle style, std::int64_t batch);

/// The state of that translation, for the rules in `export_rules.h`. Methods throw
/// `std::invalid_argument` on a call that does not have the expected arguments.
class ExportBuilder {
 public:
  using Name = std::string_view;

  ExportBuilder(const ForwardPass& forward, ExportStyle chosen, std::int64_t samples);
  ExportedGraph build() &&;

  const ForwardPass& pass;
  const ExportStyle style;
  const std::int64_t batch;
  graph::Graph graph;

  // These are about the call that is being translated.
  [[nodiscard]] const Call& call() const { return binding_.call; }
  /// Null if the argument is missing or None.
  [[nodiscard]] const Value* find(Name name) const;
  [[nodiscard]] double number(Name name) const;
  [[nodiscard]] const Located& tensor(Name name) const;
  [[nodiscard]] const Located& result() const;
  [[nodiscard]] bool is_constant(const Located& tensor) const;
  /// Whether some call reads the first result in that shape.
  [[nodiscard]] bool result_is_read_as(const graph::Dims& shape) const;
  graph::ValueId read(Name name) { return read(tensor(name)); }
  graph::ValueId read(const Located& tensor);
  /// Translates `call`, which has the current call's tensors, with the rules of graph mode.
  /// Returns its first result.
  graph::ValueId lower(const Call& call);

  /// A number, rounded to float32 as in an ONNX file.
  graph::ValueId literal(double value);
  graph::ValueId weight(graph::Dims shape, graph::DType dtype = graph::DType::Float32);

 private:
  [[nodiscard]] std::size_t position(Name name) const;
  graph::ValueId read_external(const Located& tensor);
  graph::ValueId splice(const Call& call, const Part& part);
  void translate(const Event& event);
  void add_opaque(const Event& event);

  Binding binding_;
  /// By the index of a value of the pass.
  std::map<std::size_t, graph::ValueId> computed_;
  std::set<std::pair<std::size_t, graph::Dims>> shapes_read_;
  /// By value, offset, shape and strides.
  std::map<std::tuple<std::size_t, std::int64_t, graph::Dims, graph::Dims>, graph::ValueId> inputs_;
};

}  // namespace aoe::aten
