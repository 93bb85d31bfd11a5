/* Usage: count_allocations MODEL.om THREADS
 *
 * Prints how often the process allocates while it opens and warms up a model, and then in 1,000
 * runs that take its specialisations in turn. tests/python/runtime/test_c_api.py builds it. */
#include <aoe.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

static atomic_long calls;

void* malloc(size_t bytes) { return ++calls, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return ++calls, __libc_calloc(count, bytes); }
void* realloc(void* old, size_t bytes) { return ++calls, __libc_realloc(old, bytes); }
void* memalign(size_t step, size_t bytes) { return ++calls, __libc_memalign(step, bytes); }
void* aligned_alloc(size_t step, size_t bytes) { return memalign(step, bytes); }
int posix_memalign(void** block, size_t step, size_t bytes) {
  return (*block = memalign(step, bytes)) == NULL;
}

enum { kMostTensors = 4, kMostBytes = 1 << 16 };
static int64_t memory[2][kMostTensors][kMostBytes / sizeof(int64_t)];

static long allocations_in(const aoe_session* session, size_t runs) {
  aoe_tensor inputs[kMostTensors];
  aoe_tensor outputs[kMostTensors];
  for (size_t run = 0; run < runs; ++run) {
    const size_t which = run % aoe_session_specialisation_count(session);
    for (size_t i = 0; i < aoe_session_input_count(session); ++i) {
      aoe_session_input(session, which, i, &inputs[i]);
      inputs[i].data = memory[0][i];
    }
    for (size_t i = 0; i < aoe_session_output_count(session); ++i) {
      aoe_session_output(session, which, i, &outputs[i]);
      outputs[i].data = memory[1][i];
    }
    if (aoe_session_run(session, inputs, aoe_session_input_count(session), outputs,
                        aoe_session_output_count(session)) != AOE_OK) {
      exit(1);
    }
  }
  return atomic_exchange(&calls, 0);
}

int main(int argc, char** argv) {
  aoe_session* session = NULL;
  if (argc != 3 || aoe_session_open(argv[1], atoi(argv[2]), &session) != AOE_OK) return 1;
  const long warming = allocations_in(session, 100);
  const long running = allocations_in(session, 1000);
  printf("%ld %ld\n", warming, running);
  return 0;
}
