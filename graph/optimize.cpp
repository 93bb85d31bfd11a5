#include "graph/optimize.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/analysis/bucket.h"
#include "graph/dense_images.h"
#include "graph/passes/bands.h"
#include "graph/passes/layout.h"
#include "graph/passes/passes.h"
#include "graph/quantization.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph {
namespace {

struct Pass {
  std::string_view name;
  int level;
  Graph (*run)(const Graph&);
};

/// Pattern recognition comes before the passes that would disturb the form that front ends emit.
constexpr std::array kPasses{
    Pass{"tidy", 0, passes::tidy},
    Pass{"simplify", 2, passes::simplify},
    Pass{"recognise_functions", 1, passes::recognise_functions},
    Pass{"recognise_attention", 1, passes::recognise_attention},
    Pass{"split_rotations", 1, passes::split_rotations},
    Pass{"sink_views", 1, passes::sink_views},
};

/// The passes that change operators.
passes::FoldedNorms run_passes(const Graph& graph, const OptimizeOptions& options) {
  passes::FoldedNorms result{graph};
  const auto trace = [&](std::string_view name) {
    if (options.trace) options.trace(name, result.graph);
  };
  trace("input");
  if (options.buckets) {
    result.graph = passes::split_volumes(result.graph);
    trace("split_volumes");
  }
  for (const Pass& pass : kPasses) {
    if (options.level < pass.level) continue;
    result.graph = pass.run(result.graph);
    trace(pass.name);
  }
  if (options.level >= 1) {
    result = passes::fold_norms(result.graph, options.weights);
    trace("fold_norms");
  }
  if (options.reduce_precision) {
    result.graph = passes::round_operands(result.graph, [&](const Node& node) {
      return passes::gains_from_rounding(result.graph, node, false);
    });
    trace("round_operands");
  }
  return result;
}

/// The in-place outputs that cannot be written directly over their inputs. That is safe only if
/// nothing reads the input later, except a chain that reads each element just before it writes it.
std::vector<std::size_t> unsafe_overwrites(const Optimized& optimized,
                                           const std::map<std::size_t, std::size_t>& in_place) {
  if (in_place.empty()) return {};
  struct Access {
    std::size_t piece;
    ValueId value;
  };
  const std::vector<ValueLocation> locations = locate_values(optimized.graph);
  // Both are indexed by the value that owns the buffer.
  std::vector<std::optional<Access>> first_writes(locations.size());
  std::vector<std::vector<Access>> reads(locations.size());
  for (std::size_t p = 0; p < optimized.pieces.size(); ++p) {
    for (const ValueId id : optimized.pieces[p].inputs)
      reads[locations[id].owner].push_back({p, id});
    for (const ValueId id : optimized.pieces[p].outputs) {
      if (!first_writes[locations[id].owner]) first_writes[locations[id].owner] = {p, id};
    }
  }
  std::vector<std::size_t> unsafe;
  for (const auto& [output, input] : in_place) {
    const std::optional<Access>& write =
        first_writes[locations[optimized.graph.outputs.at(output)].owner];
    const auto conflicts = [&](const Access& read) {
      if (read.piece != write->piece) return read.piece > write->piece;
      return heavy_node(optimized.pieces[read.piece].subgraph) != nullptr ||
             locations[read.value].offset != locations[write->value].offset ||
             optimized.graph.type(read.value) != optimized.graph.type(write->value);
    };
    if (write && std::ranges::any_of(reads[optimized.graph.inputs.at(input)], conflicts)) {
      unsafe.push_back(output);
    }
  }
  return unsafe;
}

/// Computes the output into separate memory, and copies it into place after all other pieces.
void copy_output_at_end(Optimized& optimized, ValueId& output) {
  const TensorType type = optimized.graph.type(output);
  Piece piece{.inputs = {output}, .nodes = {optimized.graph.nodes.size()}};
  Subgraph& subgraph = piece.subgraph;
  subgraph.outputs = subgraph.add(Opcode::Copy, {subgraph.input(type)}, {}, {type});
  piece.outputs = optimized.graph.add(Opcode::Copy, {output}, {}, {type});
  output = piece.outputs[0];
  optimized.pieces.push_back(std::move(piece));
}

/// Whether some piece reads nothing that the one before it writes.
bool has_independent_neighbours(const Optimized& optimized) {
  const std::vector<ValueLocation> locations = locate_values(optimized.graph);
  std::set<ValueId> written;
  for (const Piece& piece : optimized.pieces) {
    if (piece.runs_once) continue;
    const auto is_written = [&](ValueId id) { return written.contains(locations[id].owner); };
    if (!written.empty() && std::ranges::none_of(piece.inputs, is_written)) return true;
    written.clear();
    for (const ValueId id : piece.outputs) written.insert(locations[id].owner);
  }
  return false;
}

void use_buckets(Optimized& optimized) {
  for (Piece& piece : std::exchange(optimized.pieces, {})) {
    const Node* heavy = heavy_node(piece.subgraph);
    if (heavy != nullptr && !piece.runs_once && has_buckets(*heavy) &&
        window_shapes(piece.subgraph, *heavy)) {
      add_with_dense_images(optimized.graph, std::move(piece), optimized.pieces);
    } else {
      optimized.pieces.push_back(std::move(piece));
    }
  }
  for (Piece& piece : optimized.pieces) {
    if (piece.opaque || piece.runs_once) continue;
    if (auto bucketed = bucket_of(piece.subgraph)) {
      piece.subgraph = std::move(bucketed->subgraph);
      piece.sizes = std::move(bucketed->sizes);
    }
  }
}

}  // namespace

std::vector<ValueLocation> locate_values(const Graph& graph) {
  std::vector<ValueLocation> locations(graph.values.size());
  for (ValueId id = 0; id < locations.size(); ++id) locations[id].owner = id;
  for (const Node& node : graph.nodes) {
    if (node.op == Opcode::View) {
      const TensorType& type = graph.type(node.inputs[0]);
      const ValueLocation& base = locations[node.inputs[0]];
      const auto seen = compose({type.shape, type.strides, base.offset}, view_of(graph, node));
      locations[node.outputs[0]] = {base.owner, seen.value_or(View{}).offset};
    } else if (node.op == Opcode::Concat) {
      const std::int64_t axis = node.ints("axis")[0];
      std::int64_t first = 0;
      for (const ValueId part : node.inputs) {
        locations[part] = {node.outputs[0], first * graph.type(node.outputs[0]).strides[axis]};
        first += graph.type(part).shape[axis];
      }
    }
  }
  return locations;
}

bool runs_on_buckets(const Graph& graph, const Node& node) {
  return has_buckets(node) || passes::splits_into_images(graph, node);
}

Graph rewrite_operators(const Graph& graph, const OptimizeOptions& options) {
  return run_passes(graph, options).graph;
}

void lower_volumes(Model& model) { model.graph = passes::split_volumes(model.graph); }

void lower_quantized(Model& model) {
  const auto is_quantized = [](const Node& node) {
    return has_zero_point(node) || is_integer_product(node);
  };
  if (std::ranges::none_of(model.graph.nodes, is_quantized)) return;
  // x86's dot products take unsigned activations, and Arm's signed ones.
#if defined(__aarch64__)
  constexpr DType kActivations = DType::Int8;
#else
  constexpr DType kActivations = DType::Uint8;
#endif
  lower_volumes(model);
  model.graph = passes::with_activation_dtype(passes::tidy(model.graph), kActivations);
  model.graph = passes::use_integer_operators(model.graph, model.weights);
  model.graph = passes::keep_weights_narrow(model.graph, model.weights);
  model.graph = passes::split_maxima_by_rows(model.graph);
  passes::store_nibbles(model, passes::NibbleWeights::Dequantized);
}

void shrink_raw_weights(Model& model) { passes::store_nibbles(model, passes::NibbleWeights::All); }

std::vector<bool> fold_decisions(const Graph& graph, const OptimizeOptions& options) {
  return run_passes(graph, options).decisions;
}

Optimized optimize(const Graph& graph, const OptimizeOptions& options) {
  Optimized optimized{run_passes(graph, options).graph};
  std::vector<std::optional<Dims>> wanted(graph.outputs.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!options.free_outputs.contains(i) || options.in_place.contains(i))
      wanted[i] = graph.type(graph.outputs[i]).strides;
  }
  Chooser chooser{options.choices};
  passes::Banded banded{std::move(optimized.graph)};
  if (options.level >= 2 && !options.buckets)
    banded = passes::split_into_bands(std::move(banded.graph), chooser);
  optimized.graph =
      passes::assign_layouts(banded.graph, wanted, chooser, options.open_extents, banded.joined);
  if (options.trace) options.trace("assign_layouts", optimized.graph);

  for (Piece& piece : cut(optimized.graph, {options.level, &chooser})) {
    const auto empty = [&](ValueId id) { return optimized.graph.type(id).elements() == 0; };
    if (!piece.opaque && std::ranges::all_of(piece.outputs, empty)) continue;
    piece.runs_once =
        !piece.opaque && optimized.graph.values[piece.outputs[0]].role == Role::Constant;
    optimized.pieces.push_back(std::move(piece));
  }
  if (options.level >= 2 && options.in_place.empty() && has_independent_neighbours(optimized))
    chooser.choose("overlap", options.level >= 3);
  optimized.choices = std::move(chooser.taken);
  for (const std::size_t output : unsafe_overwrites(optimized, options.in_place)) {
    copy_output_at_end(optimized, optimized.graph.outputs[output]);
  }
  if (options.buckets) use_buckets(optimized);
  return optimized;
}

}  // namespace aoe::graph
