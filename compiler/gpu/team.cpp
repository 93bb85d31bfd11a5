#include "compiler/gpu/team.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/gpu/generator.h"
#include "compiler/gpu/values.h"

namespace aoe::kernels::gpu {
namespace {

constexpr std::int64_t kMostSplit = 1024;

/// The distance between the threads of adjacent lanes.
std::int64_t lane_distance(const Teams& teams) {
  return teams.work.terms_adjacent ? 1 : teams.rows_per_block();
}

}  // namespace

Expr identity_of(Reduction reduction, bool floats) {
  const double value = reduction == Reduction::Sum ? 0 : -std::numeric_limits<double>::infinity();
  return floats ? ir::real(value) : as_int64(ir::real(value));
}

void accumulate(Code& code, Reduction reduction, const Array& total, const Expr& value) {
  const Expr before = Code::read(total);
  const bool sum = reduction == Reduction::Sum;
  if (before.type() == ir::Type::Int64) {
    code.write(total, named(sum ? "add_i64" : "max_i64", ir::Type::Int64, {before, value}));
  } else {
    code.write(total, sum ? before + value : named("max_f32", ir::Type::Float, {before, value}));
  }
}

std::vector<search::Knob> Teams::knobs(const target::Gpu& gpu, const Work& work, bool may_split) {
  const std::int64_t most = gpu.threads_per_block;
  return {{"threads", powers_of_two(kWarp, most)},
          {"lanes", powers_of_two(1, std::min(most, next_power_of_two(work.terms)))},
          {"split", powers_of_two(1, may_split ? std::min(kMostSplit, work.terms / 2) : 1)}};
}

Teams Teams::suggested(const target::Gpu& gpu, const Work& work, bool may_split) {
  // Enough loads in flight for each thread, and enough threads, to cover the memory's latency.
  constexpr std::int64_t kTermsEach = 4;
  constexpr std::int64_t kUsual = 256;
  const std::int64_t full = gpu.multiprocessors * gpu.threads_per_multiprocessor / 2;
  const std::int64_t most = powers_of_two(1, gpu.threads_per_block).back();
  const std::int64_t busy_lanes = next_power_of_two(ir::ceil_div(work.terms, kTermsEach));
  Teams teams{work, std::min(kUsual, most)};
  if (work.terms_adjacent) {
    const bool few_rows = work.rows * kUsual < full && (!may_split || busy_lanes <= most);
    teams.lanes = std::min(busy_lanes, few_rows || busy_lanes <= 2 * kUsual ? most : teams.threads);
    teams.threads = std::max(teams.threads, teams.lanes);
  } else if (work.terms > 2 * kWarp) {
    const std::int64_t side_by_side =
        std::min({kWarp, teams.threads, next_power_of_two(work.rows)});
    teams.lanes = std::min({busy_lanes, teams.threads / side_by_side,
                            next_power_of_two(ir::ceil_div(full, work.rows))});
  }
  if (may_split) {
    // It costs another launch, which a small split does not earn back.
    const std::int64_t wanted = std::min({kMostSplit, 2 * full / (work.rows * teams.lanes),
                                          work.terms / (teams.lanes * kTermsEach)});
    if (wanted >= 4) teams.split = powers_of_two(1, wanted).back();
  }
  return teams;
}

Teams Teams::trimmed() const {
  Teams teams = *this;
  teams.lanes = std::min({lanes, threads, next_power_of_two(work.terms)});
  teams.split = std::min(split, powers_of_two(1, work.terms / teams.lanes).back());
  return teams;
}

bool Teams::fits(const target::Gpu& gpu, std::int64_t width) const {
  const std::int64_t bytes = lanes > 1 ? threads * width * std::int64_t{sizeof(std::int64_t)} : 0;
  return lanes <= threads && bytes <= gpu.shared_bytes_per_block &&
         row_blocks() * split <= std::numeric_limits<int>::max();
}

std::vector<double> Teams::features(const target::Gpu& gpu) const {
  const auto log = [](std::int64_t value) { return std::log2(static_cast<double>(value)); };
  const std::int64_t blocks = row_blocks() * split;
  const std::int64_t each = ir::ceil_div(work.terms, lanes * split);
  return {
      std::min(log(blocks * threads) - log(gpu.multiprocessors * gpu.threads_per_multiprocessor),
               0.0),
      balance(blocks, static_cast<int>(gpu.multiprocessors)),
      log(each),
      log(each * blocks * threads) - log(work.rows) - log(work.terms),
      log(std::min(kWarp, work.terms_adjacent ? lanes : rows_per_block())),
      split > 1 ? 1.0 : 0.0};
}

Member::Member(Code& code, const Teams& teams, std::int64_t parts, const Expr& block,
               const Expr& thread)
    : code_(code), teams_(teams), thread_(thread) {
  const bool lanes_first = teams.work.terms_adjacent;
  const std::int64_t slots = teams.rows_per_block();
  const std::vector<Expr> place = code.unflatten(
      thread, lanes_first ? graph::Dims{slots, teams.lanes} : graph::Dims{teams.lanes, slots},
      "seat");
  const std::vector<Expr> grid =
      code.unflatten(block, graph::Dims{parts, teams.row_blocks()}, "piece");
  lane = place[lanes_first ? 1 : 0];
  part = grid[0];
  row = code.let("row", grid[1] * slots + place[lanes_first ? 0 : 1]);
  live = 1;
  if (teams.work.rows % slots != 0) {
    live = code.let("live", ir::less(row, teams.work.rows));
    row = code.let("row", ir::min(row, teams.work.rows - 1));
  }
  leads = ir::both(live, ir::equal(lane, 0));
}

Expr Member::thread_of(const Expr& other) const {
  return thread_ + (other - lane) * lane_distance(teams_);
}

void Member::all_reduce(Reduction reduction, const Array& values, std::int64_t count) const {
  const bool floats = graph::is_float(values.dtype);
  const std::int64_t distance = lane_distance(teams_);
  std::int64_t joined = 1;  // Runs of this many lanes already agree.
  for (; code_.gpu().api == target::GpuApi::Cuda && joined < teams_.lanes &&
         joined * distance < kWarp;
       joined *= 2) {
    code_.unrolled("v", count, [&](const Expr& v) {
      const Expr own = Code::read(values + v);
      accumulate(code_, reduction, values + v,
                 named("shuffle_xor", own.type(), {own, joined * distance}));
    });
  }
  if (joined == teams_.lanes) return;
  code_.borrowing([&] {
    const Array board = code_.block_array("board", values.dtype, teams_.threads * count);
    while (joined < teams_.lanes) {
      const std::int64_t radix = std::min(teams_.lanes / joined, kWarp);
      code_.unrolled("v", count, [&](const Expr& v) {
        code_.move(board + v * teams_.threads + thread_, values + v, 1);
        code_.write(values + v, identity_of(reduction, floats));
      });
      code_.barrier();
      const Expr first = code_.let("first", thread_of(lane - lane / joined % radix * joined));
      code_.loop("other", radix, [&](const Expr& other) {
        code_.unrolled("v", count, [&](const Expr& v) {
          accumulate(code_, reduction, values + v,
                     Code::read(board + v * teams_.threads + first + other * (joined * distance)));
        });
      });
      code_.barrier();
      joined *= radix;
    }
  });
}

void Member::gather(Reduction reduction, const Array& partials, std::int64_t parts,
                    const Array& values, std::int64_t count) const {
  const auto at = [&](const Expr& which) {
    return partials + (which * teams_.work.rows + row) * count;
  };
  if (parts == 1) {
    code_.move(values, at(0), count);
    return;
  }
  code_.unrolled("v", count, [&](const Expr& v) {
    code_.write(values + v, identity_of(reduction, graph::is_float(values.dtype)));
  });
  code_.loop("part", lane, parts, teams_.lanes, [&](const Expr& which) {
    code_.unrolled("v", count, [&](const Expr& v) {
      accumulate(code_, reduction, values + v, Code::read(at(which) + v));
    });
  });
  all_reduce(reduction, values, count);
}

void Member::scatter(const Array& partials, const Array& values, std::int64_t count) const {
  code_.when(leads, [&] {
    code_.move(partials + (part * teams_.work.rows + row) * count, values, count);
  });
}

}  // namespace aoe::kernels::gpu
