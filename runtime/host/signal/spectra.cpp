// DFT and STFT, the window functions, and MelWeightMatrix.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/host/implementation.h"
#include "runtime/host/signal/fourier.h"

namespace aoe::host {
namespace {

/// A tensor whose last axis holds a real number, or the two parts of a complex one.
class Signal {
 public:
  explicit Signal(const Value& x) : values_(cast(x, kDouble)), data_(values_.as<double>().data()) {
    require(x.shape.size() >= 2 && (x.shape.back() == 1 || x.shape.back() == 2),
            "its last axis must have size 1 for a real signal, or 2 for a complex one");
    complex_ = x.shape.back() == 2;
  }

  Complex operator[](int64_t at) const {
    return complex_ ? Complex(data_[2 * at], data_[2 * at + 1]) : data_[at];
  }

 private:
  Value values_;
  const double* data_;
  bool complex_ = false;
};

/// Transforms `lines` signals of `length`. `read(line, values)` fills one, which starts as zeros,
/// and `write(line, values)` stores its first `wanted` results.
template <class Read, class Write>
void transform_lines(int64_t lines, int64_t length, int64_t wanted, runtime::Threading threading,
                     const Read& read, const Write& write) {
  if (lines == 0) return;
  const Fourier fourier(length);
  parallel_for(threading, lines, 16 * length, [&](int64_t line, int64_t end) {
    std::vector<Complex> values(length);
    std::vector<Complex> spare;
    for (; line < end; ++line) {
      std::ranges::fill(values, Complex{});
      read(line, values);
      fourier.transform(values, wanted, spare);
      write(line, values);
    }
  });
}

int64_t checked_length(int64_t length) {
  if (length < 1 || length > graph::kMaxElements) refuse("the length {} is out of range", length);
  return length;
}

Compute dft(Node& node) {
  return [inverse = node.flag("inverse"), one_sided = node.flag("onesided"),
          fallback = node.opset < 20 ? node.integer("axis", 1) : -2](const Call& call) {
    const Signal x(call.input(0));
    Dims shape = call.input(0).shape;
    const int64_t axis = wrap_axis(call.integer(2, fallback), shape.size());
    shape.pop_back();
    require(axis < std::ssize(shape), "its axis must not be the last");
    const AroundAxis around(shape, axis);
    const bool real = inverse && one_sided;
    const int64_t length =
        checked_length(call.integer(1, real ? 2 * around.size - 2 : around.size));
    const int64_t outputs = shape[axis] = one_sided && !inverse ? length / 2 + 1 : length;
    shape.push_back(real ? 1 : 2);
    const Value y = allocate(kDouble, shape);
    double* out = y.as<double>().data();
    const auto place = [&](int64_t line, int64_t size, int64_t k) {
      return (line / around.inner * size + k) * around.inner + line % around.inner;
    };
    const auto read = [&](int64_t line, std::vector<Complex>& values) {
      for (int64_t k = 0; k < std::min(around.size, real ? length / 2 + 1 : length); ++k) {
        const Complex value = x[place(line, around.size, k)];
        if (real && k > 0) values[length - k] = value;
        values[k] = inverse ? std::conj(value) : value;
      }
    };
    const auto write = [&](int64_t line, const std::vector<Complex>& values) {
      for (int64_t k = 0; k < outputs; ++k) {
        const Complex value =
            inverse ? std::conj(values[k]) / static_cast<double>(length) : values[k];
        const int64_t at = place(line, outputs, k);
        out[real ? at : 2 * at] = value.real();
        if (!real) out[2 * at + 1] = value.imag();
      }
    };
    transform_lines(around.outer * around.inner, length, outputs, call.threading, read, write);
    call.output(cast(y, call.input(0).type, call.threading));
  };
}

Compute stft(Node& node) {
  return [one_sided = node.flag("onesided", true)](const Call& call) {
    // ONNX Runtime also takes a real signal without its last axis.
    Value given = call.input(0);
    if (given.shape.size() == 2) given.shape.push_back(1);
    require(given.shape.size() == 3, "its signal must have 3 axes");
    const Signal x(given);
    const int64_t samples = given.shape[1];
    const int64_t step = checked_length(call.integer(1));
    const int64_t length =
        checked_length(call.integer(3, call.has(2) ? call.input(2).elements() : samples));
    if (length > samples)
      refuse("its frames of {} are longer than its signal of {}", length, samples);
    const std::vector<double> window = call.has(2) ? call.reals(2) : std::vector<double>(length, 1);
    require(std::ssize(window) == length, "its window must be as long as a frame");
    const int64_t frames = (samples - length) / step + 1;
    const int64_t bins = one_sided ? length / 2 + 1 : length;
    const Value y = allocate(kDouble, {given.shape[0], frames, bins, 2});
    auto* out = reinterpret_cast<Complex*>(y.data.get());
    const auto read = [&](int64_t line, std::vector<Complex>& values) {
      const int64_t first = line / frames * samples + line % frames * step;
      for (int64_t k = 0; k < length; ++k) values[k] = x[first + k] * window[k];
    };
    const auto write = [&](int64_t line, const std::vector<Complex>& values) {
      std::copy_n(values.begin(), bins, out + line * bins);
    };
    transform_lines(given.shape[0] * frames, length, bins, call.threading, read, write);
    call.output(cast(y, given.type, call.threading));
  };
}

/// a - b cos(t) + c cos(2t)
Compute cosine_window(Node& node, double a, double b, double c) {
  return [=, periodic = node.flag("periodic", true),
          type = node.integer("output_datatype", kFloat)](const Call& call) {
    const Value y = allocate(kDouble, {call.integer(0)});
    const auto period = static_cast<double>(std::max<int64_t>(y.shape[0] - (periodic ? 0 : 1), 1));
    for (double i = 0; double& value : y.as<double>()) {
      const double angle = 2 * std::numbers::pi * i++ / period;
      value = a - b * std::cos(angle) + c * std::cos(2 * angle);
    }
    call.output(cast(y, type));
  };
}

Compute hamming_window(Node& node) {
  if (node.opset < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.real("alpha", 0.54), node.real("beta", 0.46), 0);
}

Compute mel_weight_matrix(Node& node) {
  return [type = node.integer("output_datatype", kFloat)](const Call& call) {
    const int64_t bands = call.integer(0);
    const int64_t length = checked_length(call.integer(1));
    const Value y = zeros(kDouble, {length / 2 + 1, bands});
    // The mel scale, without its constant factor.
    const double low = std::log1p(call.real(3) / 700);
    const double step = (std::log1p(call.real(4) / 700) - low) / static_cast<double>(bands + 2);
    const auto edge = [&](int64_t i) {
      const double hertz = 700 * std::expm1(low + step * static_cast<double>(i));
      const double bin = std::floor(static_cast<double>(length + 1) * hertz / call.real(2));
      require(bin >= 0 && bin < static_cast<double>(y.shape[0]),
              "its edges must be from 0 to half its sample rate");
      return static_cast<int64_t>(bin);
    };
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t middle = edge(band + 1);
      y.as<double>()[middle * bands + band] = 1;
      for (const int64_t end : {edge(band), edge(band + 2)}) {
        for (int64_t bin = std::min(end, middle) + 1; bin < std::max(end, middle); ++bin) {
          y.as<double>()[bin * bands + band] =
              static_cast<double>(bin - end) / static_cast<double>(middle - end);
        }
      }
    }
    call.output(cast(y, type));
  };
}

}  // namespace

void add_spectrum_operators(Implementations& table) {
  table["BlackmanWindow"] = [](Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); };
  table["DFT"] = dft;
  table["HammingWindow"] = hamming_window;
  table["HannWindow"] = [](Node& node) { return cosine_window(node, 0.5, 0.5, 0); };
  table["MelWeightMatrix"] = mel_weight_matrix;
  table["STFT"] = stft;
}

}  // namespace aoe::host
