#include "compiler/toolchain/scratch_folder.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <system_error>

namespace aoe::toolchain {

ScratchFolder::ScratchFolder() {
  std::error_code error;
  std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  parent = error ? "/tmp" : std::filesystem::absolute(parent);
  std::string name = (parent / "aoe-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::invalid_argument(
        fmt::format("cannot create a folder in {}: {}. Set TMPDIR to a writable folder.",
                    parent.string(), std::generic_category().message(errno)));
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace aoe::toolchain
