#include "tests/mock_cuda/compile.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <regex>
#include <stdexcept>
#include <utility>

#include "compiler/toolchain/process.h"
#include "compiler/toolchain/scratch_folder.h"
#include "support/environment.h"
#include "support/read_file.h"

namespace aoe::mock {

std::string compile_for_host(const std::string& code) {
  // A function's own shared array becomes static, as blocks run one at a time.
  // asm("text" : "=r"(a) : "r"(b) : "memory") becomes ptx("text", (a), (b)).
  static const std::array<std::pair<std::regex, const char*>, 4> rewrites{
      {{std::regex{R"((\n\s+)__shared__ )"}, "$1static "},
       {std::regex{R"(asm( volatile)?\()"}, "ptx("},
       {std::regex{R"(([:,]\s*)+"[=+]?\w"\()"}, ", ("},
       {std::regex{R"((:\s*)+"memory")"}, ""}}};
  const std::size_t stages = std::min(code.find("extern \"C\""), code.size());
  std::string text = code.substr(0, stages);
  for (const auto& [pattern, with] : rewrites) text = std::regex_replace(text, pattern, with);
  text += code.substr(stages);
  for (std::size_t at = stages;
       (at = code.find("void __launch_bounds__(", at)) != std::string::npos;) {
    at = code.find(") ", at) + 2;
    const std::string name = code.substr(at, code.find('(', at) - at);
    text += "extern \"C\" void " + name + "_packed(void** a) { call_stage(" + name + ", a); }\n";
  }

  const auto compiler = toolchain::find_program("clang++", support::read_environment().search_path);
  if (!compiler) throw std::runtime_error("clang++ is not installed; tools/test installs it");
  const toolchain::ScratchFolder folder;
  const std::string path = folder.path() / "kernel";
  std::ofstream{path + ".cpp"} << text;
  // A misaligned vector, which a GPU refuses, and an index past an array of registers both trap.
  const toolchain::Command command{{compiler->string(), "-std=c++20", "-w", "-shared", "-fPIC",
                                    "-nostdlib", "-fsanitize=alignment,array-bounds",
                                    "-fsanitize-trap=all", "-include",
                                    std::string{AOE_SOURCE_DIR} + "/tests/mock_cuda/shim.h",
                                    AOE_MOCK_CUDA, "-o", path + ".so", path + ".cpp"}};
  const toolchain::ProcessResult ending = toolchain::Process{command}.finish({});
  if (!ending.succeeded()) throw std::runtime_error("clang++ " + ending.describe());
  return support::read_file(path + ".so");
}

}  // namespace aoe::mock
