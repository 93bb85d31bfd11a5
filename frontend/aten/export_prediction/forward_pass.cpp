#include "frontend/aten/export_prediction/forward_pass.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "frontend/aten/single_call/lower.h"
#include "frontend/aten/traced_graph/bound_call.h"

namespace aoe::aten {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::size_t count_tensors(const Value& value) { return tensors_of({.results = {value}}).size(); }

/// One of the tensors that a call reads.
struct Operand {
  std::string_view name;
  const Tensor* tensor = nullptr;
  Place place;
};

std::vector<Operand> operands_of(const Event& event) {
  const std::vector<const Tensor*> tensors = tensors_of(event.call);
  std::vector<Operand> operands;
  for (const auto& [name, value] : event.call.arguments) {
    for (std::size_t left = count_tensors(value); left > 0; --left) {
      operands.push_back({name, tensors[operands.size()], event.places.at(operands.size())});
    }
  }
  return operands;
}

std::span<const Place> results_of(const Event& event) {
  return std::span(event.places).subspan(operands_of(event).size());
}

bool is_view(const Event& event) {
  return std::ranges::none_of(event.places, &Place::written) ||
         is_one_of(base_name(event.call.op),
                   {"as_strided", "detach", "squeeze", "t", "transpose", "unsqueeze"});
}

/// Whether the call takes only a shape or a dtype from its tensors.
bool is_factory(const std::string& op) { return op.ends_with("_like") || op.starts_with("new_"); }

/// Describes a value as it is during an export: on the CPU and, if `widen`, without autocast.
void move_to_cpu(Value& value, bool widen) {
  if (auto* list = std::get_if<List>(&value.data)) {
    for (Value& item : *list) move_to_cpu(item, widen);
  } else if (auto* tensor = std::get_if<Tensor>(&value.data)) {
    if (tensor->device == kCuda) tensor->device = kCpu;
    if (widen && is_one_of(tensor->dtype, {"bfloat16", "float16"})) tensor->dtype = "float32";
  } else if (auto* text = std::get_if<std::string>(&value.data)) {
    if (widen && is_one_of(*text, {"torch.bfloat16", "torch.float16"})) *text = "torch.float32";
  }
}

/// Replaces the call by a copy of its first operand into its first result.
void replace_by_copy(Event& event) {
  event.places = {event.places.front(), results_of(event).front()};
  event.call = {
      "aten.clone.default", {{"self", event.call.arguments[0].value}}, {event.call.results[0]}};
}

class PassBuilder {
 public:
  /// `weights` are the storages that hold parameters.
  PassBuilder(std::span<const Event> events, std::span<const TracedGraph::Input> inputs,
              std::set<std::size_t> weights)
      : weights_(std::move(weights)) {
    const bool widen = std::ranges::any_of(events, [&](const Event& event) {
      return std::ranges::any_of(operands_of(event), [&](const Operand& operand) {
        return weights_.contains(operand.place.storage) && operand.tensor->dtype == "float32";
      });
    });
    for (const TracedGraph::Input& input : inputs) {
      Value tensor{input.tensor};
      move_to_cpu(tensor, widen);
      note_seen(*tensor.get<Tensor>(), {current(input.storage)});
    }
    for (Event event : events) {
      for (Argument& argument : event.call.arguments) move_to_cpu(argument.value, widen);
      for (Value& result : event.call.results) move_to_cpu(result, widen);
      if (!event.call.op.empty()) add(std::move(event));
    }
  }

  std::optional<ForwardPass> build() && {
    if (!find_first_input()) return std::nullopt;
    mark_data();
    std::erase_if(pass_.calls, [&](const Event& event) {
      const ForwardPass::Value& result = pass_.values[results_of(event).front().storage];
      return !result.from_data || !(result.from_weights || is_copy(event));
    });
    remove_loss();
    return std::move(pass_);
  }

 private:
  static bool is_copy(const Event& event) { return event.call.op == "aten.clone.default"; }

  std::size_t new_value(const ForwardPass::Value& value) {
    pass_.values.push_back(value);
    return pass_.values.size() - 1;
  }

  std::size_t current(std::size_t storage) {
    if (!current_.contains(storage)) {
      current_[storage] = new_value({.from_weights = weights_.contains(storage)});
    }
    return current_[storage];
  }

  void note_seen(const Tensor& tensor, const Place& place) {
    if (const auto seen = locate(tensor, place)) {
      pass_.first_seen.try_emplace({seen->storage, seen->offset, seen->type.elements()}, *seen);
    }
  }

  void add(Event event) {
    const std::size_t first_result = operands_of(event).size();
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    const bool view = is_view(event);
    for (std::size_t i = 0; i < (view ? tensors.size() : first_result); ++i) {
      event.places[i].storage = current(event.places[i].storage);
      note_seen(*tensors[i], event.places[i]);
    }
    if (view || first_result == tensors.size()) return;
    const std::string op = base_name(event.call.op);
    if (is_factory(op)) {
      std::erase_if(event.call.arguments,
                    [](const Argument& argument) { return count_tensors(argument.value) > 0; });
      event.places.erase(event.places.begin(),
                         event.places.begin() + static_cast<std::ptrdiff_t>(first_result));
    }
    if (is_dropout(event)) replace_by_copy(event);
    define_results(event);
    pass_.calls.push_back(std::move(event));
  }

  /// On the CPU, every kind of dropout multiplies by a scaled tensor of `bernoulli` samples.
  [[nodiscard]] bool is_dropout(const Event& event) const {
    const std::string op = base_name(event.call.op);
    const std::vector<Operand> operands = operands_of(event);
    if (operands.empty() || event.call.arguments[0].value.get<Tensor>() == nullptr) return false;
    const auto* result = event.call.results[0].get<Tensor>();
    if (result == nullptr || result->shape != operands[0].tensor->shape) return false;
    return is_one_of(op, {"dropout", "native_dropout"}) ||
           (op == "mul" && operands.size() == 2 && noise_.contains(operands[1].place.storage));
  }

  void define_results(Event& event) {
    const std::string op = base_name(event.call.op);
    ForwardPass::Value defined;
    bool noise = !operands_of(event).empty();
    for (const Operand& operand : operands_of(event)) {
      defined.from_weights |= pass_.values[operand.place.storage].from_weights;
      noise &= noise_.contains(operand.place.storage);
    }
    for (const auto& [name, value] : event.call.arguments) {
      const auto* number = value.get<Scalar>();
      if (number != nullptr && is_one_of(name, {"s", "fill_value"})) defined.number = number->value;
    }
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = operands_of(event).size(); i < tensors.size(); ++i) {
      Place& place = event.places[i];
      defined.written = locate(*tensors[i], place);
      // After a write to a part of a tensor, the new value is still the whole tensor.
      const auto old = current_.find(place.storage);
      if (old != current_.end() && defined.written) {
        const std::optional<LocatedTensor>& whole = pass_.values[old->second].written;
        if (whole && !cover_each_other(*whole, *defined.written)) defined.written = whole;
      }
      if (defined.written) defined.written->storage = pass_.values.size();
      const std::size_t value = new_value(defined);
      current_[place.storage] = value;
      place.storage = value;
      note_seen(*tensors[i], place);
      if (noise || op == "bernoulli") noise_.insert(value);
    }
  }

  /// Finds the first data tensor that is combined with a weight. Positions from `arange` are not
  /// data.
  bool find_first_input() {
    std::set<std::size_t> generated;
    std::map<std::size_t, Operand> copied_from;
    for (const Event& event : pass_.calls) {
      const std::vector<Operand> operands = operands_of(event);
      const std::size_t result = results_of(event).front().storage;
      const auto is_generated = [&](const Operand& operand) {
        return generated.contains(operand.place.storage);
      };
      if (!pass_.values[result].from_weights) {
        const bool constant = operands.empty() ? base_name(event.call.op) == "arange"
                                               : std::ranges::all_of(operands, is_generated);
        if (constant) generated.insert(result);
        if (is_copy(event) && !operands.empty()) copied_from.emplace(result, operands[0]);
        continue;
      }
      for (Operand operand : operands) {
        if (pass_.values[operand.place.storage].from_weights || is_generated(operand)) continue;
        while (copied_from.contains(operand.place.storage)) {
          operand = copied_from.at(operand.place.storage);
        }
        const auto tensor = locate(*operand.tensor, operand.place);
        if (!tensor || tensor->type.rank() < (graph::is_float(tensor->type.dtype) ? 2 : 1))
          continue;
        pass_.input_shape = pass_.original(*tensor).type.shape;
        if (pass_.input_shape.empty()) continue;
        pass_.values[operand.place.storage].from_data = true;
        return true;
      }
    }
    return false;
  }

  /// A dump does not say which tensors are the model's buffers, so this guesses. Data has the same
  /// leading size as the first input. Buffers hardly ever do, except float vectors and broadcast
  /// tensors.
  [[nodiscard]] bool looks_like_data(const Tensor& given, const Place& place) const {
    const auto tensor = locate(given, place);
    if (!tensor) return false;
    const graph::TensorType type = pass_.original(*tensor).type;
    return type.rank() >= (graph::is_float(type.dtype) ? 2 : 1) &&
           type.shape[0] == pass_.input_shape[0] && (type.strides[0] > 0 || type.shape[0] == 1);
  }

  void mark_data() {
    for (const Event& event : pass_.calls) {
      const std::string op = base_name(event.call.op);
      bool from_data = false;
      for (const Operand& operand : operands_of(event)) {
        ForwardPass::Value& value = pass_.values[operand.place.storage];
        if (!value.written && !value.from_weights) {
          value.from_data |= looks_like_data(*operand.tensor, operand.place);
        }
        from_data |= value.from_data;
      }
      for (const Place& place : results_of(event)) {
        ForwardPass::Value& value = pass_.values[place.storage];
        // A batch may be made in the step: at random, or from single samples.
        const bool makes_batch = !value.from_weights && (op == "stack" || op.starts_with("rand"));
        value.from_data |= from_data || makes_batch;
      }
    }
  }

  /// For each call, whether it or a later reader of its result applies a weight.
  [[nodiscard]] std::vector<bool> find_layers(std::set<std::size_t>& read_by_layers) const {
    std::vector<bool> layers(pass_.calls.size());
    for (std::size_t i = layers.size(); i-- > 0;) {
      const std::vector<Operand> operands = operands_of(pass_.calls[i]);
      const auto is_weight = [&](const Operand& operand) {
        const ForwardPass::Value& value = pass_.values[operand.place.storage];
        return value.from_weights && !value.from_data;
      };
      const auto is_read = [&](const Place& place) {
        return read_by_layers.contains(place.storage);
      };
      layers[i] = std::ranges::any_of(operands, is_weight) ||
                  std::ranges::any_of(results_of(pass_.calls[i]), is_read);
      if (!layers[i]) continue;
      for (const Operand& operand : operands) read_by_layers.insert(operand.place.storage);
    }
    return layers;
  }

  /// Whether a call after the last layer is itself a loss or a metric.
  [[nodiscard]] bool is_loss(const Event& event, const std::set<std::size_t>& model_inputs) const {
    const auto is_target = [&](const Operand& operand) {
      const ForwardPass::Value& value = pass_.values[operand.place.storage];
      return !value.from_weights && !model_inputs.contains(operand.place.storage) &&
             !operand.tensor->shape.empty() && value.from_data;
    };
    const std::optional<LocatedTensor>& result = pass_.values[results_of(event)[0].storage].written;
    return !result || result->type.rank() == 0 || !graph::is_float(result->type.dtype) ||
           contains(event.call.op, "loss") || contains(event.call.op, "cross_entropy") ||
           std::ranges::any_of(operands_of(event), is_target);
  }

  /// A dump does not say where the model ends, so this guesses. After the last layer, activations,
  /// pooling and sums of branches belong to the model. Other arithmetic that only feeds the loss
  /// belongs to the loss.
  void remove_loss() {
    std::set<std::size_t> read_by_layers;
    const std::vector<bool> layers = find_layers(read_by_layers);
    std::set<std::size_t> removed;
    const auto remove = [&](const Event& event) {
      for (const Place& place : results_of(event)) removed.insert(place.storage);
    };
    const auto is_removed = [&](const Place& place) { return removed.contains(place.storage); };
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Event& event = pass_.calls[i];
      if (std::ranges::any_of(event.places, is_removed) ||
          (!layers[i] && is_loss(event, read_by_layers))) {
        remove(event);
      }
    }
    std::set<std::size_t> read_by_model;
    std::set<std::size_t> read_by_loss;
    for (std::size_t i = layers.size(); i-- > 0;) {
      const Event& event = pass_.calls[i];
      const std::size_t result = results_of(event).front().storage;
      // Autograd copies a tensor that an activation will overwrite. Only the backward pass reads
      // the copy.
      if (is_copy(event) && !read_by_model.contains(result) && !read_by_loss.contains(result)) {
        remove(event);
        continue;
      }
      if (!layers[i] && !read_by_model.contains(result) && read_by_loss.contains(result) &&
          is_one_of(base_name(event.call.op), {"_log_softmax", "_to_copy", "abs", "clone", "div",
                                               "exp", "log", "mul", "neg", "pow", "sub", "sum"})) {
        remove(event);
      }
      const bool kept = !removed.contains(result);
      for (const Operand& operand : operands_of(event)) {
        (kept ? read_by_model : read_by_loss).insert(operand.place.storage);
      }
      if (kept && (read_by_loss.contains(result) || !read_by_model.contains(result))) {
        pass_.outputs.insert(result);
      }
    }
    std::erase_if(pass_.calls,
                  [&](const Event& event) { return is_removed(results_of(event)[0]); });
  }

  std::set<std::size_t> weights_;
  std::map<std::size_t, std::size_t> current_;  ///< The value that each storage currently holds.
  std::set<std::size_t> noise_;
  ForwardPass pass_;
};

/// Guesses which inputs of a compiled graph are parameters, from the sizes of the step's
/// parameters.
std::set<std::size_t> weights_of(const TracedGraph& traced, const Step& step) {
  std::set<std::int64_t> sizes;
  for (const Storage& storage : step.storages) {
    if (storage.parameter) sizes.insert(storage.bytes);
  }
  std::set<std::size_t> weights;
  for (const TracedGraph::Input& input : traced.inputs) {
    const auto tensor = locate(input.tensor, {});
    if (tensor && graph::is_float(tensor->type.dtype) &&
        sizes.contains(tensor->type.span() * graph::element_bytes(tensor->type.dtype))) {
      weights.insert(input.storage);
    }
  }
  // Data can have a parameter's size by chance.
  for (const Event& event : traced.events) {
    for (const Operand& operand : operands_of(event)) {
      if (is_one_of(operand.name, {"input", "mat1"}) ||
          (operand.name == "self" && event.call.op == "aten.mm.default")) {
        weights.erase(operand.place.storage);
      }
    }
  }
  return weights;
}

/// Returns the graphs that save tensors for a backward graph, and those before the first of them,
/// which hold frozen layers. If none saves a tensor, the step only evaluates, and all are returned.
std::vector<const TracedGraph*> forward_graphs(const Step& step) {
  std::vector<const TracedGraph*> graphs;
  bool training = false;
  for (const TracedGraph& traced : step.graphs) {
    const bool saves = std::ranges::any_of(traced.outputs, &TracedGraph::Output::saved);
    if (saves || !training) graphs.push_back(&traced);
    training |= saves;
  }
  return graphs;
}

}  // namespace

LocatedTensor ForwardPass::original(const LocatedTensor& tensor) const {
  const auto first = first_seen.find({tensor.storage, tensor.offset, tensor.type.elements()});
  return first != first_seen.end() && relative_view(first->second, tensor) ? first->second : tensor;
}

std::vector<ForwardPass> forward_passes(const Step& step) {
  std::vector<ForwardPass> passes;
  const auto add = [&](PassBuilder builder) {
    if (auto pass = std::move(builder).build()) passes.push_back(std::move(*pass));
  };
  for (const TracedGraph* traced : forward_graphs(step)) {
    add({traced->events, traced->inputs, weights_of(*traced, step)});
  }
  std::set<std::size_t> parameters;
  for (std::size_t storage = 0; storage < step.storages.size(); ++storage) {
    if (step.storages[storage].parameter) parameters.insert(storage);
  }
  // Frozen layers and checkpointed blocks run without gradients in the middle of a forward pass.
  // But calls without gradients right after a backward pass update the weights, so skip those.
  for (auto first = step.events.begin(); first != step.events.end();) {
    const auto end = std::find_if(first, step.events.end(), [](const Event& event) {
      return event.phase == Phase::Backward || event.phase == Phase::Optimizer;
    });
    add({{first, end}, {}, parameters});
    first = std::find_if(end, step.events.end(), [](const Event& event) {
      return event.phase == Phase::Forward && !is_view(event);
    });
    while (first != end && first != step.events.end() && (first - 1)->phase == Phase::Forward) {
      --first;
    }
  }
  return passes;
}

}  // namespace aoe::aten
