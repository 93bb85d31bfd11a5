#include <array>
#include <chrono>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>

#include "runtime/om/check.h"
#include "runtime/om/container.h"
#include "runtime/om/file.h"
#include "runtime/session/session.h"
#include "support/read_file.h"
#include "target/extensions.h"
#include "tests/catch.h"
#include "tests/runtime/om_fixture.h"
#include "tests/temp_folder.h"

namespace aoe::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kTableStart = 32;

std::string resealed(std::string file) {
  const std::uint64_t sum = om::checksum(std::string_view(file).substr(0, file.size() - 8));
  std::memcpy(&file[file.size() - 8], &sum, 8);
  return file;
}

fs::path saved(const TempFolder& folder, const std::string& bytes) {
  fs::path path = folder.path() / "m.om";
  fs::remove(path);  // ext4 would flush a file that is truncated and written again.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// Empty if it is accepted.
std::string error_from(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

bool mentions(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

void run_on_zeros(const Session& session) {
  for (std::size_t i = 0; i < session.contents().specialisations.size(); ++i) {
    const om::Specialisation& one = session.contents().specialisations[i];
    std::vector<std::vector<char>> memory;
    std::array<std::vector<void*>, 2> sides;
    for (const Port& port : one.inputs)
      sides[0].push_back(memory.emplace_back(port.bytes()).data());
    for (const Port& port : one.outputs)
      sides[1].push_back(memory.emplace_back(port.bytes()).data());
    session.run(i, sides[0], sides[1]);
  }
}

TEST_CASE("the .om files of version 1 open and run") {
  for (const char* name : {"packed.om", "batched.om"}) {
    CHECK(om::read(om_fixture(name)).soc_version == "x86-64-v3");
    if (!target::host_runs(target::Isa::Avx2)) continue;
    const Session session(om_fixture(name));
    for (std::size_t i = 0; i < session.contents().specialisations.size(); ++i) {
      FixtureRun run(session.contents().specialisations[i].inputs[0].shape[0]);
      session.run(i, std::array<void*, 2>{run.x.data(), run.ids.data()},
                  std::array<void*, 1>{run.y.data()});
      CHECK(run.y == run.expected);
    }
  }
}

TEST_CASE("a file for another instruction set is refused before its code is loaded") {
  om::Contents contents = om::read(om_fixture("packed.om"));
  contents.isa = target::host_runs(target::Isa::Neon) ? target::Isa::Avx512 : target::Isa::Neon;
  contents.soc_version = "another-chip";
  for (om::StoredKernel& code : contents.kernels)
    code.library.bytes = 1;  // Loading would fail otherwise.
  const TempFolder folder;
  support::AtomicFile output(folder.path() / "m.om");
  om::write(output, contents);
  output.commit();
  CHECK(mentions(error_from([&] { const Session session(folder.path() / "m.om"); }),
                 "converted for another-chip, whose instruction set"));
}

TEST_CASE("a file keeps the extensions that its kernels need, and only runs where they are") {
  om::Contents contents = om::read(om_fixture("packed.om"));
  CHECK(contents.extensions.empty());
  const std::string name =
      GENERATE("amd_avx512_bf16", "amx_bf16", "amx_int8", "avx512_vnni", "avx_vnni", "neon_dot");
  contents.extensions = {target::feature_named(name).value()};
  const TempFolder folder;
  const std::filesystem::path path = folder.path() / "m.om";
  support::AtomicFile output(path);
  om::write(output, contents);
  output.commit();
  CHECK(om::read(path).extensions == contents.extensions);
  // A reader of version 1 checks only that one feature, so it must refuse the other files.
  CHECK(support::read_file(path).at(8) == (name == "amd_avx512_bf16" ? 1 : 2));
  if (target::host_extensions().includes(contents.extensions)) return;
  CHECK(mentions(error_from([&] { const Session session(path); }), name.c_str()));
}

TEST_CASE("a file of many pieces stores equal blobs once, and has each piece checked") {
  constexpr std::int64_t kBytes = 5 << 20;
  om::Contents contents = om::read(om_fixture("packed.om"));
  for (int copy = 0; copy < 2; ++copy) {
    const auto blob = std::make_shared<std::string>(kBytes, 'w');
    contents.specialisations[0].program.constants.push_back({kBytes, {blob, blob->data()}});
  }
  const TempFolder folder;
  {
    support::AtomicFile output(folder.path() / "m.om");
    om::write(output, contents);
    CHECK_FALSE(fs::exists(folder.path() / "m.om"));
    output.commit();
    support::AtomicFile(folder.path() / "m.om").append("abandoned");
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  const std::string file = support::read_file(folder.path() / "m.om");
  CHECK(file.size() < 6U << 20U);
  const om::Contents again = om::read(folder.path() / "m.om", 3);
  CHECK((om::bytes_of(again.specialisations[0].program.constants.back()) ==
         std::string(kBytes, 'w')));
  for (std::size_t at = 1U << 20U; at < file.size(); at += 2U << 20U) {
    std::string changed = file;
    changed[at] = 'x';
    CHECK(mentions(error_from([&] { om::read(saved(folder, changed), 3); }), "checksum"));
  }
}

TEST_CASE("an open model does not change when its large file is overwritten", kRunsFixture) {
  om::Contents contents = om::read(om_fixture("packed.om"));
  const auto blob = std::make_shared<std::string>(65 << 20, 'w');
  contents.specialisations[0].program.constants.push_back(
      {std::ssize(*blob), {blob, blob->data()}});
  const TempFolder folder;
  const fs::path path = folder.path() / "m.om";
  support::AtomicFile output(path);
  om::write(output, contents);
  output.commit();
  const Session session(path);

  std::ofstream(path) << "another file";
  CHECK(error_from([&] { run_on_zeros(session); }).empty());
  CHECK((om::bytes_of(session.contents().specialisations[0].program.constants.back()) == *blob));
}

TEST_CASE("a foreign, truncated or corrupted file is refused with the cause") {
  const TempFolder folder;
  const std::string file = support::read_file(om_fixture("packed.om"));
  const auto error_for = [&](const std::string& bytes) {
    return error_from([&] { om::read(saved(folder, bytes)); });
  };
  CHECK(mentions(error_for(""), "is empty"));
  CHECK(mentions(error_for("IMOD and so on"), "Ascend"));
  CHECK(mentions(error_for(file.substr(0, 20)), "cut off"));
  CHECK(mentions(error_for(file.substr(0, file.size() - 1)), "cut off"));
  CHECK(mentions(error_for(file + '\n'), "its header says"));
  CHECK(mentions(error_for(resealed(std::string(file).replace(8, 1, "\4"))), "format version 4"));
  CHECK(mentions(error_from([&] { om::read(folder.path()); }), "directory"));

  std::mt19937_64 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string changed = file;
    const std::size_t at = random() % (round % 2 == 0 ? kTableStart : file.size());
    changed[at] = static_cast<char>(changed[at] ^ (1U << (random() % 8)));
    REQUIRE_FALSE(error_for(changed).empty());
  }
}

TEST_CASE("a program that leaves its memory is refused") {
  const om::Contents sound = om::read(om_fixture("batched.om"));
  const auto error_for = [&](void (*change)(Program&)) {
    om::Contents contents = sound;
    change(contents.specialisations[1].program);
    return error_from([&] { om::check(contents); });
  };
  CHECK(error_for([](Program&) {}).empty());
  CHECK(mentions(error_for([](Program& p) { p.arena_bytes /= 2; }), "outside its memory"));
  CHECK(
      mentions(error_for([](Program& p) { p.steps.back().buffers.back().offset = 4; }), "outside"));
  CHECK(
      mentions(error_for([](Program& p) { p.steps.back().buffers.back().offset = 1; }), "aligned"));
  CHECK(mentions(error_for([](Program& p) { p.steps.back().buffers.back() = {}; }), "outside"));
  CHECK(mentions(error_for([](Program& p) { p.steps[0].buffers.back() = {Place::Input}; }),
                 "writes"));
  CHECK(mentions(error_for([](Program& p) { p.steps[0].buffers.pop_back(); }), "does not fit"));
  CHECK(mentions(error_for([](Program& p) { p.steps[0].kernel = 99; }), "no kernel"));
  CHECK(mentions(error_for([](Program& p) { p.steps.back().packed.reset(); }), "lacks its packed"));
  CHECK(mentions(error_for([](Program& p) { p.setup.clear(); }), "no value"));
  CHECK(mentions(error_for([](Program& p) { p.setup = p.steps; }), "a setup step uses"));
}

TEST_CASE("a changed table with a valid checksum is refused, or runs within its memory",
          kRunsFixture) {
  const TempFolder folder;
  std::mt19937_64 random(2);
  std::array<int, 2> outcomes{};
  for (const char* name : {"packed.om", "batched.om"}) {
    const std::string file = support::read_file(om_fixture(name));
    const std::size_t table_end = file.find('\0', kTableStart);
    for (int round = 0; round < 500; ++round) {
      std::string changed = file;
      for (auto changes = 1 + random() % 3; changes > 0; --changes) {
        // Most changes keep the JSON whole, so that they reach the checks behind it.
        const std::size_t at = kTableStart + random() % (table_end - kTableStart);
        const std::size_t digit = std::min(file.find_first_of("0123456789", at), table_end);
        if (round % 8 == 0) {
          changed[at - kTableStart] = static_cast<char>(random());
        } else {
          changed[digit] = static_cast<char>('0' + random() % 10);
        }
      }
      const auto open_and_run = [&] { run_on_zeros(Session(saved(folder, resealed(changed)), 1)); };
      ++outcomes[error_from(open_and_run).empty() ? 0 : 1];
    }
  }
  CHECK(outcomes[0] > 50);
  CHECK(outcomes[1] > 50);
}

}  // namespace
}  // namespace aoe::runtime
