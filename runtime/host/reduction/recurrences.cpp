// The operators that carry a state along a sequence: LinearAttention and CausalConvWithState.
#include <algorithm>
#include <cmath>

#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

Compute causal_conv(Node& node) {
  const int64_t dilation = node.integer("dilation", 1);
  require(dilation >= 1, "its dilation must be positive");
  return
      [=, gates = node.choice("activation", {"none", "silu", "swish"}) != "none"](const Call& c) {
        const Value& x = c.input(0, 3);
        const int64_t channels = x.shape[1];
        const int64_t length = x.shape[2];
        const int64_t taps = c.input(1, 3).shape[2];
        Dims past{x.shape[0], channels, 0};
        require(taps > 0 && !__builtin_mul_overflow(taps - 1, dilation, &past[2]) &&
                    c.input(1).shape == Dims{channels, 1, taps} &&
                    (!c.has(2) || c.input(2).shape == Dims{channels}) &&
                    (!c.has(3) || c.input(3).shape == past),
                "the shapes of its inputs do not fit together");
        const Value history = c.has(3) ? c.input(3) : zeros(x.type, past);
        const Value joined = concatenated(std::array{&history, &x}, 2, c.threading);
        const Value samples = cast(joined, kDouble);
        const std::vector<double> weights = c.reals(1);
        const std::vector<double> bias = c.has(2) ? c.reals(2) : std::vector<double>(channels);
        const Value y = allocate(kDouble, x.shape);
        parallel_for(c.threading, y.elements(), taps, [&](int64_t first, int64_t end) {
          for (int64_t at = first; at < end; ++at) {
            const int64_t channel = at / length % channels;
            const double* in = &samples.as<double>()[at + at / length * past[2]];
            double sum = bias[channel];
            for (int64_t k = 0; k < taps; ++k)
              sum += weights[channel * taps + k] * in[k * dilation];
            y.as<double>()[at] = gates ? sum / (1 + std::exp(-sum)) : sum;
          }
        });
        c.output(cast(y, x.type));
        View recent(joined.shape);
        recent.narrow(2, length, past[2]);
        c.output(read_view(joined, recent, c.threading), 1);
      };
}

struct LinearAttentionHeads {
  int64_t query = 0, key = 0, value = 0;
};

class LinearAttention {
 public:
  LinearAttention(const Call& call, LinearAttentionHeads heads, double scale)
      : heads_(heads),
        outputs_(std::max(heads.query, heads.value)),
        batch_(call.input(0, 3).shape[0]),
        steps_(call.input(0).shape[1]),
        key_width_(call.input(0).shape[2] / heads.query),
        value_width_(call.input(2, 3).shape[2] / heads.value),
        scale_(scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(key_width_))) {
    require(key_width_ > 0 && value_width_ > 0, "its heads are empty");
    const auto read = [&](std::size_t index, int64_t width, int64_t or_else) {
      const Dims& shape = call.input(index, 3).shape;
      require(
          shape[0] == batch_ && shape[1] == steps_ && (shape[2] == width || shape[2] == or_else),
          "the shapes of its inputs do not fit together");
      return Rows{call.reals(index), shape[2]};
    };
    query_ = read(0, heads.query * key_width_, -1);
    key_ = read(1, heads.key * key_width_, -1);
    value_ = read(2, heads.value * value_width_, -1);
    if (call.has(4)) decay_ = read(4, heads.value, heads.value * key_width_);
    if (call.has(5)) rate_ = read(5, heads.value, 1);
    const Dims shape{batch_, heads.value, key_width_, value_width_};
    require(!call.has(3) || call.input(3).shape == shape, "its past_state has the wrong shape");
    state_ = call.has(3) ? clone(cast(call.input(3), kDouble), {}) : zeros(kDouble, shape);
    result_ = allocate(kDouble, {batch_, steps_, outputs_ * value_width_});
    if (call.outputs.size() > 2)
      states_ = allocate(kDouble, {batch_, steps_, heads.value, key_width_, value_width_});
  }

  void run(const Call& call) const {
    parallel_for(call.threading, batch_ * heads_.value, steps_ * key_width_ * value_width_,
                 [&](int64_t first, int64_t end) {
                   for (int64_t i = first; i < end; ++i)
                     run_head(i / heads_.value, i % heads_.value);
                 });
    const ElementType state_type = call.input(call.has(3) ? 3 : 0).type;
    call.output(cast(result_, call.input(0).type));
    call.output(cast(state_, state_type), 1);
    if (states_.data) call.output(cast(states_, state_type), 2);
  }

 private:
  struct Rows {
    std::vector<double> values;
    int64_t width = 0;  ///< 0 for an input that is left out.

    [[nodiscard]] const double* at(int64_t token, int64_t column) const {
      return &values[token * width + column];
    }
  };

  void run_head(int64_t sample, int64_t head) const {
    const int64_t size = key_width_ * value_width_;
    double* state = &state_.as<double>()[(sample * heads_.value + head) * size];
    for (int64_t token = sample * steps_; token < (sample + 1) * steps_; ++token) {
      update(state, token, head);
      if (states_.data)
        std::copy_n(state, size, &states_.as<double>()[(token * heads_.value + head) * size]);
      const int64_t readers = outputs_ / heads_.value;
      for (int64_t out = head * readers; out < (head + 1) * readers; ++out) {
        const double* query = query_.at(token, out / (outputs_ / heads_.query) * key_width_);
        double* y = &result_.as<double>()[(token * outputs_ + out) * value_width_];
        for (int64_t j = 0; j < value_width_; ++j) y[j] = scale_ * read(state, query, j);
      }
    }
  }

  /// The product of a vector and a column of the state.
  [[nodiscard]] double read(const double* state, const double* vector, int64_t column) const {
    double sum = 0;
    for (int64_t i = 0; i < key_width_; ++i) sum += vector[i] * state[i * value_width_ + column];
    return sum;
  }

  void update(double* state, int64_t token, int64_t head) const {
    for (int64_t i = 0; i < key_width_ && decay_.width > 0; ++i) {
      const double factor =
          std::exp(*decay_.at(token, decay_.width == heads_.value ? head : head * key_width_ + i));
      for (int64_t j = 0; j < value_width_; ++j) state[i * value_width_ + j] *= factor;
    }
    const double* key = key_.at(token, head / (heads_.value / heads_.key) * key_width_);
    for (int64_t j = 0; j < value_width_; ++j) {
      double change = *value_.at(token, head * value_width_ + j);
      if (rate_.width > 0)
        change = *rate_.at(token, head % rate_.width) * (change - read(state, key, j));
      for (int64_t i = 0; i < key_width_; ++i) state[i * value_width_ + j] += key[i] * change;
    }
  }

  LinearAttentionHeads heads_;
  int64_t outputs_, batch_, steps_, key_width_, value_width_;
  double scale_;
  Rows query_, key_, value_, decay_, rate_;
  Value state_, result_, states_;
};

Compute linear_attention(Node& node) {
  node.has("chunk_size");  // Only a hint.
  LinearAttentionHeads heads{node.integer("q_num_heads"), node.integer("kv_num_heads"),
                             node.integer("v_num_heads", 0)};
  require(heads.query > 0 && heads.key > 0 && heads.value >= 0 && heads.query % heads.key == 0 &&
              heads.value % heads.key == 0 && (heads.value == 0 || heads.query == heads.key),
          "its numbers of heads do not fit together");
  if (heads.value == 0) heads.value = heads.key;
  const std::string_view rule =
      node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  return [=, scale = node.real("scale", 0)](const Call& call) {
    require(call.has(4) == rule.starts_with("gated") && call.has(5) == rule.ends_with("delta"),
            "its decay and beta do not fit its update_rule");
    LinearAttention(call, heads, scale).run(call);
  };
}

}  // namespace

void add_recurrence_operators(Implementations& table) {
  table["CausalConvWithState"] = causal_conv;
  table["LinearAttention"] = linear_attention;
}

}  // namespace aoe::host
