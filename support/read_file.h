// Reading a whole file as bytes. For a file that a user supplies, see text_file.h.
#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

namespace aoe::support {

/// Empty if the file cannot be read.
inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(content).str();
}

}  // namespace aoe::support
