#include "runtime/kernel.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/region.h"
#include "support/descriptor.h"
#include "support/read_file.h"
#include "target/extensions.h"

namespace aoe::runtime {
namespace {

/// The bytes for the threads' scratch and the list of stages. The shared scratch follows them.
std::int64_t team_bytes(const KernelNeeds& needs, int threads) {
  return region_bytes(needs.local_bytes, threads) +
         round_up(std::ssize(needs.tasks) * std::int64_t{sizeof(StageCall)}, kPageBytes);
}

std::int64_t total_bytes(const KernelNeeds& needs, int threads) {
  return team_bytes(needs, threads) + round_up(needs.shared_bytes, kPageBytes);
}

}  // namespace

Kernel::Kernel(const std::filesystem::path& library) {
  auto image = std::make_shared<const std::string>(support::read_file(library));
  // The loader cannot map code from a file system that is mounted `noexec`.
  struct statvfs mount{};
  if (::statvfs(library.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0) {
    *this = from_image(*image);
  } else {
    load(std::filesystem::absolute(library));
  }
  image_ = std::move(image);
}

Kernel Kernel::from_image(std::string_view image) {
  const support::Descriptor file(::memfd_create("aoe-kernel", MFD_CLOEXEC));
  struct stat status{};
  if (!file || !file.write(image) || ::fstat(file.number(), &status) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot load a kernel");
  }
  // dlopen returns the library that it already has for a path, and descriptor numbers are reused.
  // So make the path unique, by encoding the inode's bits as "./" and "/".
  std::string path = "/proc/self/fd/";
  for (auto inode = status.st_ino; inode != 0; inode /= 2) path += inode % 2 != 0 ? "./" : "/";
  Kernel kernel;
  kernel.load(path + std::to_string(file.number()));
  return kernel;
}

void Kernel::load(const std::string& path) {
  void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message per thread.
    throw std::runtime_error(fmt::format("cannot load a kernel: {}", ::dlerror()));
  }
  library_.reset(handle, ::dlclose);
  header_ = static_cast<const KernelHeader*>(::dlsym(handle, "aoe_kernel"));
  entry_ = reinterpret_cast<KernelEntry>(::dlsym(handle, "aoe_run"));
  if (header_ == nullptr || entry_ == nullptr || header_->abi_version != kAbiVersion) {
    throw std::runtime_error(
        fmt::format("{} is not a kernel of ABI version {}.", path, kAbiVersion));
  }
  if (::dlsym(handle, "aoe_amx") != nullptr) {
    if (const auto refusal = target::request_amx()) throw std::runtime_error(*refusal + ".");
  }
  typical_sizes_ = static_cast<const std::int64_t*>(::dlsym(handle, "aoe_sizes"));
  needs_ = reinterpret_cast<decltype(needs_)>(::dlsym(handle, "aoe_needs"));
}

KernelNeeds Kernel::needs(std::span<const std::int64_t> sizes) const {
  const auto stages = static_cast<std::size_t>(header_->stages);
  if (needs_ == nullptr) {
    return {header_->shared_bytes,
            header_->local_bytes,
            {reinterpret_cast<const std::int64_t*>(header_ + 1), stages}};
  }
  static thread_local std::vector<std::int64_t> numbers;
  numbers.resize(2 + stages);
  const KernelCall call{.sizes = sizes.empty() ? typical_sizes_ : sizes.data()};
  needs_(&call, numbers.data());
  return {numbers[0], numbers[1], std::span(numbers).subspan(2)};
}

std::int64_t Kernel::scratch_bytes(int threads) const { return total_bytes(needs(), threads); }

Memory Kernel::prepare(void* const* buffers, Threading threading) const {
  threading.threads = std::max(1, threading.threads);
  Memory prepared = Memory::for_weights(header_->prepared_bytes, threading.threads);
  // Zero it, as bytes that the stages never write may end up in an .om file.
  std::fill_n(prepared.data(), prepared.bytes(), 0);
  const KernelNeeds wanted = needs();
  char* scratch = scratch_arena(total_bytes(wanted, threading.threads));
  std::int64_t fault = 0;
  const KernelCall call{buffers, nullptr, prepared.data(),
                        scratch + team_bytes(wanted, threading.threads), &fault};
  run_stages(call, wanted, 0, header_->preparing_stages, scratch, threading);
  return prepared;
}

bool Kernel::run(void* const* buffers, const float* scalars, Threading threading,
                 const Memory* prepared, std::span<const std::int64_t> sizes) const {
  threading.threads = std::max(1, threading.threads);
  const bool ready = prepared != nullptr;
  const KernelNeeds wanted = needs(sizes);
  const std::int64_t bytes = total_bytes(wanted, threading.threads);
  char* scratch = scratch_arena(bytes + (ready ? 0 : header_->prepared_bytes));
  std::int64_t fault = 0;
  const KernelCall call{buffers,
                        scalars,
                        ready ? prepared->data() : scratch + bytes,
                        scratch + team_bytes(wanted, threading.threads),
                        &fault,
                        sizes.empty() ? typical_sizes_ : sizes.data()};
  run_stages(call, wanted, ready ? header_->preparing_stages : 0, header_->stages, scratch,
             threading);
  return fault == 0;
}

void Kernel::run_stages(const KernelCall& call, const KernelNeeds& wanted, std::int64_t first,
                        std::int64_t end, char* locals, Threading threading) const {
  auto* stages =
      reinterpret_cast<StageCall*>(locals + region_bytes(wanted.local_bytes, threading.threads));
  for (std::int64_t i = first; i < end; ++i) {
    std::construct_at(stages + i, StageCall{entry_, &call, i, wanted.tasks[i]});
  }
  run_region({stages + first, stages + end}, wanted.local_bytes, locals, threading);
}

}  // namespace aoe::runtime
