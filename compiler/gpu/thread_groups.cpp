#include "compiler/gpu/thread_groups.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "compiler/gpu/family.h"
#include "compiler/gpu/values.h"

namespace aoe::compiler::gpu {
namespace {

constexpr std::int64_t kMaxSplit = 1024;

std::int64_t next_power_of_two(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// The distance between the threads of adjacent lanes.
std::int64_t lane_distance(const ThreadGroups& groups) {
  return groups.work.terms_adjacent ? 1 : groups.rows_per_block();
}

}  // namespace

Expr identity_of(Reduction reduction, bool floats) {
  const double value = reduction == Reduction::Sum ? 0 : -std::numeric_limits<double>::infinity();
  return floats ? ir::real(value) : as_int64(ir::real(value));
}

void accumulate(DeviceBuilder& code, Reduction reduction, const Array& total, const Expr& value) {
  const Expr before = DeviceBuilder::read(total);
  const bool sum = reduction == Reduction::Sum;
  if (before.type() == ir::kInt64) {
    code.write(total, named(sum ? "add_i64" : "max_i64", ir::kInt64, {before, value}));
  } else {
    code.write(total, sum ? before + value : named("max_f32", ir::kFloat32, {before, value}));
  }
}

std::vector<search::Knob> ThreadGroups::knobs(const target::Gpu& gpu, const ReductionWork& work,
                                              bool may_split) {
  const std::int64_t most = gpu.threads_per_block;
  return {{"threads", powers_of_two(kWarp, most)},
          {"lanes", powers_of_two(1, std::min(most, next_power_of_two(work.terms)))},
          {"split", powers_of_two(1, may_split ? std::min(kMaxSplit, work.terms / 2) : 1)}};
}

ThreadGroups ThreadGroups::suggested(const target::Gpu& gpu, const ReductionWork& work,
                                     bool may_split) {
  // Covering the memory's latency takes several loads in flight for each thread, and enough
  // threads.
  constexpr std::int64_t kTermsEach = 4;
  constexpr std::int64_t kUsual = 256;
  const std::int64_t full = gpu.multiprocessors * gpu.threads_per_multiprocessor / 2;
  const std::int64_t most = powers_of_two(1, gpu.threads_per_block).back();
  const std::int64_t busy_lanes = next_power_of_two(ir::ceil_div(work.terms, kTermsEach));
  ThreadGroups groups{work, std::min(kUsual, most)};
  if (work.terms_adjacent) {
    const bool few_rows = work.rows * kUsual < full && (!may_split || busy_lanes <= most);
    groups.lanes =
        std::min(busy_lanes, few_rows || busy_lanes <= 2 * kUsual ? most : groups.threads);
    groups.threads = std::max(groups.threads, groups.lanes);
  } else if (work.terms > 2 * kWarp) {
    const std::int64_t side_by_side =
        std::min({kWarp, groups.threads, next_power_of_two(work.rows)});
    groups.lanes = std::min({busy_lanes, groups.threads / side_by_side,
                             next_power_of_two(ir::ceil_div(full, work.rows))});
  }
  if (may_split) {
    // A split costs another launch, so a small one is not worth it.
    const std::int64_t wanted = std::min({kMaxSplit, 2 * full / (work.rows * groups.lanes),
                                          work.terms / (groups.lanes * kTermsEach)});
    if (wanted >= 4) groups.split = powers_of_two(1, wanted).back();
  }
  return groups;
}

ThreadGroups ThreadGroups::trimmed() const {
  ThreadGroups groups = *this;
  groups.lanes = std::min({lanes, threads, next_power_of_two(work.terms)});
  groups.split = std::min(split, powers_of_two(1, work.terms / groups.lanes).back());
  return groups;
}

bool ThreadGroups::fits(const target::Gpu& gpu, std::int64_t width) const {
  const std::int64_t bytes = lanes > 1 ? threads * width * std::int64_t{sizeof(std::int64_t)} : 0;
  return lanes <= threads && bytes <= gpu.shared_bytes_per_block &&
         row_blocks() * split <= std::numeric_limits<int>::max();
}

std::vector<double> ThreadGroups::features(const target::Gpu& gpu) const {
  const auto log = [](std::int64_t value) { return std::log2(static_cast<double>(value)); };
  const std::int64_t blocks = row_blocks() * split;
  const std::int64_t each = ir::ceil_div(work.terms, lanes * split);
  return {
      std::min(log(blocks * threads) - log(gpu.multiprocessors * gpu.threads_per_multiprocessor),
               0.0),
      load_balance(blocks, static_cast<int>(gpu.multiprocessors)),
      log(each),
      log(each * blocks * threads) - log(work.rows) - log(work.terms),
      log(std::min(kWarp, work.terms_adjacent ? lanes : rows_per_block())),
      split > 1 ? 1.0 : 0.0};
}

GroupThread::GroupThread(DeviceBuilder& code, const ThreadGroups& groups, std::int64_t parts,
                         const Expr& block, const Expr& thread)
    : code_(code), groups_(groups), thread_(thread) {
  const bool lanes_first = groups.work.terms_adjacent;
  const std::int64_t slots = groups.rows_per_block();
  const std::vector<Expr> place = code.unflatten(
      thread, lanes_first ? graph::Dims{slots, groups.lanes} : graph::Dims{groups.lanes, slots},
      "seat");
  const std::vector<Expr> grid =
      code.unflatten(block, graph::Dims{parts, groups.row_blocks()}, "piece");
  lane = place[lanes_first ? 1 : 0];
  part = grid[0];
  row = code.let("row", grid[1] * slots + place[lanes_first ? 0 : 1]);
  live = 1;
  if (groups.work.rows % slots != 0) {
    live = code.let("live", ir::less(row, groups.work.rows));
    row = code.let("row", ir::min(row, groups.work.rows - 1));
  }
  is_leader = ir::both(live, ir::equal(lane, 0));
}

Expr GroupThread::thread_of(const Expr& other) const {
  return thread_ + (other - lane) * lane_distance(groups_);
}

void GroupThread::all_reduce(Reduction reduction, const Array& values, std::int64_t count) const {
  const bool floats = graph::is_float(values.dtype);
  const std::int64_t distance = lane_distance(groups_);
  std::int64_t joined = 1;  // Each run of this many lanes already has one result.
  for (; code_.gpu().api == target::GpuApi::Cuda && joined < groups_.lanes &&
         joined * distance < kWarp;
       joined *= 2) {
    code_.unrolled("v", count, [&](const Expr& v) {
      const Expr own = DeviceBuilder::read(values + v);
      accumulate(code_, reduction, values + v,
                 named("shuffle_xor", own.type(), {own, joined * distance}));
    });
  }
  if (joined == groups_.lanes) return;
  code_.with_temporary_arrays([&] {
    const Array exchange = code_.block_array("board", values.dtype, groups_.threads * count);
    while (joined < groups_.lanes) {
      const std::int64_t radix = std::min(groups_.lanes / joined, kWarp);
      code_.unrolled("v", count, [&](const Expr& v) {
        code_.move(exchange + v * groups_.threads + thread_, values + v, 1);
        code_.write(values + v, identity_of(reduction, floats));
      });
      code_.barrier();
      const Expr first = code_.let("first", thread_of(lane - lane / joined % radix * joined));
      code_.loop("other", radix, [&](const Expr& other) {
        code_.unrolled("v", count, [&](const Expr& v) {
          accumulate(code_, reduction, values + v,
                     DeviceBuilder::read(exchange + v * groups_.threads + first +
                                         other * (joined * distance)));
        });
      });
      code_.barrier();
      joined *= radix;
    }
  });
}

void GroupThread::gather(Reduction reduction, const Array& partials, std::int64_t parts,
                         const Array& values, std::int64_t count) const {
  const auto at = [&](const Expr& which) {
    return partials + (which * groups_.work.rows + row) * count;
  };
  if (parts == 1) {
    code_.move(values, at(0), count);
    return;
  }
  code_.unrolled("v", count, [&](const Expr& v) {
    code_.write(values + v, identity_of(reduction, graph::is_float(values.dtype)));
  });
  code_.loop("part", lane, parts, groups_.lanes, [&](const Expr& which) {
    code_.unrolled("v", count, [&](const Expr& v) {
      accumulate(code_, reduction, values + v, DeviceBuilder::read(at(which) + v));
    });
  });
  all_reduce(reduction, values, count);
}

void GroupThread::scatter(const Array& partials, const Array& values, std::int64_t count) const {
  code_.when(is_leader, [&] {
    code_.move(partials + (part * groups_.work.rows + row) * count, values, count);
  });
}

}  // namespace aoe::compiler::gpu
