// A kernel's arrays: their first contents, what is expected of them, and the check of a run.
//
// The tuner writes the contents to files once. So a worker that restarts after a crash need not
// compute them again, nor run the default tiling again.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tuner/user/kernel_host.h"

namespace aoe::tuner {

/// Writes the files that `KernelArrays` reads. Throws `std::invalid_argument`.
void write_kernel_arrays(const t1::ProblemFile& file, const std::filesystem::path& folder);

class KernelArrays {
 public:
  KernelArrays(const t1::Kernel& kernel, std::filesystem::path folder);

  /// For each argument. An array that the kernel writes is followed by bytes that it must not.
  [[nodiscard]] const std::vector<std::string>& contents() const { return contents_; }

  void fill_all(KernelHost& host) const;
  /// Refills the arrays that a run may write, as a check needs.
  void fill_outputs(KernelHost& host) const;
  /// Refills only those that a run changes and reads, so that every timed run does the same work.
  void fill_changed(KernelHost& host) const;
  /// Whether an array that no run should write has been written.
  [[nodiscard]] bool inputs_changed(KernelHost& host) const;

  /// Says what is wrong with a run's outputs, if anything. Where nothing is expected yet, they
  /// become what is expected.
  std::optional<std::string> check(KernelHost& host);

 private:
  const std::vector<t1::Argument>& arguments_;
  std::filesystem::path folder_;
  std::vector<std::string> contents_;
  std::vector<std::string> expected_;
  std::vector<bool> changes_;
};

}  // namespace aoe::tuner
