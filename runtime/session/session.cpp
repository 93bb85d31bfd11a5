#include "runtime/session/session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "runtime/om/compatibility.h"
#include "runtime/om/container.h"
#include "runtime/om/file.h"
#include "target/cores.h"

namespace aoe::runtime {
namespace {

/// Held while a program is prepared. A fork waits for it, as the child would otherwise inherit it
/// locked, with no thread to unlock it.
std::mutex preparing;
[[maybe_unused]] const int kPreparingForkHandler = ::pthread_atfork(
    [] { preparing.lock(); }, [] { preparing.unlock(); }, [] { preparing.unlock(); });

int session_threads(int wanted) {
  if (wanted < 0) {
    throw std::invalid_argument(
        fmt::format("threads must be at least 1, or 0 for the usable cores, not {}.", wanted));
  }
  return wanted == 0 ? target::usable_cores() : std::min(wanted, target::usable_cores());
}

std::size_t position_among(const std::vector<Port>& ports, std::string_view name,
                           const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return static_cast<std::size_t>(found - ports.begin());
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back('"' + port.name + '"');
  throw std::invalid_argument(fmt::format("the model has no {} \"{}\". Its {}s are: {}.", kind,
                                          name, kind, fmt::join(names, ", ")));
}

template <class Index>
void check_indices(const Port& port, const void* data) {
  const std::span indices(static_cast<const Index*>(data),
                          static_cast<std::size_t>(port.elements()));
  const auto wrong = std::ranges::find_if(
      indices, [&](std::int64_t index) { return index < -port.rows || index >= port.rows; });
  if (wrong == indices.end()) return;
  throw std::invalid_argument(fmt::format(
      "an index is out of range: element {} of the input \"{}\" is {}, and it looks up a table of "
      "{} rows.",
      wrong - indices.begin(), port.name, *wrong, port.rows));
}

/// A kernel reports only that some index was out of range, so search the inputs for it.
[[noreturn]] void refuse_index(const std::vector<Port>& ports, std::span<void* const> inputs) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].rows == 0) continue;
    if (ports[i].dtype == "int64") check_indices<std::int64_t>(ports[i], inputs[i]);
    if (ports[i].dtype == "int32") check_indices<std::int32_t>(ports[i], inputs[i]);
  }
  throw std::invalid_argument(
      "an index that the model computes from its inputs is out of range for the tensor that it "
      "looks up.");
}

}  // namespace

Session::Session(std::filesystem::path path, int threads, std::optional<int> device)
    : path_(std::move(path)),
      threading_{Pool::Tbb, session_threads(threads)},
      contents_(om::read(path_, threading_.threads)),
      chip_(om::chip_to_run(contents_, path_, device)),
      device_(DeviceWeights::open(chip_)),
      opening_process_(::getpid()),
      programs_(contents_.specialisations.size()) {
  if (programs_.size() == 1) program(0);
}

std::size_t Session::input_position(std::string_view name) const {
  return position_among(contents_.specialisations.front().inputs, name, "input");
}

std::size_t Session::output_position(std::string_view name) const {
  return position_among(contents_.specialisations.front().outputs, name, "output");
}

std::size_t Session::select(std::span<const InputSpec> inputs) const {
  const std::vector<om::Specialisation>& all = contents_.specialisations;
  for (const InputSpec& input : inputs) {
    const Port& port = all.front().inputs[input_position(input.name)];
    if (input.dtype == port.dtype) continue;
    throw std::invalid_argument(fmt::format("the input \"{}\" is {}, and the model takes {}.",
                                            port.name, input.dtype, port.dtype));
  }
  for (const Port& port : all.front().inputs) {
    const auto count = std::ranges::count(inputs, port.name, &InputSpec::name);
    if (count == 1) continue;
    throw std::invalid_argument(fmt::format("the input \"{}\" ({} {}) is {}.", port.name,
                                            port.dtype, bracketed(port.shape),
                                            count == 0 ? "missing" : "given more than once"));
  }
  const auto found = std::ranges::find_if(all, [&](const om::Specialisation& one) {
    return std::ranges::all_of(inputs, [&](const InputSpec& input) {
      return std::ranges::equal(input.shape, one.inputs[input_position(input.name)].shape);
    });
  });
  if (found == all.end()) refuse_shapes(inputs);
  return static_cast<std::size_t>(found - all.begin());
}

void Session::refuse_shapes(std::span<const InputSpec> inputs) const {
  constexpr const char* kAdvice =
      "Other shapes need a conversion with --input_shape, --dynamic_batch_size or --dynamic_dims.";
  const std::vector<om::Specialisation>& all = contents_.specialisations;
  std::vector<std::string> given;
  std::vector<std::string> sets(all.size());
  for (const InputSpec& input : inputs) {
    std::vector<std::string> taken;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string shape = bracketed(all[i].inputs[input_position(input.name)].shape);
      if (std::ranges::count(taken, shape) == 0) taken.push_back(shape);
      sets[i] += (sets[i].empty() ? "" : " with ") + shape;
    }
    const std::string shape = bracketed(input.shape);
    if (std::ranges::count(taken, shape) == 0) {
      throw std::invalid_argument(
          fmt::format("the input \"{}\" has the shape {}, and the model takes {}. {}", input.name,
                      shape, fmt::join(taken, " or "), kAdvice));
    }
    given.push_back(fmt::format("\"{}\" {}", input.name, shape));
  }
  throw std::invalid_argument(
      fmt::format("the shapes of the inputs do not go together: {}. The model takes {}. {}",
                  fmt::join(given, " with "), fmt::join(sets, ", or "), kAdvice));
}

const Executable& Session::program(std::size_t specialisation) const {
  LazyProgram& lazy = programs_.at(specialisation);
  if (lazy.ready.load(std::memory_order_acquire)) return *lazy.program;
  // An OpenCL driver may fork for its linker, which would wait for `preparing` for ever.
  const std::scoped_lock lock(device_ ? preparing_on_device_ : preparing);
  if (lazy.ready.load(std::memory_order_relaxed)) return *lazy.program;

  const om::Specialisation& one = contents_.specialisations[specialisation];
  Program loaded = one.program;
  for (const std::size_t index : one.kernels) {
    const om::StoredKernel& code = contents_.kernels[index];
    if (device_) {
      loaded.images.emplace_back(om::bytes_of(code.library));
      continue;
    }
    loaded.kernels.push_back(Kernel::from_image(om::bytes_of(code.library)));
    if (loaded.kernels.back().header().prepared_bytes != code.prepared_bytes) {
      om::refuse_damaged(path_, "a kernel is not the one that its table describes");
    }
  }
  lazy.program = make_executable(std::move(loaded), threading_, device_.get());
  lazy.ready.store(true, std::memory_order_release);
  return *lazy.program;
}

void Session::run(std::size_t specialisation, std::span<void* const> inputs,
                  std::span<void* const> outputs) const {
  if (device_ && ::getpid() != opening_process_) {
    throw std::runtime_error(
        "a device cannot be used after a fork. Start the child afresh, as multiprocessing's "
        "\"spawn\" does, and open the model there.");
  }
  if (!program(specialisation).run(inputs, outputs)) {
    refuse_index(contents_.specialisations[specialisation].inputs, inputs);
  }
}

}  // namespace aoe::runtime
