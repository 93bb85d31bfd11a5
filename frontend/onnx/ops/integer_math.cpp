#include "frontend/onnx/ops/integer_math.h"

#include <cmath>

namespace aoe::onnx {

ValueId integer_sqrt(ModelBuilder& b, ValueId x) {
  x = b.cast(x, DType::Int64);
  const ValueId rough = b.cast(b.map(Opcode::Sqrt, {x}, DType::Float32), DType::Int64);
  // One step of Newton's method gives the root, or one more. Dividing by 0 gives 0.
  const ValueId close = b.map(
      Opcode::Div, {b.map(Opcode::Add, {rough, b.map(Opcode::Div, {x, rough})}), b.number(2)});
  return b.map(Opcode::Sub, {close, b.map(Opcode::Gt, {close, b.map(Opcode::Div, {x, close})})});
}

ValueId integer_to_real_power(ModelBuilder& b, ValueId x, ValueId exponent) {
  const DType dtype = b.dtype(x);
  const std::optional<double> single = b.known_scalar(exponent);
  const ValueId whole_power = b.map(Opcode::Pow, {x, b.cast(exponent, DType::Int64)});
  if (single && *single == std::floor(*single)) return whole_power;
  if (single == 0.5) return b.reshape(b.cast(integer_sqrt(b, x), dtype), b.shape(whole_power));
  const ValueId is_whole =
      b.map(Opcode::Eq, {exponent, b.map(Opcode::Floor, {exponent})}, DType::Bool);
  b.set_float64_mode(b.is_known(whole_power));
  const ValueId real_power = b.cast(b.map(Opcode::Pow, {x, exponent}, DType::Float32), dtype);
  return b.map(Opcode::Where, {is_whole, whole_power, real_power}, dtype);
}

}  // namespace aoe::onnx
