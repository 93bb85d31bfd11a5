// The checksum that is stored with each entry.
#pragma once

#include <cstdint>
#include <string_view>

#include "bank/entry.h"

namespace aoe::bank {

/// Every stored field of an entry.
struct StoredRow : VerdictRow {
  std::string_view kind;
  std::int64_t replaced = 0;
};

std::int64_t checksum_of(const StoredRow& row);
/// Pruning an entry does not change its checksum, so the contents of a pruned one are not compared.
bool matches_checksum(const StoredRow& row, std::int64_t checksum);

}  // namespace aoe::bank
