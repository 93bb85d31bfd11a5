#include "compiler/toolchain/batch_compiler.h"

#include <fmt/format.h>

#include <random>

#include "compiler/toolchain/source_items.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::toolchain {
namespace {

/// A kernel in the generators' form. It stores `a * task + b`, and has `mark` bytes of scratch.
std::string affine_kernel(int a, int b, int mark, const std::string& variable = "x") {
  return fmt::format(R"(#define LANES 8
struct call {{ long* const* buffers; }};

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define NOINLINE static __attribute__((noinline))
#else
#define NOINLINE static __attribute__((noipa))
#endif
INLINE long times(long a, long b) {{ return a * b; }}

NOINLINE long scale(long {3}) {{
  return times({3}, {0});
}}

NOINLINE void stage(const struct call* call, long task) {{
  call->buffers[0][0] = scale(task) + {1};
}}

const long aoe_kernel[] = {{1, 0, 0, {2}, 0, 1, 1}};

void aoe_run(const struct call* call, long number, long task, char* local) {{
  if (number == 0) stage(call, task);
}}
)",
                     a, b, mark, variable);
}

std::vector<std::string> function_symbols(const std::string& source) {
  std::vector<std::string> symbols;
  for (const SourceItem& item : split_source(source, "0")) {
    if (item.kind == SourceItem::Kind::Function) symbols.push_back(item.symbol);
  }
  return symbols;
}

TEST_CASE("a function's symbol depends on its code and its callees', and not on its variables") {
  const std::vector<std::string> usual = function_symbols(affine_kernel(2, 3, 0));
  REQUIRE(usual.size() == 2);
  CHECK(function_symbols(affine_kernel(2, 3, 9, "x_7")) == usual);
  CHECK(function_symbols(affine_kernel(2, 4, 0))[0] == usual[0]);
  CHECK(function_symbols(affine_kernel(2, 4, 0))[1] != usual[1]);
  CHECK(function_symbols(affine_kernel(5, 3, 0))[1] != usual[1]);
}

TEST_CASE("sources that share functions each get their own kernel, and a bad one fails alone") {
  const TempFolder folder;
  const Compiler compiler(support::read_environment(), target::host_chip().isa());
  BatchCompiler batches(compiler, folder.path());
  std::minstd_rand random(1);
  for (int batch = 0; batch < 3; ++batch) {
    std::vector<std::pair<int, int>> terms;
    std::vector<std::string> sources;
    for (int mark = 0; mark < 4; ++mark) {
      const auto [a, b] = terms.emplace_back(random() % 3, random() % 3);
      sources.push_back(affine_kernel(a, b, mark));
    }
    if (batch == 1) sources.push_back(affine_kernel(1, 1, 0, "not C"));
    const std::vector<Build> builds = batches.build(sources);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const runtime::Kernel kernel(builds[i].library);
      std::int64_t result = -1;
      void* const buffer = &result;
      const runtime::KernelCall call{&buffer};
      kernel.entry()(&call, 0, 10, nullptr);
      CHECK(result == 10 * terms[i].first + terms[i].second);
      CHECK(kernel.header().local_bytes == static_cast<std::int64_t>(i));
      // A library that was built alone keeps its functions' names.
      const bool shared = kernel.image().find("function_") != std::string_view::npos;
      if (batch != 1) CHECK(shared == compiler.is_plain_gcc());
    }
    if (batch == 1) CHECK_THAT(builds.back().error, mentions("error"));
  }
}

}  // namespace
}  // namespace aoe::toolchain
