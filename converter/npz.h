// NumPy's .npz files: zip archives of .npy files.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/npy.h"

namespace aoe::converter {

using NamedArrays = std::map<std::string, runtime::Array>;

/// Throws `std::invalid_argument` with the cause only.
NamedArrays read_npz(const std::filesystem::path& file);

}  // namespace aoe::converter
