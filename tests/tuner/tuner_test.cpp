#include "tuner/tuner.h"

#include <fmt/format.h>

#include <fstream>

#include "bank/bank.h"
#include "compiler/plan/selection.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"
#include "tuner/precompile.h"
#include "tuner/worker.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;

/// Far from any roofline, so that a search goes on for as long as it is told to.
dump::Task row_sums(std::int64_t rows) {
  graph::Subgraph subgraph;
  graph::ValueId value = subgraph.input(graph::contiguous({rows, 300}));
  for (const auto op : {graph::Opcode::Tanh, graph::Opcode::Exp}) value = subgraph.add(op, {value});
  subgraph.output(subgraph.add(graph::Opcode::Sum, {value}, {{"axes", graph::Dims{1}}}), {1, 0});
  return {subgraph, 1, {"aten.sum.dim_IntList"}};
}

struct Run {
  Run() {
    environment.tune_bank_path = environment.cache_home = folder.path();
    environment.builtin_bank_path = folder.path() / "builtin";
    environment.repeat_tune = false;
    fs::create_directory(environment.builtin_bank_path);
    options.worker = {{AOE_PROGRAM, kWorkerArgument}};
    options.max_trials = 2;
    options.interruption = &interruption;
    observer.log = [this](Level level, const std::string& message) {
      if (level == Level::Warning) warnings += message + '\n';
    };
    workload.tasks = {row_sums(64)};
  }

  /// The report on the costliest subgraph.
  SubgraphReport run() const {
    return tune(workload, options, environment, observer).subgraphs.at(0);
  }

  [[nodiscard]] bank::Bank bank() const {
    return bank::Bank(folder.path() / target::host_chip().soc_version);
  }
  [[nodiscard]] std::vector<bank::Record> records() const {
    return bank().records(graph::make_key(workload.tasks.at(0).subgraph, 1));
  }
  [[nodiscard]] fs::path script(const std::string& name, const std::string& body) const {
    const fs::path path = folder.path() / name;
    std::ofstream(path) << "#!/bin/sh\n" << body << '\n';
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }
  /// A compiler that runs `cases` on `$n`, the count of sources so far. 1 is the compiler's check,
  /// 2 the peak kernel and 3 the default. `become` puts a kernel of that body in a source's place.
  void sabotage(const std::string& cases) {
    environment.parallel_compiler = 1;
    environment.compiler = script("cc", R"(
[ "$1" = -dM ] && exec cc "$@"
for source; do :; done
echo >> "$0.count"
n=$(wc -l < "$0.count")
become() {
  echo "const long aoe_kernel[] = {1, 0, 0, 0, 0, 1, 1}; void aoe_run(void) { $1 }" > "$source"
}
case $n in )" + cases + "\nesac\nexec cc \"$@\"");
  }
  /// A race worker that gives `reply` to every request.
  void race_with(const std::string& reply) {
    workload.tasks[0].origin = {"sum", 1, "{}"};
    options.python =
        script("python", R"(echo '{"protocol": 1}'; while read -r _; do )" + reply + "; done");
  }

  TempFolder folder;
  support::Environment environment = support::read_environment();
  dump::Workload workload;
  Interruption interruption;
  Options options;
  Observer observer;
  std::string warnings;
};

TEST_CASE_METHOD(Run, "a tuned subgraph is banked, skipped, and searched on by REPEAT_TUNE") {
  const SubgraphReport first = run();
  CHECK(first.status == Status::Added);
  CHECK(first.strategy == "RL");
  CHECK(first.trials == 2);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].tiling == first.tiling);

  const Options working = options;
  const std::string compiler = std::exchange(environment.compiler, "no-such-cc");
  options.worker = {{"/no/such/worker"}};
  const SubgraphReport second = run();
  CHECK(second.status == Status::Skipped);
  CHECK(second.cut_short);
  CHECK(second.tuned_us == first.tuned_us);
  CHECK(precompile(workload, options, environment, observer).count(Status::Skipped) == 1);

  options = working;
  options.mode = TuneMode::GA;
  environment.compiler = compiler;
  environment.repeat_tune = true;
  const SubgraphReport third = run();
  CHECK(third.strategy == "GA");
  CHECK(third.status == (third.tiling == first.tiling ? Status::Kept : Status::Updated));
  REQUIRE(records().size() == 1);
  CHECK(records()[0].trials == 4);
}

TEST_CASE_METHOD(Run,
                 "candidates that crash, hang, are wrong or do not compile cost only themselves") {
  sabotage(R"(5) become '__builtin_trap();';; 6) become 'for (;;) __asm__ volatile("");';;
              7) become '';; 8) become 'not C';;)");
  options.max_trials = 7;
  const SubgraphReport report = run();
  CHECK(report.status == Status::Added);
  CHECK(report.trials == 7);
  CHECK(report.failures ==
        std::map<std::string, std::int64_t>{
            {"compile error", 1}, {"crash", 1}, {"timeout", 1}, {"wrong result", 1}});
  CHECK_THAT(warnings, mentions("signal"));
}

TEST_CASE_METHOD(Run, "a subgraph with no working candidate fails, and is not banked") {
  sabotage("[12]) ;; *) become '';;");
  const SubgraphReport report = run();
  CHECK(report.status == Status::Failed);
  CHECK_THAT(report.reason, mentions("wrong result"));
  CHECK(records().empty());
}

TEST_CASE_METHOD(Run, "a stored time wins nothing: the incumbent is timed again") {
  run();
  bank::Record boast = records().at(0);
  boast.tuned_us = 1e-3;
  bank().store(boast, {boast.id});
  environment.repeat_tune = true;
  CHECK(run().tuned_us > 0.1);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].tuned_us > 0.1);
}

TEST_CASE_METHOD(Run, "a record that no longer fits is a miss, and not an error") {
  run();
  bank::Record old = records().at(0);
  old.generator_version = 0;
  bank().store(old, {old.id});
  CHECK(run().status == Status::Added);
  CHECK(records().size() == 1);
}

TEST_CASE_METHOD(Run, "an interrupted search keeps its record, and is resumed") {
  options.max_trials = 100;
  workload.tasks.push_back(row_sums(4));
  observer.progress = [&](const Progress& progress) { interruption.stop = progress.reached > 0; };
  const Report report = tune(workload, options, environment, observer);
  CHECK(report.interrupted);
  CHECK(report.subgraphs[0].status == Status::Added);
  CHECK(report.subgraphs[1].status == Status::Unreached);
  CHECK(records().at(0).state == bank::SearchState::Interrupted);

  observer.progress = [](const Progress&) {};
  interruption.stop = false;
  options.max_trials = 2;
  CHECK(run().trials == 2);
  CHECK(records().at(0).state == bank::SearchState::CutShort);
}

TEST_CASE_METHOD(Run, "NO_TUNE times the default, and leaves the bank alone") {
  options.mode = TuneMode::NoTune;
  const SubgraphReport report = run();
  CHECK(report.default_us > 0);
  CHECK(report.tuned_us == report.default_us);
  CHECK_FALSE(report.strategy);
  CHECK(records().empty());
}

TEST_CASE_METHOD(Run, "what does not fit the budget or the memory is reported, not attempted") {
  SECTION("budget") { options.time_budget_s = 1e-3; }
  SECTION("memory") { options.max_device_bytes = 1000; }
  const SubgraphReport report = run();
  CHECK(report.status == Status::Unreached);
  CHECK_THAT(report.reason, mentions(options.time_budget_s ? "budget" : "--max_device_memory"));
  CHECK(report.trials == 0);
}

TEST_CASE_METHOD(Run, "a race that cannot be held is held by a later run") {
  race_with("kill -SEGV $$");
  CHECK_FALSE(run().framework_us);
  CHECK_THAT(warnings, mentions("could not be raced") && mentions("signal 11"));

  options.python = "/no/such/python";
  CHECK(run().status == Status::Skipped);
  CHECK_THAT(warnings, mentions("--python"));

  race_with(
      R"(echo '{"framework": "9", "framework_us": 50, "kernels": [{"us": 49, "wins": false}]}')");
  CHECK(run().beats_framework == false);

  race_with("exit 1");
  warnings.clear();
  const SubgraphReport banked = run();
  CHECK(banked.framework_us == 50);
  CHECK(banked.beats_framework == false);
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(Run, "a race on a busy machine is marked, held again, and overturns no other") {
  // It takes its time over each reply, and when `busy` it shares its one core with a spinner.
  const auto answer = [&](bool busy, int our_us) {
    race_with(fmt::format(
        R"sh({} echo '{{"framework": "9", "framework_us": 50, "kernels": [{{"us": {}, "wins": {}}}]}}')sh",
        busy ? R"sh(taskset -pc "$(cut -d' ' -f39 /proc/$$/stat)" $$ > /dev/null
                    (while :; do :; done) & i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done
                    kill $!;)sh"
             : "sleep 0.2;",
        our_us, our_us < 50));
  };
  workload.framework = "9";
  options.max_trials = 1;
  answer(true, 90);
  CHECK(run().verdict_in_doubt);

  answer(false, 10);
  const SubgraphReport skipped = run();
  CHECK(skipped.verdict_in_doubt);
  CHECK(skipped.beats_framework == false);

  // A run that has other races to hold takes this one along.
  workload.tasks.push_back(row_sums(4));
  workload.tasks[1].origin = workload.tasks[0].origin;
  run();
  workload.tasks.pop_back();
  const SubgraphReport settled = run();
  CHECK_FALSE(settled.verdict_in_doubt);
  CHECK(settled.beats_framework == true);

  answer(true, 90);
  environment.repeat_tune = true;
  CHECK(run().beats_framework == true);
  environment.repeat_tune = false;
  CHECK(run().raced_us == 10);

  workload.framework = "10";
  CHECK(run().verdict_in_doubt);
}

TEST_CASE_METHOD(Run, "the survey starts where like shapes gained most on PyTorch") {
  const auto race = [&](std::int64_t rows, int our_us) {
    workload.tasks = {row_sums(rows)};
    race_with(fmt::format(
        R"(echo '{{"framework": "9", "framework_us": 50, "kernels": [{{"us": {}, "wins": true}}]}}')",
        our_us));
    REQUIRE(run().raced_us == our_us);
  };
  options.max_trials = 1;
  const bool small_gained = GENERATE(true, false);
  race(1024, small_gained ? 49 : 1);
  race(32, small_gained ? 1 : 49);

  workload.tasks = {row_sums(512), row_sums(64)};
  for (dump::Task& task : workload.tasks) task.origin = {"sum", 1, "{}"};
  observer.progress = [&](const Progress& progress) { interruption.stop = progress.reached > 0; };
  const Report report = tune(workload, options, environment, observer);
  REQUIRE(report.count(Status::Added) == 1);
  CHECK(report.subgraphs.at(0).key ==
        graph::make_key(workload.tasks.at(small_gained ? 1 : 0).subgraph, 1).text());
}

TEST_CASE_METHOD(Run, "precompiling checks what another compiler makes of a record") {
  run();
  bank::Record theirs = records().at(0);
  theirs.compiler = "gcc 1.0.0";
  bank().store(theirs, {theirs.id});
  fs::remove_all(folder.path() / "aoe");
  sabotage("1) become '';;");
  const SubgraphReport wrong = precompile(workload, options, environment, observer).subgraphs.at(0);
  CHECK(wrong.status == Status::Failed);
  CHECK_THAT(wrong.reason, mentions("wrong results"));
  CHECK_FALSE(fs::exists(folder.path() / "aoe"));
  CHECK(precompile(workload, options, environment, observer).count(Status::Skipped) == 1);
}

TEST_CASE_METHOD(Run, "a filter chooses by type or by name, in any encoding") {
  const fs::path file = folder.path() / "ops.json";
  const std::string text = "{\"tune_ops_type\":\r\n [\"Tanh\", \"Conv2D\"]}\r\n";
  std::string bytes = GENERATE("", "\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF");
  const std::string mark = bytes;
  for (const char c : text) {
    if (mark == "\xFE\xFF") bytes += '\0';
    bytes += c;
    if (mark == "\xFF\xFE") bytes += '\0';
  }
  std::ofstream(file) << bytes;
  options.filter = read_op_filter(file);
  options.time_budget_s = 1e-3;
  CHECK_NOTHROW(run());
  CHECK_THAT(warnings, mentions("\"Conv2D\", which matches no"));

  options.filter = {.names = {run().key}};
  CHECK_NOTHROW(run());
  options.filter = {.types = {"matmul"}};
  CHECK_THROWS_WITH(run(), mentions("nothing to tune") && mentions("--tune_ops_file"));
}

}  // namespace
}  // namespace aoe::tuner
