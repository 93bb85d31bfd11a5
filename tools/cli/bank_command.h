// `aoe bank ...`. Each takes one chip's folder of the custom bank, and returns the exit status.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bank/browse.h"

namespace aoe::cli {

int list_bank(const std::filesystem::path& folder, const bank::RecordFilter& filter, bool as_json);
/// `key` may be any part of a key that no other has.
int show_bank_key(const std::filesystem::path& folder, const std::string& key, bool as_json);

/// "-" is the standard output.
int export_bank(const std::filesystem::path& folder, const std::filesystem::path& file,
                bool with_authors);
/// "-" is the standard input. Other chips' entries go to their own folders, as they do in a merge.
int import_bank(const std::filesystem::path& folder, const std::filesystem::path& file);
int merge_banks(const std::filesystem::path& folder, const std::vector<std::string>& sources);
int prune_bank(const std::filesystem::path& folder);
int verify_bank(const std::filesystem::path& folder);
int init_shared_bank(const std::filesystem::path& root);

}  // namespace aoe::cli
