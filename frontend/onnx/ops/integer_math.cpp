#include "frontend/onnx/ops/integer_math.h"

#include <cmath>

namespace aoe::onnx {

ValueId integer_sqrt(Draft& d, ValueId x) {
  x = d.cast(x, DType::Int64);
  const ValueId rough = d.cast(d.map(Opcode::Sqrt, {x}, DType::Float32), DType::Int64);
  // One step of Newton's method gives the root, or one more. Dividing by 0 gives 0.
  const ValueId close = d.map(
      Opcode::Div, {d.map(Opcode::Add, {rough, d.map(Opcode::Div, {x, rough})}), d.number(2)});
  return d.map(Opcode::Sub, {close, d.map(Opcode::Gt, {close, d.map(Opcode::Div, {x, close})})});
}

ValueId integer_to_real_power(Draft& d, ValueId x, ValueId exponent) {
  const DType dtype = d.dtype(x);
  const std::optional<double> single = d.single(exponent);
  const ValueId whole_power = d.map(Opcode::Pow, {x, d.cast(exponent, DType::Int64)});
  if (single && *single == std::floor(*single)) return whole_power;
  if (single == 0.5) return d.reshape(d.cast(integer_sqrt(d, x), dtype), d.shape(whole_power));
  const ValueId is_whole =
      d.map(Opcode::Eq, {exponent, d.map(Opcode::Floor, {exponent})}, DType::Bool);
  d.set_float64_mode(d.is_known(whole_power));
  const ValueId real_power = d.cast(d.map(Opcode::Pow, {x, exponent}, DType::Float32), dtype);
  return d.map(Opcode::Where, {is_whole, whole_power, real_power}, dtype);
}

}  // namespace aoe::onnx
