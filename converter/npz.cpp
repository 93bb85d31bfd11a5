#include "converter/npz.h"

#include <fmt/format.h>
#include <zip.h>

#include <memory>
#include <stdexcept>

namespace aoe::converter {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::filesystem::path& file) {
  if (!is_regular_file(file)) throw std::invalid_argument("it is not a file");
  int code = 0;
  Archive archive(zip_open(file.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  if (code == ZIP_ER_NOZIP) {
    throw std::invalid_argument(
        "it is not an .npz archive, or it is cut off. Write it with numpy.savez");
  }
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw std::invalid_argument(cause);
}

std::string read_entry(zip_t* archive, zip_uint64_t index) {
  // A small archive could otherwise unpack to more than the memory.
  constexpr zip_uint64_t kMostBytes = zip_uint64_t{4} << 30U;
  zip_stat_t entry;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (!file || zip_stat_index(archive, index, 0, &entry) != 0) {
    throw std::invalid_argument(zip_strerror(archive));
  }
  if (entry.size > kMostBytes) throw std::invalid_argument("it is larger than 4 GiB");
  // The checksum is compared only by a read that reaches the end.
  std::string bytes(entry.size + 1, '\0');
  const zip_int64_t count = zip_fread(file.get(), bytes.data(), entry.size);
  if (count < 0 || zip_fread(file.get(), &bytes.back(), 1) != 0) {
    throw std::invalid_argument(fmt::format("it is damaged ({})", zip_file_strerror(file.get())));
  }
  bytes.resize(static_cast<std::size_t>(count));
  return bytes;
}

}  // namespace

NamedArrays read_npz(const std::filesystem::path& file) {
  constexpr std::string_view kSuffix = ".npy";
  const Archive archive = open_archive(file);
  NamedArrays arrays;
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive.get(), 0));
  for (zip_uint64_t i = 0; i < count; ++i) {
    const char* entry = zip_get_name(archive.get(), i, ZIP_FL_ENC_RAW);
    std::string name = entry != nullptr ? entry : "";
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    try {
      arrays[name] = runtime::parse_npy(read_entry(archive.get(), i));
    } catch (const std::invalid_argument& cause) {
      throw std::invalid_argument(
          fmt::format("its array \"{}\" cannot be read, as {}", name, cause.what()));
    }
  }
  return arrays;
}

}  // namespace aoe::converter
