#include "compiler/cpu/micro_kernel/amx_tile.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/cpu/micro_kernel/amx_instructions.h"

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

// Registers 0 to 3 hold the sums.
constexpr int kFirstOfA = 4;
constexpr int kFirstOfB = 6;

constexpr ir::Intrinsic kConfigureTiles{"configure_tiles", R"c(struct tile_configuration {
  unsigned char palette, start_row, reserved[14];
  unsigned short bytes[16];
  unsigned char rows[16];
};
#define configure_tiles(r, k) ldtilecfg((&(const struct tile_configuration){ \
    1, 0, {0}, {64, 64, 64, 64, 4 * k, 4 * k, 64, 64}, {r, r, r, r, r, r, k, k}})))c"};

void run_amx(ir::Builder& code, std::string_view instruction, std::vector<Expr> operands) {
  code.run({instruction, kAmxInstructions}, std::move(operands));
}

void multiply_tiles(ir::Builder& code, const AmxTile& tile, int rows, int columns,
                    std::span<const DepthLoop> loops, const Expr& in_a, const Expr& in_b) {
  if (!loops.empty()) {
    code.loop("k", loops[0].count, [&](const Expr& k) {
      multiply_tiles(code, tile, rows, columns, loops.subspan(1),
                     code.let("in_a", in_a + k * loops[0].a_stride),
                     code.let("in_b", in_b + k * loops[0].b_stride));
    });
    return;
  }
  // Tile registers are not renamed, so each is loaded as late as possible.
  for (int i = 0; i < rows; ++i) {
    run_amx(code, "tileloadd", {kFirstOfA + i, tile.a.pointers.at(i) + in_a, tile.a.row_bytes});
    for (int j = 0; j < columns; ++j) {
      // B is read once for each tile of A. The hint keeps it from evicting A from L1.
      if (i == 0) {
        run_amx(code, "tileloaddt1",
                {kFirstOfB + j, tile.b.pointers.at(j) + in_b, tile.b.row_bytes});
      }
      code.run(tile.micro_kernel->instruction.value(), {2 * i + j, kFirstOfA + i, kFirstOfB + j});
    }
  }
}

void sum_tiles(ir::Builder& code, const AmxTile& tile, int rows, int columns) {
  const auto move_sums = [&](std::string_view instruction, const std::array<Expr, 2>& memory,
                             std::int64_t row_lanes) {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j)
        run_amx(code, instruction, {2 * i + j, memory.at(i) + j * kAmxSide, 4 * row_lanes});
    }
  };
  const auto start_sums = [&] {
    if (tile.initial) return move_sums("tileloadd", {*tile.initial, *tile.initial}, 0);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) run_amx(code, "tilezero", {2 * i + j});
    }
  };
  code.when(
      tile.adding, [&] { move_sums("tileloadd", tile.sums, tile.sums_row_lanes); }, start_sums);
  multiply_tiles(code, tile, rows, columns, tile.depth, 0, 0);
  move_sums("tilestored", tile.sums, tile.sums_row_lanes);
}

}  // namespace

void with_amx(ir::Builder& code, const Expr& rows, std::int64_t steps,
              const std::function<void()>& body) {
  code.run(kConfigureTiles, {code.let("tile_rows", rows), steps});
  body();
  // Otherwise Linux would save 8 KiB at each context switch, and the core could not sleep deeply.
  run_amx(code, "tilerelease", {});
}

void emit_amx_tile(ir::Builder& code, const AmxTile& tile) {
  const auto with_rows = [&](int rows) {
    code.when(
        tile.b.has_second, [&] { sum_tiles(code, tile, rows, 2); },
        [&] { sum_tiles(code, tile, rows, 1); });
  };
  code.when(tile.a.has_second, [&] { with_rows(2); }, [&] { with_rows(1); });
}

std::int64_t amx_steps_dividing(std::int64_t steps) {
  std::int64_t divisor = kAmxSide;
  while (steps % divisor != 0) --divisor;
  return divisor;
}

double amx_grid_cycles(std::int64_t row_registers, std::int64_t column_registers) {
  // An instruction starts every 16 cycles and takes 52, so only a whole 2×2 tile hides the latency.
  constexpr double kWhole = 64;
  constexpr double kPartial = 52;
  constexpr double kWaitingForLoads = 1.2;
  const std::int64_t whole = (row_registers / 2) * (column_registers / 2);
  const std::int64_t all = ir::ceil_div(row_registers, 2) * ir::ceil_div(column_registers, 2);
  return kWaitingForLoads *
         (kWhole * static_cast<double>(whole) + kPartial * static_cast<double>(all - whole));
}

}  // namespace aoe::compiler::cpu
