// What one tiling makes of a problem's kernel: its source, its grid and its scalar arguments.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "frontend/t1/problem_file.h"

namespace aoe::t1 {

struct Grid {
  std::array<std::int64_t, 3> blocks{1, 1, 1};
  std::array<std::int64_t, 3> threads{1, 1, 1};  ///< Of one block.
};

struct Instance {
  std::string name;
  std::string source;  ///< The kernel's text, behind a macro for each knob.
  std::vector<std::string> options;
  Grid grid;
  /// For each argument: a scalar's bytes, and the size of local memory.
  std::vector<std::string> scalars;
  std::vector<std::int64_t> local_bytes;
};

// The problem must have a kernel. Both throw `ArithmeticError` if the tiling gives no grid.

Grid grid_of(const ProblemFile& problem, const search::Tiling& tiling);
Instance instantiate(const ProblemFile& problem, const search::Tiling& tiling);

}  // namespace aoe::t1
