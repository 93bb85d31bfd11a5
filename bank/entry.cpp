#include "bank/entry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <utility>

#include "bank/location.h"

namespace aoe::bank {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;

[[noreturn]] void reject(std::string_view name, std::string_view expected) {
  throw std::invalid_argument(fmt::format("\"{}\" must be {}", name, expected));
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json parse_object(std::string_view text) {
  // Printing and comparing recurse, so depth is bounded before either can exhaust the stack.
  const auto bound_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kMaxDepth) {
      throw std::invalid_argument(fmt::format("nested more than {} levels deep", kMaxDepth));
    }
    return true;
  };
  try {
    // The parser is much faster without a callback, and few brackets cannot nest deeply.
    const bool shallow = std::ranges::count(text, '[') + std::ranges::count(text, '{') <= kMaxDepth;
    Json object = shallow ? Json::parse(text) : Json::parse(text, bound_depth);
    if (!object.is_object()) throw std::invalid_argument("not a JSON object");
    return object;
  } catch (const Json::parse_error& error) {
    throw std::invalid_argument(fmt::format("not valid JSON at column {}", error.byte));
  } catch (const Json::out_of_range&) {
    throw std::invalid_argument("a number is too large");
  }
}

const Json& field(const Json& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end()) throw std::invalid_argument(fmt::format("\"{}\" is missing", name));
  return *found;
}

std::string text_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.is_string()) reject(name, "a string");
  return value.get<std::string>();
}

bool optional_flag(const Json& object, const char* name) {
  const auto found = object.find(name);
  if (found != object.end() && !found->is_boolean()) reject(name, "true or false");
  return found != object.end() && found->get<bool>();
}

double time_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.is_number() || value.get<double>() < 0) reject(name, "a number of microseconds");
  return value.get<double>();
}

template <class Integer>
Integer whole_number(const Json& value, const char* name) {
  // Tools that hold every number as a double write 8 as 8.0.
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number != std::floor(number) ||
      number >= static_cast<double>(std::numeric_limits<Integer>::max())) {
    reject(name, "a whole number, not negative");
  }
  return value.get<Integer>();
}

template <class Integer>
Integer count_field(const Json& object, const char* name) {
  return whole_number<Integer>(field(object, name), name);
}

SearchState state_field(const Json& object) {
  const std::string name = text_field(object, "state");
  for (const auto state :
       {SearchState::Interrupted, SearchState::CutShort, SearchState::Finished}) {
    if (name == name_of(state)) return state;
  }
  reject("state", "interrupted, cut_short or finished");
}

support::Key key_of(const Row& row) {
  support::Key key{.family = std::string{row.family}, .variant = std::string{row.variant}};
  if (!split_sizes(row.sizes, key.sizes)) reject("sizes", "whole numbers, none negative");
  return key;
}

Record record_from(const Row& row, const Json& body) {
  return {.key = key_of(row),
          .accuracy_class = text_field(body, "lane"),
          .op = text_field(body, "op"),
          .description = text_field(body, "description"),
          .tiling = text_field(body, "tiling"),
          .tuned_us = time_field(body, "tuned_us"),
          .default_us = time_field(body, "default_us"),
          .generator_version = count_field<int>(body, "generator_version"),
          .compiler = text_field(body, "compiler"),
          .trials = count_field<std::int64_t>(body, "trials"),
          .state = state_field(body),
          .author = text_field(body, "author"),
          .date = text_field(body, "date"),
          .id = std::string{row.id}};
}

Verdict verdict_from(const Row& row, const Json& body) {
  return {.key = key_of(row),
          .accuracy_class = text_field(body, "lane"),
          .tiling = text_field(body, "tiling"),
          .framework = text_field(body, "framework"),
          .release = text_field(body, "release"),
          .framework_op = text_field(body, "framework_op"),
          .framework_us = time_field(body, "framework_us"),
          .our_us = time_field(body, "our_us"),
          .calls = count_field<std::int64_t>(body, "calls"),
          .op_calls = count_field<std::int64_t>(body, "op_calls"),
          .busy = optional_flag(body, "busy"),
          .author = text_field(body, "author"),
          .date = text_field(body, "date"),
          .id = std::string{row.id}};
}

/// `body` is the entry's own, already parsed.
Entry checked_with(Entry entry, const Json& body) {
  if (entry.kind.empty() ||
      entry.kind.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos) {
    reject("kind", "a word in lower case, such as record");
  }
  if (entry.id.empty()) reject("id", "a string that is not empty");
  key_of(row_of(entry));
  if (entry.body.empty()) {
    if (!entry.replaced) throw std::invalid_argument("\"tiling\" and the times are missing");
  } else if (entry.kind == kRecordKind) {
    entry.accuracy_class = record_from(row_of(entry), body).accuracy_class;
  } else if (entry.kind == kVerdictKind) {
    const Verdict verdict = verdict_from(row_of(entry), body);
    entry.accuracy_class = verdict.accuracy_class;
    entry.framework = verdict.framework;
    entry.framework_op = verdict.framework_op;
    entry.gain_us_per_call = gain_of(verdict);
  }
  return entry;
}

Entry make_entry(std::string_view kind, const support::Key& key, const std::string& id,
                 const Json& body) {
  return checked({.kind = std::string{kind},
                  .family = key.family,
                  .sizes = join_sizes(key.sizes),
                  .variant = key.variant,
                  .id = id,
                  .body = dump(body)});
}

}  // namespace

double gain_of(const Verdict& verdict) {
  const auto op_calls = std::max<std::int64_t>({verdict.op_calls, verdict.calls, 1});
  return (verdict.framework_us - verdict.our_us) *
         (static_cast<double>(verdict.calls) / static_cast<double>(op_calls));
}

std::string new_id() {
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  return fmt::format("{:014x}-{:08x}", microseconds.count(), std::random_device{}());
}

std::string join_sizes(const std::vector<std::int64_t>& sizes) {
  return fmt::format("{}", fmt::join(sizes, "x"));
}

bool split_sizes(std::string_view text, std::vector<std::int64_t>& sizes) {
  sizes.clear();
  if (text.empty()) return true;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data();;) {
    const auto [next, error] = std::from_chars(at, end, sizes.emplace_back());
    if (error != std::errc{} || sizes.back() < 0) return false;
    if (next == end) return true;
    if (*next != 'x') return false;
    at = next + 1;
  }
}

Entry to_entry(const Record& record) {
  return make_entry(kRecordKind, record.key, record.id,
                    {{"lane", record.accuracy_class},
                     {"op", record.op},
                     {"description", record.description},
                     {"tiling", record.tiling},
                     {"tuned_us", record.tuned_us},
                     {"default_us", record.default_us},
                     {"generator_version", record.generator_version},
                     {"compiler", record.compiler},
                     {"trials", record.trials},
                     {"state", name_of(record.state)},
                     {"author", record.author},
                     {"date", record.date}});
}

Entry to_entry(const Verdict& verdict) {
  return make_entry(kVerdictKind, verdict.key, verdict.id,
                    {{"lane", verdict.accuracy_class},
                     {"tiling", verdict.tiling},
                     {"framework", verdict.framework},
                     {"release", verdict.release},
                     {"framework_op", verdict.framework_op},
                     {"framework_us", verdict.framework_us},
                     {"our_us", verdict.our_us},
                     {"calls", verdict.calls},
                     {"op_calls", verdict.op_calls},
                     {"busy", verdict.busy},
                     {"author", verdict.author},
                     {"date", verdict.date}});
}

Record to_record(const Row& row) { return record_from(row, parse_object(row.body)); }

Verdict to_verdict(const Row& row) { return verdict_from(row, parse_object(row.body)); }

Entry checked(Entry entry) {
  const Json body = entry.body.empty() ? Json() : parse_object(entry.body);
  return checked_with(std::move(entry), body);
}

bool same_body(const Entry& a, const Entry& b) {
  if (a.body == b.body) return true;
  if (has_author(a) == has_author(b)) return parse_object(a.body) == parse_object(b.body);
  return parse_object(without_author(a).body) == parse_object(without_author(b).body);
}

bool has_author(const Entry& entry) {
  return !entry.body.empty() && parse_object(entry.body).value("author", Json("")) != "";
}

Entry without_author(Entry entry) {
  if (entry.body.empty()) return entry;
  Json body = parse_object(entry.body);
  if (body.contains("author")) body["author"] = "";
  entry.body = dump(body);
  return entry;
}

std::string to_line(std::string_view soc_version, const Entry& entry) {
  // The identity comes first and in a fixed order, so that sorted lines diff well.
  std::string line = fmt::format(
      R"({{"format":{},"soc_version":{},"kind":{},"family":{},"sizes":{},"variant":{},"id":{},)"
      R"("replaced":{})",
      kLineFormat, dump(soc_version), dump(entry.kind), dump(entry.family),
      dump(key_of(row_of(entry)).sizes), dump(entry.variant), dump(entry.id), entry.replaced);
  if (!entry.body.empty()) {
    const Json body = parse_object(entry.body);
    for (const auto& item : body.items()) {
      line += fmt::format(",{}:{}", dump(item.key()), dump(item.value()));
    }
  }
  return line + '}';
}

ExportLine parse_line(std::string_view text) {
  Json object = parse_object(text);
  const int format = count_field<int>(object, "format");
  if (format > kLineFormat) {
    throw std::invalid_argument(fmt::format(
        "format {} is from a newer release of AOE; this one reads {}", format, kLineFormat));
  }
  if (format != kLineFormat) reject("format", "1");

  std::string soc_version = text_field(object, "soc_version");
  if (!is_soc_version(soc_version)) reject("soc_version", "a chip's name, such as amd-zen3-avx2");
  if (!field(object, "sizes").is_array()) reject("sizes", "an array");
  std::vector<std::int64_t> sizes;
  for (const Json& size : field(object, "sizes")) {
    sizes.push_back(whole_number<std::int64_t>(size, "sizes"));
  }
  if (!field(object, "replaced").is_boolean()) reject("replaced", "true or false");
  Entry entry{.kind = text_field(object, "kind"),
              .family = text_field(object, "family"),
              .sizes = join_sizes(sizes),
              .variant = text_field(object, "variant"),
              .id = text_field(object, "id"),
              .replaced = field(object, "replaced").get<bool>()};
  for (const char* name :
       {"format", "soc_version", "kind", "family", "sizes", "variant", "id", "replaced"}) {
    object.erase(name);
  }
  if (!object.empty()) entry.body = dump(object);
  return {.soc_version = std::move(soc_version), .entry = checked_with(std::move(entry), object)};
}

}  // namespace aoe::bank
