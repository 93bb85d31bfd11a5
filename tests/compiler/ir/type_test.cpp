// The typing rules of the loop IR.
#include <stdexcept>

#include "compiler/ir/builder.h"
#include "compiler/ir/c_printer.h"
#include "tests/catch.h"

namespace aoe::compiler::ir {
namespace {

constexpr Type kFloats = kFloat32.with_lanes(8);
constexpr Type kShorts{Type::Kind::Int, 16, 16};

Expr of(Type type) { return variable("x", type); }
std::string name(const Expr& value) { return type_name(value.type()); }

TEST_CASE("a scalar is broadcast beside a vector, and an index converts to any number") {
  CHECK(name(of(kIndex) + 1) == "index");
  CHECK(name(of(kIndex) * real(2)) == "float32");
  CHECK(name(of(kIndex) + of(kInt64)) == "int64");
  CHECK(name(real(1) / of(kFloats)) == "float32x8");
  CHECK(name(of(kFloat16.pointer()) + of(kIndex)) == "float16*");

  const Expr sum = of(kShorts) + 3;
  CHECK(name(sum) == "int16x16");
  CHECK(name(sum->operands[1]) == "int16x16");
}

TEST_CASE("the types of comparisons, selections, reductions and elements follow their operands") {
  CHECK(name(less(real(0), of(kFloat32))) == "index");
  CHECK(name(less(real(0), of(kFloats))) == "mask32x8");
  CHECK(name(equal(of(kShorts), 0)) == "mask16x16");
  CHECK(name(select(less(0, of(kFloats)), real(1), 0)) == "float32x8");
  CHECK(name(select(of(kIndex), 0, of(kShorts))) == "int16x16");
  CHECK(name(sum_lanes(of(kShorts))) == "int16");
  CHECK(name(element(of(kBFloat16.pointer()))) == "float32");
  CHECK(name(element(of(kUInt8.pointer()))) == "index");
}

TEST_CASE("operands that do not fit an operation are refused") {
  const Expr floats = of(kFloats);
  const Expr mask = less(0, floats);
  const Expr pointer = of(kFloat32.pointer());
  CHECK_THROWS_WITH(floats + of(kInt32.with_lanes(8)), mentions("float32x8 and int32x8"));
  CHECK_THROWS_WITH(floats * of(kFloat32.with_lanes(4)), mentions("common type"));
  CHECK_THROWS_WITH(of(kShorts) * real(2), mentions("common type"));
  CHECK_THROWS_WITH(of(kFloat64) - real(2), mentions("common type"));
  CHECK_THROWS_WITH(mask + mask, mentions("takes numbers"));
  CHECK_THROWS_WITH(floats % 2, mentions("takes integers"));
  CHECK_THROWS_WITH(pointer * 2, mentions("only be moved"));
  CHECK_THROWS_WITH(pointer + real(1), mentions("only be moved"));
  CHECK_THROWS_WITH(both(mask, of(kIndex)), mentions("two masks"));
  CHECK_THROWS_WITH(select(mask, of(kShorts), 0), mentions("shape"));
  CHECK_THROWS_WITH(select(real(1), floats, 0), mentions("truth value"));
  CHECK_THROWS_WITH(select(of(kIndex), pointer, of(kInt8.pointer())), mentions("common type"));
  CHECK_THROWS_WITH(cast(kInt32, floats), mentions("a cast"));
  CHECK_THROWS_WITH(lanewise(Op::Exp, real(1)), mentions("a vector"));
  CHECK_THROWS_WITH(element(of(kIndex)), mentions("a pointer"));
}

TEST_CASE("the builder refuses a value that does not fit its variable or its store") {
  Builder code{graph::Subgraph{}, 8};
  const Expr pointer = code.shared("p", 8);
  const Expr vector = code.var("v", code.load(pointer));
  CHECK(name(vector) == "float32x8");
  CHECK_NOTHROW(code.assign(vector, real(1)));
  CHECK_THROWS_AS(code.assign(code.var("s", real(0)), vector), std::logic_error);
  CHECK_THROWS_AS(code.assign(code.var("i", 0), real(1)), std::logic_error);
  CHECK_THROWS_AS(code.assign(element(pointer), vector), std::logic_error);
  CHECK_THROWS_AS(code.store(pointer, of(kShorts)), std::logic_error);
  CHECK_THROWS_AS(code.store(of(kIndex), vector), std::logic_error);
}

TEST_CASE("the C printer spells a variable from its type, and refuses what C has no name for") {
  const auto print = [](const Expr& value) {
    Builder code{graph::Subgraph{}, 8};
    code.stage("s", 1, [&](const Expr&) { code.var("v", value); });
    return print_c(std::move(code).finish(), target::generic_chip(target::Isa::Avx2));
  };
  const Expr ints = of(kInt32.with_lanes(8));
  CHECK_THAT(print(ints + ints), mentions("ivec v = x + x;"));
  CHECK_THAT(print(of(kInt8.pointer())), mentions("signed char* v = x;"));
  CHECK_THROWS_WITH(print(of(kFloat32.with_lanes(4))), mentions("float32x4"));
  // It must not fall back on the prelude's function for floats.
  CHECK_THROWS_WITH(print(max(ints, ints)), mentions("overload"));
}

}  // namespace
}  // namespace aoe::compiler::ir
