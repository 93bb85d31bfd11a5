#include "runtime/host/sampling/samples.h"

#include <algorithm>

namespace aoe::host {

Taps linear_taps(double coordinate, int64_t size) {
  coordinate = bounded(coordinate);
  const double below = std::floor(coordinate);
  Taps taps;
  taps.add(static_cast<int64_t>(below), 1 - (coordinate - below), size);
  taps.add(static_cast<int64_t>(below) + 1, coordinate - below, size);
  return taps;
}

void Samples::clear() {
  terms_.clear();
  ends_.clear();
}

void Samples::add_from(std::span<const Taps> taps, std::size_t axis, int64_t offset,
                       double weight) {
  const Taps& own = taps[axis];
  for (int i = 0; i < own.count; ++i) {
    const Term term{offset * sizes_[axis] + own.indices[i], weight * own.weights[i]};
    if (axis + 1 == taps.size()) {
      terms_.push_back(term);
    } else {
      add_from(taps, axis + 1, term.offset, term.weight);
    }
  }
}

template <class T>
void Samples::read_as(const T* image, T* out, bool greatest) const {
  const Term* term = terms_.data();
  for (const std::size_t count : ends_) {
    const Term* end = terms_.data() + count;
    double result = greatest && term != end ? -INFINITY : 0;
    for (; term != end; ++term) {
      const double value = term->weight * image[term->offset];
      result = greatest ? std::max(result, value) : result + value;
    }
    *out++ = static_cast<T>(result);
  }
}

void Samples::read(const Value& x, int64_t from, const Value& y, int64_t to, bool greatest) const {
  if (x.type == kFloat) {
    read_as(x.as<float>().data() + from, y.as<float>().data() + to, greatest);
  } else {
    read_as(x.as<double>().data() + from, y.as<double>().data() + to, greatest);
  }
}

}  // namespace aoe::host
