/* AOE's C API: runs the .om files that `atc` writes. It needs no compiler, bank or Python.
 *
 * An .om file holds machine code. Open one only if you would run a program from the same source.
 *
 * Any number of threads may use a session at once, and on the CPU so may a forked child. */
#ifndef AOE_H
#define AOE_H

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum aoe_status {
  AOE_OK = 0,
  AOE_FAILED = 1, /* The work could not be done, as when memory ran out. */
  AOE_INVALID = 2 /* The file, an argument or an input is at fault. */
} aoe_status;

typedef enum aoe_dtype {
  AOE_FLOAT32 = 0,
  AOE_INT64 = 1,
  AOE_BOOL = 2, /* A byte that is 0 or 1. */
  AOE_INT32 = 3,
  AOE_INT8 = 4,
  AOE_UINT8 = 5,
  AOE_BFLOAT16 = 6,
  AOE_FLOAT16 = 7,
  AOE_FLOAT64 = 8,
  AOE_INT16 = 9,
  AOE_UINT16 = 10,
  AOE_UINT32 = 11,
  AOE_UINT64 = 12
} aoe_dtype;

/* Its elements are dense and row-major, and aligned to their size. */
typedef struct aoe_tensor {
  const char* name; /* If NULL, the tensor's position in its array says which it is. */
  aoe_dtype dtype;
  size_t rank;
  const int64_t* shape;
  size_t bytes; /* The size of the memory at `data`. */
  void* data;   /* Owned by the caller. An input's data is only read. */
} aoe_tensor;

typedef struct aoe_session aoe_session;
typedef struct aoe_results aoe_results;
typedef struct aoe_cache aoe_cache;

/* The release, such as "0.1.0". */
const char* aoe_version(void);

/* Why this thread's latest failed call failed. It is valid until the thread's next failure. */
const char* aoe_last_error(void);

/* Reads and verifies the file. It is copied into memory, so it may then be deleted or overwritten.
 * With `threads` 0, runs use the physical cores. On failure, `*session` is NULL. A model for a GPU
 * runs on the one that ASCEND_DEVICE_ID names, and still takes its tensors in host memory. */
aoe_status aoe_session_open(const char* path, int threads, aoe_session** session);

/* Like aoe_session_open, on that device among those of the model's kind. The CPU is device 0. */
aoe_status aoe_session_open_on(const char* path, int threads, int device, aoe_session** session);

/* No other call may be using the session. NULL is allowed. */
void aoe_session_close(aoe_session* session);

size_t aoe_session_input_count(const aoe_session* session);
size_t aoe_session_output_count(const aoe_session* session);

/* A model has one specialisation for each set of input shapes that it was converted for. */
size_t aoe_session_specialisation_count(const aoe_session* session);

/* These describe an input or an output of a specialisation, and set `data` to NULL. The name and
 * the shape last as long as the session. A size that is open is -1, and `bytes` is then 0. */
aoe_status aoe_session_input(const aoe_session* session, size_t specialisation, size_t index,
                             aoe_tensor* tensor);
aoe_status aoe_session_output(const aoe_session* session, size_t specialisation, size_t index,
                              aoe_tensor* tensor);

/* Finds the specialisation that takes these inputs, and so the outputs' shapes. It reads neither
 * `data` nor `bytes`. */
aoe_status aoe_session_select(const aoe_session* session, const aoe_tensor* inputs,
                              size_t input_count, size_t* specialisation);

/* For a model with no open size in its inputs or outputs.
 * Runs the specialisation that takes these inputs. Of each output it reads only `name`, `bytes` and
 * `data`, which may not overlap another tensor's. Once a thread has run a specialisation, its
 * further runs of it on the CPU allocate nothing, unless the model has loops or host operators.
 * After a failure the outputs hold garbage. */
aoe_status aoe_session_run(const aoe_session* session, const aoe_tensor* inputs, size_t input_count,
                           const aoe_tensor* outputs, size_t output_count);

/* Runs any model, and allocates the outputs. `cache` may be NULL. With one, the inputs that it
 * holds may be left out, and the others must then have names. On failure, `*results` is NULL. */
aoe_status aoe_session_compute(const aoe_session* session, const aoe_tensor* inputs,
                               size_t input_count, aoe_cache* cache, aoe_results** results);

/* Describes an output, whose shape and data last as long as the results. One that the cache has
 * kept has rank 0 and no data. */
aoe_status aoe_results_output(const aoe_results* results, size_t index, aoe_tensor* tensor);

/* NULL is allowed. */
void aoe_results_free(aoe_results* results);

/* A decoder's keys and values. Each run with the cache continues the one before, and does not copy
 * them. One thread may use a cache at a time, and only while its session is open. */
aoe_status aoe_cache_create(const aoe_session* session, aoe_cache** cache);

/* The copy continues from the same tokens on its own. */
aoe_status aoe_cache_copy(const aoe_cache* cache, aoe_cache** copy);

/* NULL is allowed. */
void aoe_cache_free(aoe_cache* cache);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
