// What Resize and Upsample mean: the sizes of the result, and the elements that each result reads.
// The rule and the host operator share it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "frontend/onnx/attribute_reader.h"

namespace aoe::onnx {

struct ResizedAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;
  double crop_begin = 0;
  double crop_end = 1;

  [[nodiscard]] bool changes() const {
    return output != input || scale != 1 || crop_begin != 0 || crop_end != 1;
  }
};

/// One that the node leaves out is empty.
struct ResizeOperands {
  std::vector<double> roi;
  std::vector<double> scales;
  Dims sizes;
};

/// Both lists are [tap, output]. The nearest mode has one tap, and no weights.
struct ResizeTable {
  std::int64_t taps = 1;
  Dims indices;
  std::vector<double> weights;
};

/// Keys' cubic filter, at a distance that is not negative.
double cubic_weight(double distance, double a);

class ResizePlan {
 public:
  /// With `legacy`, it is Upsample, or Resize as it was in opset 10.
  ResizePlan(AttributeReader& node, bool legacy);

  [[nodiscard]] bool is_nearest() const { return radius_ == 0; }
  /// Whether it reads its roi. Results that lie outside the input are then `outside()`.
  [[nodiscard]] bool crops() const { return coordinates_ == Coordinates::Crop; }
  [[nodiscard]] double outside() const { return outside_; }

  [[nodiscard]] std::vector<ResizedAxis> axes(const Dims& shape, const ResizeOperands& given) const;
  [[nodiscard]] ResizeTable table(const ResizedAxis& s) const;
  /// For each output, 1 if it lies inside the input, and otherwise 0.
  [[nodiscard]] std::vector<double> inside(const ResizedAxis& s) const;

 private:
  enum class Coordinates : std::uint8_t {
    HalfPixel,
    Symmetric,
    PyTorch,
    Corners,
    Asymmetric,
    TensorFlow,
    Crop
  };
  enum class Nearest : std::uint8_t { PreferFloor, PreferCeil, Floor, Ceil };
  enum class Aspect : std::uint8_t { Stretch, NotLarger, NotSmaller };

  void fit_sizes(std::vector<ResizedAxis>& all, const Dims& listed, const Dims& sizes) const;
  [[nodiscard]] double source(const ResizedAxis& s, std::int64_t output_index) const;
  [[nodiscard]] double rounded(double coordinate, double scale) const;

  bool legacy_;
  int radius_ = 0;
  Coordinates coordinates_ = Coordinates::Asymmetric;
  Nearest nearest_ = Nearest::Floor;
  Aspect aspect_ = Aspect::Stretch;
  std::optional<Dims> axes_;
  double cubic_a_ = 0;
  double outside_ = 0;
  bool exclude_outside_ = false;
  bool antialias_ = false;
};

}  // namespace aoe::onnx
