// The files of a dump, as text. `docs/formats.md` describes them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "subgraph_dump/recording.h"

namespace aoe::dump {

inline constexpr int kFormatVersion = 1;

/// A distinct operator. It stands alone, so that losing any other file does not lose it.
struct OperatorFile {
  Context context;
  Call call;               ///< With the scalars of its first call.
  std::int64_t calls = 0;  ///< In all of `steps`.
  std::int64_t steps = 1;
};

/// A rank's dataflow.
struct Manifest {
  struct Entry {
    std::size_t file = 0;  ///< An index into `files`.
    std::vector<Scalar> scalars;
    std::vector<Place> places;
    Phase phase = Phase::Forward;
  };
  struct Trace {
    std::vector<Storage> storages;
    std::vector<Entry> entries;
    std::vector<Traced> graphs;
  };

  Context context;
  std::vector<std::string> files;  ///< The names of its operator files.
  std::vector<Trace> steps;
};

std::string to_text(const OperatorFile& file);
std::string to_text(const Manifest& manifest);
/// Throws `std::invalid_argument`, whose message completes "<file> ...".
std::variant<OperatorFile, Manifest> parse_file(std::string_view text);

}  // namespace aoe::dump
