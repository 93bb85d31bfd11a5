// Real subgraphs, compilers and workers. The loop itself is tested on a made-up problem.
#include "tuner/problems/tune_workload.h"

#include <fstream>

#include "bank/bank.h"
#include "compiler/plan/selection.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"
#include "tuner/measure/worker.h"
#include "tuner/problems/precompile.h"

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

constexpr const char* kRaceReply =
    R"(echo '{"framework": "9", "framework_us": [50, 50, 50], "kernels": [{"us": [9, 9, 9]}]}')";

struct Run {
  Run() {
    environment.tune_bank_path = environment.cache_home = folder.path();
    environment.builtin_bank_path = folder.path() / "builtin";
    environment.repeat_tune = false;
    fs::create_directory(environment.builtin_bank_path);
    options.worker = {{AOE_PROGRAM, kWorkerArgument}};
    options.max_trials = 2;
    observer.log = [this](Level level, const std::string& message) {
      if (level == Level::Warning) warnings += message + '\n';
    };
    workload.tasks = {row_sums(64)};
  }

  /// The report on the costliest subgraph.
  JobReport run() const {
    return tune_workload(workload, options, environment, observer).subgraphs.at(0);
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
    workload.tasks[0].origin = {"sum", 1};
    options.python =
        script("python", R"(echo '{"protocol": 2}'; while read -r _; do )" + reply + "; done");
  }

  TempFolder folder;
  support::Environment environment = support::read_environment();
  dump::Workload workload;
  WorkloadOptions options;
  Observer observer;
  std::string warnings;
};

TEST_CASE_METHOD(Run, "a tuned subgraph is banked and cached, and then skipped") {
  const JobReport first = run();
  CHECK(first.status == Status::Added);
  CHECK(first.strategy == "RL");
  CHECK(first.trials == 2);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].tiling == first.tiling);

  // Neither a compiler nor a worker is needed for what is already tuned.
  environment.compiler = "no-such-cc";
  options.worker = {{"/no/such/worker"}};
  CHECK(run().status == Status::Skipped);
  CHECK(precompile(workload, options, environment, observer).count(Status::Skipped) == 1);
}

TEST_CASE_METHOD(Run,
                 "candidates that crash, hang, are wrong or do not compile cost only themselves") {
  sabotage(R"(5) become '__builtin_trap();';; 6) become 'for (;;) __asm__ volatile("");';;
              7) become '';; 8) become 'not C';;)");
  options.max_trials = 7;
  const JobReport report = run();
  CHECK(report.status == Status::Added);
  CHECK(report.trials == 7);
  CHECK(report.failures ==
        std::map<std::string, std::int64_t>{
            {"compile error", 1}, {"crash", 1}, {"timeout", 1}, {"wrong result", 1}});
  CHECK_THAT(warnings, mentions("signal"));
}

TEST_CASE_METHOD(Run, "a subgraph that needs too much memory is reported, and not attempted") {
  options.max_device_bytes = 1000;
  const JobReport report = run();
  CHECK(report.status == Status::Unreached);
  CHECK_THAT(report.reason, mentions("--max_device_memory"));
  CHECK(report.trials == 0);
}

TEST_CASE_METHOD(Run, "a race worker that crashes or talks nonsense costs only that race") {
  race_with("kill -SEGV $$");
  CHECK_FALSE(run().race);
  CHECK_THAT(warnings, mentions("could not be raced") && mentions("signal 11"));

  race_with(R"(echo '{"framework": "9", "framework_us": [], "kernels": [{"us": []}]}')");
  CHECK_FALSE(run().race);
  CHECK_THAT(warnings, mentions("garbled"));

  options.python = "/no/such/python";
  CHECK(run().status == Status::Skipped);
  CHECK_THAT(warnings, mentions("--python"));

  race_with(kRaceReply);
  CHECK(run().race.value().framework_us == 50);
}

TEST_CASE_METHOD(Run, "a race worker that has to wait for its core is noticed") {
  // It shares its one core with a process that spins.
  race_with(R"sh(taskset -pc "$(cut -d' ' -f39 /proc/$$/stat)" $$ > /dev/null
                 (while :; do :; done) & i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done
                 kill $!;)sh" +
            std::string(kRaceReply));
  CHECK(run().race.value().in_doubt);
}

TEST_CASE_METHOD(Run, "precompiling checks what another compiler makes of a record") {
  run();
  bank::Record theirs = records().at(0);
  theirs.compiler = "gcc 1.0.0";
  bank().store(theirs, {theirs.id});
  fs::remove_all(folder.path() / "aoe");
  sabotage("1) become '';;");
  const JobReport wrong = precompile(workload, options, environment, observer).subgraphs.at(0);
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
