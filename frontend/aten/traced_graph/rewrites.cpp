#include "frontend/aten/traced_graph/rewrites.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>

namespace aoe::aten {
namespace {

/// Whether the event calls `op`, and its only tensors are its first `leading` arguments and its one
/// result. A dump is read from a file, so the operator's name alone does not guarantee that.
bool is_call(const Event& event, std::string_view op, std::size_t leading) {
  const Call& call = event.call;
  const auto is_tensor = [](const Argument& given) { return given.value.get<Tensor>() != nullptr; };
  return call.op == op && event.places.size() == leading + 1 && call.arguments.size() >= leading &&
         std::all_of(call.arguments.data(), call.arguments.data() + leading, is_tensor) &&
         call.results.size() == 1 && call.results[0].get<Tensor>() != nullptr;
}

/// Whether a result that was clamped to the bound then compares as equal to it. A 16-bit result is
/// rounded, but the gradient compares it with the bound in float32.
bool is_exact_in(const std::string& dtype, const std::variant<double, std::string>& bound) {
  if (!is_one_of(dtype, {"float16", "bfloat16"})) return true;
  const double* number = std::get_if<double>(&bound);
  if (number == nullptr) return false;
  int exponent = 0;
  const bool half = dtype == "float16";
  const double digits = std::ldexp(std::frexp(*number, &exponent), half ? 11 : 8);
  const int largest = half ? 16 : 128;
  const bool normal = std::isfinite(*number) && exponent >= 3 - largest && exponent <= largest;
  return normal && digits == std::trunc(digits);
}

CallFlow flow_of(const Event& event) {
  const Call& call = event.call;
  const std::size_t leading = call.op == "aten.hardtanh_backward.default" ? 2 : 1;
  if (!is_call(event, call.op, leading)) {
    const auto written = std::ranges::find_if(event.places, &Place::written);
    return {.result = written == event.places.end() ? SIZE_MAX : written->storage};
  }
  CallFlow flow{call.op, event.places[leading - 1].storage, event.places[leading].storage,
                call.arguments[leading - 1].value.get<Tensor>()->dtype};
  // A view changes no storage.
  if (!event.places[leading].written) return {.result = SIZE_MAX};
  for (const auto& [name, value] : call.arguments) {
    if (const auto* bound = value.get<Scalar>()) flow.bounds.emplace_back(bound->value);
  }
  return flow;
}

void read_clamped_results(Step& step) {
  std::vector<CallFlow> calls(step.events.size());
  std::ranges::transform(step.events, calls.begin(), flow_of);
  for (const auto& [gradient, result] : find_clamped_results(calls)) {
    step.events[gradient].places[1].storage = result;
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

/// The probability and the scale are run-time scalars, so their values do not matter here.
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
      // The mask has one byte for each element of the noise.
      const auto noise = graph::parse_dtype(event.call.arguments[1].value.get<Tensor>()->dtype);
      step.storages[places[1].storage].bytes /=
          graph::element_bytes(noise.value_or(graph::DType::Float32));
      event.call = {"aoe.dropout.default",
                    {{"input", event.call.arguments[0].value},
                     {"p", {Scalar{0.5}}},
                     {"scale", {Scalar{2}}},
                     {"seeds", {Tensor{"int64", {1}, {1}}}},
                     {"index", {std::int64_t{0}}}},
                    {event.call.results[0], as_mask(event.call.arguments[1].value)}};
      event.places = {places[0], {seeds}, places[2], {places[1].storage, 0, true}};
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

std::map<std::size_t, std::size_t> find_clamped_results(const std::vector<CallFlow>& calls) {
  std::map<std::size_t, std::size_t> originals;  // Autograd saves a copy, or a detached alias.
  std::map<std::size_t, std::vector<const CallFlow*>> clamps;
  std::map<std::size_t, std::size_t> results;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const CallFlow& call = calls[i];
    const std::size_t source = originals.contains(call.input) ? originals[call.input] : call.input;
    originals.erase(call.result);
    if (is_one_of(call.op, {"aten.clone.default", "aten.detach.default"})) {
      originals[call.result] = source;
    } else if (is_one_of(call.op, {"aten.hardtanh.default", "aten.hardtanh_.default"})) {
      if (!call.returned) clamps[call.input].push_back(&call);
    } else if (call.op == "aten.hardtanh_backward.default") {
      const auto clamp = std::ranges::find(clamps[source], call.bounds, &CallFlow::bounds);
      const auto is_exact = [&](const auto& bound) { return is_exact_in(call.dtype, bound); };
      if (clamp != clamps[source].end() && std::ranges::all_of(call.bounds, is_exact)) {
        results[i] = (*clamp)->result;
      }
    }
  }
  return results;
}

Step as_compiled(Step step) {
  read_clamped_results(step);
  fuse_dropouts(step);
  return step;
}

}  // namespace aoe::aten
