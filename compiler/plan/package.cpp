#include "compiler/plan/package.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>

#include "graph/key.h"
#include "runtime/om/container.h"
#include "target/cores.h"

namespace aoe::plan {
namespace {

namespace om = runtime::om;

runtime::Port port_for(const std::string& name, const graph::TensorType& type) {
  return {name, std::string(graph::dtype_name(type.dtype)), type.shape};
}

om::StoredKernel code_for(const Plan& plan, const runtime::Program& program, std::size_t kernel) {
  const PlannedKernel& entry = plan.entries[kernel];
  const auto image = std::make_shared<const std::string>(
      program.images.empty() ? program.kernels[kernel].image() : program.images[kernel]);
  om::StoredKernel code{{std::ssize(*image), {image, image->data()}}, entry.source.prepared_bytes};
  const std::vector<graph::ValueId> ids = graph::buffer_values(entry.subgraph);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const graph::Value& value = entry.subgraph.values[ids[i]];
    const std::int64_t width = graph::element_bytes(value.type.dtype);
    const bool written = i + entry.subgraph.outputs.size() >= ids.size();
    code.buffers.push_back(
        {.bytes = value.type.span_bytes(),
         .alignment = width,
         .written = written,
         .packed = !written && code.prepared_bytes > 0 && value.role == graph::Role::Constant,
         .used = entry.source.used[i]});
  }
  return code;
}

/// Maps the bytes of a library to its positions in `Contents::kernels`.
using KernelIndex = std::unordered_multimap<std::string_view, std::size_t>;

std::size_t add_code(om::Contents& contents, KernelIndex& index, om::StoredKernel code) {
  for (auto [same, end] = index.equal_range(om::bytes_of(code.library)); same != end; ++same) {
    if (contents.kernels[same->second].buffers == code.buffers) return same->second;
  }
  contents.kernels.push_back(std::move(code));
  return index.emplace(om::bytes_of(contents.kernels.back().library), index.size())->second;
}

/// Whether a kernel turns bytes into a result of at least twice their size, which is large enough
/// to matter for a file.
bool widens_weights(const graph::Subgraph& subgraph) {
  constexpr std::int64_t kLeastBytes = 1 << 14;
  std::int64_t narrow = 0;
  for (const graph::ValueId id : subgraph.inputs) {
    if (graph::is_byte(subgraph.type(id).dtype))
      narrow = std::max(narrow, subgraph.type(id).span_bytes());
  }
  const std::int64_t written = subgraph.type(subgraph.outputs[0]).span_bytes();
  return narrow > 1 && written >= std::max(2 * narrow, kLeastBytes);
}

/// Whether a kernel packs large weights and still reads them as they are, as Winograd's does.
bool duplicates_weights(const PlannedKernel& kernel) {
  constexpr std::int64_t kLeastBytes = 1 << 20;
  return kernel.source.prepared_bytes >= kLeastBytes &&
         kernel.source.properties.accuracy == compiler::AccuracyClass::Winograd;
}

/// Runs the setup steps, except those that duplicate weights, or widen quantised ones or work on
/// the result. Those run when the file is read, so that it holds only the smaller form.
void prepare_stored(runtime::Program& program, const Plan& plan) {
  std::vector<std::vector<std::size_t>> users(program.constants.size());
  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < program.setup.size(); ++i) {
    const runtime::Step& step = program.setup[i];
    for (const std::size_t constant : runtime::constants_of(step)) users[constant].push_back(i);
    const PlannedKernel& kernel = plan.entries[step.kernel];
    if (step.packed ? duplicates_weights(kernel) : widens_weights(kernel.subgraph))
      open.push_back(i);
  }
  std::vector<bool> postponed(program.setup.size());
  while (!open.empty()) {
    const std::size_t i = open.back();
    open.pop_back();
    if (postponed[i]) continue;
    postponed[i] = true;
    const runtime::Step& step = program.setup[i];
    const std::size_t written = step.packed ? 0 : plan.entries[step.kernel].subgraph.outputs.size();
    for (std::size_t b = step.buffers.size() - written; b < step.buffers.size(); ++b)
      std::ranges::copy(std::exchange(users[step.buffers[b].index], {}), std::back_inserter(open));
  }
  // While they are listed among the steps, `prepare` keeps the constants that they read.
  const std::ptrdiff_t steps = std::ssize(program.steps);
  std::vector<runtime::Step> setup = std::exchange(program.setup, {});
  for (std::size_t i = 0; i < setup.size(); ++i)
    (postponed[i] ? program.steps : program.setup).push_back(std::move(setup[i]));
  runtime::prepare(program, {runtime::Pool::Tbb, target::usable_cores()});
  program.setup.assign(program.steps.begin() + steps, program.steps.end());
  program.steps.resize(steps);
}

/// Keeps only the kernels and weights that a step still needs.
runtime::Program stored_program(runtime::Program program, const Plan& plan, om::Contents& contents,
                                std::vector<std::size_t>& kernels) {
  KernelIndex known;
  for (const om::StoredKernel& code : contents.kernels)
    known.emplace(om::bytes_of(code.library), known.size());
  std::map<std::size_t, std::size_t> renumbered;
  std::set<std::size_t> needed;
  for (auto* steps : {&program.setup, &program.steps}) {
    for (runtime::Step& step : *steps) {
      const auto [entry, added] = renumbered.try_emplace(step.kernel, renumbered.size());
      if (added) {
        kernels.push_back(add_code(contents, known, code_for(plan, program, step.kernel)));
      }
      step.kernel = entry->second;
      for (const runtime::Place& place : step.buffers) {
        if (place.space == runtime::Place::Constant) needed.insert(place.index);
      }
      if (step.packed) needed.insert(*step.packed);
    }
  }
  for (std::size_t index = 0; index < program.constants.size(); ++index) {
    if (!needed.contains(index)) program.constants[index] = {};
  }
  program.kernels.clear();
  program.images.clear();
  return program;
}

void give_weights(const graph::Model& model, runtime::Program& program) {
  std::size_t given = 0;
  for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) {
    if (model.graph.values[model.graph.inputs[i]].role == graph::Role::Constant)
      program.constants[given++].data = model.weights[i];
  }
}

void note_subgraphs(const Plan& plan, om::Contents& contents, om::Specialisation& specialisation) {
  for (const PlannedKernel& entry : plan.entries) {
    contents.extensions.add(entry.source.properties.extensions);
    if (entry.calls == 0) continue;
    specialisation.subgraphs.push_back({entry.key, graph::op_name(entry.subgraph),
                                        graph::describe(entry.subgraph), entry.source.tiling,
                                        std::string(name_of(entry.selection.origin)),
                                        static_cast<std::int64_t>(entry.calls)});
  }
}

}  // namespace

graph::Dims index_bounds(const graph::Graph& graph) {
  graph::Dims bounds(graph.values.size());
  const auto bound = [&](graph::ValueId id, std::int64_t rows) {
    if (rows > 0) bounds[id] = bounds[id] == 0 ? rows : std::min(bounds[id], rows);
  };
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const graph::Node& node = graph.nodes[n];
    const graph::OpKind kind = graph::kind_of(node);
    if (node.op == graph::Opcode::Embedding || node.op == graph::Opcode::Take) {
      const auto axis =
          static_cast<std::size_t>(node.op == graph::Opcode::Take ? node.ints("axis")[0] : 0);
      bound(node.inputs[1], graph.type(node.inputs[0]).shape[axis]);
    } else if ((kind == graph::OpKind::Alias || kind == graph::OpKind::Pointwise) &&
               graph.type(node.outputs[0]).dtype != graph::DType::Bool) {
      for (const graph::ValueId id : node.inputs) bound(id, bounds[node.outputs[0]]);
    }
  }
  graph::Dims of_inputs;
  for (const graph::ValueId id : graph.inputs) {
    const graph::DType dtype = graph.type(id).dtype;
    if (graph.values[id].role == graph::Role::Tensor)
      of_inputs.push_back(graph::is_float(dtype) || dtype == graph::DType::Bool ? 0 : bounds[id]);
  }
  return of_inputs;
}

void add_specialisation(om::Contents& contents, const graph::Model& model, const Plan& plan,
                        runtime::Program program, Weights weights) {
  const graph::Graph& graph = model.graph;
  om::Specialisation specialisation;
  const graph::Dims rows = index_bounds(graph);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const graph::ValueId id = graph.inputs[i];
    if (graph.values[id].role == graph::Role::Constant) continue;
    specialisation.inputs.push_back(port_for(model.input_names[i], graph.type(id)));
    specialisation.inputs.back().rows = rows[specialisation.inputs.size() - 1];
  }
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    specialisation.outputs.push_back(port_for(model.output_names[i], plan.outputs[i]));
  }
  give_weights(model, program);
  note_subgraphs(plan, contents, specialisation);
  if (weights == Weights::Packed) prepare_stored(program, plan);
  specialisation.program =
      stored_program(std::move(program), plan, contents, specialisation.kernels);
  contents.specialisations.push_back(std::move(specialisation));
}

om::Region package_region(om::Contents& contents, om::Specialisation& specialisation,
                          const OpenRegion& open, const Plan& plan, runtime::Program program) {
  om::Region region = open.region;
  give_weights(open.model, program);
  note_subgraphs(plan, contents, specialisation);
  open_arena(open, program, region.sizes);
  prepare_stored(program, plan);
  region.program = stored_program(std::move(program), plan, contents, region.kernels);
  return region;
}

}  // namespace aoe::plan
