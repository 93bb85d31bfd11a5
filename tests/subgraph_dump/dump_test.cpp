#include <algorithm>
#include <fstream>
#include <limits>
#include <random>
#include <sstream>

#include "frontend/aten/single_call/lower.h"
#include "graph/key.h"
#include "subgraph_dump/folder.h"
#include "subgraph_dump/workload.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::dump {
namespace {

namespace fs = std::filesystem;

/// A copy of the dump that release 0.1 made of relu(conv2d(x, w, b)), then relu(linear(y, v, c)).
struct Fixture : TempFolder {
  Fixture() { fs::copy(AOE_DUMP_FIXTURE, path()); }

  [[nodiscard]] fs::path file(const std::string& word) const {
    for (const auto& entry : fs::directory_iterator(path())) {
      if (entry.path().filename().string().find(word) != std::string::npos) return entry.path();
    }
    throw std::logic_error("no file is named " + word);
  }
};

std::string text_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void replace_in(const fs::path& path, const std::string& from, const std::string& to) {
  std::string text = text_of(path);
  std::ofstream(path) << text.replace(text.find(from), from.size(), to);
}

using Names = std::vector<std::string>;

Names op_names(const Workload& workload) {
  Names names;
  for (const Task& task : workload.tasks) names.push_back(graph::op_name(task.subgraph));
  std::ranges::sort(names);
  return names;
}

aten::Recording additions(int rank, const std::vector<double>& alphas) {
  const aten::Value tensor{aten::Tensor{.shape = {3}, .strides = {1}}};
  aten::Step step{{{12, true, true}, {12, false, false}}};
  for (const double alpha : alphas) {
    step.events.push_back({{"aten.add_.Tensor",
                            {{"self", tensor}, {"other", tensor}, {"alpha", {aten::Scalar{alpha}}}},
                            {tensor}},
                           {{0, 0, true}, {1, 0, false}, {0, 0, true}},
                           aten::Phase::Optimizer});
  }
  return {{.threads = 3, .framework = "2.13.0", .rank = rank}, {step}};
}

TEST_CASE("a version 1 dump can be read for eager mode and for graph mode") {
  const Workload eager = read_workload(AOE_DUMP_FIXTURE);
  CHECK(eager.input_errors.empty());
  CHECK(eager.mode == aten::Mode::Eager);
  CHECK(eager.threads == 2);
  CHECK(eager.parameter_bytes == 4 * (2 * 9 + 2 + 3 * 8 + 3));
  CHECK(op_names(eager) == Names{"conv+add", "matmul+add", "relu", "relu"});
  CHECK(eager.untunable.size() == 2);
  for (const Task& task : eager.tasks) {
    const auto lowered = aten::lower(task.origin.value().call);
    CHECK(std::get<aten::Lowering>(lowered).parts.at(task.origin->part).subgraph == task.subgraph);
  }
  CHECK(op_names(read_workload(AOE_DUMP_FIXTURE, aten::Mode::Graph)) ==
        Names{"conv+add+relu", "matmul+add+relu"});
}

TEST_CASE("a recording is read back unchanged, and run-time scalars add no operator files") {
  const TempFolder folder;
  const aten::Recording recording =
      additions(0, {0.1, -1e-9, std::numeric_limits<double>::infinity(), 1});
  write_recording(folder.path(), recording, 1);
  CHECK(read_recording(folder.path(), 0) == recording);
  CHECK(!read_recording(folder.path(), 1));
  CHECK(read_dump(folder.path()).operators.size() == 2);
}

TEST_CASE("calls are averaged over ranks, and a run with fewer ranks removes the others") {
  const TempFolder folder;
  write_recording(folder.path(), additions(0, {0.1}), 2);
  write_recording(folder.path(), additions(1, {0.2, 0.3, 0.4}), 2);
  CHECK(read_workload(folder.path()).tasks.at(0).calls == 2);

  std::ofstream(folder.path() / "aoe-rank0-notes.json") << "mine";
  write_recording(folder.path(), additions(0, {1}), 1);
  CHECK(op_names(read_workload(folder.path())) == Names{"add"});
  CHECK(text_of(folder.path() / "aoe-rank0-notes.json") == "mine");
}

TEST_CASE("a bad file is reported with its cause, and the other files are still used") {
  const Fixture dump;
  const fs::path file = dump.file("addmm");
  const auto check = [&](const std::string& cause) {
    for (const aten::Mode mode : {aten::Mode::Eager, aten::Mode::Graph}) {
      const Workload workload = read_workload(dump.path(), mode);
      REQUIRE(workload.input_errors.size() == 1);
      CHECK_THAT(workload.input_errors[0], mentions(file.string()) && mentions(cause));
      CHECK(workload.tasks.size() == (mode == aten::Mode::Eager ? 3 : 2));
    }
    fs::copy(AOE_DUMP_FIXTURE / file.filename(), file, fs::copy_options::overwrite_existing);
  };
  const std::uintmax_t size = fs::file_size(file);
  for (const std::uintmax_t kept : {std::uintmax_t{0}, size / 3, size / 2, size - 2}) {
    fs::resize_file(file, kept);
    check("cut off");
  }
  std::ofstream(file) << R"({"name": "package"})";
  check("not an AOE dump file");
  std::ofstream(file) << "\x89PNG";
  check("not valid JSON");
  std::ofstream(file) << std::string(100000, '[') << std::string(100000, ']');
  check("not an AOE dump file");
  replace_in(file, R"("version": 1)", R"("version": 2)");
  check("newer format version 2");
  replace_in(file, R"("shape":[1,8])", R"("shape":[99999999999,99999999999])");
  check("too large");
  replace_in(file, R"("shape":[1,8])", R"("shape":[-1,8])");
  check("size must be");
  replace_in(file, R"("calls")", R"("cells")");
  check("'calls' not found");
  fs::remove(file);
  check("missing");
}

TEST_CASE("without its manifest a dump is still tuned, unfused") {
  const Fixture dump;
  fs::resize_file(dump.file("manifest"), 100);
  const Workload workload = read_workload(dump.path(), aten::Mode::Graph);
  CHECK(workload.input_errors.size() == 1);
  CHECK(workload.tasks.size() == 4);
}

TEST_CASE("a call is refused if PyTorch's result was not laid out as predicted") {
  const Fixture dump;
  replace_in(dump.file("convolution"), R"("strides":[8,4,2,1])", R"("strides":[8,1,4,2])");
  const Workload workload = read_workload(dump.path());
  CHECK(op_names(workload) == Names{"matmul+add", "relu", "relu"});
  const auto conv =
      std::ranges::find(workload.untunable, "aten.convolution.default", &Untunable::op);
  REQUIRE(conv != workload.untunable.end());
  CHECK_THAT(conv->reason, mentions("lays out"));
}

TEST_CASE("a path with nothing usable is an error that says why") {
  const TempFolder folder;
  CHECK_THROWS_WITH(read_workload(""), mentions("path is empty"));
  CHECK_THROWS_WITH(read_workload(folder.path() / "absent"), mentions("does not exist"));
  CHECK_THROWS_WITH(read_workload(folder.path()), mentions("holds no dump files"));
  std::ofstream(folder.path() / "a.json") << "[]";
  CHECK_THROWS_WITH(read_workload(folder.path() / "a.json"), mentions("not a folder"));
  CHECK_THROWS_WITH(read_workload(folder.path()), mentions("a.json is not an AOE dump file"));
}

TEST_CASE("changing any number in one file loses no subgraph of the other files") {
  const Fixture dump;
  const Names numbers{"0", "1", "2", "7", "-1", "4095", "2147483647", "1099511627776", "1e99"};
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    const fs::path file = dump.file(Names{"manifest", "addmm", "convolution"}[round % 3]);
    const std::string original = text_of(file);
    const std::size_t digit = original.find_first_of("0123456789", random() % original.size());
    if (digit == std::string::npos) continue;
    std::ofstream(file) << std::string(original).replace(digit, 1,
                                                         numbers[random() % numbers.size()]);
    CAPTURE(round);
    CHECK(read_workload(dump.path(), aten::Mode::Eager).tasks.size() >= 3);
    CHECK_NOTHROW(read_workload(dump.path(), aten::Mode::Graph));
    std::ofstream(file) << original;
  }
}

}  // namespace
}  // namespace aoe::dump
