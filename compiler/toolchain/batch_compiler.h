// Builds the many, similar sources of a tuning run with less work than one compile each.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/toolchain/compiler.h"

namespace aoe::toolchain {

/// Starting gcc takes most of a small kernel's compile, and a large kernel has functions in common
/// with its neighbours in the search. So the functions of a batch that are new to this object go
/// into a few translation units, and each source's library is linked from those and earlier ones.
///
/// The functions' code is what a compile of the source alone gives. That does not hold for clang,
/// which optimises across them, so it gets each source alone, as does any compiler but gcc.
class BatchCompiler {
 public:
  /// Objects and libraries go into `folder`.
  BatchCompiler(const Compiler& compiler, std::filesystem::path folder)
      : compiler_(&compiler), folder_(std::move(folder)) {}

  /// Like `Compiler::build`. If a unit does not compile, its sources are compiled alone, so that a
  /// failure affects only the source that is at fault.
  [[nodiscard]] std::vector<Build> build(std::span<const std::string> sources,
                                         const support::Deadline& deadline = {});

 private:
  void build_together(std::span<const std::string> sources, std::span<const std::size_t> chosen,
                      std::vector<Build>& builds, const support::Deadline& deadline);

  const Compiler* compiler_;
  std::filesystem::path folder_;
  std::map<std::string, std::filesystem::path> objects_;  ///< The one that defines each symbol.
  std::size_t sources_seen_ = 0;
  int useless_batches_ = 0;  ///< In a row: their sources could be built alone, but not together.
};

}  // namespace aoe::toolchain
