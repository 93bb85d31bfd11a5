#include "compiler/cpu/contraction/open_loops.h"

#include <algorithm>
#include <span>

#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

// The estimate calls `count_blocks` thousands of times, so it must not build expressions.
struct IntegerArithmetic {
  using Number = std::int64_t;
  static Number named(const char* /*name*/, Number value) { return value; }
  static Number min(Number a, Number b) { return std::min(a, b); }
  static Number max(Number a, Number b) { return std::max(a, b); }
  static Number if_less(Number a, Number b, Number yes, Number no) { return a < b ? yes : no; }
};

struct KernelArithmetic {
  using Number = Expr;
  ir::Builder& code;
  Expr named(const char* name, const Expr& value) const { return code.derived(name, value); }
  static Expr min(const Expr& a, const Expr& b) { return ir::min(a, b); }
  static Expr max(const Expr& a, const Expr& b) { return ir::max(a, b); }
  static Expr if_less(const Expr& a, const Expr& b, const Expr& yes, const Expr& no) {
    return ir::select(ir::less(a, b), yes, no);
  }
};

template <typename Arithmetic, typename Number = typename Arithmetic::Number>
std::array<Number, 2> count_blocks(const Arithmetic& math, const OpenGrid<Number>& grid) {
  // A shorter task would not repay the time to hand it out.
  constexpr std::int64_t kTaskSteps = 2048;
  // With this many tasks for each thread, one more or less does not matter.
  constexpr std::int64_t kManyTasks = 12;
  const auto divided_up = [](const Number& a, const Number& b) { return (a + b - 1) / b; };
  const Number batch = math.named("batches", math.max(grid.batch, 1));
  std::array<Number, 2> tiles{};
  std::array<Number, 2> blocks{};
  for (const std::size_t side : {0, 1}) {
    tiles.at(side) = math.named("tile_total", math.max(grid.tiles.at(side), 1));
    const std::int64_t capacity = grid.capacities.at(side);
    const std::int64_t extra = most_tiles(capacity, side == 0 && grid.stretches_rows) - capacity;
    blocks.at(side) =
        math.named("fewest", divided_up(math.max(tiles.at(side) - extra, 1), capacity));
  }
  const Number wanted =
      math.named("wanted_tasks", math.min(batch * tiles[0] * tiles[1] * grid.steps / kTaskSteps,
                                          grid.threads * grid.tasks_per_thread));

  // Cut a block's longer side first, so that less is read twice.
  const Number height = math.named("block_height", tiles[0] * blocks[1] * grid.tile_sizes[0]);
  const Number width = math.named("block_width", tiles[1] * blocks[0] * grid.tile_sizes[1]);
  const auto longer_first = [&](const char* name, const std::array<Number, 2>& pair) {
    return std::array<Number, 2>{math.named(name, math.if_less(height, width, pair[1], pair[0])),
                                 math.named(name, math.if_less(height, width, pair[0], pair[1]))};
  };
  tiles = longer_first("side_tiles", tiles);
  blocks = longer_first("side_blocks", blocks);
  for (const std::size_t side : {0, 1}) {
    Number& own = blocks.at(side);
    const Number others = math.named("other_tasks", batch * blocks.at(1 - side));
    const Number enough = math.named("enough", math.max(own, divided_up(wanted, others)));
    const Number tasks = math.named("task_total", enough * others);
    // Take a multiple of the threads, unless that would cut the blocks by more than half. Then only
    // fill the last round of tasks.
    const Number multiple = math.named("multiple", divided_up(enough, grid.threads) * grid.threads);
    const Number even = math.if_less(
        enough * 2, multiple, divided_up(tasks, grid.threads) * grid.threads / others, multiple);
    const Number spare =
        math.if_less(1, tasks, math.if_less(tasks, kManyTasks * grid.threads, tasks, 0), 0) %
        grid.threads;
    own = math.named("cuts", math.min(math.if_less(0, spare, even, enough), tiles.at(side)));
  }
  return longer_first("block_total", blocks);
}

}  // namespace

Expr size_of(const std::vector<Expr>& extents) {
  Expr size = 1;
  for (const Expr& extent : extents) size = size * extent;
  return size;
}

ir::Range share_of(ir::Builder& code, const std::string& name, const Expr& index, const Expr& parts,
                   const Expr& total, std::int64_t max_count) {
  const Expr begin = code.let(name + "_begin", index * total / parts);
  return {begin, code.let(name + "_count", (index + 1) * total / parts - begin), max_count};
}

ir::Range fixed_share(ir::Builder& code, const std::string& name, const Expr& index,
                      std::int64_t parts, std::int64_t total) {
  if (total % parts == 0) return code.block(name, index, total / parts, total);
  return share_of(code, name, index, parts, total, ir::ceil_div(total, parts));
}

void each_line(ir::Builder& code, const std::vector<Expr>& extents, const ir::Range& range,
               const std::function<void(const Line&)>& body) {
  if (extents.size() == 1) return body({{range.begin}, range.count, 0});
  const Expr length = code.let("line_length", extents.back());
  const Expr end = code.let("end", range.begin + range.count);
  const Expr lines = code.let("lines", (end + length - 1) / length);
  code.loop("line", range.begin / length, lines, 1, [&](const Expr& number) {
    Line line{open_unflatten(code, number, std::span{extents}.first(extents.size() - 1), "outer")};
    const Expr start = code.let("line_start", number * length);
    const Expr first = code.let("first", ir::max(range.begin - start, 0));
    line.position.push_back(first);
    line.count = code.let("count", ir::min(end - start, length) - first);
    line.before = code.let("before", start + first - range.begin);
    body(line);
  });
}

std::array<std::int64_t, 2> block_counts(const OpenGrid<std::int64_t>& grid) {
  return count_blocks(IntegerArithmetic{}, grid);
}

std::array<Expr, 2> block_counts(ir::Builder& code, const OpenGrid<Expr>& grid) {
  return count_blocks(KernelArithmetic{code}, grid);
}

}  // namespace aoe::compiler::cpu::contraction
