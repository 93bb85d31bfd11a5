// One step of heat diffusion in a cube, with the 25-point stencil of order 8.
//
// The grid has a border of RADIUS points, which is read and not written. A pass of the inner loops
// computes ROWS rows of VECTORS vectors, with WIDTH floats in each. The cube is walked in blocks of
// BLOCK_Y by BLOCK_Z rows, so that neighbouring planes stay in the cache.

#define RADIUS 4

typedef float vector __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

static const float weights[RADIUS + 1] = {0.146f, 0.16f, -0.02f, 0.00254f, -0.000179f};

static inline void update(float* __restrict next, const float* __restrict now, long row,
                          long plane) {
  vector sums[ROWS][VECTORS];
  for (int y = 0; y < ROWS; ++y) {
    for (int x = 0; x < VECTORS; ++x) {
      sums[y][x] = weights[0] * *(const vector*)(now + y * row + x * WIDTH);
    }
  }
  for (int r = 1; r <= RADIUS; ++r) {
    for (int y = 0; y < ROWS; ++y) {
      for (int x = 0; x < VECTORS; ++x) {
        const float* at = now + y * row + x * WIDTH;
        const vector along_x = *(const vector*)(at - r) + *(const vector*)(at + r);
        const vector along_y = *(const vector*)(at - r * row) + *(const vector*)(at + r * row);
        const vector along_z = *(const vector*)(at - r * plane) + *(const vector*)(at + r * plane);
        sums[y][x] += weights[r] * (along_x + along_y + along_z);
      }
    }
  }
  for (int y = 0; y < ROWS; ++y) {
    for (int x = 0; x < VECTORS; ++x) {
      if (PREFETCH > 0) __builtin_prefetch(now + RADIUS * plane + y * row + x * WIDTH + PREFETCH);
      *(vector*)(next + y * row + x * WIDTH) = sums[y][x];
    }
  }
}

void stencil(float* next, const float* now, int n) {
  const long row = n + 2 * RADIUS;
  const long plane = row * row;
  for (int z0 = 0; z0 < n; z0 += BLOCK_Z) {
    for (int y0 = 0; y0 < n; y0 += BLOCK_Y) {
      for (int z = z0; z < z0 + BLOCK_Z && z < n; ++z) {
        for (int y = y0; y < y0 + BLOCK_Y && y < n; y += ROWS) {
          const long start = (z + RADIUS) * plane + (y + RADIUS) * row + RADIUS;
          for (int x = 0; x < n; x += VECTORS * WIDTH) {
            update(next + start + x, now + start + x, row, plane);
          }
        }
      }
    }
  }
}
