#include "graph/optimize.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/bucket.h"
#include "graph/operators.h"
#include "graph/passes/layout.h"
#include "graph/passes/passes.h"
#include "graph/view.h"

namespace aoe::graph {
namespace {

struct Pass {
  std::string_view name;
  int level;
  Graph (*run)(const Graph&);
};

/// Patterns go first, while they are as the front end spelled them.
constexpr std::array kPasses{
    Pass{"tidy", 0, passes::tidy},
    Pass{"simplify", 2, passes::simplify},
    Pass{"recognise_functions", 1, passes::recognise_functions},
    Pass{"recognise_attention", 1, passes::recognise_attention},
    Pass{"sink_views", 1, passes::sink_views},
};

/// The passes that change operators.
passes::Folded run_passes(const Graph& graph, const OptimizeOptions& options) {
  passes::Folded result{graph};
  const auto trace = [&](std::string_view name) {
    if (options.trace) options.trace(name, result.graph);
  };
  trace("input");
  for (const Pass& pass : kPasses) {
    if (options.level < pass.level) continue;
    // Fused attention has no buckets, and its matmuls and softmax do.
    if (options.buckets && pass.run == passes::recognise_attention) continue;
    result.graph = pass.run(result.graph);
    trace(pass.name);
  }
  if (options.level >= 1) {
    result = passes::fold_norms(result.graph, options.weights);
    trace("fold_norms");
  }
  if (options.reduce_precision) {
    result.graph = passes::round_operands(result.graph);
    trace("round_operands");
  }
  return result;
}

/// The outputs that cannot be written straight over their inputs. That needs the input to have no
/// later reader, except a chain that reads each element as it writes it.
std::vector<std::size_t> unsafe_overwrites(const Optimized& plan,
                                           const std::map<std::size_t, std::size_t>& in_place) {
  if (in_place.empty()) return {};
  struct Access {
    std::size_t piece;
    ValueId value;
  };
  const std::vector<Location> places = locate(plan.graph);
  // By the value that owns the buffer.
  std::vector<std::optional<Access>> first_writes(places.size());
  std::vector<std::vector<Access>> reads(places.size());
  for (std::size_t p = 0; p < plan.pieces.size(); ++p) {
    for (const ValueId id : plan.pieces[p].inputs) reads[places[id].owner].push_back({p, id});
    for (const ValueId id : plan.pieces[p].outputs) {
      if (!first_writes[places[id].owner]) first_writes[places[id].owner] = {p, id};
    }
  }
  std::vector<std::size_t> unsafe;
  for (const auto& [output, input] : in_place) {
    const std::optional<Access>& write = first_writes[places[plan.graph.outputs.at(output)].owner];
    const auto conflicts = [&](const Access& read) {
      if (read.piece != write->piece) return read.piece > write->piece;
      return heavy_node(plan.pieces[read.piece].subgraph) != nullptr ||
             places[read.value].offset != places[write->value].offset ||
             plan.graph.type(read.value) != plan.graph.type(write->value);
    };
    if (write && std::ranges::any_of(reads[plan.graph.inputs.at(input)], conflicts)) {
      unsafe.push_back(output);
    }
  }
  return unsafe;
}

/// Leaves the output's value in memory of its own, and copies it once all else has run.
void copy_last(Optimized& plan, ValueId& output) {
  const TensorType type = plan.graph.type(output);
  Piece piece{.inputs = {output}, .nodes = {plan.graph.nodes.size()}};
  Subgraph& subgraph = piece.subgraph;
  subgraph.outputs = subgraph.add("copy", {subgraph.input(type)}, {}, {type});
  piece.outputs = plan.graph.add("copy", {output}, {}, {type});
  output = piece.outputs[0];
  plan.pieces.push_back(std::move(piece));
  plan.once.push_back(false);
}

void use_buckets(Optimized& plan) {
  for (std::size_t p = 0; p < plan.pieces.size(); ++p) {
    Piece& piece = plan.pieces[p];
    if (piece.opaque || plan.once[p]) continue;
    if (auto bucketed = bucket_of(piece.subgraph)) {
      piece.subgraph = std::move(bucketed->subgraph);
      piece.sizes = std::move(bucketed->sizes);
    }
  }
}

}  // namespace

std::vector<Location> locate(const Graph& graph) {
  std::vector<Location> places(graph.values.size());
  for (ValueId id = 0; id < places.size(); ++id) places[id].owner = id;
  for (const Node& node : graph.nodes) {
    if (node.op == "view") {
      const TensorType& type = graph.type(node.inputs[0]);
      const Location& base = places[node.inputs[0]];
      const auto seen = compose({type.shape, type.strides, base.offset}, view_of(graph, node));
      places[node.outputs[0]] = {base.owner, seen.value_or(View{}).offset};
    } else if (node.op == "concat") {
      const std::int64_t axis = node.ints("axis")[0];
      std::int64_t first = 0;
      for (const ValueId part : node.inputs) {
        places[part] = {node.outputs[0], first * graph.type(node.outputs[0]).strides[axis]};
        first += graph.type(part).shape[axis];
      }
    }
  }
  return places;
}

std::vector<bool> fold_decisions(const Graph& graph, const OptimizeOptions& options) {
  return run_passes(graph, options).decisions;
}

Optimized optimize(const Graph& graph, const OptimizeOptions& options) {
  Optimized plan{run_passes(graph, options).graph};
  std::vector<std::optional<Dims>> wanted(graph.outputs.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!options.free_outputs.contains(i) || options.in_place.contains(i))
      wanted[i] = graph.type(graph.outputs[i]).strides;
  }
  Sites sites{options.choices};
  plan.graph = passes::assign_layouts(plan.graph, wanted, sites);
  if (options.trace) options.trace("assign_layouts", plan.graph);

  for (Piece& piece : cut(plan.graph, {options.level, &sites})) {
    const auto empty = [&](ValueId id) { return plan.graph.type(id).elements() == 0; };
    if (!piece.opaque && std::ranges::all_of(piece.outputs, empty)) continue;
    plan.once.push_back(!piece.opaque &&
                        plan.graph.values[piece.outputs[0]].role == Role::Constant);
    plan.pieces.push_back(std::move(piece));
  }
  plan.sites = std::move(sites.taken);
  for (const std::size_t output : unsafe_overwrites(plan, options.in_place)) {
    copy_last(plan, plan.graph.outputs[output]);
  }
  if (options.buckets) use_buckets(plan);
  return plan;
}

}  // namespace aoe::graph
