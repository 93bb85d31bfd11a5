// A short name for any content, for file names and map keys.
#pragma once

#include <string>
#include <string_view>

namespace aoe::support {

/// The 128-bit XXH3 hash of `content`, as 32 hexadecimal digits.
std::string digest(std::string_view content);

}  // namespace aoe::support
