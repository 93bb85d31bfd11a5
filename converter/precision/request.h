// What `--precision_mode`, `--max_error` and `--keep_dtype` ask for. Every function throws
// `std::invalid_argument`, naming the flag.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "converter/model_flags.h"
#include "graph/model.h"

namespace aoe::precision {

enum class Mode : std::uint8_t { KeepDtype, BFloat16, Mixed };

/// As `--precision_mode` spells it.
std::string_view name_of(Mode mode);

struct Request {
  Mode mode = Mode::KeepDtype;
  double max_error = 0.01;
};

/// Also checks that the flags go together. It reads no file.
Request parse_request(const converter::ModelFlags& flags);

using NodeNames = std::set<std::string, std::less<>>;

/// Reads a `--keep_dtype` file. Each name must be a node of one of the models.
NodeNames read_kept_nodes(const std::string& file, std::span<const graph::Model> models);

}  // namespace aoe::precision
