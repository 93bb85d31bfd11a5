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
  std::vector<aten::Recording> recordings;  ///< Of the ranks whose manifest was usable.
  std::vector<std::string> problems;        ///< One for each file that was not.
};

/// Reads every `.json` file. Throws `std::invalid_argument` if the folder cannot be listed.
Dump read_dump(const std::filesystem::path& folder);

/// What `rank` recorded there, if anything. Throws `std::invalid_argument` if it is damaged.
std::optional<aten::Recording> read_recording(const std::filesystem::path& folder, int rank);

/// Replaces the rank's earlier files, and removes those of ranks from `ranks` on. Other files stay.
/// Throws `std::runtime_error` if a file cannot be written, and the earlier dump is then as it was.
void write_recording(const std::filesystem::path& folder, const aten::Recording& recording,
                     std::optional<int> ranks);

bool has_recording(const std::filesystem::path& folder, int rank);

/// Copies the files that `read_dump` would read.
void copy_dump(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace aoe::dump
