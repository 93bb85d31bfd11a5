// Converts the files of a dump to and from JSON text. The manual describes the format.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontend/aten/recording.h"

namespace aoe::dump {

inline constexpr int kFormatVersion = 1;

/// One distinct operator call. The file is self-contained, so it stays usable if any other file is
/// lost.
struct OperatorFile {
  aten::Context context;
  aten::Call call;         ///< Has the scalars of the first such call.
  std::int64_t calls = 0;  ///< The total over all recorded steps.
  std::int64_t steps = 1;
};

/// One rank's steps: the order of their calls, and the memory that the calls share.
struct Manifest {
  /// An `aten::Event` whose call is stored in an operator file.
  struct Entry {
    std::size_t file = 0;  ///< An index into `files`.
    std::vector<aten::Scalar> scalars;
    std::vector<aten::Place> places;
    aten::Phase phase = aten::Phase::Forward;
  };
  struct Step {
    std::vector<aten::Storage> storages;
    std::vector<Entry> entries;
    std::vector<aten::TracedGraph> graphs;
  };

  aten::Context context;
  std::vector<std::string> files;  ///< The names of its operator files.
  std::vector<Step> steps;
};

std::string to_text(const OperatorFile& file);
std::string to_text(const Manifest& manifest);
/// Throws `std::invalid_argument`. The message is a predicate, such as "is cut off", to put after
/// the file's name.
std::variant<OperatorFile, Manifest> parse_file(std::string_view text);

/// A call or a graph as it appears in a dump, for a request to the race worker or for Python.
nlohmann::json to_json(const aten::Call& call);
nlohmann::json to_json(const aten::TracedGraph& traced);
std::string to_text(const aten::Call& call);
/// These parse what Python describes. They throw `std::invalid_argument` on malformed text, or on
/// sizes beyond a dump's limits.
aten::Call parse_call(std::string_view text);
aten::TracedGraph parse_traced_graph(std::string_view text);

}  // namespace aoe::dump
