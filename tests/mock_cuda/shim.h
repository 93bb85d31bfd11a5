// Lets a host compiler build CUDA C, to run on the machine of `machine.cpp`.
#pragma once

#define __global__
#define __device__
#define __shared__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(2) uchar2 {
  unsigned char x, y;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct Index {
  unsigned x, y, z;
};

extern "C" {
extern Index blockIdx, threadIdx, gridDim, blockDim;
void __syncthreads();
unsigned __cvta_generic_to_shared(const void* pointer);
void mock_ptx(const char* text, void** operands);
float sqrtf(float), expf(float), logf(float), erff(float), tanhf(float), sinf(float), cosf(float);
float floorf(float), fabsf(float), rintf(float), powf(float, float), fmodf(float, float);
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }

/// What each `asm` statement is rewritten to.
template <typename... Operands>
void ptx(const char* text, const Operands&... operands) {
  void* places[] = {(void*)&operands..., nullptr};
  mock_ptx(text, places);
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  ptx(sizeof(T) == 4 ? "shuffle4 %0, %1;" : "shuffle8 %0, %1;", value, mask);
  return value;
}

/// Calls a stage with the arguments of `cuLaunchKernel`.
template <typename... Parameters>
void call_stage(void (*stage)(Parameters...), void** arguments) {
  struct Call {
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  Call{stage, *(Parameters*)*arguments++...};
}
