// The files of a dump, as text. `docs/formats.md` describes them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontend/aten/recording.h"

namespace aoe::dump {

inline constexpr int kFormatVersion = 1;

/// A distinct operator. It stands alone, so that losing any other file does not lose it.
struct OperatorFile {
  aten::Context context;
  aten::Call call;         ///< With the scalars of its first call.
  std::int64_t calls = 0;  ///< In all of `steps`.
  std::int64_t steps = 1;
};

/// A rank's dataflow.
struct Manifest {
  struct Entry {
    std::size_t file = 0;  ///< An index into `files`.
    std::vector<aten::Scalar> scalars;
    std::vector<aten::Place> places;
    aten::Phase phase = aten::Phase::Forward;
  };
  struct Trace {
    std::vector<aten::Storage> storages;
    std::vector<Entry> entries;
    std::vector<aten::Traced> graphs;
  };

  aten::Context context;
  std::vector<std::string> files;  ///< The names of its operator files.
  std::vector<Trace> steps;
};

std::string to_text(const OperatorFile& file);
std::string to_text(const Manifest& manifest);
/// Throws `std::invalid_argument`, whose message completes "<file> ...".
std::variant<OperatorFile, Manifest> parse_file(std::string_view text);

std::string to_json(const aten::Call& call);
/// Both throw `std::invalid_argument` on malformed text, or on sizes past a dump's limits.
aten::Call call_from_json(std::string_view text);
aten::Traced traced_from_json(std::string_view text);

}  // namespace aoe::dump
