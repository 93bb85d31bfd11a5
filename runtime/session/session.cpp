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

#include "runtime/host/cast.h"
#include "runtime/om/compatibility.h"
#include "runtime/om/container.h"
#include "runtime/om/file.h"
#include "runtime/session/input_sizes.h"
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
        fmt::format("threads must be at least 1, or 0 for the physical cores, not {}.", wanted));
  }
  return wanted == 0 ? target::default_threads() : std::min(wanted, target::usable_cores());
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
void check_indices(const Port& port, std::span<Index> indices) {
  const auto wrong = std::ranges::find_if(
      indices, [&](std::int64_t index) { return index < -port.rows || index >= port.rows; });
  if (wrong == indices.end()) return;
  throw std::invalid_argument(fmt::format(
      "an index is out of range: element {} of the input \"{}\" is {}, and it looks up a table of "
      "{} rows.",
      wrong - indices.begin(), port.name, *wrong, port.rows));
}

/// A kernel reports only that some index was out of range, so search the inputs for it.
[[noreturn]] void refuse_index(const std::vector<Port>& ports,
                               std::span<const host::Value> inputs) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].rows == 0 || !inputs[i].data) continue;
    if (ports[i].dtype == "int64") check_indices(ports[i], inputs[i].as<std::int64_t>());
    if (ports[i].dtype == "int32") check_indices(ports[i], inputs[i].as<std::int32_t>());
  }
  throw std::invalid_argument(
      "an index that the model computes from its inputs is out of range for the tensor that it "
      "looks up.");
}

std::vector<host::Value> borrow_all(const std::vector<Port>& ports,
                                    std::span<void* const> buffers) {
  std::vector<host::Value> values;
  values.reserve(ports.size());
  for (const Port& port : ports)
    values.push_back(borrow(port.dtype, port.shape, buffers[values.size()]));
  return values;
}

/// A caller's int4 or int2 may have zeros in the upper bits of its byte, as those of NumPy do.
host::Value sign_extended(const host::Value& input) {
  if (input.type != host::kInt4 && input.type != host::kInt2) return input;
  return host::cast({host::kUint8, input.shape, input.data}, input.type);
}

/// The value in memory that nothing else refers to.
host::Value unshared(host::Value value) {
  if (value.data.use_count() == 1) return value;
  host::Value copy = host::allocate(value.type, value.shape);
  std::copy_n(value.data.get(), value.bytes(), copy.data.get());
  return copy;
}

}  // namespace

host::Value borrow(std::string_view dtype, graph::Dims shape, void* data) {
  static std::int64_t nothing = 0;
  // It has no owner, so `use_count` is 0.
  return {find_element_type(dtype)->onnx_type,
          std::move(shape),
          {std::shared_ptr<char>(), static_cast<char*>(data != nullptr ? data : &nothing)}};
}

Cache::Cache(const Session& session) : session_(&session), values_(session.cached_pairs().size()) {
  if (!values_.empty()) return;
  throw std::invalid_argument(
      "this model has no key-value cache: none of its outputs continues an input with an open "
      "size, "
      "as \"present.0.key\" does \"past_key_values.0.key\".");
}

Cache::Cache(const Cache& other) : session_(other.session_), values_(other.values_) {
  for (GrowingValue& value : values_) value.may_grow = false;
}

Session::Session(const std::filesystem::path& path, int threads, std::optional<int> device)
    : Session(om::read(path, session_threads(threads)), path, threads, device) {}

Session::Session(om::Contents contents, std::filesystem::path path, int threads,
                 std::optional<int> device)
    : path_(std::move(path)),
      threading_{Pool::Tbb, session_threads(threads)},
      contents_(std::move(contents)),
      chip_(om::chip_to_run(contents_, path_, device)),
      device_(DeviceWeights::open(chip_)),
      opening_process_(::getpid()),
      programs_(contents_.specialisations.size()) {
  for (const Port& port : contents_.specialisations.front().inputs)
    input_positions_.emplace(port.name, input_positions_.size());
  if (programs_.size() == 1) prepared(0);
}

std::size_t Session::input_position(std::string_view name) const {
  if (const auto found = input_positions_.find(name); found != input_positions_.end())
    return found->second;
  if (std::ranges::count(contents_.metadata.constant_inputs, name) > 0) {
    throw std::invalid_argument(fmt::format(
        "the input \"{}\" has an initializer in the ONNX file, so it was converted as a constant. "
        "Leave it out, or remove the initializer and convert the model again.",
        name));
  }
  return position_among(contents_.specialisations.front().inputs, name, "input");
}

std::size_t Session::output_position(std::string_view name) const {
  return position_among(contents_.specialisations.front().outputs, name, "output");
}

std::span<const om::CachedPair> Session::cached_pairs() const {
  const om::Interpreted* model = contents_.specialisations.front().interpreted.get();
  return model != nullptr ? std::span(model->cached) : std::span<const om::CachedPair>{};
}

std::size_t Session::select(std::span<const InputSpec> inputs, bool cached) const {
  const std::vector<om::Specialisation>& all = contents_.specialisations;
  // It keeps its memory, as a run must not allocate.
  static thread_local std::vector<int> counts;
  counts.assign(all.front().inputs.size(), 0);
  for (const InputSpec& input : inputs) {
    const std::size_t position = input_position(input.name);
    const Port& port = all.front().inputs[position];
    ++counts[position];
    if (input.dtype == port.dtype) continue;
    throw std::invalid_argument(fmt::format("the input \"{}\" is {}, and the model takes {}.",
                                            port.name, input.dtype, port.dtype));
  }
  for (const om::CachedPair& pair : cached_pairs()) {
    if (cached && counts[pair.input] == 0) counts[pair.input] = 1;
  }
  for (const Port& port : all.front().inputs) {
    const int count = counts[&port - all.front().inputs.data()];
    if (count == 1) continue;
    throw std::invalid_argument(fmt::format("the input \"{}\" ({} {}) is {}.", port.name,
                                            port.dtype, port.shape_text(),
                                            count == 0 ? "missing" : "given more than once"));
  }
  const auto found = std::ranges::find_if(all, [&](const om::Specialisation& one) {
    return std::ranges::all_of(inputs, [&](const InputSpec& input) {
      return within_limits(input.shape) && one.inputs[input_position(input.name)].fits(input.shape);
    });
  });
  if (found == all.end()) refuse_shapes(inputs);
  return static_cast<std::size_t>(found - all.begin());
}

void Session::refuse_shapes(std::span<const InputSpec> inputs) const {
  constexpr const char* kAdvice =
      "A size that the ONNX file leaves open stays open, unless --input_shape or a --dynamic flag "
      "fixes it.";
  const std::vector<om::Specialisation>& all = contents_.specialisations;
  std::vector<std::string> given;
  std::vector<std::string> sets(all.size());
  for (const InputSpec& input : inputs) {
    std::vector<std::string> taken;
    bool fits = false;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string shape = all[i].inputs[input_position(input.name)].shape_text();
      fits = fits || all[i].inputs[input_position(input.name)].fits(input.shape);
      if (std::ranges::count(taken, shape) == 0) taken.push_back(shape);
      sets[i] += (sets[i].empty() ? "" : " with ") + shape;
    }
    const std::string shape = bracketed(input.shape);
    if (!fits || !within_limits(input.shape)) {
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

Program Session::loaded(Program program, const std::vector<std::size_t>& kernels) const {
  for (const std::size_t index : kernels) {
    const om::StoredKernel& code = contents_.kernels[index];
    if (device_) {
      program.images.emplace_back(om::bytes_of(code.library));
      continue;
    }
    program.kernels.push_back(Kernel::from_image(om::bytes_of(code.library)));
    if (program.kernels.back().header().prepared_bytes != code.prepared_bytes) {
      om::refuse_damaged(path_, "a kernel is not the one that its table describes");
    }
  }
  return program;
}

const Session::LazyProgram& Session::prepared(std::size_t specialisation) const {
  LazyProgram& lazy = programs_.at(specialisation);
  if (lazy.ready.load(std::memory_order_acquire)) return lazy;
  // An OpenCL driver may fork for its linker, which would wait for `preparing` for ever.
  const std::scoped_lock lock(device_ ? preparing_on_device_ : preparing);
  if (lazy.ready.load(std::memory_order_relaxed)) return lazy;

  const om::Specialisation& one = contents_.specialisations[specialisation];
  if (one.interpreted) {
    std::vector<Program> programs;
    for (const om::Region& region : one.interpreted->regions)
      programs.push_back(loaded(region.program, region.kernels));
    lazy.interpreter =
        std::make_unique<Interpreter>(*one.interpreted, std::move(programs), threading_);
  } else {
    lazy.program = make_executable(loaded(one.program, one.kernels), threading_, device_.get());
  }
  lazy.ready.store(true, std::memory_order_release);
  return lazy;
}

std::vector<host::Value> Session::interpret(std::size_t specialisation,
                                            std::span<const host::Value> inputs,
                                            Cache* cache) const {
  const om::Specialisation& one = contents_.specialisations[specialisation];
  const std::span pairs = cache != nullptr ? cached_pairs() : cached_pairs().first(0);
  std::vector<GrowingValue> given(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) given[i].value = sign_extended(inputs[i]);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (!inputs[pairs[i].input].data) given[pairs[i].input] = cache->values_[i];
  }
  graph::Dims sizes = read_sizes(one, given);
  const Interpreter& interpreter = *prepared(specialisation).interpreter;
  std::vector<GrowingValue> results;
  try {
    results = interpreter.run(std::move(given), std::move(sizes), cache != nullptr);
  } catch (const IndexFault&) {
    refuse_index(one.inputs, inputs);
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(fmt::format("{}.", cause.what()));
  }
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    GrowingValue kept = std::exchange(results[pairs[i].output], {});
    const host::Value& fed = inputs[pairs[i].input];
    // An encoder's keys are an output of the first run only, and are empty in later ones.
    if (kept.value.elements() == 0 || !one.inputs[pairs[i].input].fits(kept.value.shape)) {
      if (fed.data) cache->values_[i] = {unshared(fed)};
      continue;
    }
    if (kept.value.data.use_count() == 0) kept.value = unshared(kept.value);
    cache->values_[i] = std::move(kept);
  }
  std::vector<host::Value> outputs;
  outputs.reserve(results.size());
  for (GrowingValue& result : results) {
    if (result.value.sequence) throw std::invalid_argument("an output is not a tensor.");
    host::Value dense = densified(std::exchange(result, {}));
    outputs.push_back(dense.data ? unshared(std::move(dense)) : dense);
  }
  return outputs;
}

std::vector<host::Value> Session::run(std::size_t specialisation,
                                      std::span<const host::Value> inputs, Cache* cache) const {
  if (cache != nullptr && cache->session_ != this)
    throw std::invalid_argument("the cache belongs to another session.");
  const om::Specialisation& one = contents_.specialisations.at(specialisation);
  if (one.interpreted) return interpret(specialisation, inputs, cache);
  std::vector<host::Value> outputs;
  std::vector<void*> read;
  std::vector<void*> written;
  for (const host::Value& input : inputs) read.push_back(input.data.get());
  for (const Port& port : one.outputs) {
    outputs.push_back(host::allocate(find_element_type(port.dtype)->onnx_type, port.shape));
    written.push_back(outputs.back().data.get());
  }
  run(specialisation, read, written);
  return outputs;
}

void Session::run(std::size_t specialisation, std::span<void* const> inputs,
                  std::span<void* const> outputs) const {
  if (device_ && ::getpid() != opening_process_) {
    throw std::runtime_error(
        "a device cannot be used after a fork. Start the child afresh, as multiprocessing's "
        "\"spawn\" does, and open the model there.");
  }
  const om::Specialisation& one = contents_.specialisations.at(specialisation);
  if (!one.interpreted) {
    if (prepared(specialisation).program->run(inputs, outputs)) return;
    refuse_index(one.inputs, borrow_all(one.inputs, inputs));
  }
  const std::vector results = interpret(specialisation, borrow_all(one.inputs, inputs), nullptr);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].shape != one.outputs[i].shape)
      throw std::logic_error("an output changed its shape");
    std::copy_n(results[i].data.get(), results[i].bytes(), static_cast<char*>(outputs[i]));
  }
}

}  // namespace aoe::runtime
