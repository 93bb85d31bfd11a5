// A program that blurs an image of N by N pixels, prints its time, and saves the result as .npy.
// TILE is the height of a band of rows, and UNROLL the pixels in one step of the inner loop.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROW (N + 2)

static void blur(float* restrict out, const float* restrict in, float* restrict band) {
  for (long top = 0; top < N; top += TILE) {
    const long rows = top + TILE <= N ? TILE : N - top;
    for (long y = 0; y < rows + 2; ++y) {
      for (long x = 0; x < N; x += UNROLL) {
        const float* at = in + (top + y) * ROW + x;
        for (int i = 0; i < UNROLL; ++i) band[y * N + x + i] = at[i] + at[i + 1] + at[i + 2];
      }
    }
    for (long x = 0; x < rows * N; x += UNROLL) {
      const float* at = band + x;
      for (int i = 0; i < UNROLL; ++i)
        out[top * N + x + i] = (at[i] + at[i + N] + at[i + 2 * N]) / 9;
    }
  }
}

static double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int save(const char* path, const float* image) {
  char header[118];
  snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}", N,
           N);
  FILE* file = fopen(path, "wb");
  if (!file) return 0;
  fprintf(file, "\x93NUMPY%c%c%c%c%-117s\n", 1, 0, 118, 0, header);
  fwrite(image, sizeof *image, (size_t)N * N, file);
  return fclose(file) == 0;
}

int main(int argc, char** argv) {
  float* in = malloc(sizeof(float) * ROW * ROW);
  float* out = malloc(sizeof(float) * N * N);
  float* band = malloc(sizeof(float) * N * (TILE + 2));
  if (!in || !out || !band) return 1;
  for (long i = 0; i < (long)ROW * ROW; ++i) in[i] = (float)(i * 7919 % 251);

  blur(out, in, band);  // The first call pays for page faults.
  const double start = now_ms();
  blur(out, in, band);
  printf("TILE %d, UNROLL %d: took %.6f ms\n", TILE, UNROLL, now_ms() - start);
  return argc > 1 && !save(argv[1], out);
}
