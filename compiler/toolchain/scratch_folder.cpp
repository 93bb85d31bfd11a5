#include "compiler/toolchain/scratch_folder.h"

#include <fmt/format.h>

#include <stdexcept>
#include <system_error>

namespace aoe::toolchain {

ScratchFolder::ScratchFolder() try
    : folder_(scratch_parent(), support::TemporaryFolder::Parent::Tmpdir) {
} catch (const std::system_error& error) {
  refuse_scratch(error.code().value());
}

std::filesystem::path scratch_parent() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  return error ? "/tmp" : std::filesystem::absolute(parent);
}

void refuse_scratch(int cause) {
  throw std::invalid_argument(
      fmt::format("cannot write in {}: {}. Set TMPDIR to a writable folder with free space.",
                  scratch_parent().string(), std::generic_category().message(cause)));
}

}  // namespace aoe::toolchain
