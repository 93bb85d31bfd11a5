// Reading and writing .om files.
#pragma once

#include <filesystem>

#include "runtime/om/contents.h"
#include "support/draft_file.h"

namespace aoe::runtime::om {

/// The caller publishes the file. Throws `std::logic_error` if `read` would refuse it.
void write(support::DraftFile& file, const Contents& contents);

/// Loads no code, so it reads a file for any chip. Throws `std::invalid_argument`, naming the file
/// and the cause.
Contents read(const std::filesystem::path& path, int threads = 1);

}  // namespace aoe::runtime::om
