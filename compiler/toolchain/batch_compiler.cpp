#include "compiler/toolchain/batch_compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string_view>

#include "compiler/toolchain/source_items.h"

namespace aoe::toolchain {
namespace {

using Items = std::vector<SourceItem>;

/// gcc compiles about this much source in the time that it takes to start.
constexpr std::size_t kLeastUnitBytes = 4 << 10;
/// This takes about a second. A deadline or a failure loses a whole unit.
constexpr std::size_t kMostUnitBytes = 200 << 10;
constexpr int kMostUselessBatches = 2;

/// What one compiler process defines.
struct Unit {
  std::set<std::string_view> symbols;
  std::size_t bytes = 0;
};

/// Shares the definitions out evenly. `bytes` has each symbol's size.
std::vector<Unit> make_units(const std::map<std::string_view, std::size_t>& bytes,
                             std::size_t jobs) {
  std::multimap<std::size_t, std::string_view, std::greater<>> by_size;
  std::size_t total = 0;
  for (const auto& [symbol, size] : bytes) {
    by_size.emplace(size, symbol);
    total += size;
  }
  const std::size_t rounds = total / (jobs * kMostUnitBytes) + 1;
  std::vector<Unit> units(std::min({rounds * jobs, total / kLeastUnitBytes + 1, bytes.size()}));
  for (const auto& [size, symbol] : by_size) {
    Unit& smallest = *std::ranges::min_element(units, {}, &Unit::bytes);
    smallest.symbols.insert(symbol);
    smallest.bytes += size;
  }
  return units;
}

std::string text_of(const Unit& unit, std::span<const Items> sources) {
  std::string text;
  std::set<std::string_view> undefined = unit.symbols;
  std::set<std::string_view> known;
  const auto defines = [&](const SourceItem& item) { return undefined.contains(item.symbol); };
  for (const Items& items : sources) {
    if (std::ranges::none_of(items, defines)) continue;
    for (const SourceItem& item : items) {
      if (item.kind == SourceItem::Kind::Helper) {
        if (known.insert(item.text).second) text += item.text;
      } else if (undefined.erase(item.symbol) > 0) {
        known.insert(item.symbol);
        text += item.text;
      } else if (item.kind == SourceItem::Kind::Function && known.insert(item.symbol).second) {
        text += item.declaration();
      }
    }
  }
  return text;
}

/// A linker script that exports a source's symbols under their names, and nothing else.
std::string export_script(const Items& items) {
  std::string aliases;
  std::string names;
  for (const SourceItem& item : items) {
    if (item.kind != SourceItem::Kind::Export) continue;
    aliases += fmt::format("EXTERN({1}) {0} = {1};\n", item.name, item.symbol);
    names += item.name + "; ";
  }
  return fmt::format("{}VERSION {{ {{ global: {}local: *; }}; }}\n", aliases, names);
}

}  // namespace

void BatchCompiler::build_together(std::span<const std::string> sources,
                                   std::span<const std::size_t> chosen, std::vector<Build>& builds,
                                   const support::Deadline& deadline) {
  std::vector<Items> split(chosen.size());
  compiler_->in_parallel(chosen.size(), [&](std::size_t i) {
    split[i] = split_source(sources[chosen[i]], std::to_string(sources_seen_ + i));
  });
  sources_seen_ += chosen.size();
  std::map<std::string_view, std::size_t> missing;
  for (const Items& items : split) {
    for (const SourceItem& item : items) {
      if (item.kind == SourceItem::Kind::Helper || objects_.contains(item.symbol)) continue;
      missing[item.symbol] = item.text.size();
    }
  }

  const std::vector<Unit> units = make_units(missing, static_cast<std::size_t>(compiler_->jobs()));
  std::vector<Build> compiled(units.size());
  compiler_->in_parallel(units.size(), [&](std::size_t i) {
    compiled[i] = compiler_->compile_object(text_of(units[i], split), folder_, deadline);
  });
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (compiled[i].library.empty()) continue;
    for (const std::string_view symbol : units[i].symbols) {
      objects_.emplace(symbol, compiled[i].library);
    }
  }

  compiler_->in_parallel(chosen.size(), [&](std::size_t i) {
    std::set<std::filesystem::path> needed;
    for (const SourceItem& item : split[i]) {
      if (item.kind == SourceItem::Kind::Helper) continue;
      const auto object = objects_.find(item.symbol);
      if (object == objects_.end()) return;
      needed.insert(object->second);
    }
    builds[chosen[i]] =
        compiler_->link({needed.begin(), needed.end()}, export_script(split[i]), folder_, deadline);
  });
}

std::vector<Build> BatchCompiler::build(std::span<const std::string> sources,
                                        const support::Deadline& deadline) {
  if (sources.size() < 2 || useless_batches_ >= kMostUselessBatches || !compiler_->is_plain_gcc()) {
    return compiler_->build(sources, folder_, deadline);
  }
  // A source's first paragraph defines its types. Those of a bucket's kernel differ.
  std::map<std::string_view, std::vector<std::size_t>> by_types;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    by_types[std::string_view(sources[i]).substr(0, sources[i].find("\n\n"))].push_back(i);
  }
  std::vector<Build> builds(sources.size());
  for (const auto& [types, chosen] : by_types) build_together(sources, chosen, builds, deadline);

  std::vector<std::string> rest;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (builds[i].library.empty()) rest.push_back(sources[i]);
  }
  std::vector<Build> alone = compiler_->build(rest, folder_, deadline);
  const auto built = [](const Build& one) { return !one.library.empty(); };
  const bool useless = rest.size() == sources.size() && std::ranges::all_of(alone, built);
  useless_batches_ = useless ? useless_batches_ + 1 : 0;
  auto next = alone.begin();
  for (Build& one : builds) {
    if (!built(one)) one = std::move(*next++);
  }
  return builds;
}

}  // namespace aoe::toolchain
