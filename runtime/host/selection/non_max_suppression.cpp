// NonMaxSuppression.
#include <algorithm>
#include <cmath>

#include "runtime/host/implementation.h"
#include "runtime/host/selection/order.h"

namespace aoe::host {
namespace {

struct Box {
  float left, right, top, bottom, area;
};

Box read_box(const float* given, bool centred) {
  if (centred) {
    return {given[0] - given[2] / 2, given[0] + given[2] / 2, given[1] - given[3] / 2,
            given[1] + given[3] / 2, given[2] * given[3]};
  }
  const auto [left, right] = std::minmax(given[1], given[3]);
  const auto [top, bottom] = std::minmax(given[0], given[2]);
  return {left, right, top, bottom, (right - left) * (bottom - top)};
}

/// The boxes selected so far, listed by the vertical strips that they cover. Detectors move each
/// class's boxes to a place of its own and call the operator once, so most pairs are far apart.
class SelectedBoxes {
 public:
  SelectedBoxes(std::span<const Box> candidates, float threshold) : threshold_(threshold) {
    double right = -INFINITY;
    double widths = 0;
    for (const Box& box : candidates) {
      left_ = std::min<double>(left_, box.left);
      right = std::max<double>(right, box.right);
      widths += std::abs(static_cast<double>(box.right) - box.left);
    }
    // A strip is at least half as wide as the mean box, which bounds the lists' total length.
    const auto count = static_cast<double>(candidates.size());
    const double strips = std::min(2 * (right - left_) * count / widths, count / 16);
    const bool usable = std::isfinite(widths) && strips >= 2;
    strips_.resize(usable ? static_cast<std::size_t>(strips) : 1);
    if (usable) density_ = static_cast<double>(strips_.size()) / (right - left_);
  }

  /// Selects the box, unless it overlaps a selected one by more than the threshold.
  bool select(const Box& box) {
    if (!(box.area > 0)) return true;
    // A box that suppresses this one covers over that share of its width, and so meets its middle.
    const double margin = (static_cast<double>(box.right) - box.left) *
                          std::min(0.99 * static_cast<double>(threshold_), 0.5);
    const auto [first, last] =
        std::minmax({strip_of(box.left + margin), strip_of(box.right - margin)});
    for (std::size_t strip = first; strip <= last; ++strip) {
      if (suppresses(strips_[strip], box)) return false;
    }
    for (std::size_t strip = strip_of(box.left); strip <= strip_of(box.right); ++strip)
      add(strips_[strip], box);
    return true;
  }

 private:
  static constexpr int kLanes = 8;
  /// Unused lanes hold empty boxes.
  struct Group {
    std::array<float, kLanes> left{}, right{}, top{}, bottom{}, area{};
  };
  struct Strip {
    std::vector<Group> groups;
    std::size_t count = 0;
  };

  [[nodiscard]] std::size_t strip_of(double x) const {
    if (strips_.size() == 1) return 0;
    return static_cast<std::size_t>(
        std::clamp((x - left_) * density_, 0.0, static_cast<double>(strips_.size() - 1)));
  }

  static void add(Strip& strip, const Box& box) {
    const std::size_t lane = strip.count++ % kLanes;
    Group& group = lane == 0 ? strip.groups.emplace_back() : strip.groups.back();
    group.left[lane] = box.left;
    group.right[lane] = box.right;
    group.top[lane] = box.top;
    group.bottom[lane] = box.bottom;
    group.area[lane] = box.area;
  }

  [[nodiscard]] bool suppresses(const Strip& strip, const Box box) const {
    using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
    const auto most = [](Four a, float b) { return a > b ? a : Four{} + b; };
    const auto least = [](Four a, float b) { return a < b ? a : Four{} + b; };
    for (const Group& group : strip.groups) {
      const auto exceeds = [&](int lane) {
        const auto load = [=](const auto& values) -> Four {
          return *reinterpret_cast<const Four*>(&values[lane]);
        };
        const Four width = least(load(group.right), box.right) - most(load(group.left), box.left);
        const Four height = least(load(group.bottom), box.bottom) - most(load(group.top), box.top);
        const Four common = most(width, 0) * most(height, 0);
        return common / (load(group.area) + box.area - common) > threshold_;
      };
      const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(exceeds(0) | exceeds(4));
      if ((halves[0] | halves[1]) != 0) return true;
    }
    return false;
  }

  float threshold_;
  double left_ = INFINITY;
  double density_ = 0;  ///< Strips in a unit of width.
  std::vector<Strip> strips_;
};

struct Suppression {
  bool centred = false;
  int64_t most = 0;
  float overlap = 0;
  std::optional<float> least_score;

  /// The boxes that one class of one image keeps, best first.
  [[nodiscard]] Dims select(const float* boxes, const float* scores, int64_t count) const {
    std::vector<std::uint64_t> order;
    for (int64_t i = 0; i < count; ++i) {
      if (!least_score || scores[i] > *least_score)
        order.push_back(order_entry(~order_key<std::uint32_t>(scores[i]), i));
    }
    sort_entries(order);
    std::vector<Box> candidates(order.size());
    for (std::size_t i = 0; i < order.size(); ++i)
      candidates[i] = read_box(boxes + 4 * (order[i] & UINT32_MAX), centred);
    SelectedBoxes selected(candidates, overlap);
    Dims kept;
    for (std::size_t i = 0; i < order.size() && std::ssize(kept) < most; ++i) {
      if (selected.select(candidates[i])) kept.push_back(static_cast<std::uint32_t>(order[i]));
    }
    return kept;
  }
};

Compute non_max_suppression(Node& node) {
  return [centred = node.flag("center_point_box")](const Call& call) {
    const Value boxes = cast(call.input(0, 3), kFloat);
    const Value scores = cast(call.input(1, 3), kFloat);
    const int64_t classes = scores.shape[1];
    const int64_t count = scores.shape[2];
    if (boxes.shape != Dims{scores.shape[0], count, 4} || count > UINT32_MAX) {
      refuse("boxes of shape {} do not fit scores of shape {}", graph::shape_text(boxes.shape),
             graph::shape_text(scores.shape));
    }
    Suppression suppression{centred, call.integer(2, 0), static_cast<float>(call.real(3, 0))};
    require(suppression.overlap >= 0 && suppression.overlap <= 1,
            "its iou_threshold must be from 0 to 1");
    if (call.has(4)) suppression.least_score = call.real(4);
    std::vector<Dims> kept(count > 0 ? scores.shape[0] * classes : 0);
    parallel_for(call.threading, std::ssize(kept), 16 * count, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        kept[i] = suppression.select(&boxes.as<float>()[i / classes * count * 4],
                                     &scores.as<float>()[i * count], count);
      }
    });
    int64_t total = 0;
    for (const Dims& some : kept) total += std::ssize(some);
    Value y = allocate(kInt64, {total, 3});
    int64_t* out = y.as<int64_t>().data();
    for (int64_t i = 0; i < std::ssize(kept); ++i) {
      std::array<int64_t, 3> row{i / classes, i % classes};
      for (const int64_t box : kept[i]) {
        row[2] = box;
        out = std::ranges::copy(row, out).out;
      }
    }
    call.output(std::move(y));
  };
}

}  // namespace

void add_suppression_operators(Implementations& table) {
  table["NonMaxSuppression"] = non_max_suppression;
}

}  // namespace aoe::host
