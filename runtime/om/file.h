// Reading and writing .om files.
#pragma once

#include <filesystem>

#include "runtime/om/contents.h"
#include "support/atomic_file.h"

namespace aoe::runtime::om {

/// The caller commits the file. Throws `std::logic_error` if `read` would refuse it.
void write(support::AtomicFile& file, const Contents& contents);

/// Loads no code, so it reads a file for any chip. Throws `std::invalid_argument`, naming the file
/// and the cause.
Contents read(const std::filesystem::path& path, int threads = 1);

}  // namespace aoe::runtime::om
