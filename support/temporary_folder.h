// A private temporary folder that is cleaned up even if its process is killed.
#pragma once

#include <cstdint>
#include <filesystem>

namespace aoe::support {

/// The destructor removes the folder and its contents. The folder holds a locked marker file, by
/// which a later process can tell that it is AOE's and that its owner has died.
class TemporaryFolder {
 public:
  enum class Parent : std::uint8_t {
    Tmpdir,      ///< Named `aoe-XXXXXX`.
    UserFolder,  ///< Named `.aoe-XXXXXX`.
  };

  /// First removes abandoned folders from `parent`. Throws `std::system_error`.
  TemporaryFolder(const std::filesystem::path& parent, Parent kind);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  int marker_ = -1;
};

/// Removes the temporary folders in `parent` that this user's dead processes made on this host.
void remove_abandoned_folders(const std::filesystem::path& parent);

}  // namespace aoe::support
