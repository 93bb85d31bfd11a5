// Compiles a device's kernel in a child process, so that a crash or hang loses only that kernel:
//
//   compile-image GPU|OpenCL DEVICE CAPABILITY                   prints the compiler's name
//   compile-image GPU|OpenCL DEVICE CAPABILITY -o IMAGE SOURCE   compiles
#include <fmt/format.h>

#include <exception>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/device/compile.h"
#include "runtime/device/device_kernel.h"
#include "support/read_file.h"

namespace {

using aoe::target::GpuApi;

void compile(GpuApi api, int device, const std::string& image, const std::string& source) {
  const aoe::runtime::CompiledImage compiled =
      aoe::runtime::compile_image(aoe::support::read_file(source));
  if (api == GpuApi::OpenCl) {
    // An OpenCL driver compiles as it loads, and most drivers keep the result for the next process.
    const aoe::runtime::DeviceKernel loaded(aoe::runtime::open_device(api, device), compiled.image);
  } else {
    fmt::print(stderr, "{} registers, {} bytes spilled\n", compiled.registers,
               compiled.spilled_bytes);
  }
  if (!(std::ofstream(image, std::ios::binary) << compiled.image << std::flush)) {
    throw std::runtime_error(fmt::format("cannot write {}; is its disk full?", image));
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const auto api = words.empty() ? std::nullopt : aoe::target::api_named(words[0]);
    if (!api || (words.size() != 3 && words.size() != 6)) {
      throw std::invalid_argument(
          "usage: compile-image GPU|OpenCL DEVICE CAPABILITY [-o IMAGE SOURCE]");
    }
    if (words.size() == 3) {
      fmt::print("{}\n", aoe::runtime::image_compiler(*api, std::stoi(words[2])));
    } else {
      compile(*api, std::stoi(words[1]), words[4], words[5]);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    fmt::print(stderr, "{}", error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}", error.what());
    return 1;
  }
}
