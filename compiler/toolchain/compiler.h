// The compiler that builds kernels, for a CPU or a device, and the pool that runs several at once.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/kernel.h"
#include "support/deadline.h"
#include "support/environment.h"
#include "target/chip.h"

namespace aoe::toolchain {

/// The result of compiling one source.
struct Build {
  std::filesystem::path library;  ///< A shared library, or a device's image. Empty on failure.
  std::string error;
  bool cancelled = false;  ///< The caller's deadline passed, so the source is not at fault.
  std::string output;      ///< The compiler's warnings and errors.
};

/// Starts no process until one is needed. Thread-safe.
class Compiler {
 public:
  /// `environment.compiler` is a program, or a program and its first arguments.
  Compiler(const support::Environment& environment, target::Isa isa);
  /// For a device, the compiler is NVRTC or the OpenCL driver, inside the program `compile-image`.
  Compiler(const support::Environment& environment, const target::Chip& chip);

  /// "gcc 12.2.0", "nvrtc 13.0" or "opencl". The first call costs one child process.
  /// Throws `std::invalid_argument` if the compiler is missing, or CC is neither gcc nor clang.
  [[nodiscard]] const std::string& identity() const;
  /// The program and its flags, for people to read. Throws like `identity`.
  [[nodiscard]] std::string command_line() const;
  /// Builds an empty kernel, once. Throws `std::invalid_argument` if even that fails.
  void check() const;

  /// Compiles the sources into `folder`, several at a time, each under a time limit. A failure
  /// affects only that source. This throws only if `check` fails too or `folder` is full.
  [[nodiscard]] std::vector<Build> build(std::span<const std::string> sources,
                                         const std::filesystem::path& folder,
                                         const support::Deadline& deadline = {}) const;

  /// Whether CC is gcc itself. A script may expect every call to build a library from one source.
  [[nodiscard]] bool is_plain_gcc() const;

  // These three are the steps of `BatchCompiler`. The first two need `is_plain_gcc`.

  /// Compiles C to an object file that has a section for each function and constant.
  [[nodiscard]] Build compile_object(const std::string& source, const std::filesystem::path& folder,
                                     const support::Deadline& deadline) const;
  /// Links a library from the sections that the linker script's exports need.
  [[nodiscard]] Build link(const std::vector<std::string>& objects, const std::string& script,
                           const std::filesystem::path& folder,
                           const support::Deadline& deadline) const;
  /// Calls `work` with each index below `count`, in order, and at most `jobs` at a time.
  void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) const;

  [[nodiscard]] target::Isa isa() const { return isa_; }
  [[nodiscard]] int jobs() const { return jobs_; }

 private:
  [[nodiscard]] Build build_one(const std::string& source, const std::filesystem::path& folder,
                                const support::Deadline& deadline) const;
  /// Writes `text` to a file called `input_name`, and runs the compiler on `arguments` and that.
  [[nodiscard]] Build run(const std::vector<std::string>& arguments, const std::string& text,
                          const char* input_name, const char* extension,
                          const std::filesystem::path& folder,
                          const support::Deadline& deadline) const;
  void probe_cc() const;
  void probe_image_compiler(const target::Gpu& gpu) const;
  [[noreturn]] void reject(const std::string& reason) const;

  std::string name_;
  std::string search_path_;
  target::Isa isa_;
  std::optional<target::Gpu> gpu_;
  int jobs_;
  mutable std::recursive_mutex mutex_;
  mutable std::vector<std::string> command_;
  mutable std::string identity_;
  mutable bool checked_ = false;
};

/// Compiles one source with CC and loads it, leaving no file behind and bypassing the cache. Throws
/// `std::runtime_error` with the compiler's message if it does not compile.
runtime::Kernel compile_kernel(const std::string& source,
                               target::Isa isa = target::host_chip().isa());

}  // namespace aoe::toolchain
