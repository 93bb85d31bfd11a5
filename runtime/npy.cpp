#include "runtime/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "runtime/memory.h"
#include "runtime/port.h"

namespace aoe::runtime {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyType {
  std::string_view code;  ///< The kind's letter, then the size in bytes.
  std::string_view name;
};

constexpr auto kNpyTypes = std::to_array<NpyType>({{"f2", "float16"},
                                                   {"f4", "float32"},
                                                   {"f8", "float64"},
                                                   {"i1", "int8"},
                                                   {"i2", "int16"},
                                                   {"i4", "int32"},
                                                   {"i8", "int64"},
                                                   {"u1", "uint8"},
                                                   {"u2", "uint16"},
                                                   {"u4", "uint32"},
                                                   {"u8", "uint64"},
                                                   {"b1", "bool"}});

[[noreturn]] void refuse_header() { throw std::invalid_argument("its header is malformed"); }

void skip_any(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// The rest of the header, from the value of `key` in its Python dictionary.
std::string_view value_in(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) refuse_header();
  header.remove_prefix(at + key.size());
  skip_any(header, "'\": \t");
  return header;
}

std::vector<std::int64_t> shape_in(std::string_view header) {
  std::string_view text = value_in(header, "shape");
  if (!text.starts_with('(')) refuse_header();
  std::vector<std::int64_t> shape;
  for (skip_any(text, "( "); !text.starts_with(')'); skip_any(text, "L, ")) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc{}) refuse_header();
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
    if (!within_limits(shape)) throw std::invalid_argument("its shape is beyond the limits");
  }
  return shape;
}

/// Returns the header and removes it from `bytes`, which then holds only the elements.
std::string_view take_header(std::string_view& bytes) {
  if (bytes.starts_with("PK")) {
    throw std::invalid_argument("it is an .npz archive, and each input needs its own .npy file");
  }
  if (!bytes.starts_with(kNpyMagic)) throw std::invalid_argument("it is not a .npy file");
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) throw std::invalid_argument("it is cut off within its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const char version = take(kNpyMagic.size() + 2)[kNpyMagic.size()];
  if (version < 1 || version > 3) throw std::invalid_argument("its format version is unknown");
  const std::string_view digits = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, digits.data(), digits.size());
  return take(length);
}

std::vector<char> from_column_major(std::string_view bytes, const std::vector<std::int64_t>& shape,
                                    std::int64_t width) {
  std::vector<char> data(bytes.size());
  for (std::int64_t from = 0; from < std::ssize(bytes) / width; ++from) {
    std::int64_t to = 0;
    std::int64_t rest = from;
    for (const std::int64_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::copy_n(bytes.begin() + from * width, width, data.begin() + to * width);
  }
  return data;
}

}  // namespace

Array parse_npy(std::string_view bytes) {
  const std::string_view header = take_header(bytes);
  std::string_view code = value_in(header, "descr");
  const bool big_endian = code.starts_with('>');
  skip_any(code, "<>|=");
  code = code.substr(0, code.find_first_of("'\""));
  const auto* type = std::ranges::find(kNpyTypes, code, &NpyType::code);
  if (type == kNpyTypes.end()) {
    throw std::invalid_argument("its elements are not real numbers or booleans");
  }
  const std::string_view order = value_in(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) refuse_header();

  Array array{std::string(type->name), shape_in(header)};
  const std::int64_t width = code[1] - '0';
  const std::int64_t wanted = Port{.shape = array.shape}.elements() * width;
  if (std::ssize(bytes) != wanted) {
    throw std::invalid_argument(fmt::format("it has {} bytes of data, and {} {} needs {}",
                                            bytes.size(), array.dtype, bracketed(array.shape),
                                            wanted));
  }
  array.data = order.starts_with("True") ? from_column_major(bytes, array.shape, width)
                                         : std::vector<char>(bytes.begin(), bytes.end());
  for (auto element = array.data.begin(); big_endian && element != array.data.end();
       element += width) {
    std::reverse(element, element + width);
  }
  return array;
}

Array read_npy(const std::filesystem::path& path) {
  const auto error_for = [&](const std::string& cause) {
    return std::invalid_argument(fmt::format("cannot read {}: {}.", path.string(), cause));
  };
  std::ifstream file(path, std::ios::binary);
  if (!file) throw error_for(std::generic_category().message(errno));
  // Read the rest only after the magic matches, as the path may be an endless device such as
  // /dev/zero.
  std::string start(kNpyMagic.size(), '\0');
  file.read(start.data(), std::ssize(start));
  std::ostringstream bytes;
  bytes << start;
  if (start == kNpyMagic) bytes << file.rdbuf();
  try {
    return parse_npy(bytes.view());
  } catch (const std::invalid_argument& error) {
    throw error_for(std::string(error.what()) + ". Write it with numpy.save");
  }
}

std::string to_npy(const Array& array) {
  if (array.dtype == "bfloat16") {
    Array wide{"float32", array.shape, std::vector<char>(2 * array.data.size())};
    for (std::size_t i = 0; i < array.data.size(); i += 2) {
      std::memcpy(&wide.data[2 * i + 2], &array.data[i], 2);
    }
    return to_npy(wide);
  }
  const auto* type = std::ranges::find(kNpyTypes, array.dtype, &NpyType::name);
  if (type == kNpyTypes.end()) throw std::logic_error("NumPy has no " + array.dtype);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                   type->code[1] == '1' ? '|' : '<', type->code);
  for (const std::int64_t size : array.shape) header += fmt::format("{},", size);
  header += ")}";
  constexpr std::int64_t kBeforeHeader = 10;
  const std::int64_t length = round_up(kBeforeHeader + std::ssize(header) + 1, 64) - kBeforeHeader;
  header.resize(static_cast<std::size_t>(length - 1), ' ');

  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(length % 256), static_cast<char>(length / 256)};
  bytes += header + '\n';
  bytes.append(array.data.begin(), array.data.end());
  return bytes;
}

}  // namespace aoe::runtime
