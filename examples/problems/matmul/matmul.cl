// C = A B, for square matrices of n rows.
//
// A work-item computes ROWS rows of VECTORS vectors, with WIDTH floats in each. With STAGE, a
// work-group first copies DEPTH rows of its columns of B into local memory.

#define JOIN(a, b) a##b
#define WIDE(name, width) JOIN(name, width)
#if WIDTH == 1
#define VECTOR float
#define LOAD(i, p) (p)[i]
#define STORE(value, i, p) ((p)[i] = (value))
#else
#define VECTOR WIDE(float, WIDTH)
#define LOAD WIDE(vload, WIDTH)
#define STORE WIDE(vstore, WIDTH)
#endif

__kernel void matmul(__global float* c, __global const float* a, __global const float* b, int n) {
  const int column = get_global_id(0) * VECTORS * WIDTH;
  const int row = get_global_id(1) * ROWS;
#if STAGE
  __local VECTOR staged[DEPTH][GROUP_X][VECTORS];
#endif
  VECTOR sums[ROWS][VECTORS];
#pragma unroll
  for (int i = 0; i < ROWS * VECTORS; ++i) sums[i / VECTORS][i % VECTORS] = 0;

  for (int k0 = 0; k0 < n; k0 += DEPTH) {
#if STAGE
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = get_local_id(1); k < DEPTH; k += GROUP_Y) {
      for (int x = 0; x < VECTORS; ++x) {
        staged[k][get_local_id(0)][x] = LOAD(x, b + (k0 + k) * n + column);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    for (int k = 0; k < DEPTH; ++k) {
#pragma unroll
      for (int x = 0; x < VECTORS; ++x) {
#if STAGE
        const VECTOR right = staged[k][get_local_id(0)][x];
#else
        const VECTOR right = LOAD(x, b + (k0 + k) * n + column);
#endif
#pragma unroll
        for (int y = 0; y < ROWS; ++y) sums[y][x] += a[(row + y) * n + k0 + k] * right;
      }
    }
  }

#pragma unroll
  for (int i = 0; i < ROWS * VECTORS; ++i) {
    STORE(sums[i / VECTORS][i % VECTORS], i % VECTORS, c + (row + i / VECTORS) * n + column);
  }
}
