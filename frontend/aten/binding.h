// Decides, call by call, what in a traced graph AOE can compute, and from which memory.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/aten/lower.h"
#include "frontend/aten/recording.h"
#include "frontend/aten/sighting.h"

namespace aoe::aten {

struct Binding {
  /// Why it stays with the framework. If it does not, the members from `call` on are set.
  std::optional<std::string> refusal;
  std::set<std::size_t> reads;  ///< Storages.
  std::set<std::size_t> writes;

  Call call;  ///< As `lower_in_graph` takes it.
  Lowering lowering;
  /// Where each argument and result of `call` lies, if it is a plain tensor.
  std::vector<std::optional<Located>> arguments;
  std::vector<std::optional<Located>> results;

  [[nodiscard]] const std::optional<Located>& operator[](const Slot& slot) const {
    return (slot.kind == Slot::Argument ? arguments : results).at(slot.index);
  }
};

struct Bindings {
  std::vector<Binding> events;
  /// For each storage of plain memory, the tensor that is all of it: its input, or first writer.
  std::map<std::size_t, Located> bases;
};

/// Says why a call's part must not be taken, if it must not.
using Veto = std::function<std::optional<std::string>(const graph::Graph& part)>;

Bindings bind_calls(const Traced& traced, const Veto& veto);

/// Fills in the binding's call, and where its arguments and results lie.
void spell_out(const Event& event, Binding& binding);

/// Nothing unless kernels can read such a tensor.
std::optional<Located> located(const Tensor& tensor, const Place& place);

}  // namespace aoe::aten
