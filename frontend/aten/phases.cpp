#include "frontend/aten/phases.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "frontend/aten/idioms.h"
#include "frontend/aten/lowering/strides.h"

namespace aoe::aten {
namespace {

bool only_views(const Event& event) {
  return !event.call.results.empty() && !event.call.results.front().none() &&
         std::ranges::none_of(event.places, &Place::written);
}

void for_each_tensor(std::span<const Event> events,
                     const std::function<void(const Event&, const Tensor&, const Place&)>& visit) {
  for (const Event& event : events) {
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) visit(event, *tensors[i], event.places[i]);
  }
}

/// The first tensor that was seen in a storage, if it is all of it. Otherwise its elements in a
/// row.
Tensor whole_of(const Tensor& first, const Place& place, const Storage& storage) {
  const auto tensor = located(first, place);
  if (!tensor) return first;
  const std::int64_t elements = storage.bytes / graph::element_bytes(tensor->type.dtype);
  const bool whole = place.offset == 0 && is_dense(tensor->type);
  return whole && tensor->type.elements() == elements ? first
                                                      : Tensor{first.dtype, {elements}, {1}};
}

/// The storages that outlive the step, and those that a script asked for and then dropped.
std::set<std::size_t> results_of(const Step& step) {
  std::set<std::size_t> results;
  std::set<std::size_t> needed;
  for (std::size_t storage = 0; storage < step.storages.size(); ++storage) {
    if (step.storages[storage].kept) results.insert(storage);
  }
  for (auto event = step.events.rbegin(); event != step.events.rend(); ++event) {
    if (only_views(*event)) continue;
    const auto first = std::ranges::find_if(event->places, &Place::written);
    const bool dropped = std::ranges::none_of(event->places, [&](const Place& place) {
      return place.written && (needed.contains(place.storage) || results.contains(place.storage));
    });
    // Autograd clones for gradients that may do without.
    if (dropped && first != event->places.end() && event->call.op != "aten.clone.default") {
      results.insert(first->storage);
    }
    for (const Place& place : event->places) needed.insert(place.storage);
  }
  return results;
}

class PhaseCutter {
 public:
  explicit PhaseCutter(const Step& step) : step_(step), results_(results_of(step)) {
    for_each_tensor(step.events, [&](const Event&, const Tensor& tensor, const Place& place) {
      if (wholes_.contains(place.storage)) return;
      const Tensor whole = whole_of(tensor, place, step.storages[place.storage]);
      wholes_[place.storage] = {place.storage, whole, whole.strides};
    });
  }

  [[nodiscard]] Traced graph_of(std::size_t first, std::size_t end) const {
    const std::span events = std::span(step_.events).subspan(first, end - first);
    const Phase phase = events.front().phase;
    Traced traced;
    std::ranges::remove_copy_if(events, std::back_inserter(traced.events), only_views);
    std::set<std::size_t> met;
    std::set<std::size_t> written;
    for (const Event& event : traced.events) {
      const std::size_t results = tensors_of({.results = event.call.results}).size();
      for (std::size_t i = 0; i < event.places.size(); ++i) {
        const Place& place = event.places[i];
        if (place.written) written.insert(place.storage);
        const bool is_argument = i + results < event.places.size();
        if (met.insert(place.storage).second && is_argument && wholes_.contains(place.storage)) {
          traced.inputs.push_back(wholes_.at(place.storage));
        }
      }
    }
    for (const std::size_t storage : written) {
      if (results_.contains(storage) && wholes_.contains(storage)) {
        traced.outputs.push_back({wholes_.at(storage).tensor, {storage}});
      }
    }
    for_each_tensor(std::span(step_.events).subspan(end),
                    [&](const Event& reader, const Tensor& tensor, const Place& place) {
                      if (!written.contains(place.storage) || only_views(reader)) return;
                      const bool saved = phase == Phase::Forward && reader.phase == Phase::Backward;
                      traced.outputs.push_back({tensor, {place.storage, place.offset}, saved});
                    });
    return traced;
  }

  /// Later graphs get what this one made, in the layout that it chose.
  void hand_on(const Schedule& schedule) {
    for (const std::size_t storage : schedule.relaid) {
      wholes_.at(storage).strides = schedule.made.at(storage).strides;
    }
  }

 private:
  const Step& step_;
  std::set<std::size_t> results_;
  std::map<std::size_t, Traced::Input> wholes_;
};

}  // namespace

void schedule_step(const Step& step, const ChangingCalls& changing, const Planner& planner,
                   const std::function<void(const Traced&, const Schedule&)>& done) {
  for (const Traced& traced : step.graphs) done(traced, schedule(traced, planner));
  if (!step.graphs.empty()) return;

  const Step respelled = as_compiled(step);
  const std::vector<Event>& events = respelled.events;
  PhaseCutter cutter(respelled);
  for (std::size_t first = 0, end = 0; first < events.size(); first = end) {
    while (end < events.size() && events[end].phase == events[first].phase) ++end;
    Traced traced = cutter.graph_of(first, end);
    const auto changes = [&](const Event& event) { return changing.contains(event.call); };
    if (std::ranges::any_of(traced.events, changes)) traced.sizing = Sizing::Buckets;
    const Schedule scheduled = schedule(traced, planner);
    cutter.hand_on(scheduled);
    done(traced, scheduled);
  }
}

}  // namespace aoe::aten
