#include "frontend/aten/dataflow.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontend/aten/stages.h"

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::Graph;
using graph::TensorType;
using graph::ValueId;

/// What all regions of one graph know of its storages.
struct Memories {
  std::map<std::size_t, Located> bases;
  std::map<std::size_t, Dims> strides;  ///< The real ones, of those that exist by now.
  std::set<std::size_t> constants;
};

/// Whether the operator's constants are all counts of terms, such as the 1/n of a mean.
bool divides_by_size(const std::string& op) {
  return op.starts_with("aten.mean.") || op.starts_with("aten.mse_loss") ||
         op.find("batch_norm") != std::string::npos;
}

/// Turns the reads and writes of one region's calls into values. A storage holds one value at a
/// time, in the shape of its base.
class Tracer {
 public:
  Tracer(const Memories& memories, const Traced& traced) : memories_(memories) {
    region.options.level = traced.level;
    region.options.buckets = traced.sizing != Sizing::Exact;
    region.options.reduce_precision = traced.products == Products::Rounded;
  }

  void add(const Binding& binding) {
    for (const Part& part : binding.lowering.parts) splice(binding, part);
  }

  [[nodiscard]] const std::set<std::size_t>& written() const { return written_; }

  /// The storage's contents, seen as `tensor`, become an output with those strides.
  void output(const Located& tensor, const Dims& strides, bool free) {
    const ValueId value = read(tensor);
    const TensorType type = region.graph.type(value);
    const std::size_t position = region.outputs.size();
    // The value may be an input, or an output already. The optimiser drops this copy if it can.
    region.graph.output(region.graph.add(graph::Opcode::Copy, {value}, {}, {type}).front(),
                        strides);
    region.outputs.push_back(tensor.storage);
    if (free) region.options.free_outputs.insert(position);
    if (memories_.strides.contains(tensor.storage)) {
      const ValueId before = input(tensor.storage);
      const std::vector<ValueId>& inputs = region.graph.inputs;
      region.options.in_place[position] = std::ranges::find(inputs, before) - inputs.begin();
    }
  }

  Region region;

 private:
  ValueId input(std::size_t storage) {
    if (const auto known = inputs_.find(storage); known != inputs_.end()) return known->second;
    TensorType type = memories_.bases.at(storage).type;
    type.strides = memories_.strides.at(storage);
    const bool constant = memories_.constants.contains(storage);
    region.inputs.push_back(storage);
    return inputs_[storage] = region.graph.input(
               std::move(type), constant ? graph::Role::Constant : graph::Role::Tensor);
  }

  ValueId read(const Located& tensor) {
    const std::size_t storage = tensor.storage;
    const ValueId base = written_.contains(storage) ? values_.at(storage) : input(storage);
    return look(region.graph, base, sight(memories_.bases.at(storage), tensor).value());
  }

  void write(const Located& tensor, ValueId value) {
    const ValueId shaped = graph::reshape(region.graph, value, tensor.type.shape);
    values_[tensor.storage] =
        look(region.graph, shaped, sight(tensor, memories_.bases.at(tensor.storage)).value());
    written_.insert(tensor.storage);
  }

  /// A number is given at run time, so that changing it needs no new kernel. One that meets only
  /// weights, such as the eps of a frozen norm, is a constant, so that it is folded with them.
  ValueId number(double value, bool meets_weights) {
    if (meets_weights) return region.graph.constant(value);
    region.scalars.push_back(static_cast<float>(value));
    return region.graph.scalar();
  }

  [[nodiscard]] static bool meets_only(const Graph& part, ValueId scalar,
                                       const std::set<ValueId>& weights) {
    return std::ranges::all_of(part.nodes, [&](const graph::Node& node) {
      const auto fits = [&](ValueId id) { return id == scalar || weights.contains(id); };
      return std::ranges::count(node.inputs, scalar) == 0 ||
             (node.inputs.size() > 1 && std::ranges::all_of(node.inputs, fits));
    });
  }

  void splice(const Binding& binding, const Part& part) {
    Graph& graph = region.graph;
    const Graph& from = part.subgraph;
    std::vector<ValueId> ids(from.values.size());
    std::set<ValueId> weights;
    const std::vector<ValueId> buffers = graph::buffer_values(from);
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      const Located& tensor = binding[part.inputs[i]].value();
      ids[buffers[i]] = graph::reshape(graph, read(tensor), from.type(buffers[i]).shape);
      if (memories_.constants.contains(tensor.storage)) weights.insert(buffers[i]);
    }
    const std::vector<ValueId> scalars = graph::scalar_values(from);
    for (std::size_t i = 0; i < scalars.size(); ++i) {
      const Value& given = binding.call.arguments[part.scalars[i]].value;
      ids[scalars[i]] = number(given.get<Scalar>()->value, meets_only(from, scalars[i], weights));
    }
    std::set<std::string> ops;
    for (graph::Node node : from.nodes) {
      if (node.op == graph::Opcode::Constant && region.options.buckets &&
          divides_by_size(binding.call.op)) {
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
    region.spellings.emplace(binding.call.op, std::move(ops));
    for (std::size_t i = 0; i < part.outputs.size(); ++i) {
      if (const auto& tensor = binding[part.outputs[i]]) write(*tensor, ids[from.outputs[i]]);
    }
  }

  const Memories& memories_;
  std::map<std::size_t, ValueId> inputs_;
  std::map<std::size_t, ValueId> values_;
  std::set<std::size_t> written_;
};

/// Who needs a storage.
struct Demand {
  std::size_t last_turn = 0;  ///< That touches it.
  bool by_framework = false;
  std::vector<std::size_t> outputs;  ///< Those of the graph that lie in it.
};

/// How a region hands a storage on.
struct Delivery {
  Located tensor;  ///< What is allocated: the base, or the one view of it that is needed.
  Dims strides;
  bool free = false;
};

class Scheduler {
 public:
  Scheduler(const Traced& traced, const Veto& veto)
      : traced_(traced), bindings_(bind_calls(traced, veto)), turns_(take_turns(bindings_)) {
    memories_.bases = bindings_.bases;
    for (const Traced::Input& input : traced.inputs) {
      memories_.strides[input.storage] = input.strides;
      if (input.constant) memories_.constants.insert(input.storage);
    }
    for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
      for (const std::size_t event : turns_[turn]) note_demands(bindings_.events[event], turn);
    }
    for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
      const Traced::Output& output = traced.outputs[i];
      Demand& demand = demands_[output.place.storage];
      const auto tensor = located(output.tensor, output.place);
      const auto base = memories_.bases.find(output.place.storage);
      const bool seen = tensor && base != memories_.bases.end() && sight(base->second, *tensor);
      // The framework makes any other view itself, from the base.
      if (seen) demand.outputs.push_back(i);
      if (!seen) demand = {turns_.size(), true};
    }
    schedule_.outputs.resize(traced.outputs.size());
  }

  Schedule run(const Planner& planner) && {
    for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
      if (turn % 2 == 0) add_framework_stage(turns_[turn]);
      if (turn % 2 == 1) add_region(turn, planner);
    }
    return std::move(schedule_);
  }

 private:
  void note_demands(const Binding& binding, std::size_t turn) {
    for (const auto* storages : {&binding.reads, &binding.writes}) {
      for (const std::size_t storage : *storages) {
        demands_[storage].last_turn = turn;
        demands_[storage].by_framework |= binding.refusal.has_value();
      }
    }
    for (const std::size_t storage : binding.writes) memories_.constants.erase(storage);
  }

  void add_framework_stage(const std::vector<std::size_t>& events) {
    for (const std::size_t event : events) {
      const Binding& binding = bindings_.events[event];
      schedule_.refusals[event] = binding.refusal.value_or("");
      for (const std::size_t storage : binding.writes) {
        const auto base = memories_.bases.find(storage);
        if (base == memories_.bases.end()) continue;
        memories_.strides.try_emplace(storage, base->second.type.strides);
      }
    }
    if (!events.empty()) schedule_.stages.push_back({events});
  }

  [[nodiscard]] Located output_at(std::size_t position) const {
    return located(traced_.outputs[position].tensor, traced_.outputs[position].place).value();
  }

  [[nodiscard]] Delivery deliver(std::size_t storage, bool used_later) const {
    const Located& base = memories_.bases.at(storage);
    const Demand& demand = demands_.at(storage);
    if (const auto real = memories_.strides.find(storage); real != memories_.strides.end()) {
      return {base, real->second};
    }
    if (demand.by_framework) return {base, base.type.strides};
    const bool free = std::ranges::all_of(demand.outputs, [&](std::size_t position) {
      return traced_.outputs[position].saved &&
             survives_any_layout(base.type.shape, sight(base, output_at(position)).value());
    });
    if (free || used_later) return {base, base.type.strides, free};

    const Located first = output_at(demand.outputs.front());
    const auto same = [&](std::size_t position) { return coincide(first, output_at(position)); };
    if (!cover_each_other(base, first) || !std::ranges::all_of(demand.outputs, same)) {
      return {base, base.type.strides};
    }
    const Dims& liked = traced_.outputs[demand.outputs.front()].strides;
    return {first, liked.empty() ? first.type.strides : liked};
  }

  void add_region(std::size_t turn, const Planner& planner) {
    Tracer tracer(memories_, traced_);
    for (const std::size_t event : turns_[turn]) tracer.add(bindings_.events[event]);
    std::vector<Delivery> deliveries;
    for (const std::size_t storage : tracer.written()) {
      const Demand& demand = demands_.at(storage);
      const bool used_later = demand.last_turn > turn;
      if (!used_later && demand.outputs.empty() && !is_input(storage)) continue;
      const Delivery& delivery = deliveries.emplace_back(deliver(storage, used_later));
      tracer.output(delivery.tensor, delivery.strides, delivery.free);
    }
    if (deliveries.empty()) return;
    const std::vector<TensorType> types = planner(tracer.region);
    for (std::size_t i = 0; i < deliveries.size(); ++i) settle(deliveries[i], types.at(i));
    schedule_.stages.push_back({turns_[turn], tracer.region.outputs, tracer.region.inputs});
  }

  [[nodiscard]] bool is_input(std::size_t storage) const {
    return std::ranges::count(traced_.inputs, storage, &Traced::Input::storage) > 0;
  }

  void settle(const Delivery& delivery, const TensorType& planned) {
    const std::size_t storage = delivery.tensor.storage;
    if (memories_.strides.contains(storage)) return;
    // PyTorch looks even at the strides of size-1 axes, which the planner does not keep.
    TensorType type{planned.dtype, planned.shape, delivery.strides};
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] > 1) type.strides[axis] = planned.strides[axis];
    }
    memories_.strides[storage] = type.strides;
    for (const std::size_t position : demands_.at(storage).outputs) {
      const Located output = output_at(position);
      graph::View& view = schedule_.outputs[position].emplace(
          graph::View{output.type.shape, output.type.strides, output.offset});
      if (coincide(delivery.tensor, output) && type.strides != delivery.tensor.type.strides) {
        view.strides = type.strides;
      } else if (type.strides != delivery.tensor.type.strides) {
        view = relaid(type, sight(delivery.tensor, output).value()).value();
      }
    }
    if (delivery.free) schedule_.relaid.insert(storage);
    schedule_.made[storage] = std::move(type);
  }

  const Traced& traced_;
  Bindings bindings_;
  std::vector<std::vector<std::size_t>> turns_;
  Memories memories_;
  std::map<std::size_t, Demand> demands_;
  Schedule schedule_;
};

}  // namespace

Schedule schedule(const Traced& traced, const Planner& planner, const Veto& veto) {
  return Scheduler(traced, veto).run(planner);
}

}  // namespace aoe::aten
