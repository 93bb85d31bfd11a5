// The output types of the operators that compute their elements.
#include <algorithm>

#include "frontend/onnx/ops/shape_arithmetic.h"
#include "runtime/host/inference/query.h"

namespace aoe::host {
namespace {

void keep_shape(Query& q) { q.set(q.shape(0)); }

void broadcast_inputs(Query& q) {
  Dims shape;
  for (std::size_t i = 0; i < q.inputs.size(); ++i) {
    if (q.given(i)) shape = open_broadcast(shape, q.shape(i));
  }
  q.set(shape);
}

void infer_predicate(Query& q) {
  q.set_type(kBool);
  broadcast_inputs(q);
}

void infer_like(Query& q) {
  q.set_type(q.integer("dtype", q.type(0)));
  keep_shape(q);
}

void set_reduced(Query& q, const Dims& axes) {
  Dims shape = q.shape(0);
  const int64_t reduced = q.flag("keepdims", true) ? 1 : INT64_MIN;
  for (const int64_t axis : axes) shape[wrap_axis(axis, shape.size())] = reduced;
  std::erase(shape, INT64_MIN);
  q.set(shape);
}

void infer_reduction(Query& q) {
  const std::size_t rank = q.shape(0).size();
  if (q.given(1) && !q.known(1)) {
    if (q.flag("keepdims", true)) return q.set(Dims(rank, kOpen));
    if (q.length(1) > 0) return q.set(Dims(rank - std::min(rank, q.length(1)), kOpen));
  }
  const Dims axes = q.known(1).value_or(q.integers("axes", Dims{}));
  set_reduced(q, axes.empty() && !q.flag("noop_with_empty_axes") ? axis_range(0, rank) : axes);
}

void infer_top_k(Query& q) {
  q.set_type(kInt64, 1);
  Dims shape = q.shape(0);
  shape[wrap_axis(q.integer("axis", -1), shape.size())] =
      q.opset < 10 ? q.integer("k") : q.known_size(1);
  q.set(shape);
  q.set(shape, 1);
}

void infer_dropout(Query& q) {
  if (q.opset >= 10) q.set_type(kBool, 1);
  keep_shape(q);
  q.set(q.shape(0), 1);
}

void infer_dft(Query& q) {
  Dims shape = q.shape(0);
  if (shape.size() < 2) return;
  const bool one_sided = q.flag("onesided");
  const bool real_result = one_sided && q.flag("inverse");
  shape.back() = real_result ? 1 : 2;
  if (q.given(2) && !q.known(2)) {
    if (q.given(1) || one_sided) std::fill(shape.begin(), shape.end() - 1, kOpen);
    return q.set(shape);
  }
  const int64_t axis = q.opset < 20 ? q.integer("axis", 1) : q.call().integer(2, -2);
  int64_t& size = shape[wrap_axis(axis, shape.size())];
  if (real_result && size != kOpen) size = 2 * (size - 1);
  if (q.given(1)) size = q.known_size(1);
  if (one_sided && !real_result && size != kOpen) size = size / 2 + 1;
  q.set(shape);
}

void infer_stft(Query& q) {
  q.set({kOpen, kOpen, kOpen, 2});
  const int64_t length = q.given(3) || !q.given(2) ? q.known_size(3) : q.shape(2, 1)[0];
  const int64_t bins = length != kOpen && q.flag("onesided", true) ? length / 2 + 1 : length;
  q.set({kOpen, kOpen, bins, 2});
  const Dims signal = q.shape(0);  // A real signal may lack its last axis.
  if (signal.size() < 2) return;
  const int64_t step = q.known_size(1);
  const bool fixed = length > 0 && step > 0 && signal[1] >= length;
  q.set({signal[0], fixed ? (signal[1] - length) / step + 1 : kOpen, bins, 2});
}

void infer_grid_sample(Query& q) {
  Dims shape = q.shape(0);
  const Dims grid = q.shape(1, shape.size());
  if (shape.size() > 2) std::copy(grid.begin() + 1, grid.end() - 1, shape.begin() + 2);
  q.set(shape);
}

void infer_affine_grid(Query& q) {
  Dims shape = q.sizes(1);
  if (shape.size() < 3) return;
  shape.erase(shape.begin() + 1);
  shape.push_back(std::ssize(shape) - 1);
  q.set(shape);
}

void infer_col2im(Query& q) {
  Dims shape = q.sizes(1);
  const Dims columns = q.shape(0, 3);
  const int64_t taps = open_product(q.sizes(2));
  shape.insert(shape.begin(), {columns[0], taps > 0 && columns[1] > 0 ? columns[1] / taps : kOpen});
  q.set(shape);
}

/// Keeps the batch and the channels of an image, and leaves the other sizes open.
void keep_channels(Query& q) {
  Dims shape = q.shape(0);
  if (shape.size() > 2) std::fill(shape.begin() + 2, shape.end(), kOpen);
  q.set(shape);
}

void infer_linear_attention(Query& q) {
  const Dims query = q.shape(0, 3);
  q.set({query[0], query[1], kOpen});
  for (std::size_t i = 1; i < q.outputs.size(); ++i)
    q.outputs[i] = {q.type(q.given(3) ? 3 : 0), Dims(3 + i, kOpen)};
}

void infer_loss(Query& q) {
  const bool reduces = !q.has("reduction") || q.text("reduction") != "none";
  q.set(reduces ? Dims{} : q.shape(1));
  q.set(q.shape(0), 1);
}

void infer_random(Query& q) {
  q.set_type(q.integer("dtype", kFloat));
  q.set(q.integers("shape"));
}

void infer_window(Query& q) {
  q.set_type(q.integer("output_datatype", kFloat));
  q.set({q.known_size(0)});
}

void infer_quantize(Query& q) {
  const ElementType named = q.integer("output_dtype", 0);
  q.set_type(named != 0 ? named : kUint8);
  if (q.given(2)) q.set_type(q.type(2));
  keep_shape(q);
}

void infer_dequantize(Query& q) {
  const ElementType named = q.integer("output_dtype", 0);
  q.set_type(named != 0 ? named : q.type(1));
  keep_shape(q);
}

void add_all(Inferences& table, void (*infer)(Query&), std::string_view names) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    table[name] = infer;
    names.remove_prefix(std::min(names.size(), name.size() + 1));
  }
}

}  // namespace

void add_computing_inferences(Inferences& table) {
  add_all(table, keep_shape,
          "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Clip Cos Cosh CumProd CumSum Erf "
          "Exp Floor Identity Log LogCumSumExp LogSoftmax Neg Not Reciprocal Relu ReverseSequence "
          "Round Scatter "
          "ScatterElements ScatterND Sigmoid Sign Sin Sinh Softmax Sqrt Tan Tanh TensorScatter "
          "Trilu");
  add_all(table, broadcast_inputs,
          "Add BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Pow Sub Sum");
  add_all(table, infer_predicate,
          "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Or Xor");
  add_all(table, infer_reduction,
          "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
          "ReduceProd ReduceSum ReduceSumSquare");
  add_all(table, infer_like, "Bernoulli EyeLike RandomNormalLike RandomUniformLike");
  add_all(table, infer_random, "RandomNormal RandomUniform");
  add_all(table, infer_window, "BlackmanWindow HammingWindow HannWindow");
  add_all(table, infer_loss, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss");
  table["AffineGrid"] = infer_affine_grid;
  table["ArgMax"] = table["ArgMin"] = [](Query& q) {
    q.set_type(kInt64);
    set_reduced(q, {q.integer("axis", 0)});
  };
  table["BitCast"] = table["Cast"] = [](Query& q) {
    q.set_type(q.integer("to"));
    keep_shape(q);
  };
  table["CastLike"] = [](Query& q) {
    q.set_type(q.type(1));
    keep_shape(q);
  };
  table["CausalConvWithState"] = [](Query& q) {
    const Dims shape = q.shape(0, 3);
    q.set(shape);
    q.set({shape[0], shape[1], kOpen}, 1);
  };
  table["Col2Im"] = infer_col2im;
  table["DeformConv"] = [](Query& q) {
    Dims shape = q.shape(2);
    if (shape.size() > 1) shape[1] = q.shape(1, shape.size())[0];
    q.set(shape);
  };
  table["DequantizeLinear"] = infer_dequantize;
  table["Det"] = [](Query& q) { q.set(onnx::shape_part(q.shape(0), 0, -2)); };
  table["DFT"] = infer_dft;
  table["Dropout"] = infer_dropout;
  table["GridSample"] = infer_grid_sample;
  table["GroupedMatMul"] = [](Query& q) {
    const Dims choices = q.shape(2, 2);
    q.set({choices[0], choices[1], q.shape(1, 3)[q.flag("transB") ? 1 : 2]});
  };
  table["LinearAttention"] = infer_linear_attention;
  table["MaxPool"] = [](Query& q) {
    q.set_type(kInt64, 1);
    keep_channels(q);
    if (q.outputs.size() > 1) q.outputs[1].shape = q.outputs[0].shape;
  };
  table["MaxRoiPool"] = [](Query& q) {
    Dims shape = q.integers("pooled_shape");
    shape.insert(shape.begin(), {q.shape(1, 2)[0], q.shape(0, 4)[1]});
    q.set(shape);
  };
  table["MaxUnpool"] = keep_channels;
  table["MelWeightMatrix"] = [](Query& q) {
    q.set_type(q.integer("output_datatype", kFloat));
    q.set({q.known(1) ? q.known_size(1) / 2 + 1 : kOpen, q.known_size(0)});
  };
  table["Multinomial"] = [](Query& q) {
    q.set_type(q.integer("dtype", kInt32));
    q.set({q.shape(0, 2)[0], q.integer("sample_size", 1)});
  };
  table["NonMaxSuppression"] = [](Query& q) {
    q.set_type(kInt64);
    q.set({kOpen, 3});
  };
  table["QuantizeLinear"] = infer_quantize;
  table["RoiAlign"] = [](Query& q) {
    q.set({q.shape(1, 2)[0], q.shape(0, 4)[1], q.integer("output_height", 1),
           q.integer("output_width", 1)});
  };
  table["STFT"] = infer_stft;
  table["TopK"] = infer_top_k;
  table["Where"] = [](Query& q) {
    q.set_type(std::max(q.type(1), q.type(2)));
    broadcast_inputs(q);
  };
}

}  // namespace aoe::host
