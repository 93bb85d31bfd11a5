#include "runtime/om/table.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "target/extensions.h"

namespace aoe::runtime::om {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t kLargestNumber = std::int64_t{1} << 48U;
/// In the order of `Isa`, and of `Place::Space`.
constexpr auto kIsaNames = std::to_array<std::string_view>({"avx2", "avx512", "neon"});
constexpr auto kSpaceNames =
    std::to_array<std::string_view>({"input", "output", "constant", "arena", "nowhere"});

/// A hash of a library together with its description in the table, since `check` trusts that
/// description.
std::string seal_of(const StoredKernel& code) {
  std::string claims = std::to_string(code.prepared_bytes);
  for (const BufferUse& use : code.buffers) {
    claims += fmt::format(" {},{},{:d},{:d},{:d}", use.bytes, use.alignment, use.written,
                          use.packed, use.used);
  }
  const std::string_view library = bytes_of(code.library);
  return fmt::format("{:016x}", XXH3_64bits_withSeed(library.data(), library.size(),
                                                     XXH3_64bits(claims.data(), claims.size())));
}

template <class Item, class Encode>
Json list_of(const std::vector<Item>& items, const Encode& encode) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(encode(item));
  return list;
}

Json encode_port(const Port& port) {
  Json json{{"name", port.name}, {"dtype", port.dtype}, {"shape", port.shape}};
  if (port.rows > 0) json["rows"] = port.rows;
  return json;
}

Json encode_note(const SubgraphNote& note) {
  return {{"key", note.key},       {"op", note.op},         {"description", note.description},
          {"tiling", note.tiling}, {"source", note.source}, {"calls", note.calls}};
}

Json encode_blob(const Constant& blob, BlobLayout& blobs) {
  Json json{{"bytes", blob.bytes}};
  if (blob.data) json["offset"] = blobs.add(blob);
  return json;
}

Json encode_step(const Step& step) {
  Json json{{"kernel", step.kernel},
            {"buffers", list_of(step.buffers, [](const Place& place) {
               return Json::array({kSpaceNames.at(place.space), place.index, place.offset});
             })}};
  if (step.packed) json["packed"] = *step.packed;
  if (step.alongside) json["alongside"] = true;
  return json;
}

Json encode_kernel(const StoredKernel& code, BlobLayout& blobs) {
  return {{"library", encode_blob(code.library, blobs)},
          {"seal", seal_of(code)},
          {"prepared_bytes", code.prepared_bytes},
          {"buffers", list_of(code.buffers, [](const BufferUse& use) {
             return Json::array({use.bytes, use.alignment, use.written, use.packed, use.used});
           })}};
}

Json encode_metadata(const Contents& contents) {
  Json json{{"producer", contents.producer},
            {"model", contents.model},
            {"soc_version", contents.soc_version},
            {"isa", contents.api ? target::target_name(contents.api)
                                 : kIsaNames.at(static_cast<std::size_t>(contents.isa))},
            {"bfloat16_pairs", contents.extensions.has(target::Feature::FastBFloat16Dot)},
            {"features", target::feature_names(contents.extensions)},
            {"threads", contents.threads},
            {"opt_level", contents.opt_level}};
  if (contents.precision) {
    json["precision_mode"] = contents.precision->mode;
    if (contents.precision->max_error) json["max_error"] = *contents.precision->max_error;
  }
  return json;
}

Json encode_summary(const Specialisation& specialisation) {
  return {{"inputs", list_of(specialisation.inputs, encode_port)},
          {"outputs", list_of(specialisation.outputs, encode_port)},
          {"subgraphs", list_of(specialisation.subgraphs, encode_note)},
          {"arena_bytes", specialisation.program.arena_bytes}};
}

/// A name that is not UTF-8 gets replacement characters.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// nlohmann::json would silently convert a fraction or a negative number.
std::int64_t whole_number(const Json& json, std::int64_t most = kLargestNumber) {
  if (json.is_number_unsigned() && json.get<std::uint64_t>() <= static_cast<std::uint64_t>(most)) {
    return json.get<std::int64_t>();
  }
  throw std::invalid_argument("its table has a number that is out of range");
}

std::size_t position(const Json& json) { return static_cast<std::size_t>(whole_number(json)); }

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

target::Features decode_features(const Json& table) {
  target::Features features;
  if (table.value("bfloat16_pairs", false)) features.add({target::Feature::FastBFloat16Dot});
  for (const std::string& name : table.value("features", std::vector<std::string>{})) {
    const std::optional<target::Feature> feature = target::feature_named(name);
    if (!feature) throw std::invalid_argument("its table has an unknown CPU feature");
    features.add({*feature});
  }
  return features;
}

std::optional<ReducedPrecision> decode_precision(const Json& table) {
  if (!table.contains("precision_mode")) return std::nullopt;
  ReducedPrecision precision{table.at("precision_mode").get<std::string>()};
  if (table.contains("max_error")) precision.max_error = table.at("max_error").get<double>();
  return precision;
}

Port decode_port(const Json& json) {
  return {json.at("name"), json.at("dtype"),
          each_of(json.at("shape"), [](const Json& size) { return whole_number(size); }),
          json.contains("rows") ? whole_number(json["rows"]) : 0};
}

SubgraphNote decode_note(const Json& json) {
  return {json.at("key"),    json.at("op"),     json.at("description"),
          json.at("tiling"), json.at("source"), whole_number(json.at("calls"))};
}

Constant decode_blob(const Json& json, const Container& container) {
  Constant blob{whole_number(json.at("bytes"))};
  if (!json.contains("offset")) return blob;
  const std::int64_t offset = whole_number(json["offset"]);
  if (offset % kScratchAlignment != 0 || offset + blob.bytes > std::ssize(container.blobs)) {
    throw std::invalid_argument("a blob is not where its table says");
  }
  blob.data = {container.source, container.blobs.data() + offset};
  return blob;
}

Step decode_step(const Json& json) {
  Step step{.kernel = position(json.at("kernel")),
            .buffers = each_of(json.at("buffers"), [](const Json& place) {
              return Place{named<Place::Space>(kSpaceNames, place.at(0)), position(place.at(1)),
                           whole_number(place.at(2))};
            })};
  if (json.contains("packed")) step.packed = position(json["packed"]);
  step.alongside = json.value("alongside", false);
  return step;
}

StoredKernel decode_kernel(const Json& json, const Container& container) {
  StoredKernel code{decode_blob(json.at("library"), container),
                    whole_number(json.at("prepared_bytes")),
                    each_of(json.at("buffers"), [](const Json& use) {
                      return BufferUse{whole_number(use.at(0)), whole_number(use.at(1)), use.at(2),
                                       use.at(3), use.at(4)};
                    })};
  if (!code.library.data || json.at("seal").get_ref<const std::string&>() != seal_of(code)) {
    throw std::invalid_argument("a kernel is not the one that its table describes");
  }
  return code;
}

Specialisation decode_specialisation(const Json& json, const Container& container) {
  return {.inputs = each_of(json.at("inputs"), decode_port),
          .outputs = each_of(json.at("outputs"), decode_port),
          .subgraphs = each_of(json.at("subgraphs"), decode_note),
          .program = {.constants =
                          each_of(json.at("constants"),
                                  [&](const Json& item) { return decode_blob(item, container); }),
                      .setup = each_of(json.at("setup"), decode_step),
                      .steps = each_of(json.at("steps"), decode_step),
                      .arena_bytes = whole_number(json.at("arena_bytes"))},
          .kernels = each_of(json.at("kernels"), position)};
}

}  // namespace

std::string encode_table(const Contents& contents, BlobLayout& blobs) {
  Json json = encode_metadata(contents);
  json["kernels"] = list_of(contents.kernels,
                            [&](const StoredKernel& code) { return encode_kernel(code, blobs); });
  json["specialisations"] =
      list_of(contents.specialisations, [&](const Specialisation& specialisation) {
        Json entry = encode_summary(specialisation);
        entry["kernels"] = specialisation.kernels;
        entry["constants"] = list_of(specialisation.program.constants, [&](const Constant& blob) {
          return encode_blob(blob, blobs);
        });
        entry["setup"] = list_of(specialisation.program.setup, encode_step);
        entry["steps"] = list_of(specialisation.program.steps, encode_step);
        return entry;
      });
  return text_of(json, -1);
}

Contents decode_table(const Container& container) {
  constexpr std::int64_t kLargestInt = std::numeric_limits<int>::max();
  try {
    const Json json = Json::parse(container.table);
    const std::optional<target::GpuApi> api =
        target::api_named(json.at("isa").get_ref<const std::string&>());
    return {.producer = json.at("producer"),
            .model = json.at("model"),
            .soc_version = json.at("soc_version"),
            .isa = api ? target::Isa{} : named<target::Isa>(kIsaNames, json.at("isa")),
            .extensions = decode_features(json),
            .api = api,
            .threads = static_cast<int>(whole_number(json.at("threads"), kLargestInt)),
            .opt_level = static_cast<int>(whole_number(json.at("opt_level"), kLargestInt)),
            .precision = decode_precision(json),
            .kernels = each_of(json.at("kernels"),
                               [&](const Json& item) { return decode_kernel(item, container); }),
            .specialisations = each_of(json.at("specialisations"), [&](const Json& item) {
              return decode_specialisation(item, container);
            })};
  } catch (const Json::exception&) {
    throw std::invalid_argument("its table is malformed");
  }
}

std::string describe(const Contents& contents) {
  Json json = encode_metadata(contents);
  json["version"] = contents.version();
  json["kernels"] = contents.kernels.size();
  json["specialisations"] = list_of(contents.specialisations, encode_summary);
  std::set<std::pair<const char*, std::int64_t>> stored;
  for (const Specialisation& specialisation : contents.specialisations) {
    for (const Constant& blob : specialisation.program.constants) {
      if (blob.data) stored.emplace(blob.data.get(), blob.bytes);
    }
  }
  std::int64_t weight_bytes = 0;
  for (const auto& [data, bytes] : stored) weight_bytes += bytes;
  json["weight_bytes"] = weight_bytes;
  return text_of(json, 2) + '\n';
}

}  // namespace aoe::runtime::om
