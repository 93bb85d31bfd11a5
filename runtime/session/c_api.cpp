// The functions of aoe.h. They validate their arguments, and turn exceptions into statuses.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/aoe.h"
#include "runtime/session/session.h"
#include "support/text.h"

struct aoe_session : aoe::runtime::Session {  // NOLINT(readability-identifier-naming)
  using Session::Session;
};

struct aoe_cache : aoe::runtime::Cache {  // NOLINT(readability-identifier-naming)
  using Cache::Cache;
};

struct aoe_results {  // NOLINT(readability-identifier-naming)
  std::vector<aoe::runtime::Port> ports;
  std::vector<aoe::host::Value> values;
};

namespace aoe::runtime {
namespace {

thread_local std::string last_error;

aoe_status failure(aoe_status status, const char* message) noexcept {
  try {
    last_error = support::escape_controls(message);
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

template <class Work>
aoe_status status_of(const Work& work) noexcept {
  try {
    work();
    return AOE_OK;
  } catch (const std::invalid_argument& error) {
    return failure(AOE_INVALID, error.what());
  } catch (const std::bad_alloc&) {
    return failure(AOE_FAILED, "out of memory");
  } catch (const std::exception& error) {
    return failure(AOE_FAILED, error.what());
  }
}

template <class Pointee>
Pointee& non_null(Pointee* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(fmt::format("{} is NULL.", name));
  return *pointer;
}

template <class Item>
std::span<const Item> array_of(const Item* first, std::size_t count, const char* name) {
  return {count == 0 ? nullptr : &non_null(first, name), count};
}

const om::Specialisation& specialisation_at(const aoe_session* session, std::size_t index) {
  const auto& all = non_null(session, "session").contents().specialisations;
  if (index < all.size()) return all[index];
  throw std::invalid_argument(
      fmt::format("there is no specialisation {}: the model has {}.", index, all.size()));
}

const Port& port_at(const std::vector<Port>& ports, std::size_t index, const char* kind) {
  if (index < ports.size()) return ports[index];
  throw std::invalid_argument(
      fmt::format("there is no {} {}: the model has {}.", kind, index, ports.size()));
}

aoe_tensor tensor_of(const Port& port) {
  return {.name = port.name.c_str(),
          .dtype = static_cast<aoe_dtype>(find_element_type(port.dtype) - element_types().data()),
          .rank = port.shape.size(),
          .shape = port.shape.data(),
          .bytes = port.is_open() ? 0 : static_cast<std::size_t>(port.bytes()),
          .data = nullptr};
}

std::string_view dtype_of(const aoe_tensor& tensor) {
  unsigned number = 0;  // C lets an enum hold any number, and C++ does not.
  static_assert(sizeof number == sizeof tensor.dtype);
  std::memcpy(&number, &tensor.dtype, sizeof number);
  return number < element_types().size() ? element_types()[number].name : "of no aoe_dtype";
}

std::size_t select_for(const aoe_session* session, std::span<const aoe_tensor> inputs,
                       bool cached = false) {
  const std::vector<Port>& ports = specialisation_at(session, 0).inputs;
  thread_local std::vector<InputSpec> given;
  given.clear();
  for (const aoe_tensor& input : inputs) {
    if (input.rank > kMostAxes) {
      throw std::invalid_argument(fmt::format("input {} has {} axes, and the limit is {}.",
                                              given.size(), input.rank, kMostAxes));
    }
    given.push_back(
        {input.name != nullptr ? input.name : port_at(ports, given.size(), "input").name.c_str(),
         dtype_of(input), array_of(input.shape, input.rank, "an input's shape")});
  }
  return session->select(given, cached);
}

/// A run's input buffers, or its output buffers, in the model's order.
struct BufferSet {
  std::vector<void*> data;
  std::vector<std::size_t> bytes;
  std::vector<bool> bound;

  void reset(std::size_t count) {
    data.assign(count, nullptr);
    bytes.assign(count, 0);
    bound.assign(count, false);
  }

  void bind(std::size_t position, const Port& port, const aoe_tensor& tensor, const char* kind) {
    const auto refuse = [&](const std::string& fault) {
      throw std::invalid_argument(fmt::format("the {} \"{}\" {}.", kind, port.name, fault));
    };
    if (bound[position]) refuse("is given more than once");
    bound[position] = true;
    data[position] = tensor.data;
    bytes[position] = static_cast<std::size_t>(port.bytes());
    if (bytes[position] == 0) return;
    if (tensor.data == nullptr) refuse("has no data");
    if (tensor.bytes < bytes[position]) {
      refuse(fmt::format("has {} bytes, and {} {} needs {}", tensor.bytes, port.dtype,
                         bracketed(port.shape), bytes[position]));
    }
    const auto alignment = static_cast<std::size_t>(find_element_type(port.dtype)->bytes);
    if (start(position) % alignment != 0) refuse("is not aligned to the size of its elements");
  }

  [[nodiscard]] std::uintptr_t start(std::size_t position) const {
    return reinterpret_cast<std::uintptr_t>(data[position]);
  }

  /// Whether one of the first `count` buffers overlaps buffer `position` of `other`.
  [[nodiscard]] bool overlaps(std::size_t count, const BufferSet& other,
                              std::size_t position) const {
    for (std::size_t i = 0; i < count; ++i) {
      if (std::max(start(i), other.start(position)) <
          std::min(start(i) + bytes[i], other.start(position) + other.bytes[position])) {
        return true;
      }
    }
    return false;
  }
};

/// The inputs in the model's order. One that is not given is empty.
std::vector<host::Value> borrow_inputs(const aoe_session* session, const om::Specialisation& one,
                                       std::span<const aoe_tensor> inputs, BufferSet& read) {
  std::vector<host::Value> values(one.inputs.size());
  read.reset(values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const aoe_tensor& input = inputs[i];
    const std::size_t at = input.name != nullptr ? session->input_position(input.name) : i;
    const Port port{
        one.inputs[at].name, one.inputs[at].dtype, {input.shape, input.shape + input.rank}};
    read.bind(at, port, input, "input");
    values[at] = borrow(port.dtype, port.shape, input.data);
  }
  return values;
}

aoe_results compute_tensors(const aoe_session* session, std::span<const aoe_tensor> inputs,
                            Cache* cache) {
  const std::size_t chosen = select_for(session, inputs, cache != nullptr);
  const om::Specialisation& one = specialisation_at(session, chosen);
  BufferSet read;
  aoe_results results{one.outputs,
                      session->run(chosen, borrow_inputs(session, one, inputs, read), cache)};
  for (std::size_t i = 0; i < results.ports.size(); ++i) {
    results.ports[i].shape = results.values[i].shape;
    results.ports[i].any_rank = !results.values[i].data;
  }
  return results;
}

void run_tensors(const aoe_session* session, std::span<const aoe_tensor> inputs,
                 std::span<const aoe_tensor> outputs) {
  const std::size_t chosen = select_for(session, inputs);
  const om::Specialisation& one = specialisation_at(session, chosen);
  if (std::ranges::any_of(one.inputs, &Port::is_open) ||
      std::ranges::any_of(one.outputs, &Port::is_open))
    throw std::invalid_argument("the model has open sizes, so run it with aoe_session_compute.");
  if (outputs.size() != one.outputs.size()) {
    throw std::invalid_argument(fmt::format("the model has {} outputs, and {} are given.",
                                            one.outputs.size(), outputs.size()));
  }
  thread_local BufferSet read;
  thread_local BufferSet written;
  read.reset(inputs.size());
  written.reset(outputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t at = inputs[i].name != nullptr ? session->input_position(inputs[i].name) : i;
    read.bind(at, one.inputs[at], inputs[i], "input");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    // A model may list one name twice among its outputs.
    const char* name = outputs[i].name;
    const bool in_place = name == nullptr || one.outputs[i].name == name;
    const std::size_t at = in_place ? i : session->output_position(name);
    written.bind(at, one.outputs[at], outputs[i], "output");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (read.overlaps(inputs.size(), written, i) || written.overlaps(i, written, i)) {
      throw std::invalid_argument(
          fmt::format("the output \"{}\" shares memory with another tensor.", one.outputs[i].name));
    }
  }
  session->run(chosen, read.data, written.data);
}

}  // namespace

extern "C" {

const char* aoe_version() { return AOE_VERSION; }

const char* aoe_last_error() { return last_error.c_str(); }

aoe_status aoe_session_open(const char* path, int threads, aoe_session** session) {
  return status_of([&] {
    non_null(session, "session") = nullptr;
    *session = new aoe_session(&non_null(path, "path"), threads);
  });
}

aoe_status aoe_session_open_on(const char* path, int threads, int device, aoe_session** session) {
  return status_of([&] {
    non_null(session, "session") = nullptr;
    *session = new aoe_session(&non_null(path, "path"), threads, device);
  });
}

void aoe_session_close(aoe_session* session) { delete session; }

size_t aoe_session_input_count(const aoe_session* session) {
  return session != nullptr ? specialisation_at(session, 0).inputs.size() : 0;
}

size_t aoe_session_output_count(const aoe_session* session) {
  return session != nullptr ? specialisation_at(session, 0).outputs.size() : 0;
}

size_t aoe_session_specialisation_count(const aoe_session* session) {
  return session != nullptr ? session->contents().specialisations.size() : 0;
}

aoe_status aoe_session_input(const aoe_session* session, size_t specialisation, size_t index,
                             aoe_tensor* tensor) {
  return status_of([&] {
    non_null(tensor, "tensor") =
        tensor_of(port_at(specialisation_at(session, specialisation).inputs, index, "input"));
  });
}

aoe_status aoe_session_output(const aoe_session* session, size_t specialisation, size_t index,
                              aoe_tensor* tensor) {
  return status_of([&] {
    non_null(tensor, "tensor") =
        tensor_of(port_at(specialisation_at(session, specialisation).outputs, index, "output"));
  });
}

aoe_status aoe_session_select(const aoe_session* session, const aoe_tensor* inputs,
                              size_t input_count, size_t* specialisation) {
  return status_of([&] {
    non_null(specialisation, "specialisation") =
        select_for(session, array_of(inputs, input_count, "inputs"));
  });
}

aoe_status aoe_session_run(const aoe_session* session, const aoe_tensor* inputs, size_t input_count,
                           const aoe_tensor* outputs, size_t output_count) {
  return status_of([&] {
    run_tensors(session, array_of(inputs, input_count, "inputs"),
                array_of(outputs, output_count, "outputs"));
  });
}

aoe_status aoe_session_compute(const aoe_session* session, const aoe_tensor* inputs,
                               size_t input_count, aoe_cache* cache, aoe_results** results) {
  return status_of([&] {
    non_null(results, "results") = nullptr;
    *results =
        new aoe_results(compute_tensors(session, array_of(inputs, input_count, "inputs"), cache));
  });
}

aoe_status aoe_results_output(const aoe_results* results, size_t index, aoe_tensor* tensor) {
  return status_of([&] {
    non_null(tensor, "tensor") =
        tensor_of(port_at(non_null(results, "results").ports, index, "output"));
    tensor->data = results->values[index].data.get();
  });
}

void aoe_results_free(aoe_results* results) { delete results; }

aoe_status aoe_cache_create(const aoe_session* session, aoe_cache** cache) {
  return status_of([&] {
    non_null(cache, "cache") = nullptr;
    *cache = new aoe_cache(non_null(session, "session"));
  });
}

aoe_status aoe_cache_copy(const aoe_cache* cache, aoe_cache** copy) {
  return status_of([&] {
    non_null(copy, "copy") = nullptr;
    *copy = new aoe_cache(non_null(cache, "cache"));
  });
}

void aoe_cache_free(aoe_cache* cache) { delete cache; }

}  // extern "C"

}  // namespace aoe::runtime
