// Builds and launches a user's OpenCL or CUDA kernel.
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/device/user_kernel.h"
#include "support/output_file.h"
#include "support/read_file.h"
#include "tuner/user/kernel_host.h"

namespace aoe::tuner {
namespace {

constexpr const char* kCubinName = "kernel.cubin";
constexpr const char* kMangledNames = "names.json";

/// The worker runs in the problem's folder. The path is relative to that, because an OpenCL driver
/// splits its options at spaces, which an absolute path is more likely to have.
std::vector<std::string> device_options(const t1::ProblemFile& file, const t1::Instance& instance) {
  std::vector<std::string> options = instance.options;
  const std::filesystem::path folder = file.kernel.value().file.parent_path();
  if (instance.source.find("include") != std::string::npos) {
    options.push_back("-I" + folder.lexically_proximate(file.path.parent_path()).string());
  }
  return options;
}

class LoadedLaunch final : public KernelHost::Loaded {
 public:
  LoadedLaunch(std::unique_ptr<runtime::UserKernel> kernel, runtime::Grid grid,
               std::vector<runtime::KernelArgument> arguments)
      : kernel_(std::move(kernel)), grid_(grid), arguments_(std::move(arguments)) {}

  double run_s() override { return 1e-6 * kernel_->run_us(grid_, arguments_); }
  void run_one_block() override { kernel_->run_us({.threads = grid_.threads}, arguments_); }

 private:
  std::unique_ptr<runtime::UserKernel> kernel_;
  runtime::Grid grid_;
  std::vector<runtime::KernelArgument> arguments_;
};

class DeviceHost final : public KernelHost {
 public:
  DeviceHost(const t1::ProblemFile& file, int device, const std::vector<std::string>& contents)
      : file_(file),
        is_cuda_(file.kernel.value().language == t1::Language::Cuda),
        device_(
            runtime::open_device(is_cuda_ ? target::GpuApi::Cuda : target::GpuApi::OpenCl, device)),
        contents_(contents) {
    for (const std::string& bytes : contents) {
      arrays_.push_back(bytes.empty() ? runtime::DeviceMemory{}
                                      : device_->allocate(std::ssize(bytes)));
    }
  }

  void write(std::size_t array, std::string_view bytes) override {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
    device_->upload(arrays_[array].pointer(), bytes.data(), std::ssize(bytes), {});
  }

  std::string_view read(std::size_t array) override {
    const std::size_t bytes = contents_[array].size();
    if (downloaded_.size() < bytes) downloaded_.resize(bytes);
    device_->download(downloaded_.data(), arrays_[array].pointer(), arrays_[array].bytes, {});
    return {downloaded_.data(), bytes};
  }

  std::unique_ptr<Loaded> load(const t1::Instance& instance,
                               const std::filesystem::path& folder) override {
    runtime::UserCode code{instance.source, instance.name, device_options(file_, instance)};
    nlohmann::json mangled;
    if (is_cuda_) {
      mangled = nlohmann::json::parse(support::read_file(folder / kMangledNames));
      code = {support::read_file(folder / kCubinName),
              mangled.at(instance.name).get<std::string>()};
    }
    std::unique_ptr<runtime::UserKernel> kernel = device_->load(code);
    std::vector<runtime::KernelArgument> passed;
    const std::vector<t1::Argument>& arguments = file_.kernel.value().arguments;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const t1::Argument& argument = arguments[i];
      if (argument.is_variable) {
        kernel->set_variable(mangled.at('&' + argument.name).get<std::string>(), contents_[i]);
      }
      if (argument.kind == t1::Argument::Kind::Scalar) {
        passed.emplace_back(instance.scalars[i]);
      } else if (argument.kind == t1::Argument::Kind::Local) {
        passed.emplace_back(runtime::LocalBytes{instance.local_bytes[i]});
      } else if (argument.passed) {
        passed.emplace_back(arrays_[i]);
      }
    }
    return std::make_unique<LoadedLaunch>(
        std::move(kernel), runtime::Grid{instance.grid.blocks, instance.grid.threads},
        std::move(passed));
  }

 private:
  const t1::ProblemFile& file_;
  bool is_cuda_;
  std::shared_ptr<runtime::Device> device_;
  const std::vector<std::string>& contents_;
  std::vector<runtime::DeviceMemory> arrays_;
  std::string downloaded_;
};

}  // namespace

std::unique_ptr<KernelHost> make_device_host(const t1::ProblemFile& file, int device,
                                             const std::vector<std::string>& contents) {
  return std::make_unique<DeviceHost>(file, device, contents);
}

void build_cuda(const t1::ProblemFile& file, const t1::Instance& instance, int compute_capability,
                const std::filesystem::path& folder) {
  std::vector<std::string> names{instance.name};
  for (const t1::Argument& argument : file.kernel.value().arguments) {
    if (argument.is_variable) names.push_back('&' + argument.name);
  }
  std::vector<std::string> options = device_options(file, instance);
  // NVRTC has no headers of its own, and kernels include such as cuda_fp16.h.
  options.emplace_back("-I/usr/local/cuda/include");
  const runtime::CompiledCuda compiled =
      runtime::compile_cuda(instance.source, compute_capability, std::move(options), names);
  support::write_bytes(folder / kCubinName, compiled.cubin);
  support::write_bytes(folder / kMangledNames, nlohmann::json(compiled.mangled).dump());
}

}  // namespace aoe::tuner
