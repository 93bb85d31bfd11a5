#include "compiler/toolchain/kernel_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <system_error>

#include "compiler/toolchain/scratch_folder.h"
#include "runtime/device/compile.h"
#include "support/descriptor.h"
#include "support/digest.h"
#include "support/read_file.h"

namespace aoe::toolchain {
namespace {

namespace fs = std::filesystem;
using support::digest;

/// Incremented when an entry's format or the compiler flags change.
constexpr int kCacheVersion = 1;
constexpr std::size_t kDigestSize = 32;
/// Entries are sharded into folders by two hexadecimal digits. Each folder keeps to its share of
/// the size limit, so that storing an entry never lists the whole cache.
constexpr std::int64_t kShards = 256;

/// The checksum that is appended to an entry. dlopen ignores it; we need it because dlopen crashes
/// on a truncated library.
std::string checksum_trailer(const fs::path& entry, std::string_view library) {
  return digest(entry.filename().string() + digest(library));
}

void evict(const fs::path& newest, std::int64_t max_bytes) {
  std::error_code error;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> by_use;
  for (fs::directory_iterator it(newest.parent_path(), error), end; it != end;
       it.increment(error)) {
    by_use.emplace(it->last_write_time(error), it->path());
  }
  std::int64_t total = 0;
  for (const auto& [used, path] : by_use) {
    const std::uintmax_t bytes = fs::file_size(path, error);
    if (!error) total += static_cast<std::int64_t>(bytes);
    if (total > max_bytes && path != newest) fs::remove(path, error);
  }
}

}  // namespace

KernelCache::KernelCache(const support::Environment& environment, target::Isa isa,
                         std::int64_t max_bytes)
    : KernelCache(environment, target::generic_chip(isa), max_bytes) {}

KernelCache::KernelCache(const support::Environment& environment, const target::Chip& chip,
                         std::int64_t max_bytes)
    : isa_(chip.isa()),
      image_kind_(chip.gpu ? runtime::image_kind(chip.gpu->api) : ""),
      max_bytes_(max_bytes) {
  if (!environment.cache_home.empty()) folder_ = environment.cache_home / "aoe";
}

fs::path KernelCache::entry_for(std::string_view source, bool linked) const {
  const std::string name = digest(
      fmt::format("{} {} {} {}{}{}", kCacheVersion, runtime::kAbiVersion, static_cast<int>(isa_),
                  digest(source), image_kind_, linked ? " linked" : ""));
  return folder_ / name.substr(0, 2) / (name + (image_kind_.empty() ? ".so" : ".image"));
}

LoadedKernel KernelCache::open_file(const fs::path& file, std::string content) const {
  if (image_kind_.empty()) return {.kernel = runtime::Kernel(file)};
  return {.image = std::move(content)};
}

LoadedKernel KernelCache::fetch(std::string_view source) const {
  if (folder_.empty()) return {};
  const fs::path entry = entry_for(source, has_only_linked(source));
  std::string content = support::read_file(entry);
  if (content.size() < kDigestSize ||
      !content.ends_with(checksum_trailer(entry, {content.data(), content.size() - kDigestSize}))) {
    return {};
  }
  content.resize(content.size() - kDigestSize);
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  try {
    LoadedKernel found = open_file(entry, std::move(content));
    found.cached = true;
    return found;
  } catch (const std::runtime_error&) {
    return {};  // Another process has just evicted it.
  }
}

bool KernelCache::has_only_linked(std::string_view source) const {
  std::error_code ignored;
  return !folder_.empty() && !fs::exists(entry_for(source, false), ignored) &&
         fs::exists(entry_for(source, true), ignored);
}

std::error_code KernelCache::publish(std::string_view source, const fs::path& library,
                                     bool linked) const {
  const std::string content = support::read_file(library);
  if (folder_.empty() || content.empty()) {
    return std::make_error_code(std::errc::no_such_file_or_directory);
  }
  const fs::path entry = entry_for(source, linked);
  std::error_code error;
  // The cache holds code that gets run, so only its owner may write to it.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  fs::create_directories(entry.parent_path(), error);
  if (error) return error;

  std::string temporary = entry.string() + ".XXXXXX";
  const support::Descriptor file(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!file || !file.write(content + checksum_trailer(entry, content)) ||
      ::rename(temporary.c_str(), entry.c_str()) != 0) {
    const std::error_code cause(errno, std::generic_category());
    if (file) fs::remove(temporary, error);
    return cause;
  }
  evict(entry, max_bytes_ / kShards);
  return {};
}

void KernelCache::forget(std::string_view source) const {
  std::error_code ignored;
  if (folder_.empty()) return;
  for (const bool linked : {false, true}) fs::remove(entry_for(source, linked), ignored);
}

std::vector<LoadedKernel> KernelCache::load_all(std::span<const std::string> sources,
                                                const Compiler& compiler,
                                                const support::Deadline& deadline,
                                                const Validator& validate) const {
  if (compiler.isa() != isa_) throw std::logic_error("a cache and its compiler differ in ISA");
  std::vector<LoadedKernel> loaded(sources.size());
  std::map<std::string_view, std::vector<std::size_t>> wanted_at;
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    loaded[i] = fetch(sources[i]);
    if (loaded[i].cached) continue;
    if (!wanted_at.contains(sources[i])) missing.push_back(sources[i]);
    wanted_at[sources[i]].push_back(i);
  }
  if (missing.empty()) return loaded;

  const ScratchFolder scratch;
  const std::vector<Build> builds = compiler.build(missing, scratch.path(), deadline);
  for (std::size_t i = 0; i < missing.size(); ++i) {
    LoadedKernel result{.error = builds[i].cancelled ? "there was no time to compile it"
                                                     : builds[i].error};
    if (!builds[i].library.empty()) {
      try {
        if (validate) result.error = validate(wanted_at[missing[i]].front(), builds[i].library);
        if (result.error.empty()) {
          const std::error_code unpublished = publish(missing[i], builds[i].library);
          if (!unpublished) result = fetch(missing[i]);
          if (!result.cached)
            result = open_file(builds[i].library, support::read_file(builds[i].library));
        }
      } catch (const std::runtime_error& error) {
        result.error = error.what();
      }
      result.compiled = true;
    }
    for (const std::size_t at : wanted_at[missing[i]]) loaded[at] = result;
  }
  return loaded;
}

}  // namespace aoe::toolchain
