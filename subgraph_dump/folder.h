// A dump on disk: each rank's manifest and operator files, in one folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "frontend/aten/recording.h"
#include "subgraph_dump/format.h"

namespace aoe::dump {

struct Dump {
  std::vector<OperatorFile> operators;
  std::vector<aten::Recording> recordings;  ///< One for each rank whose manifest is usable.
  std::vector<std::string> input_errors;    ///< A message for each file that is not usable.
};

/// Reads every `.json` file. Throws `std::invalid_argument` if the folder cannot be listed.
Dump read_dump(const std::filesystem::path& folder);

/// Reads what `rank` recorded in the folder, if anything. Throws `std::invalid_argument` if that is
/// damaged.
std::optional<aten::Recording> read_recording(const std::filesystem::path& folder, int rank);

/// Replaces the rank's earlier files, and removes the files of ranks numbered `ranks` or higher.
/// Other files stay. Throws `std::runtime_error` if a file cannot be written, and then leaves the
/// earlier dump unchanged.
void write_recording(const std::filesystem::path& folder, const aten::Recording& recording,
                     std::optional<int> ranks);

bool has_recording(const std::filesystem::path& folder, int rank);

/// Copies the files that `read_dump` would read.
void copy_dump(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace aoe::dump
