#include "runtime/om/table_parts.h"

#include <array>

namespace aoe::runtime::om {
namespace {

/// In the order of `Place::Space`.
constexpr auto kSpaceNames =
    std::to_array<std::string_view>({"input", "output", "constant", "arena", "nowhere"});

Json encode_step(const Step& step) {
  Json json{{"kernel", step.kernel},
            {"buffers", list_of(step.buffers, [](const Place& place) {
               return Json::array({kSpaceNames.at(place.space), place.index, place.offset});
             })}};
  if (step.packed) json["packed"] = *step.packed;
  if (!step.scalars.empty()) json["scalars"] = step.scalars;
  if (step.alongside) json["alongside"] = true;
  return json;
}

Step decode_step(const Json& json) {
  Step step{.kernel = position(json.at("kernel")),
            .buffers = each_of(json.at("buffers"), [](const Json& place) {
              return Place{named<Place::Space>(kSpaceNames, place.at(0)), position(place.at(1)),
                           whole_number(place.at(2))};
            })};
  if (json.contains("packed")) step.packed = position(json["packed"]);
  if (json.contains("scalars")) step.scalars = each_of(json["scalars"], position);
  step.alongside = json.value("alongside", false);
  return step;
}

}  // namespace

// nlohmann::json would silently convert a fraction or a negative number.
std::int64_t whole_number(const Json& json, std::int64_t most) {
  if (json.is_number_unsigned() && json.get<std::uint64_t>() <= static_cast<std::uint64_t>(most)) {
    return json.get<std::int64_t>();
  }
  throw std::invalid_argument("its table has a number that is out of range");
}

std::size_t position(const Json& json) { return static_cast<std::size_t>(whole_number(json)); }

Json encode_blob(const Constant& blob, BlobLayout& blobs) {
  Json json{{"bytes", blob.bytes}};
  if (blob.data) json["offset"] = blobs.add(blob);
  return json;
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

Json encode_program(const Program& program, BlobLayout& blobs) {
  return {{"notes", list_of(program.notes,
                            [](const StepNote& note) {
                              return Json::array({note.op, note.description, note.nodes});
                            })},
          {"constants", list_of(program.constants,
                                [&](const Constant& blob) { return encode_blob(blob, blobs); })},
          {"setup", list_of(program.setup, encode_step)},
          {"steps", list_of(program.steps, encode_step)},
          {"arena_bytes", program.arena_bytes}};
}

Program decode_program(const Json& json, const Container& container) {
  return {.constants = each_of(json.at("constants"),
                               [&](const Json& item) { return decode_blob(item, container); }),
          .setup = each_of(json.at("setup"), decode_step),
          .steps = each_of(json.at("steps"), decode_step),
          .arena_bytes = whole_number(json.at("arena_bytes")),
          .notes = each_of(json.value("notes", Json::array()), [](const Json& note) {
            return StepNote{note.at(0), note.at(1), note.at(2)};
          })};
}

}  // namespace aoe::runtime::om
