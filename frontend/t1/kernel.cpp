#include "frontend/t1/kernel.h"

#include <fmt/format.h>

#include <utility>

#include "search/random.h"
#include "support/read_file.h"
#include "support/signals.h"

namespace aoe::t1 {
namespace {

std::string read_contents(const Argument& array, const Fill& fill) {
  std::string bytes = support::read_file(fill.file);
  if (std::ssize(bytes) == array.bytes) return bytes;
  throw std::invalid_argument(
      std::filesystem::exists(fill.file)
          ? fmt::format("{}.DataSource names {}, which has {} bytes, but the array has {}.",
                        fill.field, fill.file.string(), bytes.size(), array.bytes)
          : fmt::format("{}.DataSource names {}, which does not exist.", fill.field,
                        fill.file.string()));
}

}  // namespace

Value::List Kernel::scope(Value::List values) const {
  values.emplace_back(problem_size);
  // Kernel Tuner's block, where no knob gives another.
  for (const std::int64_t threads : {256, 1, 1}) values.emplace_back(threads);
  return values;
}

std::string make_contents(const Argument& array, const Fill& fill, const Value::List& sizes) {
  if (fill.kind == Fill::Kind::File) return read_contents(array, fill);
  std::string bytes(static_cast<std::size_t>(array.bytes), '\0');
  if (fill.kind == Fill::Kind::Constant && !fill.value.truth()) return bytes;
  search::Random random(fill.seed);
  Value::List scope{Value()};
  scope.insert(scope.end(), sizes.begin(), sizes.end());
  for (std::size_t i = 0; i < bytes.size() / array.type.bytes; ++i) {
    if (i % 65536 == 0) support::throw_if_interrupted();
    char* const place = &bytes[i * array.type.bytes];
    if (fill.generator) {
      scope.front() = Value(static_cast<std::int64_t>(i));
      store_element(array.type, fill.generator->evaluate(scope), place);
    } else if (fill.kind == Fill::Kind::Random) {
      store_element(array.type, Value(random.unit() * fill.value.number()), place);
    } else {
      store_element(array.type, fill.value, place);
    }
  }
  return bytes;
}

}  // namespace aoe::t1
