// Reading a `--singleop` file: operators by Ascend's names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/model.h"

namespace aoe::ascend {

struct SingleOp {
  std::string name;  ///< As given, or made from the operator and its shapes. Safe as a file name.
  graph::Model model;
};

/// Throws `std::invalid_argument`, naming the file, the entry and the cause.
std::vector<SingleOp> read_single_ops(const std::filesystem::path& path);

}  // namespace aoe::ascend
