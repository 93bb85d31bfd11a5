/* Usage: use_cache MODEL.om
 *
 * The model appends `x` to its past, and sums all of that. This prints the sums of a few steps, and
 * then why aoe_session_run refuses the model. */
#include <aoe.h>
#include <stdio.h>
#include <stdlib.h>

static void check(aoe_status status) {
  if (status == AOE_OK) return;
  fprintf(stderr, "%s\n", aoe_last_error());
  exit(1);
}

static void step(const aoe_session* session, aoe_cache* cache, int64_t tokens, float* values) {
  const int64_t shape[] = {1, tokens, 2};
  const aoe_tensor x = {"x", AOE_FLOAT32, 3, shape, tokens * 2 * sizeof(float), values};
  aoe_results* results = NULL;
  aoe_tensor present;
  aoe_tensor total;
  check(aoe_session_compute(session, &x, 1, cache, &results));
  check(aoe_results_output(results, 0, &present));
  check(aoe_results_output(results, 1, &total));
  if (present.data != NULL || aoe_results_output(results, 2, &present) != AOE_INVALID) exit(1);
  printf("%g\n", *(const float*)total.data);
  aoe_results_free(results);
}

int main(int argc, char** argv) {
  float values[] = {1, 2, 3, 4, 5, 6};
  aoe_session* session = NULL;
  aoe_cache* cache = NULL;
  aoe_cache* copy = NULL;
  check(aoe_session_open(argv[argc - 1], 0, &session));
  check(aoe_cache_create(session, &cache));
  step(session, cache, 3, values);
  step(session, cache, 1, values);
  check(aoe_cache_copy(cache, &copy));
  step(session, cache, 1, values + 2);
  step(session, copy, 1, values);

  const int64_t shape[] = {1, 1, 2};
  const aoe_tensor inputs[] = {{"x", AOE_FLOAT32, 3, shape, 8, values},
                               {"past", AOE_FLOAT32, 3, shape, 8, values}};
  float room[5];
  const aoe_tensor outputs[] = {{.bytes = 16, .data = room}, {.bytes = 4, .data = room + 4}};
  if (aoe_session_run(session, inputs, 2, outputs, 2) == AOE_INVALID) puts(aoe_last_error());
  aoe_cache_free(copy);
  aoe_cache_free(cache);
  aoe_session_close(session);
  return 0;
}
