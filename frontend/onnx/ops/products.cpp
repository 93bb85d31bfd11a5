// Matrix products and Einsum.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId matrix_product(Draft& d, ValueId a, ValueId b) {
  const ValueId y = d.graph.add(Opcode::Matmul, {a, b});
  return d.shape(a).back() > 0 ? y : d.filled(d.shape(y), 0, DType::Float32);
}

/// All rows of `a` as one matrix, which is what PyTorch's `linear` multiplies.
ValueId as_rows(Draft& d, ValueId a) {
  const Dims shape = d.shape(a);
  return d.reshape(a, {product(shape, 0, shape.size() - 1), shape.back()});
}

void mat_mul(Op& op) {
  Draft& d = op.draft;
  const ValueId a = op.float_input(0);
  ValueId b = op.float_input(1);
  require(d.rank(a) > 0 && d.rank(b) > 0, "it cannot multiply a scalar");
  const bool column = d.rank(b) == 1;
  if (column) b = with_axes(d, b, {1});
  if (d.rank(b) == 2) {
    Dims shape = d.shape(a);
    shape.pop_back();
    if (!column) shape.push_back(d.shape(b)[1]);
    return op.output(d.reshape(matrix_product(d, as_rows(d, a), b), shape));
  }
  const std::size_t rank = std::max(d.rank(a), d.rank(b));
  const ValueId left = d.raised(a, rank);
  const ValueId y = matrix_product(d, left, d.raised(b, rank));
  op.output(d.rank(a) == 1 ? without_axes(d, y, {static_cast<std::int64_t>(rank) - 2}) : y);
}

void gemm(Op& op) {
  Draft& d = op.draft;
  ValueId a = op.float_input(0);
  ValueId b = op.float_input(1);
  require(d.rank(b) == 2 && (op.opset < 29 ? d.rank(a) == 2 : d.rank(a) > 0),
          "it multiplies matrices");
  if (op.flag("transA") && d.rank(a) > 1) a = graph::transpose(op.graph, a);
  if (op.flag("transB")) b = graph::transpose(op.graph, b);
  const auto scaled = [&](ValueId x, double by) {
    return by == 1 ? x : d.map(Opcode::Mul, {x, d.number(by)});
  };
  ValueId y = scaled(matrix_product(d, as_rows(d, a), b), op.real("alpha", 1));
  Dims shape = d.shape(a);
  shape.back() = d.shape(b)[1];
  y = d.reshape(y, shape);
  const double beta = op.real("beta", 1);
  if (op.has(2) && beta != 0) {
    y = d.map(Opcode::Add, {y, scaled(op.float_input(2), beta)});
    require(d.shape(y) == shape, "its input C does not broadcast to the product");
  }
  op.output(y);
}

/// A tensor with a letter for each axis. The axes of an ellipsis get the codes 1, 2, ... from its
/// end, so that they line up as NumPy's do.
struct Term {
  ValueId value = 0;
  std::string letters;

  [[nodiscard]] bool has(char letter) const { return letters.find(letter) != std::string::npos; }
};

class Einsum {
 public:
  explicit Einsum(Op& op) : d_(op.draft) {
    constexpr std::size_t kMaxTerms = 64;
    require(op.input_count() <= kMaxTerms, fmt::format("it has more than {} inputs", kMaxTerms));
    std::string equation = op.text("equation");
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    std::string rest = equation.substr(0, arrow) + ",";
    for (std::size_t i = 0; i < op.input_count(); ++i) {
      const std::size_t comma = rest.find(',');
      require(comma != std::string::npos, kMisfit);
      add_term(op.float_input(i), rest.substr(0, comma));
      rest.erase(0, comma + 1);
    }
    require(rest.empty(), kMisfit);
    result_ =
        arrow == std::string::npos ? implied() : spelled(equation.substr(arrow + 2), ellipsis_);
    for (const char letter : result_) {
      require(sizes_.contains(letter) && std::ranges::count(result_, letter) == 1, kMisfit);
    }
  }

  ValueId run() {
    Term y = terms_.front();
    for (std::size_t i = 1; i < terms_.size(); ++i) {
      std::string later = result_;
      for (std::size_t j = i + 1; j < terms_.size(); ++j) later += terms_[j].letters;
      y = contract(summed(y, later + terms_[i].letters), summed(terms_[i], later + y.letters),
                   later);
    }
    return arranged(summed(y, result_), result_);
  }

 private:
  static constexpr std::string_view kMisfit = "its equation does not fit its inputs";

  static std::string spelled(std::string text, std::size_t ellipsis) {
    const std::size_t dots = text.find("...");
    if (dots != std::string::npos) text.erase(dots, 3);
    require(std::ranges::all_of(text, [](unsigned char c) { return std::isalpha(c) != 0; }),
            kMisfit);
    for (std::size_t code = 1; code <= ellipsis && dots != std::string::npos; ++code) {
      text.insert(dots, 1, static_cast<char>(code));
    }
    return text;
  }

  /// A letter that is repeated takes a diagonal.
  void add_term(ValueId x, const std::string& text) {
    const graph::View whole = graph::row_major(d_.shape(x));
    const std::size_t named = spelled(text, 0).size();
    require(named <= whole.shape.size(), kMisfit);
    const std::string letters = spelled(text, whole.shape.size() - named);
    require(letters.size() == whole.shape.size(), kMisfit);
    ellipsis_ = std::max(ellipsis_, letters.size() - named);
    Term term;
    graph::View seen;
    for (std::size_t axis = 0; axis < letters.size(); ++axis) {
      const std::int64_t size = whole.shape[axis];
      ++uses_[letters[axis]];
      std::int64_t& common = sizes_.emplace(letters[axis], size).first->second;
      common = broadcast_shapes({common}, {size}).front();
      if (const std::size_t at = term.letters.find(letters[axis]); at != std::string::npos) {
        require(seen.shape[at] == size, kMisfit);
        seen.strides[at] += whole.strides[axis];
        continue;
      }
      term.letters += letters[axis];
      seen.shape.push_back(size);
      seen.strides.push_back(whole.strides[axis]);
    }
    term.value = graph::view(d_.graph, x, std::move(seen));
    terms_.push_back(std::move(term));
  }

  [[nodiscard]] std::string implied() const {
    std::string letters = spelled("...", ellipsis_);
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

  /// In that order, and at the letters' full sizes.
  ValueId arranged(const Term& term, const std::string& letters) {
    Dims order;
    for (const char letter : letters)
      order.push_back(static_cast<std::int64_t>(term.letters.find(letter)));
    return graph::expand(d_.graph, graph::permute(d_.graph, term.value, order), sizes(letters));
  }

  Term summed(const Term& term, const std::string& kept) {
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
    rest.value = without_axes(d_, graph::sum(d_.graph, term.value, axes), axes);
    return rest;
  }

  Term contract(const Term& a, const Term& b, const std::string& kept) {
    std::string batch;
    std::string rows;
    std::string inner;
    std::string columns;
    for (const char letter : a.letters) {
      std::string& shared = kept.find(letter) != std::string::npos ? batch : inner;
      (b.has(letter) ? shared : rows) += letter;
    }
    for (const char letter : b.letters) {
      if (!a.has(letter)) columns += letter;
    }
    const auto matrices = [&](const Term& term, const std::string& down,
                              const std::string& across) {
      const ValueId x = arranged(term, batch + down + across);
      Dims shape = sizes(batch);
      shape.insert(shape.end(), {product(sizes(down)), product(sizes(across))});
      return d_.reshape(x, shape);
    };
    const ValueId left = matrices(a, rows, inner);
    const ValueId right = matrices(b, inner, columns);
    const ValueId y =
        inner.empty() ? d_.map(Opcode::Mul, {left, right}) : matrix_product(d_, left, right);
    const std::string letters = batch + rows + columns;
    return {d_.reshape(y, sizes(letters)), letters};
  }

  Draft& d_;
  std::vector<Term> terms_;
  std::string result_;
  std::map<char, std::int64_t> sizes_;
  std::map<char, int> uses_;
  std::size_t ellipsis_ = 0;
};

}  // namespace

void add_product_rules(Rules& rules) {
  rules["Einsum"] = {[](Op& op) { op.output(Einsum(op).run()); }};
  rules["Gemm"] = {gemm};
  rules["MatMul"] = {mat_mul};
}

}  // namespace aoe::onnx
