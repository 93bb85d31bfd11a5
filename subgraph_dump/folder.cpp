#include "subgraph_dump/folder.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <map>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "support/temporary_folder.h"

namespace aoe::dump {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxFileBytes = std::uintmax_t{256} << 20;
constexpr std::string_view kPrefix = "aoe-rank";

std::string manifest_name(int rank) { return fmt::format("{}{}-manifest.json", kPrefix, rank); }

/// The name of a call's operator file. Calls that differ only in run-time scalars share one.
std::string operator_file_name(aten::Call call, int rank) {
  for (aten::Scalar* scalar : aten::scalars_of(call)) {
    if (!aten::selects_kernel(call.op, scalar->value)) scalar->value = -1;
  }
  const std::string identity = to_text(call);
  std::string op = call.op.substr(call.op.starts_with("aten.") ? 5 : 0, 80);
  std::ranges::replace_if(op, [](unsigned char c) { return !std::isalnum(c) && c != '.'; }, '_');
  return fmt::format("{}{}-{}-{:016x}.json", kPrefix, rank, op,
                     XXH3_64bits(identity.data(), identity.size()));
}

/// Returns the rank that a dump file belongs to, or nothing if AOE did not write a file of that
/// name.
std::optional<int> rank_of_file(std::string_view name) {
  if (!name.starts_with(kPrefix) || !name.ends_with(".json")) return std::nullopt;
  int rank = 0;
  const std::string_view rest = name.substr(kPrefix.size());
  if (std::from_chars(rest.data(), rest.data() + rest.size(), rank).ec != std::errc{}) {
    return std::nullopt;
  }
  const std::string_view hash = name.substr(name.rfind('-') + 1);
  const bool hashed = hash.size() == 21 && hash.find_first_not_of("0123456789abcdef") == 16;
  if (hashed || name == manifest_name(rank)) return rank;
  return std::nullopt;
}

std::vector<std::string> json_files(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) {
    throw std::invalid_argument(
        fmt::format("cannot read the dump folder {}: {}", folder.string(), error.message()));
  }
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : entries) {
    std::string name = entry.path().filename().string();
    // `aoe` leaves its results in the working directory, which may be this one.
    if (name.ends_with(".json") && !name.starts_with('.') && !name.starts_with("aoe_result_")) {
      names.push_back(std::move(name));
    }
  }
  std::ranges::sort(names);
  return names;
}

std::string read_text(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(path, error);
  if (error) throw std::invalid_argument("cannot be read: " + error.message());
  if (bytes > kMaxFileBytes) throw std::invalid_argument("is too large, at over 256 MiB");
  std::string text(bytes, '\0');
  std::ifstream in(path, std::ios::binary);
  if (!in.read(text.data(), static_cast<std::streamsize>(bytes))) {
    throw std::invalid_argument("cannot be read: " + std::generic_category().message(errno));
  }
  return text;
}

/// Writes every file into a hidden folder first, so that a failure leaves the earlier dump as it
/// was. `texts` ends with the manifest.
void replace_files(const fs::path& folder,
                   const std::vector<std::pair<std::string, std::string>>& texts) {
  std::vector<fs::path> added;
  try {
    fs::create_directories(folder);
    const support::TemporaryFolder staging(folder, support::TemporaryFolder::Parent::UserFolder);
    for (const auto& [name, text] : texts) {
      std::ofstream out(staging.path() / name, std::ios::binary);
      out << text;
      out.close();
      if (!out) throw std::system_error(errno, std::generic_category());
    }
    // Move the new files first: only they can need more disk space, and they can be removed again.
    std::vector<std::string> replacing;
    for (const auto& [name, text] : texts) {
      if (name == texts.back().first || fs::exists(folder / name)) {
        replacing.push_back(name);
      } else {
        fs::rename(staging.path() / name, added.emplace_back(folder / name));
      }
    }
    for (const std::string& name : replacing) fs::rename(staging.path() / name, folder / name);
  } catch (const std::system_error& error) {
    std::error_code ignored;
    for (const fs::path& file : added) fs::remove(file, ignored);
    throw std::runtime_error(
        fmt::format("cannot write in {}: {}", folder.string(), error.code().message()));
  }
}

aten::Event resolve(const Manifest::Entry& entry, const aten::Call* call) {
  aten::Event event{{}, entry.places, entry.phase};
  if (call == nullptr) return event;
  event.call = *call;
  const std::vector<aten::Scalar*> scalars = aten::scalars_of(event.call);
  if (scalars.size() != entry.scalars.size() ||
      aten::tensors_of(*call).size() != entry.places.size()) {
    throw std::invalid_argument(fmt::format("is damaged: a call does not fit {}", call->op));
  }
  for (std::size_t i = 0; i < scalars.size(); ++i) *scalars[i] = entry.scalars[i];
  return event;
}

aten::Recording resolve(const Manifest& manifest,
                        const std::map<std::string, OperatorFile>& operators) {
  aten::Recording recording{manifest.context};
  for (const Manifest::Step& trace : manifest.steps) {
    aten::Step& step = recording.steps.emplace_back(aten::Step{trace.storages, {}, trace.graphs});
    for (const Manifest::Entry& entry : trace.entries) {
      const auto file = operators.find(manifest.files[entry.file]);
      step.events.push_back(resolve(entry, file == operators.end() ? nullptr : &file->second.call));
    }
  }
  return recording;
}

Dump read_files(const fs::path& folder, const std::vector<std::string>& names) {
  Dump dump;
  const auto add_error = [&](const std::string& name, std::string_view cause) {
    dump.input_errors.push_back(fmt::format("{} {}.", (folder / name).string(), cause));
  };
  std::map<std::string, OperatorFile> operators;
  std::map<std::string, Manifest> manifests;
  for (const std::string& name : names) {
    try {
      auto file = parse_file(read_text(folder / name));
      if (auto* manifest = std::get_if<Manifest>(&file)) {
        manifests.emplace(name, std::move(*manifest));
      } else {
        operators.emplace(name, std::get<OperatorFile>(std::move(file)));
      }
    } catch (const std::invalid_argument& error) {
      add_error(name, error.what());
    }
  }
  for (const auto& [name, manifest] : manifests) {
    for (const std::string& file : manifest.files) {
      if (!std::ranges::binary_search(names, file)) add_error(file, "is missing. Dump again");
    }
    try {
      dump.recordings.push_back(resolve(manifest, operators));
    } catch (const std::invalid_argument& error) {
      add_error(name, error.what());
    }
  }
  for (auto& [name, file] : operators) dump.operators.push_back(std::move(file));
  return dump;
}

}  // namespace

Dump read_dump(const fs::path& folder) { return read_files(folder, json_files(folder)); }

std::optional<aten::Recording> read_recording(const fs::path& folder, int rank) {
  std::vector<std::string> names = json_files(folder);
  std::erase_if(names, [&](const std::string& name) { return rank_of_file(name) != rank; });
  if (names.empty()) return std::nullopt;
  Dump dump = read_files(folder, names);
  if (!dump.input_errors.empty()) throw std::invalid_argument(dump.input_errors.front());
  if (dump.recordings.empty()) {
    throw std::invalid_argument((folder / manifest_name(rank)).string() + " is missing.");
  }
  return std::move(dump.recordings.front());
}

void write_recording(const fs::path& folder, const aten::Recording& recording,
                     std::optional<int> ranks) {
  const int rank = recording.context.rank;
  Manifest manifest{recording.context};
  std::vector<OperatorFile> operators;
  std::map<std::string, std::size_t> indices;
  const auto count = [&](const aten::Call& call) {
    const auto [named, added] = indices.emplace(operator_file_name(call, rank), indices.size());
    if (added) {
      manifest.files.push_back(named->first);
      operators.push_back({recording.context, call, 0, std::ssize(recording.steps)});
    }
    ++operators[named->second].calls;
    return named->second;
  };
  for (const aten::Step& step : recording.steps) {
    Manifest::Step& trace =
        manifest.steps.emplace_back(Manifest::Step{step.storages, {}, step.graphs});
    for (const aten::TracedGraph& traced : step.graphs) {
      for (const aten::Event& event : traced.events) count(event.call);
    }
    for (aten::Event event : step.events) {
      Manifest::Entry entry{count(event.call), {}, std::move(event.places), event.phase};
      for (const aten::Scalar* scalar : aten::scalars_of(event.call))
        entry.scalars.push_back(*scalar);
      trace.entries.push_back(std::move(entry));
    }
  }

  std::vector<std::pair<std::string, std::string>> texts;
  for (const auto& [name, index] : indices) texts.emplace_back(name, to_text(operators[index]));
  texts.emplace_back(manifest_name(rank), to_text(manifest));
  replace_files(folder, texts);

  for (const std::string& name : json_files(folder)) {
    const std::optional<int> owner = rank_of_file(name);
    const bool outdated = owner == rank && !indices.contains(name) && name != manifest_name(rank);
    if (outdated || (owner && owner != rank && ranks && *owner >= *ranks))
      fs::remove(folder / name);
  }
}

void copy_dump(const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const std::string& name : json_files(from)) fs::copy_file(from / name, to / name);
}

bool has_recording(const fs::path& folder, int rank) {
  std::error_code ignored;
  return fs::exists(folder / manifest_name(rank), ignored);
}

}  // namespace aoe::dump
