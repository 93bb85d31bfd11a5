// `--tune_ops_file`: tuning only some of a workload's operators.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "subgraph_dump/workload.h"

namespace aoe::tuner {

/// A subgraph is tuned if any name or any type matches it.
struct OpFilter {
  std::vector<std::string> names;
  std::vector<std::string> types;
};

/// Takes UTF-8, or UTF-16 with a byte order mark. Throws `std::invalid_argument`.
OpFilter read_op_filter(const std::filesystem::path& file);
/// What `read_op_filter` reads.
std::string to_json(const OpFilter& filter);

/// Finds the entries of a filter that match a subgraph, without going through all of them.
class OpMatcher {
 public:
  explicit OpMatcher(const OpFilter& filter);

  /// The entries that match. A name is a subgraph's key or description, or an operator that it came
  /// from, as in a report. A type is one of its operators, in our spelling, the framework's or
  /// Ascend's, in any case.
  [[nodiscard]] std::set<std::string> matches(const dump::Task& task, const std::string& key) const;

 private:
  std::set<std::string> names_;
  std::map<std::string, std::set<std::string>> types_;  ///< By our spelling, normalised.
};

}  // namespace aoe::tuner
