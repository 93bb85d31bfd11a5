#include "runtime/device/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/device/drivers.h"
#include "runtime/device/launch.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/user_kernel.h"

namespace aoe::runtime {
namespace {

/// The largest number that the log has just before `unit`.
std::int64_t max_number_before(std::string_view log, std::string_view unit) {
  std::int64_t most = 0;
  for (std::size_t end = log.find(unit, 1); end != std::string_view::npos;
       end = log.find(unit, end + 1)) {
    std::int64_t value = 0;
    std::from_chars(&log[log.find_last_not_of("0123456789", end - 1) + 1], &log[end], value);
    most = std::max(most, value);
  }
  return most;
}

CompiledCuda run_nvrtc(const std::string& code, int compute_capability,
                       std::vector<std::string> options, const std::vector<std::string>& names,
                       std::string& log) {
  const Nvrtc& compiler = nvrtc_for(compute_capability);
  void* program = nullptr;
  compiler.check(
      compiler.nvrtcCreateProgram(&program, code.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner{&program, compiler.nvrtcDestroyProgram};
  for (const std::string& name : names) {
    compiler.check(compiler.nvrtcAddNameExpression(program, name.c_str()));
  }
  const auto is_architecture = [](const std::string& option) {
    return option.starts_with("-arch") || option.starts_with("--gpu-architecture");
  };
  if (std::ranges::none_of(options, is_architecture)) {
    options.push_back(fmt::format("-arch=sm_{}", compute_capability));
  }
  // From 12.9 on, NVRTC's own cache starts the driver in every compile.
  if (compiler.version() >= std::pair{12, 9}) options.emplace_back("--no-cache");
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  const int status =
      compiler.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  log = compiler.fetch(program, compiler.nvrtcGetProgramLogSize, compiler.nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (status != 0) throw std::runtime_error("NVRTC failed to compile a kernel: " + log);
  CompiledCuda compiled{
      compiler.fetch(program, compiler.nvrtcGetCUBINSize, compiler.nvrtcGetCUBIN)};
  for (const std::string& name : names) {
    const char* mangled = nullptr;
    compiler.check(compiler.nvrtcGetLoweredName(program, name.c_str(), &mangled));
    compiled.mangled[name] = mangled;
  }
  return compiled;
}

}  // namespace

CompiledImage compile_image(std::string_view source) {
  const Image read = read_image(source);
  const std::string code{read.code};
  if (read.launch.api == target::GpuApi::OpenCl) return {launch_text(read.launch) + code};

  std::string log;
  const CompiledCuda compiled =
      run_nvrtc(code, read.launch.compute_capability, {"-w", "--ptxas-options=-v"}, {}, log);
  return {launch_text(read.launch) + compiled.cubin, max_number_before(log, " registers"),
          max_number_before(log, " bytes stack frame")};
}

CompiledCuda compile_cuda(const std::string& source, int compute_capability,
                          std::vector<std::string> options, const std::vector<std::string>& names) {
  std::string log;
  return run_nvrtc(source, compute_capability, std::move(options), names, log);
}

std::string image_compiler(target::GpuApi api, int compute_capability) {
  if (api == target::GpuApi::OpenCl) return "opencl";
  const auto [major, minor] = nvrtc_for(compute_capability).version();
  return fmt::format("nvrtc {}.{}", major, minor);
}

std::string image_kind(target::GpuApi api) {
  return api == target::GpuApi::OpenCl ? "opencl" : fmt::format("cuda {}", cuda_driver_release());
}

}  // namespace aoe::runtime
