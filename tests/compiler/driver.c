// Runs one kernel as a program, natively or under an emulator: driver LIBRARY INPUT OUTPUT.
//
// The input has the counts of buffers, scalars and open sizes, then the scalars, the open sizes,
// and each buffer's size and bytes. The output has each buffer's bytes after the run. Tasks run in
// reverse, to check that their order does not matter.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kMost = 64, kPage = 65536 };

struct Call {
  void* const* buffers;
  const float* scalars;
  char* prepared;
  char* shared;
  long* fault;
  const long* sizes;
};

typedef void Run(const struct Call* call, long stage, long task, char* local);
typedef void Needs(const struct Call* call, long* needs);

// Allocates memory that is full of NaN and is followed by an unmapped page.
static char* guarded(long bytes) {
  const long mapped = (bytes + kPage - 1) / kPage * kPage;
  char* start = mmap(0, mapped + 2L * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start + kPage, mapped, PROT_READ | PROT_WRITE);
  memset(start + kPage, 0xff, mapped);
  return start + kPage + mapped - bytes;
}

static int take(void* to, long bytes) { return (long)fread(to, 1, bytes, stdin) == bytes; }

int main(int argc, char** argv) {
  long counts[3];
  long open_sizes[4 * kMost];
  long sizes[kMost];
  void* buffers[kMost];
  float scalars[kMost];
  if (argc != 4 || !freopen(argv[2], "rb", stdin) || !freopen(argv[3], "wb", stdout)) return 2;
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) {
    fputs(dlerror(), stderr);
    return 2;
  }
#ifdef __x86_64__
  // ARCH_REQ_XCOMP_PERM, for the tile registers.
  if (dlsym(library, "aoe_amx") && syscall(SYS_arch_prctl, 0x1023, 18L) != 0) return 2;
#endif
  const long* aoe_kernel = dlsym(library, "aoe_kernel");
  Run* aoe_run = (Run*)dlsym(library, "aoe_run");
  if (!take(counts, sizeof counts) || !take(scalars, 4 * counts[1])) return 2;
  if (!take(open_sizes, 8 * counts[2])) return 2;
  for (long i = 0; i < counts[0]; ++i) {
    if (!take(&sizes[i], sizeof(long))) return 2;
    buffers[i] = guarded(sizes[i]);
    if (!take(buffers[i], sizes[i])) return 2;
  }
  long fault = 0;
  struct Call call = {buffers, scalars, guarded(aoe_kernel[1]), 0, &fault, open_sizes};
  long needs[2 + aoe_kernel[5]];
  memcpy(needs, aoe_kernel + 2, 2 * sizeof(long));
  memcpy(needs + 2, aoe_kernel + 6, aoe_kernel[5] * sizeof(long));
  Needs* aoe_needs = (Needs*)dlsym(library, "aoe_needs");
  if (aoe_needs) aoe_needs(&call, needs);
  call.shared = guarded(needs[0]);
  char* local = guarded(needs[1]);
  for (long stage = 0; stage < aoe_kernel[5]; ++stage) {
    for (long task = needs[2 + stage]; task-- > 0;) {
      if (task < 64) memset(local, 0xff, needs[1]);
      aoe_run(&call, stage, task, local);
    }
  }
  for (long i = 0; i < counts[0]; ++i) fwrite(buffers[i], 1, sizes[i], stdout);
  return fault != 0 ? 3 : 0;
}
