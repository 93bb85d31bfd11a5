// Applies a function to each element of tensors that broadcast together.
#pragma once

#include <array>
#include <type_traits>

#include "runtime/host/implementation.h"

namespace aoe::host {

/// A run of results, and where their operands are. A step is 0 or 1.
struct Run {
  char* out = nullptr;
  std::array<const char*, 3> in{};
  std::array<int64_t, 3> steps{};
  int64_t count = 0;
};

/// Calls `kernel(function, run)` on runs that cover the result. `cost` is as for `parallel_for`.
Value map_runs(ElementType type, std::initializer_list<const Value*> operands,
               void (*kernel)(const void* function, const Run& run), const void* function,
               runtime::Threading threading, int64_t cost);

/// The function is a few instructions, which are vectorised for float32 and for bytes.
inline constexpr int64_t kCheap = 1;
/// It calls the C library or divides integers.
inline constexpr int64_t kCostly = 16;

template <class T, int64_t kCost>
inline constexpr bool kVectorized = kCost == kCheap && (std::is_same_v<T, float> || sizeof(T) == 1);

/// `T` is the C++ type of the operand, and `function` returns that of `type`.
template <class T, int64_t kCost = kCheap, class Function>
Value map(ElementType type, const Value& x, runtime::Threading threading,
          const Function& function) {
  const auto kernel = [](const void* opaque, const Run& run) {
    const Function f = *static_cast<const Function*>(opaque);
    auto* out = reinterpret_cast<std::invoke_result_t<Function, T>*>(run.out);
    const auto* in = reinterpret_cast<const T*>(run.in[0]);
    const int64_t count = run.count;
    if constexpr (kVectorized<T, kCost>) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = f(in[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = f(in[i]);
    }
  };
  return map_runs(type, {&x}, kernel, &function, threading, kCost);
}

template <class T, int64_t kCost = kCheap, class Function>
Value map(ElementType type, const Value& x, const Value& y, runtime::Threading threading,
          const Function& function) {
  const auto kernel = [](const void* opaque, const Run& run) {
    const Function f = *static_cast<const Function*>(opaque);
    auto* out = reinterpret_cast<std::invoke_result_t<Function, T, T>*>(run.out);
    const auto* a = reinterpret_cast<const T*>(run.in[0]);
    const auto* b = reinterpret_cast<const T*>(run.in[1]);
    const int64_t count = run.count;
    const int64_t a_step = run.steps[0];
    const int64_t b_step = run.steps[1];
    if constexpr (!kVectorized<T, kCost>) {
      for (int64_t i = 0; i < count; ++i) out[i] = f(a[i * a_step], b[i * b_step]);
    } else if (b_step == 0) {
      const T fixed = *b;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = f(a[i], fixed);
    } else if (a_step == 0) {
      const T fixed = *a;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = f(fixed, b[i]);
    } else {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = f(a[i], b[i]);
    }
  };
  return map_runs(type, {&x, &y}, kernel, &function, threading, kCost);
}

/// Applies a generic function in the operands' computing type. The result has their type, or is
/// bool if the function returns that.
template <class Function, int64_t kCost = kCheap>
Value map_numbers(const Value& x, const Value& y, runtime::Threading threading) {
  Value result;
  const ElementType wide = computing_type(x.type);
  constexpr bool kTests = std::is_same_v<std::invoke_result_t<Function, float, float>, bool>;
  with_computing_type(wide, [&]<class T>(T) {
    const auto typed = [](T a, T b) -> std::conditional_t<kTests, std::uint8_t, T> {
      return Function{}(a, b);
    };
    result = map<T, kCost>(kTests ? kBool : wide, *Widened(x, threading), *Widened(y, threading),
                           threading, typed);
  });
  return kTests || wide == x.type ? std::move(result) : cast(result, x.type, threading);
}

}  // namespace aoe::host
