// Our declarations of the CUDA driver API and NVRTC. A test compares them with the toolkit's.
#pragma once

#include <cstddef>

// Each row is the result, the name and the parameters. A handle is `void*`, and an enum is `int`.
#define AOE_CUDA_FUNCTIONS(X)                                                               \
  X(int, cuInit, unsigned)                                                                  \
  X(int, cuGetErrorName, int, const char**)                                                 \
  X(int, cuDriverGetVersion, int*)                                                          \
  X(int, cuDeviceGetCount, int*)                                                            \
  X(int, cuDeviceGet, int*, int)                                                            \
  X(int, cuDeviceGetName, char*, int, int)                                                  \
  X(int, cuDeviceGetAttribute, int*, int, int)                                              \
  X(int, cuDeviceTotalMem_v2, std::size_t*, int)                                            \
  X(int, cuDevicePrimaryCtxRetain, void**, int)                                             \
  X(int, cuDevicePrimaryCtxRelease_v2, int)                                                 \
  X(int, cuCtxPushCurrent_v2, void*)                                                        \
  X(int, cuCtxPopCurrent_v2, void**)                                                        \
  X(int, cuMemAlloc_v2, unsigned long long*, std::size_t)                                   \
  X(int, cuMemFree_v2, unsigned long long)                                                  \
  X(int, cuMemcpyHtoDAsync_v2, unsigned long long, const void*, std::size_t, void*)         \
  X(int, cuMemcpyDtoHAsync_v2, void*, unsigned long long, std::size_t, void*)               \
  X(int, cuMemcpyDtoDAsync_v2, unsigned long long, unsigned long long, std::size_t, void*)  \
  X(int, cuMemsetD8Async, unsigned long long, unsigned char, std::size_t, void*)            \
  X(int, cuModuleLoadData, void**, const void*)                                             \
  X(int, cuModuleUnload, void*)                                                             \
  X(int, cuModuleGetFunction, void**, void*, const char*)                                   \
  X(int, cuModuleGetGlobal_v2, unsigned long long*, std::size_t*, void*, const char*)       \
  X(int, cuFuncSetAttribute, void*, int, int)                                               \
  X(int, cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, void*, void**, void**)                                                        \
  X(int, cuStreamSynchronize, void*)                                                        \
  X(int, cuEventCreate, void**, unsigned)                                                   \
  X(int, cuEventRecord, void*, void*)                                                       \
  X(int, cuEventSynchronize, void*)                                                         \
  X(int, cuEventElapsedTime, float*, void*, void*)                                          \
  X(int, cuEventDestroy_v2, void*)

#define AOE_NVRTC_FUNCTIONS(X)                                                          \
  X(int, nvrtcVersion, int*, int*)                                                      \
  X(int, nvrtcGetNumSupportedArchs, int*)                                               \
  X(int, nvrtcGetSupportedArchs, int*)                                                  \
  X(const char*, nvrtcGetErrorString, int)                                              \
  X(int, nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                 \
  X(int, nvrtcDestroyProgram, void**)                                                   \
  X(int, nvrtcCompileProgram, void*, int, const char* const*)                           \
  X(int, nvrtcAddNameExpression, void*, const char*)                                    \
  X(int, nvrtcGetLoweredName, void*, const char*, const char**)                         \
  X(int, nvrtcGetProgramLogSize, void*, std::size_t*)                                   \
  X(int, nvrtcGetProgramLog, void*, char*)                                              \
  X(int, nvrtcGetCUBINSize, void*, std::size_t*)                                        \
  X(int, nvrtcGetCUBIN, void*, char*)

// Each row is our name, the toolkit's, and the value.
#define AOE_CUDA_CONSTANTS(X)                                                               \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                                   \
  X(kDeviceUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                                  \
  X(kThreadsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                         \
  X(kWarpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                                           \
  X(kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                         \
  X(kComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                                     \
  X(kExclusiveProcess, CU_COMPUTEMODE_EXCLUSIVE_PROCESS, 3)                                 \
  X(kL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                        \
  X(kThreadsPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)      \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                     \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                     \
  X(kSharedPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
  X(kRegistersPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82)  \
  X(kSharedPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)             \
  X(kMostDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)

namespace aoe::runtime::cuda {

#define AOE_CUDA_CONSTANT(ours, theirs, value) inline constexpr int ours = value;
AOE_CUDA_CONSTANTS(AOE_CUDA_CONSTANT)
#undef AOE_CUDA_CONSTANT

}  // namespace aoe::runtime::cuda
