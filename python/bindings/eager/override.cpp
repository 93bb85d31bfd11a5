#include "python/bindings/eager/override.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "python/bindings/profiler.h"
#include "python/bindings/tensors.h"
#include "subgraph_dump/format.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

/// No lowered operator has more arguments, buffers or scalars.
constexpr std::size_t kMaxValues = 16;
constexpr std::size_t kMaxResults = 4;
/// Bounds the table of plans, as shapes may change in every step.
constexpr std::size_t kMaxPlans = 4096;

template <class Range>
nb::list list_of(const Range& items) {
  nb::list list;
  for (const auto& item : items) list.append(item);
  return list;
}

}  // namespace

Override::Override(std::shared_ptr<Router> router, nb::object adapter)
    : router_(std::move(router)),
      adapter_(std::move(adapter)),
      op_(nb::cast<std::string>(adapter_.attr("name"))),
      tensor_type_(adapter_.attr("plain_types")[0]),
      parameter_type_(adapter_.attr("plain_types")[1]),
      allocate_(adapter_.attr("allocate")),
      thread_count_(adapter_.attr("thread_count")) {
  for (const nb::handle parameter : adapter_.attr("parameters")) {
    parameters_.push_back({parameter[0], parameter[1], nb::cast<bool>(parameter[2])});
  }
  if (parameters_.size() > kMaxValues) throw std::logic_error(op_ + " has too many arguments");
  if (const nb::object hooks = adapter_.attr("gpu"); !hooks.is_none()) gpu_.emplace(hooks);
}

std::size_t Override::Hash::operator()(const Signature& signature) const {
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(signature.data()), signature.size() * sizeof(std::int64_t)});
}

/// Calls with equal signatures are lowered alike. The dispatcher has already checked that tensors
/// are strided and on our kind of device, except that a CUDA call may also have CPU tensors.
void Override::append_signature(nb::handle value, bool scalar, Signature& signature) const {
  PyObject* const object = value.ptr();
  const nb::handle type = value.type();
  if (type.is(tensor_type_) || type.is(parameter_type_)) {
    append_layout(value, signature);
    if (gpu_) signature.push_back(gpu_->device_of(value));
    return;
  }
  signature.push_back(identity(type));
  if (PyFloat_CheckExact(object) || (scalar && PyLong_CheckExact(object))) {
    const double number = PyFloat_AsDouble(object);
    signature.push_back(aten::selects_kernel(op_, number) ? std::bit_cast<std::int64_t>(number)
                                                          : -1);
  } else if (PyLong_Check(object)) {
    signature.push_back(PyLong_AsLongLong(object));
  } else if (PyList_Check(object) || PyTuple_Check(object)) {
    signature.push_back(static_cast<std::int64_t>(nb::len(value)));
    for (const nb::handle item : value) append_signature(item, scalar, signature);
  } else if (!nb::isinstance(value, tensor_type_) && !PyComplex_Check(object)) {
    signature.push_back(PyObject_Hash(object));
  }
}

std::optional<int> Override::common_gpu(Values values) const {
  std::optional<int> common;
  for (const nb::handle value : values) {
    if (!nb::isinstance(value, tensor_type_)) continue;
    const int own = gpu_.value().device_of(value);
    if (own < 0 || own != common.value_or(own)) return std::nullopt;
    common = own;
  }
  return common;
}

std::shared_ptr<const Override::CallPlan> Override::refusal(Values values, const char* reason) {
  return std::make_shared<const CallPlan>(
      CallPlan{.route = {.counts = {&router_->count({false, op_, op_, "", reason})}},
               .original = adapter_.attr("original_for")(list_of(values))});
}

std::shared_ptr<const Override::CallPlan> Override::make_plan(Values values, int threads) {
  const std::optional<int> device = gpu_ ? common_gpu(values) : 0;
  if (!device) return refusal(values, "its tensors are on different devices");
  const nb::list arguments = list_of(values);
  CallPlan plan{.placement = {*device, threads},
                .original = adapter_.attr("original_for")(arguments)};
  const auto described = nb::cast<std::string>(adapter_.attr("describe")(arguments));
  try {
    plan.route = router_->route(dump::parse_call(described), plan.placement);
  } catch (const std::invalid_argument&) {
    return refusal(values, "a tensor is too large");
  }
  for (const aten::Result& result : plan.route.results) {
    const auto* type = std::get_if<graph::TensorType>(&result);
    plan.allocations.push_back(
        type == nullptr
            ? nb::object()
            : adapter_.attr("allocation")(type->shape, type->strides,
                                          std::string(graph::dtype_name(type->dtype)), *device));
  }
  return std::make_shared<const CallPlan>(std::move(plan));
}

std::shared_ptr<const Override::CallPlan> Override::find_plan(Values values, int threads) {
  Signature signature;
  signature.reserve(96);
  signature.push_back(gpu_ ? static_cast<int>(gpu_->tf32()) : threads);
  for (std::size_t i = 0; i < values.size(); ++i)
    append_signature(values[i], parameters_[i].scalar, signature);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (const auto found = plans_.find(signature); found != plans_.end()) return found->second;

  // Loading a kernel may wait for the device, which would end the capture.
  if (gpu_ && gpu_->is_capturing()) {
    return refusal(values, "it first appeared while a CUDA graph was being captured");
  }
  std::shared_ptr<const CallPlan> plan = make_plan(values, threads);
  if (plans_.size() >= kMaxPlans) plans_.clear();
  plans_.emplace(std::move(signature), plan);
  adapter_.attr("on_new_plan")();
  return plan;
}

bool Override::execute(const CallPlan& plan, const KernelLaunch& launch, void* const* buffers,
                       const float* scalars) const {
  std::optional<ProfilerEvent> event;
  if (profiler_is_on()) event.emplace(launch.description);
  if (gpu_) {
    gpu_->enqueue(std::get<runtime::DeviceKernel>(launch.kernel), {buffers, launch.buffers.size()},
                  {scalars, launch.scalars.size()}, launch.reads_indices, plan.placement.device);
    return true;
  }
  const nb::gil_scoped_release released;
  const runtime::Threading threading{runtime::Pool::OpenMp, plan.placement.threads};
  const auto& kernel = std::get<runtime::Kernel>(launch.kernel);
  if (!kernel.run(buffers, scalars, threading, nullptr, launch.sizes)) return false;
  for (std::size_t i = 0; plan.route.nan_means_bad_index && i < launch.buffers.size(); ++i) {
    if (launch.buffers[i].slot.kind != aten::Slot::Result) continue;
    const std::span numbers(static_cast<const float*>(buffers[i]),
                            static_cast<std::size_t>(launch.buffers[i].bytes) / sizeof(float));
    if (std::ranges::any_of(numbers, [](float x) { return std::isnan(x); })) return false;
  }
  return true;
}

nb::object Override::run(const CallPlan& plan, nb::handle keys, Values values) const {
  const Route& route = plan.route;
  std::array<nb::object, kMaxResults> results;
  for (std::size_t i = 0; i < route.results.size(); ++i) {
    if (plan.allocations[i].is_valid()) {
      results.at(i) = checked(PyObject_Call(allocate_.ptr(), plan.allocations[i].ptr(), nullptr));
    } else {
      const auto* argument = std::get_if<std::size_t>(&route.results[i]);
      results.at(i) = argument != nullptr ? nb::borrow(values[*argument]) : nb::none();
    }
  }

  // Only a call with a single part writes in place, so it is safe to give up between launches.
  for (const KernelLaunch& launch : route.launches) {
    std::array<void*, kMaxValues> buffers{};
    for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
      const auto [kind, index] = launch.buffers[i].slot;
      const nb::handle tensor = kind == aten::Slot::Argument ? values[index] : results.at(index);
      buffers.at(i) = data_pointer(tensor);
    }
    std::array<float, kMaxValues> scalars{};
    for (std::size_t i = 0; i < launch.scalars.size(); ++i) {
      const double number = PyFloat_AsDouble(values[launch.scalars[i]].ptr());
      if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max()) return {};
      scalars.at(i) = static_cast<float>(number);
    }
    if (!launch.accepts(buffers.data()) || !execute(plan, launch, buffers.data(), scalars.data())) {
      return {};
    }
  }

  if (route.bias_axes)
    results.at(route.results.size() - 1) = values[0].attr("sum")(*route.bias_axes);
  if (!route.from_pytorch.empty()) {
    const nb::list arguments = list_of(values);
    arguments[route.mask] = nb::cast(route.from_pytorch);
    const nb::object theirs = plan.original(keys, *arguments);
    for (std::size_t i = 0; i < route.from_pytorch.size(); ++i) {
      if (route.from_pytorch[i]) results.at(i) = theirs[i];
    }
  }
  if (route.results.size() == 1) return results[0];
  nb::object tuple = checked(PyTuple_New(std::ssize(route.results)));
  for (std::size_t i = 0; i < route.results.size(); ++i) {
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), results.at(i).release().ptr());
  }
  return tuple;
}

nb::object Override::operator()(const nb::args& args, const nb::kwargs& kwargs) {
  std::array<nb::handle, kMaxValues> bound;
  const std::size_t given = args.size() - 1;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    bound.at(i) = i < given ? PyTuple_GetItem(args.ptr(), static_cast<Py_ssize_t>(i + 1))
                            : PyDict_GetItem(kwargs.ptr(), parameter.name.ptr());
    if (!bound.at(i).is_valid()) bound.at(i) = parameter.default_value;
  }
  const Values values(bound.data(), parameters_.size());
  const int threads = gpu_ ? 1 : nb::cast<int>(thread_count_());
  // Held here because another thread may clear the table while a kernel runs.
  const std::shared_ptr<const CallPlan> plan = find_plan(values, threads);

  const bool ours = !plan->route.launches.empty();
  nb::object result = ours ? run(*plan, args[0], values) : nb::object();
  if (ours && !result.is_valid()) {
    ++router_->count({false, op_, op_, "", "its tensors overlap, or a value is out of range"});
  } else {
    for (std::int64_t* count : plan->route.counts) ++*count;
  }
  ++(result.is_valid() ? router_->generated_calls : router_->fallback_calls);
  if (result.is_valid()) return result;
  return checked(PyObject_Call(plan->original.ptr(), args.ptr(), kwargs.ptr()));
}

}  // namespace aoe::python
