// A model's file and the external data beside it, mapped into memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace aoe::onnx {

struct MappedFile {
  std::shared_ptr<const char> data;
  std::int64_t bytes = 0;
};

/// Throws `std::invalid_argument` unless the path is a readable regular file. The message does not
/// repeat the path.
MappedFile map_file(const std::filesystem::path& path);

/// Maps each file once, however many tensors lie in it.
class ExternalFiles {
 public:
  explicit ExternalFiles(const std::filesystem::path& model);

  /// Throws `std::invalid_argument` on a location outside the model's folder.
  const MappedFile& open(const std::string& location);

 private:
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> allowed_;
  std::map<std::string, MappedFile> mapped_;
};

}  // namespace aoe::onnx
