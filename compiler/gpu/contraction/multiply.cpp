// On tensor cores, `mma` arranges a warp's results as 8 rows by 4 pairs of columns. Operand
// fragments are loaded four at a time, each of 8 lines by 16 bytes. Four of them cover 16 rows or
// columns, and the depth of one instruction.
#include "compiler/gpu/contraction/multiply.h"

#include <string>

namespace aoe::compiler::gpu {
namespace {

void outer_products(DeviceBuilder& code, const GemmSchedule& schedule,
                    const ThreadPosition& position, const std::array<Array, 2>& tiles,
                    const Array& sums) {
  code.unrolled("k", schedule.depth, [&](const Expr& k) {
    std::array<Array, 2> values;
    for (const std::size_t i : {0, 1}) {
      const ThreadLayout& side = schedule.sides.at(i);
      values.at(i) = code.registers(i == 0 ? "a" : "b", graph::DType::Float32, side.each);
      for (std::int64_t first = 0; first < side.each; first += side.group) {
        code.move(values.at(i) + first,
                  tiles.at(i) + k * schedule.staging.at(i).pitch + position.coordinate(i, first),
                  side.group);
      }
    }
    code.unrolled("m", schedule.sides[0].each, [&](const Expr& m) {
      code.unrolled("n", schedule.sides[1].each, [&](const Expr& n) {
        const Array sum = sums + m * schedule.sides[1].each + n;
        code.write(sum, DeviceBuilder::read(values[0] + m) * DeviceBuilder::read(values[1] + n) +
                            DeviceBuilder::read(sum));
      });
    });
  });
}

/// Loads four fragments at `across` and `deep` of a tile. A's are ordered by row first. B's are
/// ordered by depth first, because they are the operands of two instructions.
void load_fragments(DeviceBuilder& code, const GemmSchedule& schedule,
                    const ThreadPosition& position, std::size_t side, const Array& tile,
                    const Array& four, const Expr& across, const Expr& deep) {
  const Staging& staging = schedule.staging.at(side);
  const auto corner = [&](const Expr& which) {
    return std::array{across + (side == 0 ? which % 2 : which / 2) * 8,
                      deep + (side == 0 ? which / 2 : which % 2) * (schedule.unit_depth() / 2)};
  };
  const auto at = [&](const Expr& line, const Expr& along) {
    return tile + line * staging.pitch + along;
  };
  const bool tf32 = schedule.algorithm == GemmAlgorithm::Tf32;
  if (!tf32 || staging.depth_lines()) {
    // Each lane supplies the address of one line of one of the four fragments.
    const auto [x, k] = corner(position.lane / 8);
    const Array line =
        staging.depth_lines() ? at(x + position.lane % 8, k) : at(k + position.lane % 8, x);
    code.run(staging.depth_lines() ? "load_matrices" : "load_matrices_transposed",
             {four.pointer, line.pointer});
  }
  if (!tf32) return;
  // `ldmatrix` can transpose only 16-bit elements, so floats that need it are loaded singly. They
  // are rounded here, because tensor cores would truncate them.
  for (int which = 0; which < 4; ++which) {
    const auto [x, k] = corner(which);
    const Expr bits = ir::element(four.pointer, which);
    const Expr value = staging.depth_lines()
                           ? named("float_of_bits", ir::kFloat32, {bits})
                           : DeviceBuilder::read(at(k + position.lane % 4, x + position.lane / 4));
    code.assign(bits, named("to_tf32", ir::kIndex, {value}));
  }
}

void matrix_products(DeviceBuilder& code, const GemmSchedule& schedule,
                     const ThreadPosition& position, const std::array<Array, 2>& tiles,
                     const Array& sums) {
  const std::int64_t columns = schedule.sides[1].each;
  const std::string instruction = "mma_" + std::string{graph::dtype_name(tiles[0].dtype)};
  code.unrolled("k", schedule.depth / schedule.unit_depth(), [&](const Expr& k) {
    std::array<Array, 2> fragments;
    for (const std::size_t i : {0, 1}) {
      const std::int64_t fours = schedule.sides.at(i).warp_tile() / 16;
      fragments.at(i) = code.registers(i == 0 ? "a" : "b", graph::DType::Int32, 4 * fours);
      code.unrolled("four", fours, [&](const Expr& four) {
        load_fragments(code, schedule, position, i, tiles.at(i), fragments.at(i) + four * 4,
                       position.warp_first.at(i) + four * 16, k * schedule.unit_depth());
      });
    }
    code.unrolled("m", schedule.sides[0].each / 2, [&](const Expr& m) {
      code.unrolled("n", columns / 2, [&](const Expr& n) {
        const Array upper = sums + m * (2 * columns) + n * 2;
        code.run(instruction, {upper.pointer, upper.pointer + columns, fragments[0].pointer + m * 4,
                               fragments[1].pointer + n * 2});
      });
    });
  });
}

}  // namespace

ThreadPosition::ThreadPosition(DeviceBuilder& code, const GemmSchedule& schedule,
                               const Expr& thread)
    : sides(schedule.sides) {
  const std::vector<Expr> digits =
      code.unflatten(thread, graph::Dims{sides[0].warps, sides[1].warps, kWarp}, "seat");
  lane = digits[2];
  warp_first = {digits[0] * sides[0].warp_tile(), digits[1] * sides[1].warp_tile()};
  lane_on = {code.let("lane_row", lane / sides[1].lanes),
             code.let("lane_column", lane % sides[1].lanes)};
}

Expr ThreadPosition::coordinate(std::size_t side, const Expr& index) const {
  const ThreadLayout& own = sides.at(side);
  return warp_first.at(side) + lane_on.at(side) * own.group +
         index / own.group * (own.lanes * own.group) + index % own.group;
}

void multiply(DeviceBuilder& code, const GemmSchedule& schedule, const ThreadPosition& position,
              const std::array<Array, 2>& tiles, const Array& sums) {
  const auto products = schedule.algorithm == GemmAlgorithm::Fma ? outer_products : matrix_products;
  products(code, schedule, position, tiles, sums);
}

// Each 4 lanes hold a 4×4 matrix of pairs. Transpose it by swapping one bit of its indices at a
// time.
void regroup(DeviceBuilder& code, const ThreadPosition& position, const Array& row) {
  for (const int bit : {1, 2}) {
    const Expr keeps_low = code.let("keeps_low", ir::equal(position.lane / bit % 2, 0));
    const int apart = 2 * bit;
    code.unrolled("swap", position.sides[1].each / 2, [&](const Expr& i) {
      const Array low = row + i / apart * (2 * apart) + i % apart;
      const Array high = low + apart;
      const Expr sent = ir::select(keeps_low, DeviceBuilder::read(high), DeviceBuilder::read(low));
      const Expr got = code.let("got", named("shuffle_xor", ir::kFloat32, {sent, bit}));
      code.write(low, ir::select(keeps_low, DeviceBuilder::read(low), got));
      code.write(high, ir::select(keeps_low, got, DeviceBuilder::read(high)));
    });
  }
}

}  // namespace aoe::compiler::gpu
