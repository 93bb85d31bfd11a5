// The parts of an .om file's table that fixed and interpreted models share. Decoding throws
// `std::invalid_argument`, or one of the JSON library's exceptions.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "runtime/om/container.h"
#include "runtime/program.h"

namespace aoe::runtime::om {

using Json = nlohmann::json;

inline constexpr std::int64_t kLargestNumber = std::int64_t{1} << 48U;

std::int64_t whole_number(const Json& json, std::int64_t most = kLargestNumber);
std::size_t position(const Json& json);

template <class Item, class Encode>
Json list_of(const std::vector<Item>& items, const Encode& encode) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(encode(item));
  return list;
}

template <class Decode>
auto each_of(const Json& json, const Decode& decode) {
  std::vector<decltype(decode(json))> items;
  for (const Json& item : json.get_ref<const Json::array_t&>()) items.push_back(decode(item));
  return items;
}

template <class Enum>
Enum named(std::span<const std::string_view> names, const Json& json) {
  const auto found = std::ranges::find(names, json.get_ref<const std::string&>());
  if (found == names.end()) throw std::invalid_argument("its table has an unknown name");
  return static_cast<Enum>(found - names.begin());
}

Json encode_blob(const Constant& blob, BlobLayout& blobs);
Constant decode_blob(const Json& json, const Container& container);
/// These leave out the kernels.
Json encode_program(const Program& program, BlobLayout& blobs);
Program decode_program(const Json& json, const Container& container);

}  // namespace aoe::runtime::om
