#include "converter/precision/moments.h"

#include <Eigen/Core>
#include <algorithm>
#include <utility>

namespace aoe::precision {
namespace {

/// Calls `visit(first term, size, matrix)` for each of the covariance's blocks.
template <class Visit>
void for_each_block(const Layer& layer, Moments& moments, const Visit& visit) {
  std::size_t index = 0;
  for (std::int64_t group = 0; group < layer.groups; ++group) {
    for (std::int64_t term = 0; term < layer.terms; term += kCovarianceBlock) {
      const std::int64_t size = std::min(kCovarianceBlock, layer.terms - term);
      if (index == moments.covariances.size()) moments.covariances.emplace_back(size * size);
      visit(group * layer.terms + term, size,
            Eigen::Map<Eigen::MatrixXf>(moments.covariances[index++].data(), size, size));
    }
  }
}

Eigen::Map<Eigen::VectorXf> as_vector(std::vector<float>& values) {
  return {values.data(), std::ssize(values)};
}

}  // namespace

void MomentsMeter::read_row(const float* input, std::int64_t row, float* terms) const {
  if (!layer_->is_conv) {
    std::copy_n(input + row * layer_->terms, layer_->terms, terms);
    return;
  }
  const graph::Node& node = graph_->nodes[layer_->node];
  const graph::Dims& image = graph_->type(node.inputs[0]).shape;
  const graph::Dims& filter = graph_->type(node.inputs[1]).shape;
  const graph::Dims& result = graph_->type(node.outputs[0]).shape;
  const auto position = [&](std::size_t axis, std::int64_t output, std::int64_t tap) {
    return output * node.ints("stride")[axis] + tap * node.ints("dilation")[axis] -
           node.ints("pad")[axis];
  };
  for (std::int64_t tap = 0; tap < layer_->taps; ++tap) {
    const std::int64_t y = position(0, row / result[3] % result[2], tap / filter[3]);
    const std::int64_t x = position(1, row % result[3], tap % filter[3]);
    const bool inside = y >= 0 && y < image[2] && x >= 0 && x < image[3];
    const std::int64_t pixel = (row / (result[2] * result[3]) * image[2] + y) * image[3] + x;
    for (std::int64_t c = 0; c < image[1]; ++c) {
      terms[c * layer_->taps + tap] = inside ? input[pixel * image[1] + c] : 0;
    }
  }
}

void MomentsMeter::add(const float* input, std::int64_t most_rows) {
  const std::int64_t count = std::min(most_rows, layer_->rows);
  Eigen::MatrixXf rows(layer_->groups * layer_->terms, count);
  for (std::int64_t i = 0; i < count; ++i) {
    std::uniform_int_distribution<std::int64_t> stretch(i * layer_->rows / count,
                                                        (i + 1) * layer_->rows / count - 1);
    read_row(input, stretch(random_), rows.col(i).data());
  }
  if (shift_.empty()) {
    shift_.resize(rows.rows());
    sums_.mean.resize(rows.rows());
    as_vector(shift_) = rows.rowwise().mean();
  }
  rows.colwise() -= as_vector(shift_);
  sums_.rows += count;
  as_vector(sums_.mean) += rows.rowwise().sum();
  for_each_block(*layer_, sums_, [&](std::int64_t first, std::int64_t size, auto block) {
    block.template selfadjointView<Eigen::Lower>().rankUpdate(rows.middleRows(first, size));
  });
}

Moments MomentsMeter::finish() && {
  Moments moments = std::move(sums_);
  const auto count = static_cast<float>(moments.rows);
  auto mean = as_vector(moments.mean);
  mean /= count;
  moments.variance.resize(mean.size());
  for_each_block(*layer_, moments, [&](std::int64_t first, std::int64_t size, auto block) {
    block /= count;
    block.noalias() -= mean.segment(first, size) * mean.segment(first, size).transpose();
    as_vector(moments.variance).segment(first, size) = block.diagonal().cwiseMax(0);
  });
  mean += as_vector(shift_);
  return moments;
}

}  // namespace aoe::precision
