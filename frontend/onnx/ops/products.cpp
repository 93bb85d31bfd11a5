// Matrix products and Einsum.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "frontend/decompositions/pointwise.h"
#include "frontend/onnx/node_context.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId matrix_product(ModelBuilder& b, ValueId lhs, ValueId rhs) {
  const ValueId y = b.graph.add(Opcode::Matmul, {lhs, rhs});
  return b.shape(lhs).back() > 0 ? y : b.filled(b.shape(y), 0, DType::Float32);
}

/// Flattens `lhs` to a matrix, as PyTorch's `linear` does.
ValueId as_rows(ModelBuilder& b, ValueId lhs) {
  const Dims shape = b.shape(lhs);
  return b.reshape(lhs, {product(shape, 0, shape.size() - 1), shape.back()});
}

void mat_mul(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId lhs = op.float_input(0);
  ValueId rhs = op.float_input(1);
  require(b.rank(lhs) > 0 && b.rank(rhs) > 0, "it cannot multiply a scalar");
  const bool column = b.rank(rhs) == 1;
  if (column) rhs = unsqueeze(b, rhs, {1});
  if (b.rank(rhs) == 2) {
    Dims shape = b.shape(lhs);
    shape.pop_back();
    if (!column) shape.push_back(b.shape(rhs)[1]);
    return op.output(b.reshape(matrix_product(b, as_rows(b, lhs), rhs), shape));
  }
  const std::size_t rank = std::max(b.rank(lhs), b.rank(rhs));
  const ValueId left = b.with_rank(lhs, rank);
  const ValueId y = matrix_product(b, left, b.with_rank(rhs, rank));
  op.output(b.rank(lhs) == 1 ? squeeze(b, y, {static_cast<std::int64_t>(rank) - 2}) : y);
}

void gemm(NodeContext& op) {
  ModelBuilder& b = op.builder;
  ValueId lhs = op.float_input(0);
  ValueId rhs = op.float_input(1);
  require(b.rank(rhs) == 2 && (op.opset < 29 ? b.rank(lhs) == 2 : b.rank(lhs) > 0),
          "it multiplies matrices");
  if (op.flag("transA") && b.rank(lhs) > 1) lhs = graph::transpose(op.graph, lhs);
  if (op.flag("transB")) rhs = graph::transpose(op.graph, rhs);
  ValueId y = times(b, matrix_product(b, as_rows(b, lhs), rhs), op.real("alpha", 1));
  Dims shape = b.shape(lhs);
  shape.back() = b.shape(rhs)[1];
  y = b.reshape(y, shape);
  const double beta = op.real("beta", 1);
  if (op.has(2) && beta != 0) {
    y = b.map(Opcode::Add, {y, times(b, op.float_input(2), beta)});
    require(b.shape(y) == shape, "its input C does not broadcast to the product");
  }
  op.output(y);
}

/// A tensor with a letter for each axis. The axes of an ellipsis get the codes 1, 2, ..., counted
/// from its end, so that they broadcast as in NumPy.
struct Term {
  ValueId value = 0;
  std::string letters;

  [[nodiscard]] bool has(char letter) const { return letters.find(letter) != std::string::npos; }
};

class Einsum {
 public:
  explicit Einsum(NodeContext& op) : b_(op.builder) {
    constexpr std::size_t kMaxTerms = 64;
    require(op.input_count() <= kMaxTerms, fmt::format("it has more than {} inputs", kMaxTerms));
    std::string equation = op.text("equation");
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    std::string rest = equation.substr(0, arrow) + ",";
    for (std::size_t i = 0; i < op.input_count(); ++i) {
      const std::size_t comma = rest.find(',');
      require(comma != std::string::npos, kMismatch);
      add_term(op.float_input(i), rest.substr(0, comma));
      rest.erase(0, comma + 1);
    }
    require(rest.empty(), kMismatch);
    result_ = arrow == std::string::npos ? implied_result()
                                         : expand_ellipsis(equation.substr(arrow + 2), ellipsis_);
    for (const char letter : result_) {
      require(sizes_.contains(letter) && std::ranges::count(result_, letter) == 1, kMismatch);
    }
  }

  ValueId run() {
    Term y = terms_.front();
    for (std::size_t i = 1; i < terms_.size(); ++i) {
      std::string later = result_;
      for (std::size_t j = i + 1; j < terms_.size(); ++j) later += terms_[j].letters;
      y = contract(sum_unused(y, later + terms_[i].letters),
                   sum_unused(terms_[i], later + y.letters), later);
    }
    return arrange(sum_unused(y, result_), result_);
  }

 private:
  static constexpr std::string_view kMismatch = "its equation does not fit its inputs";

  /// Checks the letters of a term, and replaces "..." by the codes of `ellipsis` axes.
  static std::string expand_ellipsis(std::string text, std::size_t ellipsis) {
    const std::size_t dots = text.find("...");
    if (dots != std::string::npos) text.erase(dots, 3);
    require(std::ranges::all_of(text, [](unsigned char c) { return std::isalpha(c) != 0; }),
            kMismatch);
    for (std::size_t code = 1; code <= ellipsis && dots != std::string::npos; ++code) {
      text.insert(dots, 1, static_cast<char>(code));
    }
    return text;
  }

  /// Adds an operand. A letter that is repeated within it selects a diagonal.
  void add_term(ValueId x, const std::string& text) {
    const graph::View whole = graph::row_major(b_.shape(x));
    const std::size_t named = expand_ellipsis(text, 0).size();
    require(named <= whole.shape.size(), kMismatch);
    const std::string letters = expand_ellipsis(text, whole.shape.size() - named);
    require(letters.size() == whole.shape.size(), kMismatch);
    ellipsis_ = std::max(ellipsis_, letters.size() - named);
    Term term;
    graph::View view;
    for (std::size_t axis = 0; axis < letters.size(); ++axis) {
      const std::int64_t size = whole.shape[axis];
      ++uses_[letters[axis]];
      std::int64_t& common = sizes_.emplace(letters[axis], size).first->second;
      common = broadcast_shapes({common}, {size}).front();
      if (const std::size_t at = term.letters.find(letters[axis]); at != std::string::npos) {
        require(view.shape[at] == size, kMismatch);
        view.strides[at] += whole.strides[axis];
        continue;
      }
      term.letters += letters[axis];
      view.shape.push_back(size);
      view.strides.push_back(whole.strides[axis]);
    }
    term.value = graph::view(b_.graph, x, std::move(view));
    terms_.push_back(std::move(term));
  }

  /// The result's letters, for an equation that has no arrow.
  [[nodiscard]] std::string implied_result() const {
    std::string letters = expand_ellipsis("...", ellipsis_);
    for (const auto& [letter, uses] : uses_) {
      if (uses == 1 && std::isalpha(letter) != 0) letters += letter;
    }
    return letters;
  }

  [[nodiscard]] Dims sizes(const std::string& letters) const {
    Dims shape;
    for (const char letter : letters) shape.push_back(sizes_.at(letter));
    return shape;
  }

  /// Permutes a term to the order of `letters`, and broadcasts it to their full sizes.
  ValueId arrange(const Term& term, const std::string& letters) {
    Dims order;
    for (const char letter : letters)
      order.push_back(static_cast<std::int64_t>(term.letters.find(letter)));
    return graph::expand(b_.graph, graph::permute(b_.graph, term.value, order), sizes(letters));
  }

  /// Sums over every letter that is not in `kept`.
  Term sum_unused(const Term& term, const std::string& kept) {
    Term rest;
    Dims axes;
    for (std::int64_t axis = 0; axis < std::ssize(term.letters); ++axis) {
      if (kept.find(term.letters[axis]) == std::string::npos) {
        axes.push_back(axis);
      } else {
        rest.letters += term.letters[axis];
      }
    }
    if (axes.empty()) return term;
    rest.value = squeeze(b_, graph::sum(b_.graph, term.value, axes), axes);
    return rest;
  }

  Term contract(const Term& lhs, const Term& rhs, const std::string& kept) {
    std::string batch;
    std::string rows;
    std::string inner;
    std::string columns;
    for (const char letter : lhs.letters) {
      std::string& shared = kept.find(letter) != std::string::npos ? batch : inner;
      (rhs.has(letter) ? shared : rows) += letter;
    }
    for (const char letter : rhs.letters) {
      if (!lhs.has(letter)) columns += letter;
    }
    const auto matrices = [&](const Term& term, const std::string& down,
                              const std::string& across) {
      const ValueId x = arrange(term, batch + down + across);
      Dims shape = sizes(batch);
      shape.insert(shape.end(), {product(sizes(down)), product(sizes(across))});
      return b_.reshape(x, shape);
    };
    const ValueId left = matrices(lhs, rows, inner);
    const ValueId right = matrices(rhs, inner, columns);
    const ValueId y =
        inner.empty() ? b_.map(Opcode::Mul, {left, right}) : matrix_product(b_, left, right);
    const std::string letters = batch + rows + columns;
    return {b_.reshape(y, sizes(letters)), letters};
  }

  ModelBuilder& b_;
  std::vector<Term> terms_;
  std::string result_;
  std::map<char, std::int64_t> sizes_;
  std::map<char, int> uses_;
  std::size_t ellipsis_ = 0;
};

}  // namespace

void add_product_rules(Rules& rules) {
  rules["Einsum"] = {[](NodeContext& op) { op.output(Einsum(op).run()); }};
  rules["Gemm"] = {gemm};
  rules["MatMul"] = {mat_mul};
}

}  // namespace aoe::onnx
