// What a bank holds: records of tuned tilings, and verdicts of races against a framework.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/key.h"

namespace aoe::bank {

/// The accuracy classes that a reader allows. A class groups tilings that round alike: "" for
/// direct ones, "winograd" or "inner_product". A key keeps a best record in each class, so that a
/// reader that rules one out still finds the best of the others. The stored formats call a class
/// "lane".
using AccuracyClasses = std::vector<std::string>;

enum class SearchState : std::uint8_t {
  Interrupted,  ///< To be resumed.
  CutShort,     ///< Ended by a budget.
  Finished,
};

/// "interrupted", "cut_short" or "finished".
std::string_view name_of(SearchState state);

/// The best tiling that one tuning run found. It never changes once stored: a later record replaces
/// it.
struct Record {
  support::Key key;
  std::string accuracy_class;  ///< Empty for direct tilings.
  std::string op;              ///< For display: "conv".
  std::string description;
  std::string tiling;  ///< Opaque knob values. Validate them against the space before use.
  double tuned_us = 0;
  double default_us = 0;
  int generator_version = 0;
  std::string compiler;
  std::int64_t trials = 0;
  SearchState state = SearchState::Finished;
  std::string author;  ///< If empty when stored: `user@host`.
  std::string date;    ///< If empty when stored: now, as "2026-01-31T12:00:00Z".
  std::string id;      ///< Assigned when stored. Later ids sort after earlier ones.

  bool operator==(const Record&) const = default;
};

/// One race between a tiling and a framework's own kernel, both through the real call path.
struct Verdict {
  support::Key key;
  std::string accuracy_class;
  std::string tiling;
  std::string framework;     ///< "pytorch"
  std::string release;       ///< The framework's version.
  std::string framework_op;  ///< "aten::convolution_backward"
  double framework_us = 0;
  double our_us = 0;
  std::int64_t calls = 1;     ///< Calls of this subgraph in a step.
  std::int64_t op_calls = 1;  ///< Calls of `framework_op` in that step, at any shape.
  bool busy = false;          ///< Other programs were using the cores during the race.
  std::string author;         ///< These three are filled in as a record's are.
  std::string date;
  std::string id;

  [[nodiscard]] bool won() const { return our_us < framework_us; }
  bool operator==(const Verdict&) const = default;
};

}  // namespace aoe::bank
