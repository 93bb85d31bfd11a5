#include "converter/regions/operands.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

namespace aoe::regions {
namespace {

/// An axis of an input. A negative one counts from the end.
struct Axis {
  std::size_t input = 0;
  std::int64_t axis = 0;
};

/// Collects equalities, and skips those of inputs or axes that the node lacks.
class Equalities {
 public:
  Equalities(const NodeDef& node, const Values& values) : node_(node), values_(values) {}

  [[nodiscard]] std::int64_t rank(std::size_t input) const {
    const Facts* facts = values_.input(node_, input);
    return facts != nullptr && facts->shape ? std::ssize(*facts->shape) : 0;
  }

  [[nodiscard]] std::optional<Extent> size(Axis at) const {
    const std::int64_t axis = at.axis < 0 ? at.axis + rank(at.input) : at.axis;
    if (axis < 0 || axis >= rank(at.input)) return std::nullopt;
    return values_[node_.inputs[at.input]].shape.value()[axis];
  }

  void add(const std::optional<Extent>& a, const std::optional<Extent>& b) {
    if (a && b) pairs.emplace_back(*a, *b);
  }
  void add(Axis a, Axis b) { add(size(a), size(b)); }
  /// For axes that broadcast. Two open ones are taken to be equal.
  void add_unless_one(const std::optional<Extent>& a, const std::optional<Extent>& b) {
    if (a != Extent(1) && b != Extent(1)) add(a, b);
  }

  std::vector<std::pair<Extent, Extent>> pairs;

 private:
  const NodeDef& node_;
  const Values& values_;
};

void equate_product(Equalities& all, std::size_t right, bool left_swapped = false,
                    bool right_swapped = false) {
  all.add({0, left_swapped ? -2 : -1}, {right, all.rank(right) > 1 && !right_swapped ? -2 : -1});
  for (std::int64_t axis = -3; -axis <= std::min(all.rank(0), all.rank(right)); --axis)
    all.add_unless_one(all.size({0, axis}), all.size({right, axis}));
}

bool is_fixed(const std::optional<Extent>& size) { return size && size->constant(); }

void equate_gemm(Equalities& all, const NodeDef& node) {
  const std::int64_t rows = integer_or(node, "transA", 0) != 0 ? -1 : -2;
  all.add({0, -3 - rows}, {1, std::int64_t{integer_or(node, "transB", 0) != 0}});
  // A bias whose width is open too may well have one row.
  if (is_fixed(all.size({2, -1}))) all.add_unless_one(all.size({0, rows}), all.size({2, -2}));
}

void equate_concat(Equalities& all, const NodeDef& node) {
  const std::int64_t along = integer_or(node, "axis", 0);
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    for (std::int64_t axis = 0; axis < all.rank(0) && all.rank(i) == all.rank(0); ++axis) {
      if (axis != along && axis != along + all.rank(0)) all.add({0, axis}, {i, axis});
    }
  }
}

void equate_einsum(Equalities& all, const NodeDef& node) {
  std::map<char, Extent> sizes;
  const auto equation = attribute_or<std::string>(node, "equation", "");
  Axis at;
  for (std::size_t i = 0; i < equation.size() && equation[i] != '-'; ++i) {
    if (equation[i] == ',') at = {at.input + 1, 0};
    // The letters after an ellipsis count from the end.
    if (equation[i] == '.') {
      const std::string rest = equation.substr(i, equation.find_first_of(",-", i) - i);
      at.axis = -std::ranges::count_if(rest, [](unsigned char c) { return std::isalpha(c) != 0; });
    }
    if (std::isalpha(static_cast<unsigned char>(equation[i])) == 0) continue;
    const std::optional<Extent> size = all.size(at);
    if (size && *size != 1) all.add(sizes.try_emplace(equation[i], *size).first->second, size);
    ++at.axis;
  }
}

/// Where an attention operator has its optional inputs. Its first input has the queries.
struct AttentionInputs {
  static constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();

  std::vector<std::size_t> new_tokens;  ///< The keys and values, unless the first input has them.
  std::vector<std::size_t> pasts;       ///< Each ends in [batch, head, token, width].
  std::size_t bias = kNone;             ///< It broadcasts to the scores.
  std::size_t padding = kNone;          ///< [batch], [batch, key] or [batch, query, key].
};

void equate_attention(Equalities& all, const AttentionInputs& inputs) {
  const std::optional<Extent> queries = all.size({0, -2});
  std::optional<Extent> keys;
  for (const std::size_t input : inputs.new_tokens) {
    all.add({0, 0}, {input, 0});
    if (!keys) keys = all.size({input, -2});
    all.add(keys, all.size({input, -2}));
  }
  for (const std::size_t past : inputs.pasts) {
    all.add({0, 0}, {past, -4});
    all.add({inputs.pasts[0], -2}, {past, -2});
  }
  if (!queries) return;
  const Extent total = keys.value_or(*queries) + all.size({inputs.pasts[0], -2}).value_or(0);
  // A mask may be shorter than the keys. Only kernels need them equal, and a fixed head size too.
  if (is_fixed(all.size({0, -1}))) all.add_unless_one(all.size({inputs.bias, -1}), total);
  all.add_unless_one(all.size({inputs.bias, -2}), queries);
  all.add_unless_one(all.size({inputs.bias, -4}), all.size({0, 0}));
  all.add({inputs.padding, 0}, {0, 0});
  if (all.rank(inputs.padding) > 1) all.add(all.size({inputs.padding, -1}), total);
  if (all.rank(inputs.padding) > 2) all.add(all.size({inputs.padding, -2}), queries);
}

void equate_grouped_attention(Equalities& all, const NodeDef& node) {
  equate_attention(all, {.new_tokens = {1, 2}, .pasts = {3, 4}, .bias = 10, .padding = 5});
  all.add({0, 1}, {1, 1});
  // The GenAI builder leaves the width of the past open, as a quantised one would be narrower.
  const std::int64_t shared = all.rank(1) == 0 ? integer_or(node, "kv_num_heads", 0) : 0;
  const std::int64_t heads = integer_or(node, "num_heads", 0) + 2 * shared;
  const std::int64_t columns = all.size({0, -1}).value_or(0).constant().value_or(0);
  if (heads <= 0 || columns == 0) return;
  for (const std::size_t past : {3, 4}) all.add(all.size({past, -1}), columns / heads);
}

/// The first `count` axes of these inputs are those of the first input.
void equate_leading(Equalities& all, std::initializer_list<std::size_t> inputs,
                    std::int64_t count) {
  for (const std::size_t input : inputs) {
    for (std::int64_t axis = 0; axis < std::min(count, all.rank(input)); ++axis)
      all.add_unless_one(all.size({0, axis}), all.size({input, axis}));
  }
}

void equate_fused_product(Equalities& all, const NodeDef& node) {
  const auto has = [&](const char* flag) { return integer_or(node, flag, 0) != 0; };
  if (has("transBatchA") || has("transBatchB")) return;
  equate_product(all, 1, has("transA"), has("transB"));
}

void equate_fused(Equalities& all, const NodeDef& node) {
  const std::string op = op_of(node);
  if (op == "Attention")
    equate_attention(all, {.new_tokens = {1, 2}, .pasts = {4, 5}, .bias = 3, .padding = 6});
  if (op == "com.microsoft.Attention")
    equate_attention(all, {.pasts = {4}, .bias = 5, .padding = 3});
  if (op == "com.microsoft.QAttention") equate_attention(all, {.pasts = {8}, .padding = 5});
  if (op == "com.microsoft.MultiHeadAttention") {
    equate_attention(all, {.new_tokens = {1, 2}, .pasts = {6, 7}, .bias = 5, .padding = 4});
    if (integer_or(node, "unidirectional", 0) != 0) all.add({0, -2}, {1, -2});
  }
  if (op == "com.microsoft.GroupQueryAttention") equate_grouped_attention(all, node);
  if (op == "RotaryEmbedding" || op == "com.microsoft.RotaryEmbedding") {
    // These inputs have a row for each token: positions, or else the angles themselves.
    const std::size_t positions = op == "RotaryEmbedding" ? 3 : 1;
    for (const std::size_t input : {1, 2, 3}) {
      if (all.rank(input) != (input == positions ? 2 : 3)) continue;
      all.add_unless_one(all.size({0, 0}), all.size({input, 0}));
      all.add_unless_one(all.size({0, -2}), all.size({input, 1}));
    }
  }
  if (op == "com.microsoft.FusedMatMul") equate_fused_product(all, node);
  if (op == "com.microsoft.SkipLayerNormalization" ||
      op == "com.microsoft.SkipSimplifiedLayerNormalization") {
    for (const std::int64_t axis : {-1, -2, -3})
      all.add_unless_one(all.size({0, axis}), all.size({1, axis}));
  }
  if (op == "com.microsoft.EmbedLayerNormalization") equate_leading(all, {1, 7, 8}, 2);
  if (op == "com.microsoft.QEmbedLayerNormalization") equate_leading(all, {1, 7}, 2);
}

PartialExtents partial(const Extents& shape) { return {shape.begin(), shape.end()}; }

/// Whether a value of that shape would have to be expanded to have the open sizes of `whole`.
bool is_in_doubt(const Extents& shape, const PartialExtents& whole) {
  return !std::equal(
      shape.rbegin(), shape.rend(), whole.rbegin(),
      [](const Extent& own, const std::optional<Extent>& size) { return own == 1 || own == size; });
}

}  // namespace

std::vector<std::pair<Extent, Extent>> required_equalities(const NodeDef& node,
                                                           const Values& values) {
  Equalities all(node, values);
  const std::string op = op_of(node);
  if (op == "MatMul" || op == "MatMulInteger" || op == "com.microsoft.MatMulIntegerToFloat" ||
      op == "com.microsoft.DynamicQuantizeMatMul") {
    equate_product(all, 1);
  } else if (op == "QLinearMatMul") {
    equate_product(all, 3);
  } else if (op == "Gemm") {
    equate_gemm(all, node);
  } else if (op == "com.microsoft.MatMulNBits") {
    all.add(all.size({0, -1}), integer_or(node, "K", 0));
  } else if (op == "Conv" || op == "ConvInteger" || op == "QLinearConv") {
    if (const auto channels = all.size({op == "QLinearConv" ? 3U : 1U, 1}))
      all.add(all.size({0, 1}), *channels * integer_or(node, "group", 1));
  } else if (op == "ConvTranspose" || op == "BatchNormalization" || op == "InstanceNormalization") {
    all.add({0, 1}, {1, 0});
  } else if (op == "LayerNormalization" || op == "RMSNormalization" ||
             op == "SimplifiedLayerNormalization") {
    all.add_unless_one(all.size({0, -1}), all.size({1, -1}));
  } else if (op == "Concat") {
    equate_concat(all, node);
  } else if (op == "Einsum") {
    equate_einsum(all, node);
  } else if (node.attributes.contains("aoe_part")) {
    const bool step = attribute_or<std::string>(node, "aoe_part", "") == "step";
    if (step) equate_leading(all, {4, 5, 6}, 1);
    if (!step) all.add({0, 2}, {1, std::get<0>(node.op).empty() ? 2 : 1});
  } else {
    equate_fused(all, node);
  }
  return std::move(all.pairs);
}

std::vector<std::size_t> broadcast_inputs(const NodeDef& node) {
  static const std::set<std::string> all_inputs{
      "Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
      "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
      "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
      "Mod",        "Mul",         "Or",       "Pow",        "PRelu",
      "Sub",        "Sum",         "Where",    "Xor"};
  const std::string op = op_of(node);
  std::vector<std::size_t> inputs;
  if (op == "com.microsoft.QLinearAdd" || op == "com.microsoft.QLinearMul") inputs = {0, 3};
  while (all_inputs.contains(op) && inputs.size() < node.inputs.size())
    inputs.push_back(inputs.size());
  std::erase_if(inputs,
                [&](std::size_t i) { return i >= node.inputs.size() || node.inputs[i].empty(); });
  return inputs;
}

PartialExtents broadcast_shape(const PartialExtents& a, const PartialExtents& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  PartialExtents whole = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    std::optional<Extent>& size = whole[a.size() - b.size() + i];
    const std::optional<Extent>& other = b[i];
    if (other == Extent(1) || size == other) continue;
    if (size == Extent(1) || (other && other->constant())) {
      size = other;
    } else if (size && !size->constant()) {
      size.reset();
    }
  }
  return whole;
}

bool expand_operands(NodeDef& node, const Values& values, const SizeSolver& sizes,
                     const Expander& expand) {
  const std::vector<std::size_t> inputs = broadcast_inputs(node);
  const auto shape_of = [&](std::size_t i) {
    return sizes.resolve(values[node.inputs[i]].shape.value());
  };
  PartialExtents whole;
  for (const std::size_t i : inputs) whole = broadcast_shape(whole, partial(shape_of(i)));
  const auto doubtful = [&](std::size_t i) { return is_in_doubt(shape_of(i), whole); };
  if (std::ranges::none_of(inputs, doubtful)) return true;
  const auto weight = [&](std::size_t i) {
    const Extents shape = shape_of(i);
    return std::pair{values[node.inputs[i]].heavy,
                     std::ssize(shape) - std::ranges::count(shape, 1)};
  };
  const std::size_t main = std::ranges::max(inputs, {}, weight);
  if (!weight(main).first) return false;

  // Expands an input along the axes on which it does not have the size 1.
  const auto replace = [&](std::size_t i, const PartialExtents& by) {
    const Extents own = shape_of(i);
    Extents target(own.size(), 1);
    PartialExtents result = partial(own);
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      const std::size_t at = whole.size() - own.size() + axis;
      if (own[axis] == 1 || own[axis] == whole[at]) continue;
      target[axis] = by[at].value_or(1);
      result[axis] = whole[at];
    }
    node.inputs[i] = expand(node.inputs[i], target, result);
  };
  const auto adopt_main = [&] {
    const Extents own = shape_of(main);
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      std::optional<Extent>& size = whole[whole.size() - own.size() + axis];
      if (!size && own[axis] != 1) size = own[axis];
    }
  };
  // Scores are not broadcast to the size of their mask, so an operand that is the only heavy one,
  // or has the most axes, is taken to have the whole size. Among equals, any may be the one of
  // size 1.
  for (const std::size_t i : inputs) {
    if (i == main || weight(i) != weight(main) || !doubtful(i) || !doubtful(main)) continue;
    PartialExtents other = partial(shape_of(i));
    other.insert(other.begin(), whole.size() - other.size(), Extent(1));
    replace(main, other);
  }
  adopt_main();
  if (std::ranges::count(whole, std::optional<Extent>()) > 0) return false;
  for (const std::size_t i : inputs) {
    if (doubtful(i)) replace(i, whole);
  }
  return true;
}

}  // namespace aoe::regions
