// Reads a `--singleop` file, which lists operators by Ascend's names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/model.h"

namespace aoe::ascend {

struct SingleOp {
  std::string name;  ///< Given, or made from the operator and shapes. Safe as a file name.
  graph::Model model;
};

/// Throws `std::invalid_argument`, naming the file, the entry and the cause.
std::vector<SingleOp> read_single_ops(const std::filesystem::path& path);

}  // namespace aoe::ascend
