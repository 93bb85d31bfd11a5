// Runs a grid on the host, with a fiber for each thread, and the PTX that AOE uses by the layouts
// that the PTX manual gives.
//
// It uses the worst schedule that a GPU may: a warp runs alone as far as the next barrier, and an
// asynchronous copy poisons its target at once, but completes only when it is waited for.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <sstream>
#include <vector>

#include "tests/mock_cuda/mock.h"

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {
alignas(128) unsigned char block_memory[256 << 10];
aoe::mock::Extents blockIdx, threadIdx, gridDim, blockDim;
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

namespace aoe::mock {
namespace {

/// The running block and thread, counted with x fastest.
unsigned block_number;
unsigned thread_number;

Extents position_in(const Extents& extents, unsigned number) {
  return {number % extents[0], number / extents[0] % extents[1], number / extents[0] / extents[1]};
}

constexpr unsigned kLanes = 32;
constexpr unsigned char kPoison = 0xff;

struct Instruction {
  std::string opcode;
  std::vector<std::size_t> operands;  ///< The N of each %N, in the order of the text.
  std::size_t immediate = 0;

  [[nodiscard]] bool has(const char* part) const { return opcode.find(part) != std::string::npos; }
};

struct PendingCopy {
  unsigned to;
  std::vector<unsigned char> bytes;
};

struct Fiber {
  enum State : std::uint8_t { AtBarrier, AtWarpInstruction, Ended };
  ucontext_t context{};
  State state = Ended;
  const Instruction* instruction = nullptr;
  void** places = nullptr;
  std::deque<std::vector<PendingCopy>> groups{1};  ///< The last one is not committed yet.

  template <typename T>
  [[nodiscard]] T& at(std::size_t operand) const {
    return *static_cast<T*>(places[instruction->operands.at(operand)]);
  }
};

struct Machine {
  void (*stage)(void**) = nullptr;
  void** arguments = nullptr;
  std::size_t shared_bytes = 0;
  std::vector<Fiber> fibers;
  ucontext_t scheduler{};
  std::map<const char*, Instruction> parsed;
  std::string error;
};
Machine* machine = nullptr;

bool expect(bool holds, const char* otherwise) {
  if (!holds && machine->error.empty()) machine->error = otherwise;
  return holds;
}

bool in_shared_memory(unsigned address, std::size_t bytes) {
  return expect(address % bytes == 0 && address + bytes <= machine->shared_bytes,
                "an address in shared memory is misaligned or out of range");
}

void pause(Fiber::State state) {
  Fiber& fiber = machine->fibers[thread_number];
  fiber.state = state;
  swapcontext(&fiber.context, &machine->scheduler);
}

Instruction parse(std::string text) {
  std::ranges::replace_if(text, [](char c) { return std::strchr("{}[],;", c) != nullptr; }, ' ');
  std::istringstream words{text};
  Instruction instruction;
  words >> instruction.opcode;
  for (std::string word; words >> word;) {
    if (word[0] == '%') {
      instruction.operands.push_back(std::stoul(word.substr(1)));
    } else {
      instruction.immediate = std::stoul(word);
    }
  }
  return instruction;
}

float from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1024 : 0)),
                          std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

std::uint16_t to_half(float x) {
  if (std::isnan(x)) return 0x7fff;
  const float size = std::min(std::abs(x), 65536.0F);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return (std::signbit(x) ? 0x8000 : 0) | (((exponent + 14) << 10) + steps);
}

void convert(const Fiber& fiber) {
  const std::string& opcode = fiber.instruction->opcode;
  if (opcode == "cvt.f32.f16") {
    fiber.at<float>(0) = from_half(fiber.at<std::uint16_t>(1));
    return;
  }
  const float x = fiber.at<float>(1);
  const auto bits = std::bit_cast<std::uint32_t>(x);
  if (opcode == "cvt.rn.f16.f32") {
    fiber.at<std::uint16_t>(0) = to_half(x);
  } else if (opcode == "cvt.rn.bf16.f32") {
    fiber.at<std::uint16_t>(0) = std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else if (expect(opcode == "cvt.rna.tf32.f32", "an unknown conversion")) {
    fiber.at<std::uint32_t>(0) = std::isfinite(x) ? (bits + 0x1000) & ~0x1fffU : bits;
  }
}

void copy_async(Fiber& fiber) {
  const Instruction& instruction = *fiber.instruction;
  if (instruction.has("commit_group")) {
    fiber.groups.emplace_back();
  } else if (instruction.has("wait_group")) {
    for (; std::ssize(fiber.groups) > fiber.at<int>(0) + 1; fiber.groups.pop_front()) {
      for (const auto& [to, bytes] : fiber.groups.front())
        std::ranges::copy(bytes, block_memory + to);
    }
  } else if (in_shared_memory(fiber.at<unsigned>(0), instruction.immediate)) {
    expect(fiber.at<std::uintptr_t>(1) % instruction.immediate == 0, "cp.async is misaligned");
    PendingCopy copy{fiber.at<unsigned>(0), std::vector<unsigned char>(instruction.immediate)};
    std::copy_n(fiber.at<const unsigned char*>(1), fiber.at<int>(2), copy.bytes.begin());
    std::fill_n(block_memory + copy.to, instruction.immediate, kPoison);
    fiber.groups.back().push_back(std::move(copy));
  }
}

template <typename T>
void shuffle(std::span<Fiber> warp) {
  std::array<T, kLanes> sent{};
  for (unsigned lane = 0; lane < kLanes; ++lane) sent.at(lane) = warp[lane].at<T>(0);
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    warp[lane].at<T>(0) = sent.at(lane ^ warp[lane].at<unsigned>(1));
  }
}

/// Lanes 8m to 8m + 7 name the rows of matrix m. Each four lanes get one row, two elements each;
/// with `.trans`, one column.
void load_matrices(std::span<Fiber> warp) {
  const bool transposed = warp[0].instruction->has(".trans");
  for (unsigned m = 0; m < 4; ++m) {
    std::array<std::array<std::uint16_t, 8>, 8> matrix{};
    std::set<unsigned> banks;
    for (unsigned row = 0; row < 8; ++row) {
      const unsigned address = warp[8 * m + row].at<unsigned>(4);
      if (!in_shared_memory(address, 16)) return;
      std::memcpy(matrix.at(row).data(), block_memory + address, 16);
      banks.insert(address % 128);
    }
    // A GPU would only be slower, but the padding is there to rule this out.
    expect(banks.size() == 8, "ldmatrix has a bank conflict");
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](unsigned i) -> std::uint32_t {
        const unsigned along = lane % 4 * 2 + i;
        return transposed ? matrix.at(along).at(lane / 4) : matrix.at(lane / 4).at(along);
      };
      warp[lane].at<std::uint32_t>(m) = element(0) | element(1) << 16;
    }
  }
}

/// The operands are d0–d3, the four registers of A, the two of B, and c0–c3.
void multiply_matrices(std::span<Fiber> warp) {
  const std::string& opcode = warp[0].instruction->opcode;
  const bool tf32 = opcode == "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32";
  const bool bfloat = opcode == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32";
  expect(tf32 || bfloat || opcode == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
         "an unknown mma");
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 8>, 16> b{};
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const unsigned group = lane >> 2;
    const unsigned member = lane % 4;
    const auto element = [&](unsigned first, unsigned i) {
      if (tf32) return std::bit_cast<float>(warp[lane].at<std::uint32_t>(first + i) & ~0x1fffU);
      const std::uint32_t bits =
          warp[lane].at<std::uint32_t>(first + i / 2) >> (i % 2 * 16) & 0xffff;
      return bfloat ? std::bit_cast<float>(bits << 16) : from_half(bits);
    };
    for (unsigned i = 0; i < (tf32 ? 4 : 8); ++i) {
      const bool upper = tf32 ? i == 0 || i == 2 : i < 2 || (i >= 4 && i < 6);
      const unsigned column = tf32 ? member + i / 2 * 4 : member * 2 + (i & 1) + i / 4 * 8;
      a.at(upper ? group : group + 8).at(column) = element(4, i);
    }
    for (unsigned i = 0; i < (tf32 ? 2 : 4); ++i) {
      b.at(tf32 ? member + i * 4 : member * 2 + (i & 1) + i / 2 * 8).at(group) = element(8, i);
    }
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned row = (lane >> 2) + (i < 2 ? 0 : 8);
      const unsigned column = lane % 4 * 2 + (i & 1);
      float sum = warp[lane].at<float>(10 + i);
      for (unsigned k = 0; k < 16; ++k) sum += a[row][k] * b[k][column];
      warp[lane].at<float>(i) = sum;
    }
  }
}

/// Runs a warp until it ends or meets a barrier.
Fiber::State run_warp(std::span<Fiber> warp) {
  while (machine->error.empty()) {
    for (Fiber& fiber : warp) {
      thread_number = static_cast<unsigned>(&fiber - machine->fibers.data());
      threadIdx = position_in(blockDim, thread_number);
      swapcontext(&machine->scheduler, &fiber.context);
    }
    const Fiber& first = warp[0];
    const auto together = [&](const Fiber& other) { return other.state == first.state; };
    if (!expect(std::ranges::all_of(warp, together), "the lanes of a warp went separate ways"))
      break;
    if (first.state != Fiber::AtWarpInstruction) return first.state;
    const Instruction& instruction = *first.instruction;
    if (instruction.opcode == "shuffle4") {
      shuffle<std::uint32_t>(warp);
    } else if (instruction.opcode == "shuffle8") {
      shuffle<std::uint64_t>(warp);
    } else if (instruction.has("ldmatrix.sync.aligned.m8n8.x4")) {
      load_matrices(warp);
    } else {
      multiply_matrices(warp);
    }
  }
  return Fiber::Ended;
}

void run_thread() {
  for (;;) {
    machine->stage(machine->arguments);
    machine->fibers[thread_number].groups.assign(1, {});
    pause(Fiber::Ended);
  }
}

void run_block() {
  constexpr std::size_t kGuard = 1024;
  std::fill_n(block_memory, machine->shared_bytes + kGuard, kPoison);
  const std::size_t warps = machine->fibers.size() / kLanes;
  for (std::set<Fiber::State> states; !states.contains(Fiber::Ended);) {
    states.clear();
    for (std::size_t i = 0; i < warps; ++i) {
      const std::size_t warp = block_number % 2 == 0 ? i : warps - 1 - i;
      states.insert(run_warp(std::span{machine->fibers}.subspan(warp * kLanes, kLanes)));
    }
    expect(states.size() == 1, "some warps skipped a barrier");
  }
  const unsigned char* end = block_memory + machine->shared_bytes;
  expect(std::count(end, end + kGuard, kPoison) == kGuard, "it wrote past its shared memory");
}

}  // namespace

std::string run_grid(void (*stage)(void**), void** arguments, Extents grid, Extents block,
                     std::size_t shared_bytes) {
  constexpr std::size_t kStackBytes = 32 << 10;
  static std::array<std::array<char, kStackBytes>, 1024> stacks;
  gridDim = grid;
  blockDim = block;
  const unsigned blocks = grid[0] * grid[1] * grid[2];
  const unsigned threads = block[0] * block[1] * block[2];
  if (threads % kLanes != 0) return "a block is not whole warps";
  Machine running{stage, arguments, shared_bytes, std::vector<Fiber>(threads)};
  machine = &running;
  for (unsigned thread = 0; thread < threads; ++thread) {
    ucontext_t& context = running.fibers[thread].context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks.at(thread).data();
    context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, run_thread, 0);
  }
  for (block_number = 0; block_number < blocks && running.error.empty(); ++block_number) {
    blockIdx = position_in(grid, block_number);
    run_block();
  }
  machine = nullptr;
  return running.error;
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" void __syncthreads() { pause(Fiber::AtBarrier); }

extern "C" unsigned __cvta_generic_to_shared(const unsigned char* pointer) {
  return static_cast<unsigned>(pointer - block_memory);
}

extern "C" void mock_ptx(const char* text, void** places) {
  const auto [known, fresh] = machine->parsed.try_emplace(text);
  if (fresh) known->second = parse(text);
  Fiber& fiber = machine->fibers[thread_number];
  fiber.instruction = &known->second;
  fiber.places = places;
  if (fiber.instruction->opcode.starts_with("cvt.")) {
    convert(fiber);
  } else if (fiber.instruction->opcode.starts_with("cp.async.")) {
    copy_async(fiber);
  } else {
    pause(Fiber::AtWarpInstruction);
  }
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace aoe::mock
