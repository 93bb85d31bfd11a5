// A recursive-descent parser, which turns each part of an expression into a closure.
#include "frontend/t1/expression.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numbers>
#include <set>
#include <utility>

#include "frontend/t1/functions.h"
#include "frontend/t1/tokens.h"

namespace aoe::t1 {

struct Expression::Frame {
  std::span<const Value> given;
  std::size_t& total_work;
  std::vector<Value> loop_variables;
  std::size_t work = 0;

  /// Counts the items that are made or visited, to bound the time and memory of an evaluation.
  void spend(std::size_t items) {
    constexpr std::size_t kMostWork = 10 * kLongestList;
    total_work += items;
    work += items;
    if (work > kMostWork) throw std::invalid_argument("it takes too long to evaluate");
  }
  /// Nested lists are cheap to make, as they share their items, but a comparison visits them all.
  void spend_on_items(const Value& value) {
    if (value.kind() == Value::Kind::Text) spend(value.text().size());
    if (value.kind() != Value::Kind::List) return;
    spend(value.list().size());
    for (const Value& item : value.list()) spend_on_items(item);
  }
  Value spend_on(Value value) {
    spend_on_items(value);
    return value;
  }
};

namespace {

using Code = Expression::Code;
using Frame = Expression::Frame;
using Operand = const Value&;

struct BinaryOperator {
  int level;  ///< A higher one binds more tightly.
  std::string_view symbol;
  Value (*apply)(Operand, Operand);
};

constexpr int kLevels = 6;
constexpr auto kBinaryOperators = std::to_array<BinaryOperator>({
    {0, "|", [](Operand a, Operand b) { return Value(a.integer() | b.integer()); }},
    {1, "^", [](Operand a, Operand b) { return Value(a.integer() ^ b.integer()); }},
    {2, "&", [](Operand a, Operand b) { return Value(a.integer() & b.integer()); }},
    {3, "<<", shift_left},
    {3, ">>", shift_right},
    {4, "+", add},
    {4, "-", subtract},
    {5, "*", multiply},
    {5, "/", divide},
    {5, "//", floor_divide},
    {5, "%", modulo},
});

using Comparison = bool (*)(Operand, Operand);
constexpr auto kComparisons = std::to_array<std::pair<std::string_view, Comparison>>({
    {"==", [](Operand a, Operand b) { return a == b; }},
    {"!=", [](Operand a, Operand b) { return a != b; }},
    {"<", [](Operand a, Operand b) { return a < b; }},
    {"<=", [](Operand a, Operand b) { return a <= b; }},
    {">", [](Operand a, Operand b) { return a > b; }},
    {">=", [](Operand a, Operand b) { return a >= b; }},
    {"in", is_in},
});

/// `for variable in code`, or without a variable `if code`.
struct Clause {
  std::optional<std::size_t> variable;
  Code code;
};

void run_clauses(std::span<const Clause> clauses, const Code& item, Frame& frame,
                 Value::List& items) {
  if (clauses.empty()) {
    items.push_back(frame.spend_on(item(frame)));
    return check_length(static_cast<double>(items.size()));
  }
  const auto& [variable, code] = clauses.front();
  const Value source = frame.spend_on(code(frame));
  if (!variable) {
    if (source.truth()) run_clauses(clauses.subspan(1), item, frame, items);
    return;
  }
  frame.loop_variables.resize(std::max(frame.loop_variables.size(), *variable + 1));
  for (const Value& next : source.list()) {
    frame.loop_variables[*variable] = next;
    run_clauses(clauses.subspan(1), item, frame, items);
  }
}

Code constant(const Value& value) {
  return [value](Frame&) { return value; };
}

class Parser {
 public:
  Parser(std::string_view text, const Names& names) : tokens_(split_tokens(text)), names_(names) {}

  /// At the top, `1, 2` is a list too.
  Code whole() { return bracketed("", false); }
  [[nodiscard]] const std::set<std::size_t>& reads() const { return reads_; }

 private:
  /// Bounds the recursion of parsing, and so that of evaluating.
  class Nesting {
   public:
    explicit Nesting(int& depth) : depth_(&depth), outer_(depth) { deepen(); }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { *depth_ = outer_; }
    void deepen() {
      constexpr int kDeepest = 200;
      if (++*depth_ > kDeepest) throw std::invalid_argument("it is nested too deeply");
    }

   private:
    int* depth_;
    int outer_;
  };

  [[nodiscard]] std::string_view next() const { return tokens_[at_].text; }
  bool take(std::string_view text) {
    if (next() != text) return false;
    at_ += text.empty() ? 0 : 1;
    return true;
  }
  void expect(std::string_view text) {
    if (!take(text)) refuse_next();
  }
  [[noreturn]] void refuse_next() const {
    if (next().empty()) throw std::invalid_argument("it ends too early");
    const bool as_in_c = next() == "&&" || next() == "||" || next() == "!";
    throw std::invalid_argument(
        fmt::format("it cannot have {} there{}", next(), as_in_c ? ". Write and, or and not" : ""));
  }

  Code conditional() {
    const Nesting nesting(depth_);
    Code value = logical(true);
    if (!take("if")) return value;
    Code condition = logical(true);
    expect("else");
    return [value = std::move(value), condition = std::move(condition), other = conditional()](
               Frame& frame) { return condition(frame).truth() ? value(frame) : other(frame); };
  }

  Code logical(bool is_or) {
    std::vector<Code> terms;
    do {
      terms.push_back(is_or ? logical(false) : negation());
    } while (take(is_or ? "or" : "and"));
    if (terms.size() == 1) return std::move(terms.front());
    return [terms = std::move(terms), is_or](Frame& frame) {
      Value value;
      for (const Code& term : terms) {
        value = term(frame);
        if (value.truth() == is_or) break;
      }
      return value;
    };
  }

  Code negation() {
    if (!take("not")) return comparison();
    const Nesting nesting(depth_);
    return [inner = negation()](Frame& frame) { return Value(!inner(frame).truth()); };
  }

  Comparison take_comparison() {
    if (take("not")) {
      expect("in");
      return [](Operand a, Operand b) { return !is_in(a, b); };
    }
    for (const auto& [symbol, compare] : kComparisons) {
      if (take(symbol)) return compare;
    }
    return nullptr;
  }

  Code comparison() {
    Code first = binary(0);
    std::vector<std::pair<Comparison, Code>> chain;
    while (const Comparison compare = take_comparison()) chain.emplace_back(compare, binary(0));
    if (chain.empty()) return first;
    return [first = std::move(first), chain = std::move(chain)](Frame& frame) {
      Value left = first(frame);
      for (const auto& [compare, code] : chain) {
        Value right = frame.spend_on(code(frame));
        if (!compare(left, right)) return Value(false);
        left = std::move(right);
      }
      return Value(true);
    };
  }

  Code binary(int level) {
    if (level == kLevels) return unary();
    Code first = binary(level + 1);
    std::vector<std::pair<const BinaryOperator*, Code>> chain;
    for (;;) {
      const auto* found = std::ranges::find(kBinaryOperators, next(), &BinaryOperator::symbol);
      if (found == kBinaryOperators.end() || found->level != level) break;
      ++at_;
      chain.emplace_back(found, binary(level + 1));
    }
    if (chain.empty()) return first;
    return [first = std::move(first), chain = std::move(chain)](Frame& frame) {
      Value value = first(frame);
      for (const auto& [op, code] : chain) value = frame.spend_on(op->apply(value, code(frame)));
      return value;
    };
  }

  Code unary() {
    Nesting nesting(depth_);
    if (const std::string_view sign = next(); take("-") || take("+") || take("~")) {
      return [sign = sign[0], inner = unary()](Frame& frame) {
        const Value value = inner(frame);
        if (sign == '~') return Value(~value.integer());
        return (sign == '-' ? subtract : add)(Value(std::int64_t{0}), value);
      };
    }
    Code base = atom();
    while (take("[")) {
      nesting.deepen();
      base = [whole = std::move(base), index = conditional()](Frame& frame) {
        return item_at(whole(frame), index(frame));
      };
      expect("]");
    }
    if (!take("**")) return base;
    return [base = std::move(base), exponent = unary()](Frame& frame) {
      return power(base(frame), exponent(frame));
    };
  }

  Code atom() {
    const Token& token = tokens_[at_];
    if (take("(")) return bracketed(")", false);
    if (take("[")) return bracketed("]", true);
    if (take("{")) return bracketed("}", true);
    if (!token.literal && !is_identifier(token.text.substr(0, 1))) refuse_next();
    ++at_;
    if (token.literal) return constant(*token.literal);
    return take("(") ? call(token.text) : variable(token.text);
  }

  Code variable(std::string_view name) {
    for (std::size_t i = loop_names_.size(); i-- > 0;) {
      if (loop_names_[i] == name) return [i](Frame& frame) { return frame.loop_variables[i]; };
    }
    if (const auto found = std::ranges::find(names_, name); found != names_.end()) {
      const auto i = static_cast<std::size_t>(found - names_.begin());
      reads_.insert(i);
      return [i](Frame& frame) { return frame.given[i]; };
    }
    if (name == "math.pi") return constant(Value(std::numbers::pi));
    throw std::invalid_argument(
        names_.empty() ? fmt::format("{} is not defined", name)
                       : fmt::format("{} is not one of {}", name, fmt::join(names_, ", ")));
  }

  Code call(std::string_view name) {
    const Function& function = function_named(name);
    std::vector<Code> arguments;
    bool had_comma = false;
    if (const auto clauses = first_clause()) {
      arguments.push_back(comprehension(*clauses, ")"));
    } else {
      arguments = items(")", had_comma);
    }
    if (arguments.size() < function.least_arguments || arguments.size() > function.most_arguments) {
      throw std::invalid_argument(
          fmt::format("{} cannot take {} arguments", name, arguments.size()));
    }
    return [&function, all = list_of(std::move(arguments))](Frame& frame) {
      return frame.spend_on(function.call(all(frame).list()));
    };
  }

  static Code list_of(std::vector<Code> codes) {
    return [codes = std::move(codes)](Frame& frame) {
      Value::List values;
      for (const Code& code : codes) values.push_back(frame.spend_on(code(frame)));
      return Value(std::move(values));
    };
  }

  std::vector<Code> items(std::string_view closing, bool& had_comma) {
    std::vector<Code> codes;
    while (!take(closing)) {
      codes.push_back(conditional());
      if (next() == closing) continue;
      expect(",");
      had_comma = true;
    }
    return codes;
  }

  /// What follows an opening bracket. Tuples and sets are lists here.
  Code bracketed(std::string_view closing, bool is_list) {
    if (const auto clauses = first_clause()) return comprehension(*clauses, closing);
    if (closing.empty() && next().empty()) throw std::invalid_argument("it is empty");
    std::vector<Code> codes = items(closing, is_list);
    return is_list || codes.size() != 1 ? list_of(std::move(codes)) : std::move(codes.front());
  }

  /// The position of the first `for` between here and the closing bracket.
  [[nodiscard]] std::optional<std::size_t> first_clause() const {
    int open = 0;
    for (std::size_t i = at_; i < tokens_.size() && open >= 0; ++i) {
      const std::string_view text = tokens_[i].text;
      if (text == "for" && open == 0) return i;
      if (text == "(" || text == "[" || text == "{") ++open;
      if (text == ")" || text == "]" || text == "}") --open;
    }
    return std::nullopt;
  }

  /// The clauses are parsed first, as they define the names that the item reads.
  Code comprehension(std::size_t clauses_at, std::string_view closing) {
    Nesting nesting(depth_);
    const std::size_t outer_names = loop_names_.size();
    const std::size_t item_at = std::exchange(at_, clauses_at);
    std::vector<Clause> clauses;
    while (!take(closing)) {
      nesting.deepen();
      if (take("if")) {
        clauses.push_back({std::nullopt, logical(true)});
        continue;
      }
      expect("for");
      if (!is_identifier(next())) refuse_next();
      const std::string_view name = tokens_[at_++].text;
      expect("in");
      clauses.push_back({loop_names_.size(), logical(true)});
      loop_names_.push_back(name);
    }
    const std::size_t end = std::exchange(at_, item_at);
    Code item = conditional();
    if (at_ != clauses_at) refuse_next();
    at_ = end;
    loop_names_.resize(outer_names);
    return [clauses = std::move(clauses), item = std::move(item)](Frame& frame) {
      Value::List made;
      run_clauses(clauses, item, frame, made);
      return Value(std::move(made));
    };
  }

  std::vector<Token> tokens_;
  const Names& names_;
  std::size_t at_ = 0;
  int depth_ = 0;
  std::vector<std::string_view> loop_names_;
  std::set<std::size_t> reads_;
};

}  // namespace

Expression::Expression(std::string field, std::string text, const Names& names)
    : field_(std::move(field)), text_(std::move(text)) {
  try {
    Parser parser(text_, names);
    code_ = parser.whole();
    reads_.assign(parser.reads().begin(), parser.reads().end());
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(explain(error.what()));
  }
}

Value Expression::evaluate(std::span<const Value> values) const {
  std::size_t work = 0;
  return evaluate(values, work);
}

Value Expression::evaluate(std::span<const Value> values, std::size_t& work) const {
  try {
    Frame frame{values, work};
    return code_(frame);
  } catch (const ArithmeticError& error) {
    throw ArithmeticError(explain(error.what()));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(explain(error.what()));
  }
}

std::int64_t Expression::count(std::span<const Value> values, std::int64_t least) const {
  const Value value = evaluate(values);
  // Kernel Tuner and KTT both drop the fraction of a quotient.
  if (value.is_number() && value.number() >= static_cast<double>(least) &&
      value.number() < 0x1p53) {
    return static_cast<std::int64_t>(value.number());
  }
  throw ArithmeticError(
      explain(fmt::format("it gives {:.80}, and not a number from {} up", value.repr(), least)));
}

std::string Expression::explain(const std::string& cause) const {
  return fmt::format("{} is \"{:.200}\", but {}", field_, text_, cause);
}

}  // namespace aoe::t1
