// Builds a user's C or C++ function into a library, with an entry that unpacks its arguments, and
// calls it.
#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <new>

#include "runtime/memory.h"
#include "support/deadline.h"
#include "support/output_file.h"
#include "tuner/user/kernel_host.h"

namespace aoe::tuner {
namespace {

constexpr const char* kLibraryName = "kernel.so";

// As in Kernel Tuner, a function that returns a float returns its own time, in milliseconds. For
// any other, the entry returns 0. The knobs are macros here, so every name has a prefix.
constexpr const char* kCEntry = R"(#line 1 "AOE's call of the kernel"
__attribute__((visibility("default"))) float aoe_call(void** aoe_arguments) {{
  (void)&{name};
  return __builtin_choose_expr(__builtin_types_compatible_p(__typeof__({call}), float),
                               {call}, ({call}, 0.0f));
}}
)";
constexpr const char* kCxxEntry = R"(#line 1 "AOE's call of the kernel"
struct aoe_pointer {{
  void* aoe_address;
  template <class aoe_type> operator aoe_type*() const {{ return (aoe_type*)aoe_address; }}
}};
struct aoe_time {{ float aoe_ms; }};
template <class aoe_type> aoe_time operator,(aoe_type, aoe_time aoe_none) {{ return aoe_none; }}
inline aoe_time operator,(float aoe_ms, aoe_time) {{ return aoe_time{{aoe_ms}}; }}
extern "C" __attribute__((visibility("default"))) float aoe_call(void** aoe_arguments) {{
  return ({call}, aoe_time{{0}}).aoe_ms;
}}
)";

std::string c_type_of(t1::ElementType type) {
  using enum t1::ElementType::Kind;
  if (type.kind == Float) return type.bytes == 4 ? "float" : "double";
  return fmt::format("__{}INT{}_TYPE__", type.kind == Unsigned ? "U" : "", 8 * type.bytes);
}

/// Kernel Tuner compiles everything as C++, so files for it may be C++ whatever their names.
bool is_cxx(const t1::Kernel& kernel, const t1::Instance& instance) {
  const auto has = [&](const char* text) { return kernel.text.find(text) != std::string::npos; };
  const auto asks_for_cxx = [](const std::string& option) {
    return option.starts_with("-std=") && option.find("++") != std::string::npos;
  };
  return kernel.file.extension() != ".c" || (has("extern \"C\"") && !has("__cplusplus")) ||
         std::ranges::any_of(instance.options, asks_for_cxx);
}

/// Memory between two pages that fault, so that a kernel which runs off it harms nothing else.
std::shared_ptr<char> map_guarded(std::size_t bytes) {
  const std::int64_t page = ::sysconf(_SC_PAGESIZE);
  const std::int64_t usable = runtime::round_up(static_cast<std::int64_t>(bytes), page);
  const auto total = static_cast<std::size_t>(usable + 2 * page);
  void* const start = ::mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::shared_ptr<char> memory(static_cast<char*>(start) + page,
                               [start, total](char*) { ::munmap(start, total); });
  if (::mprotect(memory.get(), static_cast<std::size_t>(usable), PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
  // As for AOE's own kernels: on small pages, a time also depends on which pages the array got.
  ::madvise(memory.get(), static_cast<std::size_t>(usable), MADV_HUGEPAGE);
  return memory;
}

class LoadedFunction final : public KernelHost::Loaded {
 public:
  LoadedFunction(const std::filesystem::path& library, std::vector<std::string> scalars,
                 const std::vector<std::shared_ptr<char>>& arrays)
      : scalars_(std::move(scalars)) {
    // It is never unloaded, as threads that it started, such as OpenMP's, outlive the call.
    void* const handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) call_ = reinterpret_cast<float (*)(void**)>(::dlsym(handle, "aoe_call"));
    if (call_ == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(concurrency-mt-unsafe)
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      arguments_.push_back(arrays[i] ? arrays[i].get() : scalars_[i].data());
    }
  }

  double run_s() override {
    const double start_s = support::now_s();
    const float own_ms = call_(arguments_.data());
    const double wall_s = support::now_s() - start_s;
    return own_ms > 0 && std::isfinite(own_ms) ? own_ms * 1e-3 : wall_s;
  }

 private:
  std::vector<std::string> scalars_;
  std::vector<void*> arguments_;
  float (*call_)(void**) = nullptr;
};

class CHost final : public KernelHost {
 public:
  CHost(const t1::Kernel& kernel, const std::vector<std::string>& contents) : contents_(contents) {
    for (const t1::Argument& argument : kernel.arguments) {
      const bool is_array = argument.kind == t1::Argument::Kind::Array;
      arrays_.push_back(is_array ? map_guarded(contents[arrays_.size()].size()) : nullptr);
    }
  }

  void write(std::size_t array, std::string_view bytes) override {
    std::ranges::copy(bytes, arrays_[array].get());
  }
  std::string_view read(std::size_t array) override {
    return {arrays_[array].get(), contents_[array].size()};
  }
  std::unique_ptr<Loaded> load(const t1::Instance& instance,
                               const std::filesystem::path& folder) override {
    return std::make_unique<LoadedFunction>(folder / kLibraryName, instance.scalars, arrays_);
  }

 private:
  const std::vector<std::string>& contents_;
  std::vector<std::shared_ptr<char>> arrays_;
};

}  // namespace

std::vector<std::string> prepare_c_build(const t1::Kernel& kernel, const t1::Instance& instance,
                                         const std::filesystem::path& folder) {
  const bool cxx = is_cxx(kernel, instance);
  std::vector<std::string> arguments;
  for (const t1::Argument& argument : kernel.arguments) {
    const std::string place = fmt::format("aoe_arguments[{}]", arguments.size());
    if (argument.kind == t1::Argument::Kind::Scalar) {
      arguments.push_back(fmt::format("*({}*){}", c_type_of(argument.type), place));
    } else {
      arguments.push_back(cxx ? fmt::format("aoe_pointer{{{}}}", place) : place);
    }
  }
  const std::string call = fmt::format("{}({})", instance.name, fmt::join(arguments, ", "));
  const std::filesystem::path source = folder / (cxx ? "kernel.cpp" : "kernel.c");
  support::write_bytes(
      source,
      instance.source + fmt::format(fmt::runtime(cxx ? kCxxEntry : kCEntry),
                                    fmt::arg("name", instance.name), fmt::arg("call", call)));

  // The user's options follow ours, to override them, and the source, for the libraries among them.
  std::vector<std::string> words{"-O2",   "-shared", "-fPIC",
                                 "-pipe", "-iquote", kernel.file.parent_path(),
                                 source,  "-o",      folder / kLibraryName};
  words.insert(words.end(), instance.options.begin(), instance.options.end());
  if (cxx) words.emplace_back("-lstdc++");
  words.emplace_back("-lm");
  return words;
}

std::unique_ptr<KernelHost> make_c_host(const t1::Kernel& kernel,
                                        const std::vector<std::string>& contents) {
  return std::make_unique<CHost>(kernel, contents);
}

}  // namespace aoe::tuner
