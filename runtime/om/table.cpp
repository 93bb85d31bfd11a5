#include "runtime/om/table.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>

#include "runtime/om/interpreted_table.h"
#include "runtime/om/table_parts.h"
#include "target/extensions.h"

namespace aoe::runtime::om {
namespace {

/// In the order of `Isa`.
constexpr auto kIsaNames = std::to_array<std::string_view>({"avx2", "avx512", "neon"});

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

Json encode_port(const Port& port) {
  Json json{{"name", port.name}, {"dtype", port.dtype}, {"shape", port.shape}};
  if (port.rows > 0) json["rows"] = port.rows;
  if (!port.size_names.empty()) json["size_names"] = port.size_names;
  if (port.any_rank) json["any_rank"] = true;
  return json;
}

Json encode_note(const SubgraphNote& note) {
  return {{"key", note.key},       {"op", note.op},         {"description", note.description},
          {"tiling", note.tiling}, {"source", note.source}, {"calls", note.calls}};
}

Json encode_kernel(const StoredKernel& code, BlobLayout& blobs) {
  return {{"library", encode_blob(code.library, blobs)},
          {"seal", seal_of(code)},
          {"prepared_bytes", code.prepared_bytes},
          {"buffers", list_of(code.buffers, [](const BufferUse& use) {
             return Json::array({use.bytes, use.alignment, use.written, use.packed, use.used});
           })}};
}

Json encode_onnx_metadata(const onnx::Metadata& given) {
  return {{"producer_name", given.producer_name},
          {"domain", given.domain},
          {"description", given.description},
          {"graph_name", given.graph_name},
          {"graph_description", given.graph_description},
          {"version", given.version},
          {"properties", given.properties},
          {"constant_inputs", given.constant_inputs}};
}

onnx::Metadata decode_onnx_metadata(const Json& table) {
  if (!table.contains("onnx")) return {};
  const Json& json = table["onnx"];
  return {json.at("producer_name"),     json.at("domain"),
          json.at("description"),       json.at("graph_name"),
          json.at("graph_description"), json.at("version"),
          json.at("properties"),        json.at("constant_inputs")};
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
  if (contents.metadata != onnx::Metadata{}) json["onnx"] = encode_onnx_metadata(contents.metadata);
  if (contents.precision) {
    json["precision_mode"] = contents.precision->mode;
    if (contents.precision->max_error) json["max_error"] = *contents.precision->max_error;
  }
  return json;
}

Json encode_summary(const Specialisation& specialisation) {
  Json json{{"inputs", list_of(specialisation.inputs, encode_port)},
            {"outputs", list_of(specialisation.outputs, encode_port)},
            {"subgraphs", list_of(specialisation.subgraphs, encode_note)},
            {"arena_bytes", specialisation.program.arena_bytes}};
  if (specialisation.interpreted) json.update(summarise_interpreted(*specialisation.interpreted));
  return json;
}

/// A name that is not UTF-8 gets replacement characters.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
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
  return {json.at("name"),
          json.at("dtype"),
          each_of(json.at("shape"),
                  [](const Json& size) { return size == -1 ? -1 : whole_number(size); }),
          json.contains("rows") ? whole_number(json["rows"]) : 0,
          json.value("size_names", std::vector<std::string>{}),
          json.value("any_rank", false)};
}

SubgraphNote decode_note(const Json& json) {
  return {json.at("key"),    json.at("op"),     json.at("description"),
          json.at("tiling"), json.at("source"), whole_number(json.at("calls"))};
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
          .program = decode_program(json, container),
          .kernels = each_of(json.at("kernels"), position),
          .interpreted = json.contains("interpreted")
                             ? std::make_shared<const Interpreted>(
                                   decode_interpreted(json["interpreted"], container))
                             : nullptr};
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
        entry.update(encode_program(specialisation.program, blobs));
        if (specialisation.interpreted)
          entry["interpreted"] = encode_interpreted(*specialisation.interpreted, blobs);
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
            .metadata = decode_onnx_metadata(json),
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
  const auto add_weights = [&](const Program& program) {
    for (const Constant& blob : program.constants) {
      if (blob.data) stored.emplace(blob.data.get(), blob.bytes);
    }
  };
  for (const Specialisation& specialisation : contents.specialisations) {
    add_weights(specialisation.program);
    if (!specialisation.interpreted) continue;
    for (const Region& region : specialisation.interpreted->regions) add_weights(region.program);
    for (const host::Value& value : specialisation.interpreted->constants) {
      if (value.data) stored.emplace(value.data.get(), value.bytes());
    }
  }
  std::int64_t weight_bytes = 0;
  for (const auto& [data, bytes] : stored) weight_bytes += bytes;
  json["weight_bytes"] = weight_bytes;
  return text_of(json, 2) + '\n';
}

}  // namespace aoe::runtime::om
