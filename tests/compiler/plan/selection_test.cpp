#include "compiler/plan/selection.h"

#include <algorithm>

#include "bank/bank.h"
#include "tests/catch.h"
#include "tests/compiler/subgraphs.h"
#include "tests/temp_folder.h"

namespace aoe::plan {
namespace {

using graph::Opcode;

graph::Subgraph matmul(std::int64_t rows, bool relu = false) {
  graph::Graph g;
  const graph::ValueId a = g.input(graph::contiguous({rows, 256}));
  graph::ValueId value = g.add(Opcode::Matmul, {a, g.input(graph::contiguous({256, 256}))});
  if (relu) value = g.add(Opcode::Relu, {value});
  g.output(value, {256, 1});
  return g;
}

struct Fixture {
  TempFolder folder;
  compiler::Target target{target::generic_chip(target::Isa::Avx2), 2};

  void store(const graph::Subgraph& subgraph, const std::string& tiling,
             int version = compiler::kGeneratorVersion) const {
    bank::Bank{folder.path()}.store(bank::Record{.key = graph::make_key(subgraph, target.threads),
                                                 .tiling = tiling,
                                                 .tuned_us = 1,
                                                 .default_us = 2,
                                                 .generator_version = version});
  }

  [[nodiscard]] Selection select(const graph::Subgraph& subgraph) const {
    return select_tiling(bank::Snapshot{{.folder = folder.path()}}, {subgraph, target});
  }
};

TEST_CASE_METHOD(Fixture, "a tiling comes from the exact record, a variant or a near shape") {
  CHECK(select(matmul(256)).origin == TilingOrigin::Default);
  store(matmul(256), "unroll=2");
  const auto unrolls = [&](const graph::Subgraph& subgraph, TilingOrigin source) {
    const Selection chosen = select(subgraph);
    CHECK(chosen.origin == source);
    CHECK(chosen.miss.empty() == (source == TilingOrigin::Exact));
    return search::format_tiling(compiler::KernelGenerator(subgraph, target).space(), chosen.tiling)
               .find("unroll=2") != std::string::npos;
  };
  CHECK(unrolls(matmul(256), TilingOrigin::Exact));
  CHECK(unrolls(matmul(256, true), TilingOrigin::Variant));
  CHECK(unrolls(matmul(384), TilingOrigin::Nearest));
  CHECK_FALSE(unrolls(matmul(8192), TilingOrigin::Default));
}

TEST_CASE_METHOD(Fixture, "a tiling that is estimated to be slow is used only for its own key") {
  store(matmul(256), "rows=1 vectors=1 column_block=256");
  const auto tiling_of = [&](const graph::Subgraph& subgraph) {
    return search::format_tiling(compiler::KernelGenerator(subgraph, target).space(),
                                 select(subgraph).tiling);
  };
  CHECK_THAT(tiling_of(matmul(256)), mentions(" rows=1 vectors=1 "));
  CHECK_THAT(tiling_of(matmul(384)), !mentions(" rows=1 ") && !mentions(" vectors=1 "));
}

TEST_CASE_METHOD(Fixture,
                 "the harmless knobs of a slow tiling are carried over to a smaller batch") {
  store(matmul(2048), "rows=1 vectors=1 unroll=2");
  const Selection chosen = select(matmul(256));
  CHECK(chosen.origin == TilingOrigin::Nearest);
  CHECK_THAT(
      search::format_tiling(compiler::KernelGenerator(matmul(256), target).space(), chosen.tiling),
      mentions("unroll=2") && !mentions(" rows=1 "));
}

TEST_CASE_METHOD(Fixture, "knobs that were chosen for another orientation are not carried") {
  store(matmul(2048), "swap=yes pack_b=block rows=1 vectors=1 unroll=2");
  REQUIRE(select(matmul(2048)).origin == TilingOrigin::Exact);
  CHECK(select(matmul(256)).origin == TilingOrigin::Default);
}

TEST_CASE_METHOD(Fixture, "block prefetching is not carried over to other block sizes") {
  const search::Space space = compiler::KernelGenerator(matmul(256), target).space();
  const bool by_default =
      search::format_tiling(space, space.default_tiling()).find("prefetch_block=yes") !=
      std::string::npos;
  const std::string other = by_default ? "prefetch_block=no" : "prefetch_block=yes";
  store(matmul(2048), "rows=1 vectors=1 row_block=4 column_block=8 unroll=2 " + other);
  CHECK_THAT(search::format_tiling(space, select(matmul(256)).tiling),
             mentions("unroll=2") && !mentions(other));
}

TEST_CASE_METHOD(Fixture,
                 "the fastest accuracy class that won its race is used, whatever its margin") {
  const graph::Subgraph subgraph =
      test::Conv{{2, 64, 28, 28}, {64, 64, 3, 3}, {1, 1}, {1, 1}}.subgraph(Opcode::Conv,
                                                                           test::planar);
  const compiler::KernelGenerator generator{subgraph, target};
  const search::Space& space = generator.space();
  const auto class_of = [&](const search::Tiling& one) {
    return name_of(generator.properties(one).accuracy);
  };
  const search::Tiling& direct = *std::ranges::find_if(
      space.starts, [&](const search::Tiling& one) { return class_of(one).empty(); });
  const auto fast = std::ranges::find_if(
      space.starts, [&](const search::Tiling& one) { return !class_of(one).empty(); });
  REQUIRE(fast != space.starts.end());
  bank::Bank bank{folder.path()};
  const auto race = [&](const search::Tiling& tiling, double our_us, double framework_us) {
    bank.store(bank::Verdict{.key = graph::make_key(subgraph, target.threads),
                             .accuracy_class = class_of(tiling),
                             .tiling = search::format_tiling(space, tiling),
                             .framework = kFramework,
                             .release = "2.13",
                             .framework_op = "aten::mm",
                             .framework_us = framework_us,
                             .our_us = our_us,
                             .calls = 1,
                             .op_calls = 1});
    return select_winner(bank::Snapshot{{.folder = folder.path()}}, subgraph, target).tiling;
  };
  for (const auto& [tiling, us] : {std::pair{direct, 8.0}, {*fast, 3.0}}) {
    bank.store(bank::Record{.key = graph::make_key(subgraph, target.threads),
                            .accuracy_class = class_of(tiling),
                            .tiling = search::format_tiling(space, tiling),
                            .tuned_us = us,
                            .default_us = 8,
                            .generator_version = compiler::kGeneratorVersion});
  }
  CHECK(race(direct, 8, 25) == direct);
  CHECK(race(*fast, 3, 6) == *fast);
  CHECK(race(*fast, 7, 6) == direct);
}

TEST_CASE_METHOD(Fixture, "a record of Strassen's algorithm is a miss, and so is its race") {
  const graph::Subgraph subgraph = matmul(256);
  const support::Key key = graph::make_key(subgraph, target.threads);
  const std::string tiling = "algorithm=strassen pack_a=whole pack_b=whole";
  bank::Bank bank{folder.path()};
  bank.store(bank::Record{.key = key,
                          .accuracy_class = "winograd",
                          .tiling = tiling,
                          .tuned_us = 0.001,
                          .generator_version = compiler::kGeneratorVersion});
  bank.store(bank::Verdict{.key = key,
                           .accuracy_class = "winograd",
                           .tiling = tiling,
                           .framework = kFramework,
                           .release = "2.13",
                           .framework_op = "aten::mm",
                           .framework_us = 9,
                           .our_us = 3,
                           .calls = 1,
                           .op_calls = 1});
  CHECK(select(subgraph).origin == TilingOrigin::Default);
  CHECK(select(matmul(128)).origin == TilingOrigin::Default);

  store(subgraph, "unroll=2");
  CHECK(select(subgraph).origin == TilingOrigin::Exact);
  CHECK_THAT(select_winner(bank::Snapshot{{.folder = folder.path()}}, subgraph, target).miss,
             mentions("not raced"));
}

TEST_CASE_METHOD(Fixture, "a record that no longer fits is a miss that says why") {
  SECTION("impossible knobs") {
    store(matmul(256), "rows=999");
    CHECK_THAT(select(matmul(256)).miss, mentions("rows=999"));
  }
  SECTION("another generator") {
    store(matmul(256), "unroll=2", compiler::kGeneratorVersion + 1);
    CHECK_THAT(select(matmul(256)).miss, mentions("generator version"));
  }
  CHECK(select(matmul(256)).origin == TilingOrigin::Default);
}

}  // namespace
}  // namespace aoe::plan
