// Work on one chip's bank as a whole: reading it out, merging into it, pruning, repairing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "bank/database.h"
#include "bank/entry.h"

namespace aoe::bank {

/// Returns sorted and validated entries, or none if there is no bank. Needs no write permission.
std::vector<Entry> read_entries(const std::filesystem::path& folder, Database::Scope scope);

/// Adds all of `entries` or none. The result depends on neither order nor repetition.
Changes merge_entries(const std::filesystem::path& folder, std::span<const Entry> entries);

/// Drops the bodies of replaced entries, and returns how many it dropped.
std::int64_t prune(const std::filesystem::path& folder);

/// Checks every page and entry, and returns the number of entries. Throws `Damaged`.
std::size_t verify(const std::filesystem::path& folder);

/// Counts the entries from a release without checksums. `verify` can check only their syntax.
std::int64_t count_without_checksum(const std::filesystem::path& folder);

struct Salvage {
  std::filesystem::path file;
  std::size_t entries = 0;
};

/// Writes the intact entries of a damaged bank into a new file beside it. Overwrites nothing.
Salvage salvage(const std::filesystem::path& folder);

}  // namespace aoe::bank
