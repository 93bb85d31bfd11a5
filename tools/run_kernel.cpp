// Runs a CPU kernel once in a child process, so that an illegal instruction ends only that process:
//
//   run-kernel LIBRARY BUFFER...
//
// Each buffer is a file, which is rewritten with what the kernel left in it.
#include <fmt/format.h>
#include <sys/prctl.h>

#include <exception>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/kernel.h"
#include "support/read_file.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // A crash is an answer here, and should leave no core file.
  ::prctl(PR_SET_DUMPABLE, 0);
  try {
    if (argc < 3) throw std::invalid_argument("usage: run-kernel LIBRARY BUFFER...");
    const std::vector<std::string> files(argv + 2, argv + argc);
    std::vector<std::string> buffers(files.size());
    std::vector<void*> addresses;
    for (std::size_t i = 0; i < files.size(); ++i) {
      buffers[i] = aoe::support::read_file(files[i]);
      addresses.push_back(buffers[i].data());
    }
    aoe::runtime::Kernel(argv[1]).run(addresses.data(), nullptr, {aoe::runtime::Pool::Tbb, 1});
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (!(std::ofstream(files[i], std::ios::binary) << buffers[i] << std::flush))
        throw std::runtime_error(fmt::format("cannot write {}; is its disk full?", files[i]));
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
