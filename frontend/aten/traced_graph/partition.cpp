#include "frontend/aten/traced_graph/partition.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontend/aten/traced_graph/turns.h"

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::Graph;
using graph::TensorType;
using graph::ValueId;

/// What is known about a graph's storages. All its regions share this.
struct Storages {
  std::map<std::size_t, LocatedTensor> bases;
  std::map<std::size_t, Dims> strides;  ///< The real strides of each storage that exists so far.
  std::set<std::size_t> constants;
};

/// Whether every constant in the operator's lowering depends on a size, like the n of a mean.
bool divides_by_size(const std::string& op) {
  return op.starts_with("aten.mean.") || op.starts_with("aten.mse_loss") ||
         op.find("batch_norm") != std::string::npos || op.starts_with("aten.native_group_norm");
}

/// Builds a region's graph from the storages that its calls read and write. A storage holds one
/// value at a time, which has the shape of its base tensor.
class RegionBuilder {
 public:
  RegionBuilder(const Storages& storages, const TracedGraph& traced) : storages_(storages) {
    region.options.level = traced.level;
    region.options.buckets = traced.sizing != Sizing::Exact;
    region.options.reduce_precision = traced.products == ProductPrecision::Rounded;
  }

  void add(const BoundCall& bound) {
    for (const Part& part : bound.lowering.parts) inline_part(bound, part);
  }

  [[nodiscard]] const std::set<std::size_t>& written() const { return written_; }

  /// Makes the storage's contents, viewed as `tensor`, an output with the given strides.
  void output(const LocatedTensor& tensor, const Dims& strides, bool free_layout) {
    const ValueId value = read(tensor);
    const TensorType type = region.graph.type(value);
    const std::size_t position = region.outputs.size();
    // The value may be an input, or an output already. The optimiser drops this copy if it can.
    region.graph.output(region.graph.add(graph::Opcode::Copy, {value}, {}, {type}).front(),
                        strides);
    region.outputs.push_back(tensor.storage);
    if (free_layout) region.options.free_outputs.insert(position);
    if (storages_.strides.contains(tensor.storage)) {
      const ValueId before = input(tensor.storage);
      const std::vector<ValueId>& inputs = region.graph.inputs;
      region.options.in_place[position] = std::ranges::find(inputs, before) - inputs.begin();
    }
  }

  Region region;

 private:
  ValueId input(std::size_t storage) {
    if (const auto known = inputs_.find(storage); known != inputs_.end()) return known->second;
    TensorType type = storages_.bases.at(storage).type;
    type.strides = storages_.strides.at(storage);
    const bool constant = storages_.constants.contains(storage);
    region.inputs.push_back(storage);
    return inputs_[storage] = region.graph.input(
               std::move(type), constant ? graph::Role::Constant : graph::Role::Tensor);
  }

  ValueId read(const LocatedTensor& tensor) {
    const std::size_t storage = tensor.storage;
    const ValueId base = written_.contains(storage) ? values_.at(storage) : input(storage);
    return apply_view(region.graph, base,
                      relative_view(storages_.bases.at(storage), tensor).value());
  }

  void write(const LocatedTensor& tensor, ValueId value) {
    const ValueId shaped = graph::reshape(region.graph, value, tensor.type.shape);
    values_[tensor.storage] = apply_view(
        region.graph, shaped, relative_view(tensor, storages_.bases.at(tensor.storage)).value());
    written_.insert(tensor.storage);
  }

  /// Numbers are passed at run time, so that changing one needs no new kernel. But a number that is
  /// only combined with weights, such as the eps of a frozen norm, becomes a constant, so that it
  /// can be folded with them.
  ValueId number(double value, bool with_weights_only) {
    if (with_weights_only) return region.graph.constant(value);
    region.scalars.push_back(static_cast<float>(value));
    return region.graph.scalar();
  }

  [[nodiscard]] static bool combines_only_with(const Graph& part, ValueId scalar,
                                               const std::set<ValueId>& weights) {
    return std::ranges::all_of(part.nodes, [&](const graph::Node& node) {
      const auto fits = [&](ValueId id) { return id == scalar || weights.contains(id); };
      return std::ranges::count(node.inputs, scalar) == 0 ||
             (node.inputs.size() > 1 && std::ranges::all_of(node.inputs, fits));
    });
  }

  void inline_part(const BoundCall& bound, const Part& part) {
    Graph& graph = region.graph;
    const Graph& from = part.subgraph;
    std::vector<ValueId> ids(from.values.size());
    std::set<ValueId> weights;
    const std::vector<ValueId> buffers = graph::buffer_values(from);
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      const LocatedTensor& tensor = bound[part.inputs[i]].value();
      ids[buffers[i]] = graph::reshape(graph, read(tensor), from.type(buffers[i]).shape);
      if (storages_.constants.contains(tensor.storage)) weights.insert(buffers[i]);
    }
    const std::vector<ValueId> scalars = graph::scalar_values(from);
    for (std::size_t i = 0; i < scalars.size(); ++i) {
      const Value& given = bound.call.arguments[part.scalars[i]].value;
      ids[scalars[i]] =
          number(given.get<Scalar>()->value, combines_only_with(from, scalars[i], weights));
    }
    std::set<std::string> ops;
    for (graph::Node node : from.nodes) {
      if (node.op == graph::Opcode::Constant && region.options.buckets &&
          divides_by_size(bound.call.op)) {
        ids[node.outputs[0]] = number(node.real("value"), false);
        continue;
      }
      if (node.op != graph::Opcode::Constant && node.op != graph::Opcode::View)
        ops.insert(node.name());
      for (ValueId& id : node.inputs) id = ids[id];
      for (ValueId& id : node.outputs) {
        graph.values.push_back(from.values[id]);
        ids[id] = graph.values.size() - 1;
        id = graph.values.size() - 1;
      }
      graph.nodes.push_back(std::move(node));
    }
    region.lowered_operators.emplace(bound.call.op, std::move(ops));
    for (std::size_t i = 0; i < part.outputs.size(); ++i) {
      if (const auto& tensor = bound[part.outputs[i]]) write(*tensor, ids[from.outputs[i]]);
    }
  }

  const Storages& storages_;
  std::map<std::size_t, ValueId> inputs_;
  std::map<std::size_t, ValueId> values_;
  std::set<std::size_t> written_;
};

/// How the graph uses a storage.
struct StorageUse {
  std::size_t last_turn = 0;  ///< The last turn that reads or writes it.
  bool by_pytorch = false;
  std::vector<std::size_t> outputs;  ///< The positions of the graph's outputs that lie in it.
};

/// The form in which a region outputs a storage.
struct RegionOutput {
  LocatedTensor tensor;  ///< What to allocate: the base, or the only view of it that is used.
  Dims strides;
  bool free_layout = false;
};

class Partitioner {
 public:
  Partitioner(const TracedGraph& traced, const Veto& veto)
      : traced_(traced), bound_(bind_calls(traced, veto)), turns_(assign_turns(bound_)) {
    storages_.bases = bound_.bases;
    for (const TracedGraph::Input& input : traced.inputs) {
      storages_.strides[input.storage] = input.strides;
      if (input.constant) storages_.constants.insert(input.storage);
    }
    for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
      for (const std::size_t event : turns_[turn]) note_uses(bound_.events[event], turn);
    }
    for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
      const TracedGraph::Output& output = traced.outputs[i];
      StorageUse& use = uses_[output.place.storage];
      const auto tensor = locate(output.tensor, output.place);
      const auto base = storages_.bases.find(output.place.storage);
      const bool is_view =
          tensor && base != storages_.bases.end() && relative_view(base->second, *tensor);
      // PyTorch makes any other kind of view itself, from the base.
      if (is_view) use.outputs.push_back(i);
      if (!is_view) use = {turns_.size(), true};
    }
    partition_.outputs.resize(traced.outputs.size());
  }

  Partition run(const RegionPlanner& planner) && {
    for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
      if (turn % 2 == 0) add_pytorch_turn(turns_[turn]);
      if (turn % 2 == 1) add_region(turn, planner);
    }
    return std::move(partition_);
  }

 private:
  void note_uses(const BoundCall& bound, std::size_t turn) {
    for (const auto* touched : {&bound.reads, &bound.writes}) {
      for (const std::size_t storage : *touched) {
        uses_[storage].last_turn = turn;
        uses_[storage].by_pytorch |= bound.refusal.has_value();
      }
    }
    for (const std::size_t storage : bound.writes) storages_.constants.erase(storage);
  }

  void add_pytorch_turn(const std::vector<std::size_t>& events) {
    for (const std::size_t event : events) {
      const BoundCall& bound = bound_.events[event];
      partition_.refusals[event] = bound.refusal.value_or("");
      for (const std::size_t storage : bound.writes) {
        const auto base = storages_.bases.find(storage);
        if (base == storages_.bases.end()) continue;
        storages_.strides.try_emplace(storage, base->second.type.strides);
      }
    }
    if (!events.empty()) partition_.turns.push_back({events});
  }

  [[nodiscard]] LocatedTensor output_at(std::size_t position) const {
    return locate(traced_.outputs[position].tensor, traced_.outputs[position].place).value();
  }

  /// A storage that already exists keeps its strides, and one that PyTorch reads gets the traced
  /// ones. The planner may choose the layout if only kernels and the backward graph read it.
  [[nodiscard]] RegionOutput choose_output(std::size_t storage, bool used_later) const {
    const LocatedTensor& base = storages_.bases.at(storage);
    const StorageUse& use = uses_.at(storage);
    if (const auto real = storages_.strides.find(storage); real != storages_.strides.end()) {
      return {base, real->second};
    }
    if (use.by_pytorch) return {base, base.type.strides};
    const bool free_layout = std::ranges::all_of(use.outputs, [&](std::size_t position) {
      return traced_.outputs[position].saved &&
             survives_any_layout(base.type.shape, relative_view(base, output_at(position)).value());
    });
    if (free_layout || used_later) return {base, base.type.strides, free_layout};

    const LocatedTensor first = output_at(use.outputs.front());
    const auto same = [&](std::size_t position) { return coincide(first, output_at(position)); };
    if (!cover_each_other(base, first) || !std::ranges::all_of(use.outputs, same)) {
      return {base, base.type.strides};
    }
    const Dims& preferred = traced_.outputs[use.outputs.front()].strides;
    return {first, preferred.empty() ? first.type.strides : preferred};
  }

  void add_region(std::size_t turn, const RegionPlanner& planner) {
    RegionBuilder builder(storages_, traced_);
    for (const std::size_t event : turns_[turn]) builder.add(bound_.events[event]);
    std::vector<RegionOutput> outputs;
    for (const std::size_t storage : builder.written()) {
      const StorageUse& use = uses_.at(storage);
      const bool used_later = use.last_turn > turn;
      if (!used_later && use.outputs.empty() && !is_input(storage)) continue;
      const RegionOutput& produced = outputs.emplace_back(choose_output(storage, used_later));
      builder.output(produced.tensor, produced.strides, produced.free_layout);
    }
    if (outputs.empty()) return;
    const std::vector<TensorType> types = planner(builder.region);
    for (std::size_t i = 0; i < outputs.size(); ++i) record_layout(outputs[i], types.at(i));
    partition_.turns.push_back({turns_[turn], builder.region.outputs, builder.region.inputs});
  }

  [[nodiscard]] bool is_input(std::size_t storage) const {
    return std::ranges::count(traced_.inputs, storage, &TracedGraph::Input::storage) > 0;
  }

  /// Records the layout that the planner gave a new storage, and where the graph's outputs lie in
  /// it.
  void record_layout(const RegionOutput& produced, const TensorType& planned) {
    const std::size_t storage = produced.tensor.storage;
    if (storages_.strides.contains(storage)) return;
    // Keep the traced strides of size-1 axes: PyTorch looks at them, but the planner drops them.
    TensorType type{planned.dtype, planned.shape, produced.strides};
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] > 1) type.strides[axis] = planned.strides[axis];
    }
    storages_.strides[storage] = type.strides;
    for (const std::size_t position : uses_.at(storage).outputs) {
      const LocatedTensor output = output_at(position);
      graph::View& view = partition_.outputs[position].emplace(
          graph::View{output.type.shape, output.type.strides, output.offset});
      if (coincide(produced.tensor, output) && type.strides != produced.tensor.type.strides) {
        view.strides = type.strides;
      } else if (type.strides != produced.tensor.type.strides) {
        view = view_in_layout(type, relative_view(produced.tensor, output).value()).value();
      }
    }
    if (produced.free_layout) partition_.free_layouts.insert(storage);
    partition_.allocations[storage] = std::move(type);
  }

  const TracedGraph& traced_;
  BoundGraph bound_;
  std::vector<std::vector<std::size_t>> turns_;
  Storages storages_;
  std::map<std::size_t, StorageUse> uses_;
  Partition partition_;
};

}  // namespace

Partition partition_graph(const TracedGraph& traced, const RegionPlanner& planner,
                          const Veto& veto) {
  return Partitioner(traced, veto).run(planner);
}

}  // namespace aoe::aten
