#include "compiler/toolchain/compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <future>
#include <iterator>
#include <map>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "compiler/toolchain/process.h"
#include "compiler/toolchain/scratch_folder.h"
#include "runtime/device/launch.h"
#include "support/installation.h"
#include "target/cores.h"

namespace aoe::toolchain {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr double kCompileLimitS = 60;

Words split_words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Words flags_for(target::Isa isa, bool gcc) {
  // `-z defs` turns a call into libc, which a kernel must not need, into an error.
  std::string flags =
      "-shared -fPIC -nostdlib -pipe -ffp-contract=fast -fno-math-errno -ffreestanding "
      "-fno-strict-aliasing -fno-stack-protector -fno-asynchronous-unwind-tables -Wl,-z,defs";
  // The generators unroll and step pointers themselves, so most of gcc's passes would only double
  // the compile time. gcc fuses multiply-adds only with -fexpensive-optimizations, and by default
  // it avoids fusing those that accumulate. Coalescing variables early makes it shuffle and spill
  // the sums of an unrolled tile.
  flags += gcc ? " -O1 -fexpensive-optimizations --param=avoid-fma-max-bits=0 -fno-ivopts"
                 " -fno-tree-pta -fno-tree-dse -fno-dse -fno-tree-dominator-opts -fno-tree-reassoc"
                 " -fno-tree-sink -fno-thread-jumps -fno-tree-sra -fno-tree-bit-ccp"
                 " -fno-ipa-pure-const -fno-tree-loop-ivcanon -fno-tree-coalesce-vars"
                 " -falign-loops=32"
               : " -O2";
  if (isa != target::Isa::Neon) {
    flags += " -mavx2 -mfma";
    if (gcc) flags += " -mno-avx256-split-unaligned-load -mno-avx256-split-unaligned-store";
  }
  if (isa == target::Isa::Avx512) {
    flags += " -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512";
  }
  return split_words(flags);
}

/// "gcc 12.2.0" from the lines of `cc -dM -E`, or "".
std::string identify(const std::vector<std::string>& definitions) {
  std::map<std::string, std::string> macros;
  for (const std::string& line : definitions) {
    if (const Words words = split_words(line); words.size() == 3) macros[words[1]] = words[2];
  }
  if (macros.contains("__clang__")) {
    return fmt::format("clang {}.{}.{}", macros["__clang_major__"], macros["__clang_minor__"],
                       macros["__clang_patchlevel__"]);
  }
  if (!macros.contains("__GNUC__")) return "";
  return fmt::format("gcc {}.{}.{}", macros["__GNUC__"], macros["__GNUC_MINOR__"],
                     macros["__GNUC_PATCHLEVEL__"]);
}

/// The first with `__builtin_convertvector`.
constexpr int kOldestGcc = 9;

bool is_old_gcc(const std::string& identity) {
  std::string name;
  int major = 0;
  std::istringstream(identity) >> name >> major;
  return name == "gcc" && major < kOldestGcc;
}

std::string empty_kernel(const std::optional<target::Gpu>& gpu) {
  if (!gpu) return "void aoe_run(void) {}\n";
  return fmt::format("{}{} void empty(void) {{}}\n",
                     runtime::launch_text({gpu->api, gpu->compute_capability}),
                     gpu->api == target::GpuApi::Cuda ? "__global__" : "__kernel");
}

/// Throws if the errors show that TMPDIR is full, so that neither compiler nor source is blamed.
void refuse_if_out_of_space(const std::string& errors) {
  for (const auto& [cause, words] : {std::pair{ENOSPC, "No space left on device"},
                                     {EDQUOT, "Disk quota exceeded"},
                                     {EFBIG, "File too large"},
                                     {EFBIG, "File size limit exceeded"}}) {
    if (errors.find(words) != std::string::npos) refuse_scratch(cause);
  }
}

/// A compiler that is killed leaves its temporary files, and Zig's caches every object, so both go
/// into our scratch folder. The messages are read here, so they must be in English.
std::map<std::string, std::string> compiler_variables(const fs::path& scratch) {
  return {{"TMPDIR", scratch},
          {"ZIG_GLOBAL_CACHE_DIR", scratch},
          {"ZIG_LOCAL_CACHE_DIR", scratch},
          {"LC_ALL", "C"}};
}

/// The package's `compiler` extra.
std::optional<fs::path> find_zig() {
  for (const fs::path& packages : support::python_package_folders()) {
    if (auto program = find_program(packages / "ziglang/zig", "")) return program;
  }
  return std::nullopt;
}

/// Runs a short command, and returns its output lines and how it ended.
std::pair<Words, ProcessResult> query_compiler(const Command& command) {
  Process process(command);
  const support::Deadline deadline = support::Deadline{}.within(kCompileLimitS / 4);
  Words lines;
  while (auto line = process.read_line(deadline)) lines.push_back(*line);
  return {lines, process.finish(deadline)};
}

}  // namespace

Compiler::Compiler(const support::Environment& environment, target::Isa isa)
    : Compiler(environment, target::generic_chip(isa)) {}

Compiler::Compiler(const support::Environment& environment, const target::Chip& chip)
    : name_(environment.compiler),
      search_path_(environment.search_path),
      isa_(chip.isa()),
      gpu_(chip.gpu),
      jobs_(support::compile_jobs(environment, target::usable_cores(), gpu_ ? gpu_->devices : 1)) {}

void Compiler::reject(const std::string& reason) const {
  if (gpu_) {
    throw std::invalid_argument(fmt::format(
        "the compiler for {} {}. Check that the device's driver and toolkit go together.",
        gpu_->name, reason));
  }
  throw std::invalid_argument(
      fmt::format("the kernel compiler (CC={}) {}. Install gcc or clang, or set CC to one. Without "
                  "root: pip install 'aoe-tuner[compiler]'",
                  name_, reason));
}

void Compiler::probe_image_compiler(const target::Gpu& gpu) const {
  constexpr const char* kProgram = "libexec/aoe/compile-image";
  const fs::path program = support::find_shipped(kProgram);
  if (program.empty()) {
    throw std::invalid_argument(fmt::format(
        "{}, which builds kernels for devices, is missing. Install AOE again.", kProgram));
  }
  command_ = {program.string(), target::target_name(gpu.api), std::to_string(gpu.index),
              std::to_string(gpu.compute_capability)};
  const auto [lines, ending] = query_compiler({command_});
  if (ending.cause == ProcessResult::Cause::Exit && ending.code == 2) {
    throw std::invalid_argument(ending.errors);
  }
  if (!ending.succeeded() || lines.empty()) reject("does not work: it " + ending.describe());
  identity_ = lines.back();
}

void Compiler::probe_cc() const {
  // A path with a space in it is one word; "ccache gcc" is two.
  Words command = find_program(name_, search_path_) ? Words{name_} : split_words(name_);
  auto program = command.empty() ? std::nullopt : find_program(command[0], search_path_);
  if (!program && name_ == "cc") {
    program = find_zig();
    // By default it compiles for this CPU, and links a library.
    command = {"zig", "cc", "-mcpu=baseline", "-rtlib=none", "-g0"};
  }
  if (!program) reject("was not found");
  command[0] = program->string();

  std::string identity;
  const ScratchFolder scratch;  // Zig needs a writable cache even to preprocess.
  Command ask{command, compiler_variables(scratch.path())};
  ask.arguments.insert(ask.arguments.end(), {"-dM", "-E", "-x", "c", "/dev/null"});
  try {
    const auto [definitions, ending] = query_compiler(ask);
    if (!ending.succeeded()) reject("does not work: it " + ending.describe());
    identity = identify(definitions);
  } catch (const std::system_error& error) {
    reject("cannot be started: " + error.code().message());
  }
  if (identity.empty()) reject("is neither gcc nor clang");
  if (is_old_gcc(identity)) {
    throw std::invalid_argument(fmt::format(
        "the kernel compiler (CC={}) is {}, and kernels need gcc {} or later. Set CC to "
        "a newer gcc, or to clang.",
        name_, identity, kOldestGcc));
  }
  identity_ = identity;
  std::ranges::copy(flags_for(isa_, identity_.starts_with("gcc")), std::back_inserter(command));
  command_ = command;
}

const std::string& Compiler::identity() const {
  const std::scoped_lock lock(mutex_);
  if (!identity_.empty()) return identity_;
  if (gpu_) {
    probe_image_compiler(*gpu_);
  } else {
    probe_cc();
  }
  return identity_;
}

std::string Compiler::command_line() const {
  (void)identity();
  return fmt::format("{}", fmt::join(command_, " "));
}

bool Compiler::is_plain_gcc() const {
  return identity().starts_with("gcc") && std::ifstream(command_.front()).get() != '#';
}

void Compiler::check() const {
  const std::scoped_lock lock(mutex_);
  if (checked_) return;
  (void)identity();
  const ScratchFolder folder;
  const Build empty = build_one(empty_kernel(gpu_), folder.path(), {});
  if (empty.library.empty()) reject("cannot build an empty kernel: " + empty.error);
  checked_ = true;
}

Build Compiler::build_one(const std::string& source, const fs::path& folder,
                          const support::Deadline& deadline) const {
  // A library contains its source file's name. With one name, equal sources give equal bytes.
  return run({}, source, "kernel.c", gpu_ ? ".image" : ".so", folder, deadline);
}

Build Compiler::compile_object(const std::string& source, const fs::path& folder,
                               const support::Deadline& deadline) const {
  return run({"-c", "-ffunction-sections", "-fdata-sections"}, source, "kernel.c", ".o", folder,
             deadline);
}

Build Compiler::link(const Words& objects, const std::string& script, const fs::path& folder,
                     const support::Deadline& deadline) const {
  Words arguments{"-Wl,--gc-sections", "-fno-use-linker-plugin"};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  return run(arguments, script, "exports.ld", ".so", folder, deadline);
}

Build Compiler::run(const Words& arguments, const std::string& text, const char* input_name,
                    const char* extension, const fs::path& folder,
                    const support::Deadline& deadline) const {
  if (deadline.passed()) return {.cancelled = true};
  // dlopen identifies a library by its path, so a path is never reused.
  static std::atomic<std::int64_t> serial{0};
  const fs::path work = folder / fmt::format("kernel{}", serial++);
  const fs::path library = fs::path(work).replace_extension(extension);
  const fs::path input = work / input_name;
  std::error_code ignored;
  fs::create_directory(work, ignored);
  if (!(std::ofstream(input) << text << std::flush)) refuse_scratch(errno);
  Command command{command_, compiler_variables(work)};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  command.arguments.insert(command.arguments.end(), {"-o", library.string(), input.string()});
  Build result;
  try {
    const ProcessResult ending = Process(command).finish(deadline.within(kCompileLimitS));
    result.output = ending.errors;
    if (ending.succeeded() && fs::exists(library)) {
      result.library = library;
    } else {
      refuse_if_out_of_space(ending.errors);
      result.error = "the compiler " + ending.describe();
      result.cancelled = deadline.passed();
    }
  } catch (const std::system_error& error) {
    result.error = error.what();
  }
  fs::remove_all(work, ignored);
  return result;
}

void Compiler::in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) const {
  std::atomic<std::size_t> next{0};
  const auto take_turns = [&] {
    for (std::size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min(count, static_cast<std::size_t>(jobs_))) {
    others.push_back(std::async(std::launch::async, take_turns));
  }
  take_turns();
  for (auto& other : others) other.get();
}

std::vector<Build> Compiler::build(std::span<const std::string> sources, const fs::path& folder,
                                   const support::Deadline& deadline) const {
  if (sources.empty()) return {};
  (void)identity();
  // Longest first, so that the compilers finish together.
  std::vector<std::size_t> order(sources.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return sources[i].size(); });

  std::vector<Build> builds(sources.size());
  in_parallel(order.size(), [&](std::size_t i) {
    builds[order[i]] = build_one(sources[order[i]], folder, deadline);
  });

  const auto failed = [](const Build& one) { return one.library.empty() && !one.cancelled; };
  if (std::ranges::any_of(builds, failed)) check();
  return builds;
}

runtime::Kernel compile_kernel(const std::string& source, target::Isa isa) {
  if (!target::host_runs(isa)) {
    throw std::invalid_argument("this CPU cannot run a kernel built for that instruction set.");
  }
  const ScratchFolder folder;
  const Build build =
      Compiler(support::read_environment(), isa).build({&source, 1}, folder.path()).front();
  if (build.library.empty()) throw std::runtime_error(build.error);
  return runtime::Kernel(build.library);
}

}  // namespace aoe::toolchain
