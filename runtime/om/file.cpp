#include "runtime/om/file.h"

#include <stdexcept>
#include <string>

#include "runtime/om/check.h"
#include "runtime/om/container.h"
#include "runtime/om/table.h"

namespace aoe::runtime::om {

void write(support::AtomicFile& file, const Contents& contents) {
  try {
    check(contents);
  } catch (const std::invalid_argument& error) {
    throw std::logic_error(std::string("internal error in the converted model: ") + error.what());
  }
  BlobLayout blobs;
  const std::string table = encode_table(contents, blobs);
  write_container(file, contents.version(), table, blobs);
}

Contents read(const std::filesystem::path& path, int threads) {
  const Container container = read_container(path, threads);
  try {
    Contents contents = decode_table(container);
    check(contents);
    contents.source = container.source;
    return contents;
  } catch (const std::invalid_argument& error) {
    refuse_damaged(path, error.what());
  }
}

}  // namespace aoe::runtime::om
