// A recorded space as a table of text: a column for each knob, and `time_ms`.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace aoe::tuner {

using Cells = std::vector<std::string>;

struct Row {
  std::size_t line = 0;
  Cells cells;
};

struct Table {
  Cells header;
  std::vector<Row> rows;
};

/// Makes such a table of T4 results. Throws `std::invalid_argument` with the cause only.
Table read_t4_table(const std::string& text);

}  // namespace aoe::tuner
