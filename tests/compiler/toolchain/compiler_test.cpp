#include "compiler/toolchain/compiler.h"

#include <fmt/format.h>

#include <fstream>

#include "compiler/toolchain/kernel_cache.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::toolchain {
namespace {

namespace fs = std::filesystem;

/// A kernel that is identified by its header's `local_bytes`.
std::string source(int mark) {
  return fmt::format("const long aoe_kernel[6] = {{1, 0, 0, {}}}; void aoe_run(void) {{}}", mark);
}

struct Setup {
  Setup() { environment.cache_home = folder.path(); }

  [[nodiscard]] Compiler compiler(const std::string& name = "") const {
    support::Environment chosen = environment;
    if (!name.empty()) chosen.compiler = name;
    return {chosen, isa};
  }
  [[nodiscard]] std::string script(const std::string& body) const {
    const fs::path path = folder.path() / "odd cc";
    std::ofstream(path) << "#!/bin/sh\n" << body << '\n';
    fs::permissions(path, fs::perms::owner_all);
    return path.string();
  }
  [[nodiscard]] std::vector<fs::path> entries() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path() / "aoe")) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  TempFolder folder;
  support::Environment environment = support::read_environment();
  target::Isa isa = target::host_chip().isa();
};

runtime::Kernel load(const KernelCache& cache, const std::string& text, const Compiler& with) {
  return cache.load_all({&text, 1}, with).front().kernel.value();
}

TEST_CASE_METHOD(Setup, "a source that does not compile does not affect the others") {
  const std::vector<std::string> sources{source(1), "#error on purpose", source(3)};
  const std::vector<Build> builds = compiler().build(sources, folder.path());
  CHECK(runtime::Kernel(builds[0].library).header().local_bytes == 1);
  CHECK_THAT(builds[1].error, mentions("on purpose"));
  CHECK_FALSE(builds[1].cancelled);
  CHECK(runtime::Kernel(builds[2].library).header().local_bytes == 3);
}

TEST_CASE_METHOD(Setup, "the compiler adds no libc call, and an explicit one is an error") {
  CHECK_NOTHROW(compile_kernel(R"(const long aoe_kernel[6] = {1};
    void aoe_run(float* restrict a, float* restrict b, float* restrict c, long n) {
      for (long i = 0; i < n; ++i) a[i] = 0;
      for (long i = 0; i < n; ++i) b[i] = c[i];
    })"));
  CHECK_THROWS_WITH(compile_kernel("int puts(const char*); void aoe_run(void) { puts(0); }"),
                    mentions("puts"));
}

TEST_CASE_METHOD(Setup, "a compiler that does not work is one clear error") {
  CHECK_THROWS_WITH(compiler("no-such-cc").check(),
                    mentions("CC=no-such-cc") && mentions("not found"));
  CHECK_THROWS_WITH(compiler("false").check(), mentions("status 1"));
  CHECK_THROWS_WITH(compiler("true").check(), mentions("neither gcc nor clang"));
  const std::string no_linker =
      script(R"([ "$1" = -dM ] && exec cc "$@"; echo no linker >&2; exit 1)");
  CHECK_THROWS_AS(compiler(no_linker).build(std::vector{source(1)}, folder.path()),
                  std::invalid_argument);
}

TEST_CASE_METHOD(Setup, "CC may carry arguments") {
  CHECK(compiler("env " + environment.compiler).identity() == compiler().identity());
}

TEST_CASE_METHOD(Setup, "a hanging compiler is cancelled at the deadline") {
  const Compiler hanging = compiler(script(R"([ "$1" = -dM ] && exec cc "$@"; sleep 600)"));
  (void)hanging.identity();
  const std::vector sources(5, source(1));
  for (const Build& build :
       hanging.build(sources, folder.path(), support::Deadline{}.within(0.05))) {
    CHECK(build.cancelled);
  }
}

TEST_CASE_METHOD(Setup, "a warm cache needs no compiler") {
  const KernelCache cache(environment, isa);
  const auto first = cache.load_all(std::vector{source(1), source(2), source(1)}, compiler());
  CHECK(first[2].compiled);
  CHECK(entries().size() == 2);
  CHECK(load(cache, source(2), compiler("no-such-cc")).header().local_bytes == 2);
  CHECK_THROWS_AS(load(cache, source(3), compiler("no-such-cc")), std::invalid_argument);
}

TEST_CASE_METHOD(Setup, "a damaged entry is compiled again") {
  const KernelCache cache(environment, isa);
  (void)load(cache, source(1), compiler());
  const fs::path entry = entries().at(0);
  for (const std::uintmax_t size : {fs::file_size(entry) / 2, std::uintmax_t{0}}) {
    fs::resize_file(entry, size);
    CHECK_FALSE(cache.fetch(source(1)).ok());
    CHECK(load(cache, source(1), compiler()).header().local_bytes == 1);
    CHECK(cache.fetch(source(1)).ok());
  }
}

TEST_CASE_METHOD(Setup, "kernels load even if the cache cannot be written") {
  std::ofstream(folder.path() / "aoe") << "a file in the way";
  CHECK(load(KernelCache(environment, isa), source(4), compiler()).header().local_bytes == 4);
}

TEST_CASE_METHOD(Setup, "the cache stays within its size limit") {
  const fs::path library = compiler().build(std::vector{source(1)}, folder.path()).at(0).library;
  const auto entry_bytes = static_cast<std::int64_t>(fs::file_size(library)) + 32;
  const KernelCache cache(environment, isa, 300 * entry_bytes);
  for (int i = 0; i < 600; ++i) REQUIRE_FALSE(cache.publish(source(i), library));
  CHECK(entries().size() <= 300);
  CHECK(cache.fetch(source(599)).ok());
}

}  // namespace
}  // namespace aoe::toolchain
