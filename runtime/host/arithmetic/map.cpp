#include "runtime/host/arithmetic/map.h"

#include "runtime/host/strided_loop.h"

namespace aoe::host {

Value map_runs(ElementType type, std::initializer_list<const Value*> operands,
               void (*kernel)(const void* function, const Run& run), const void* function,
               runtime::Threading threading, int64_t cost) {
  using Loop = StridedLoop<3>;
  Dims shape;
  for (const Value* operand : operands) broadcast_into(shape, operand->shape);
  Value y = allocate(type, std::move(shape));
  Loop loop;
  Loop::Offsets dense{1, 1, 1};
  for (std::size_t back = 1; back <= y.shape.size(); ++back) {
    Loop::Offsets strides{};
    for (std::size_t k = 0; const Value* operand : operands) {
      const Dims& own = operand->shape;
      const int64_t size = back <= own.size() ? own[own.size() - back] : 1;
      strides[k] = size == 1 ? 0 : dense[k];
      dense[k++] *= size;
    }
    loop.add_outer(y.shape[y.shape.size() - back], strides);
  }
  Run whole{y.data.get(), {}, loop.steps()};
  Loop::Offsets widths{};
  for (std::size_t k = 0; const Value* operand : operands) {
    whole.in[k] = operand->data.get();
    widths[k++] = element_bytes(operand->type);
  }
  const int64_t width = element_bytes(type);
  parallel_for(threading, y.elements(), cost, [&](int64_t first, int64_t end) {
    loop.walk(first, end, [&](int64_t index, const Loop::Offsets& at, int64_t count) {
      Run run{whole.out + index * width, whole.in, whole.steps, count};
      for (std::size_t k = 0; k < at.size(); ++k) run.in[k] += at[k] * widths[k];
      kernel(function, run);
    });
  });
  return y;
}

}  // namespace aoe::host
