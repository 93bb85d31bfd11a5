#include "frontend/aten/idioms.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

namespace aoe::aten {
namespace {

/// Whether the event is that operator, with tensors as its first `leading` arguments, as its one
/// result, and nowhere else. A dump may hold anything.
bool is_call(const Event& event, std::string_view op, std::size_t leading) {
  const Call& call = event.call;
  const auto is_tensor = [](const Argument& given) { return given.value.get<Tensor>() != nullptr; };
  return call.op == op && event.places.size() == leading + 1 && call.arguments.size() >= leading &&
         std::all_of(call.arguments.data(), call.arguments.data() + leading, is_tensor) &&
         call.results.size() == 1 && call.results[0].get<Tensor>() != nullptr;
}

/// The gradient reads the clamped result in place of the input, which `hardtanh_` first clones.
void read_clamped_results(Step& step) {
  std::map<std::size_t, std::size_t> cloned_to;
  std::map<std::size_t, std::size_t> clamped_in;
  for (Event& event : step.events) {
    if (is_call(event, "aten.clone.default", 1)) {
      cloned_to[event.places[0].storage] = event.places[1].storage;
    } else if (is_call(event, "aten.hardtanh.default", 1)) {
      clamped_in[event.places[0].storage] = event.places[1].storage;
    } else if (is_call(event, "aten.hardtanh_.default", 1)) {
      const auto clone = cloned_to.find(event.places[0].storage);
      if (clone != cloned_to.end()) clamped_in[clone->second] = clone->first;
    } else if (is_call(event, "aten.hardtanh_backward.default", 2)) {
      const auto result = clamped_in.find(event.places[1].storage);
      if (result != clamped_in.end()) event.places[1].storage = result->second;
    }
  }
}

/// On the CPU, dropout fills a tensor with noise, scales it, and multiplies by it.
bool is_dropout(std::span<const Event> calls) {
  return calls.size() >= 4 && is_call(calls[0], "aten.empty_like.default", 1) &&
         is_call(calls[1], "aten.bernoulli_.float", 1) &&
         is_call(calls[2], "aten.div_.Scalar", 1) &&
         (is_call(calls[3], "aten.mul.Tensor", 2) || is_call(calls[3], "aten.mul_.Tensor", 2)) &&
         calls[3].places[1].storage == calls[0].places[1].storage;
}

Value as_mask(Value noise) {
  std::get<Tensor>(noise.data).dtype = "bool";
  return noise;
}

/// The numbers are given at run time, so any will do here.
void fuse_dropouts(Step& step) {
  const std::size_t seeds = step.storages.size();
  step.storages.push_back({.bytes = 8});
  std::set<std::size_t> masks;
  std::vector<Event> events;
  for (std::size_t i = 0; i < step.events.size(); ++i) {
    Event event = step.events[i];
    if (is_dropout(std::span(step.events).subspan(i))) {
      event = step.events[i += 3];
      const std::vector<Place> places = event.places;
      masks.insert(places[1].storage);
      event.call = {"aoe.dropout.default",
                    {{"input", event.call.arguments[0].value},
                     {"p", {Scalar{0.5}}},
                     {"scale", {Scalar{2}}},
                     {"seeds", {Tensor{"int64", {1}, {1}}}},
                     {"index", {std::int64_t{0}}}},
                    {event.call.results[0], as_mask(event.call.arguments[1].value)}};
      event.places = {places[0], {seeds}, places[2], {places[1].storage, 0, true}};
      step.storages[places[1].storage].bytes /= 4;
    } else if (is_call(event, "aten.mul.Tensor", 2) && masks.contains(event.places[1].storage)) {
      event.call.op = "aten.native_dropout_backward.default";
      event.call.arguments = {{"grad_output", event.call.arguments[0].value},
                              {"mask", as_mask(event.call.arguments[1].value)},
                              {"scale", {Scalar{2}}}};
    }
    events.push_back(std::move(event));
  }
  step.events = std::move(events);
}

}  // namespace

Step as_compiled(Step step) {
  read_clamped_results(step);
  fuse_dropouts(step);
  return step;
}

}  // namespace aoe::aten
