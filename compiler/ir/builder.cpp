#include "compiler/ir/builder.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/stream_stores.h"
#include "runtime/abi.h"

namespace aoe::compiler::ir {
namespace {

using Kind = Statement::Kind;

/// Whether the expression has the same value wherever it is in scope.
bool is_fixed(const Expr& value) {
  if (value->op == Op::Variable) return !value->is_mutable;
  return value->op != Op::Element && value->op != Op::HalfElement &&
         std::ranges::all_of(value->operands, is_fixed);
}

Type checked_pointer(const Expr& pointer) {
  if (!pointer.type().is_pointer) type_error("memory is reached through a pointer", pointer.type());
  return pointer.type();
}

/// Whether a pointer is to int32 or int64. Such elements are converted one at a time.
bool is_wide_integer(Type pointer) { return pointer.element().is_integer() && !is_narrow(pointer); }

Expr fault_flag() { return variable("fault", kInt64.pointer()); }

}  // namespace

Builder::Builder(const graph::Subgraph& subgraph, int lanes, int threads)
    : lanes_(lanes), threads_(threads) {
  const auto bind = [&](graph::ValueId id, const char* prefix, Type type, Binding::Source source,
                        std::int64_t position) {
    const Expr name = variable(prefix + std::to_string(position), type);
    arguments_.emplace(id, name);
    program_.bindings.push_back({name, source, position});
  };
  std::int64_t buffers = 0;
  std::int64_t scalars = 0;
  for (const graph::ValueId id : subgraph.inputs) {
    if (subgraph.values[id].role == graph::Role::Scalar) {
      bind(id, "scalar", kFloat32, Binding::Source::Scalar, scalars++);
    } else {
      bind(id, "in", type_of(subgraph.type(id).dtype).pointer(), Binding::Source::Buffer,
           buffers++);
    }
  }
  for (const graph::ValueId id : subgraph.outputs) {
    bind(id, "out", type_of(subgraph.type(id).dtype).pointer(), Binding::Source::Buffer, buffers++);
  }
  program_.bindings.push_back({fault_flag(), Binding::Source::Fault});
  program_.typical_sizes = subgraph.open.typical;
  for (std::int64_t slot = 0; slot < std::ssize(program_.typical_sizes); ++slot) {
    program_.bindings.push_back({open_size(slot, 0), Binding::Source::Size, slot});
  }
}

Program Builder::finish() && {
  std::ranges::stable_partition(program_.stages, &Stage::preparing);
  return std::move(program_);
}

Expr Builder::fresh(const std::string& name, Type type) {
  const int uses = name_uses_[name]++;
  return variable(uses == 0 ? name : name + "_" + std::to_string(uses), type);
}

Expr Builder::derived(const std::string& name, const Expr& value) {
  if (value.constant() || value->op == Op::Variable) return value;
  for (const Binding& binding : program_.bindings) {
    if (binding.source == Binding::Source::Derived && binding.position.same(value))
      return binding.variable;
  }
  program_.bindings.push_back({fresh(name, kIndex), Binding::Source::Derived, value});
  return program_.bindings.back().variable;
}

Expr Builder::scratch(const std::string& name, Binding::Source source, Expr& used_bytes,
                      const Expr& floats) {
  constexpr std::int64_t kFloatsInLine = runtime::kScratchAlignment / sizeof(float);
  Expr pointer = fresh(name, kFloat32.pointer());
  program_.bindings.push_back({pointer, source, used_bytes});
  const Expr lines = (floats + (kFloatsInLine - 1)) / kFloatsInLine;
  used_bytes = used_bytes + lines * runtime::kScratchAlignment;
  return pointer;
}

Expr Builder::shared(const std::string& name, const Expr& floats) {
  return scratch(name, Binding::Source::Shared, program_.shared_bytes, floats);
}

Expr Builder::prepared(const std::string& name, std::int64_t floats) {
  Expr used_bytes = program_.prepared_bytes;
  Expr pointer = scratch(name, Binding::Source::Prepared, used_bytes, floats);
  program_.prepared_bytes = used_bytes->integer;
  return pointer;
}

Expr Builder::local(const std::string& name, const Expr& floats) {
  return scratch(name, Binding::Source::Local, stage_local_bytes_, floats);
}

std::vector<Statement> Builder::collect(const Body& body) {
  std::vector<Statement> outer = std::exchange(current_, {});
  const std::size_t in_scope = addresses_.size();
  if (body) body();
  addresses_.resize(in_scope);
  return std::exchange(current_, std::move(outer));
}

void Builder::stage(const std::string& name, const Expr& tasks, const IndexedBody& body,
                    bool preparing) {
  stage_local_bytes_ = 0;
  const Expr task = tasks.is(1) ? Expr{0} : variable("task", kIndex);
  std::vector<Statement> statements = collect([&] { body(task); });
  program_.stages.push_back({fresh(name, kVoid)->name, tasks, preparing, std::move(statements)});
  program_.local_bytes = max(program_.local_bytes, stage_local_bytes_);
}

Expr Builder::let(const std::string& name, const Expr& value) {
  if (value->op == Op::Integer || value->op == Op::Real) return value;
  // Leave a constant displacement outside the name, so that it can fold into later offsets.
  if (value->op == Op::Add && value->operands[1].constant()) {
    return let(name, value->operands[0]) + value->operands[1];
  }
  if (value->op == Op::Variable && is_fixed(value)) return value;
  // Reuse the name of an equal address. The C compiler would give each copy its own register.
  const bool shareable = value.type().is_pointer && is_fixed(value);
  for (std::size_t i = 0; shareable && i < addresses_.size(); ++i) {
    if (addresses_[i].first.same(value)) return addresses_[i].second;
  }
  Expr result = fresh(name, value.type());
  if (value->op == Op::AsStored && is_fixed(value)) rounded_.emplace(result->name, value);
  if (shareable) addresses_.emplace_back(value, result);
  current_.push_back({Kind::Constant, {result, value}});
  return result;
}

Expr Builder::var(const std::string& name, const Expr& first_value) {
  const Type type = first_value.type();
  Expr result{Expr::Node{
      .op = Op::Variable, .type = type, .name = fresh(name, type)->name, .is_mutable = true}};
  current_.push_back({Kind::Variable, {result, first_value}});
  return result;
}

void Builder::assign(const Expr& target, const Expr& value) {
  if (target->op == Op::HalfElement) {
    store(target->operands[0] + target->operands[1], value, 1);
    return;
  }
  // Storing a scalar in memory converts it, as in C.
  const bool converts =
      target->op == Op::Element && value.type().is_number() && !value.type().is_vector();
  current_.push_back({Kind::Assign, {target, converts ? value : promote(value, target.type())}});
}

void Builder::loop(const std::string& name, const Expr& count, const IndexedBody& body) {
  loop(name, 0, count, 1, body);
}

void Builder::loop(const std::string& name, const Expr& begin, const Expr& end, std::int64_t step,
                   const IndexedBody& body) {
  if (begin.constant() && end.constant() && end->integer - begin->integer <= step) {
    if (end->integer > begin->integer) body(begin);
    return;
  }
  const Expr index = fresh(name, kIndex);
  std::vector<Statement> statements = collect([&] { body(index); });
  current_.push_back({Kind::Loop, {index, begin, end, step}, std::move(statements)});
}

void Builder::vector_loop(const std::string& name, const Expr& count,
                          const std::function<void(const Expr&, const Expr&)>& body) {
  if (!count.constant() && !program_.typical_sizes.empty()) {
    const Expr whole = let("whole", count / lanes_ * lanes_);
    loop(name, 0, whole, lanes_, [&](const Expr& first) { body(first, lanes_); });
    when(less(whole, count), [&] { body(whole, let("active", count - whole)); });
    return;
  }
  if (!count.constant()) {
    loop(name, 0, count, lanes_,
         [&](const Expr& first) { body(first, let("active", min(count - first, lanes_))); });
    return;
  }
  const std::int64_t tail = count->integer % lanes_;
  loop(name, 0, count - tail, lanes_, [&](const Expr& first) { body(first, lanes_); });
  if (tail != 0) body(count - tail, tail);
}

void Builder::when(const Expr& condition, const Body& body, const Body& otherwise) {
  if (condition.constant()) {
    if (const Body& taken = condition.is(0) ? otherwise : body) taken();
    return;
  }
  std::vector<Statement> yes = collect(body);
  std::vector<Statement> no = collect(otherwise);
  current_.push_back({Kind::If, {condition}, std::move(yes), std::move(no)});
}

void Builder::stream(graph::ValueId id, const std::vector<Expr>& inputs) {
  stream_stores(program_, argument(id), inputs);
}

void Builder::outlined(const std::string& name, const Body& body) {
  std::vector<Statement> statements = collect(body);
  current_.push_back({Kind::Outlined, {}, std::move(statements), {}, fresh(name, kVoid)->name});
}

void Builder::run(const Intrinsic& function, std::vector<Expr> operands) {
  current_.push_back({Kind::Call, {call(function, kVoid, std::move(operands))}});
}

void Builder::fault() { assign(element(fault_flag()), 1); }

std::vector<Expr> Builder::unflatten(const Expr& index, std::span<const std::int64_t> extents,
                                     const std::string& name) {
  std::vector<Expr> digits(extents.size());
  const auto first = std::ranges::find_if(extents, [](std::int64_t extent) { return extent > 1; });
  const auto leading = static_cast<std::size_t>(first - extents.begin());
  Expr rest = index;
  for (std::size_t axis = extents.size(); axis-- > leading;) {
    if (extents[axis] == 1) continue;
    digits[axis] = let(name, axis == leading ? rest : rest % extents[axis]);
    rest = rest / extents[axis];
  }
  return digits;
}

Range Builder::block(const std::string& name, const Expr& index, std::int64_t size,
                     const Expr& extent) {
  const std::optional<std::int64_t> known = extent.constant();
  if (known && size >= *known) return {0, extent, *known};
  const Expr begin = let(name + "_begin", index * size);
  if ((extent % size).is(0)) return {begin, size, size};
  return {begin, let(name + "_count", min(extent - begin, size)), size};
}

Expr Builder::splat(const Expr& value) const {
  return promote(value.type().is_vector() ? value : cast(kFloat32, value), vector_type());
}

Expr Builder::load(const Expr& pointer, const Expr& active, const Expr& stride) const {
  if (stride.is(0)) return splat(element(pointer));
  const Type type = checked_pointer(pointer);
  const auto with = [&](Op op, std::vector<Expr> operands) {
    return call_overload(type, op, vector_type(), std::move(operands));
  };
  if (is_wide_integer(type)) return with(Op::Gather, {pointer, stride, active});
  if (stride.is(2)) return with(Op::LoadEven, {pointer, active});
  if (!stride.is(1)) return with(Op::Gather, {pointer, stride, active});
  return active.is(lanes_) ? with(Op::Load, {pointer}) : with(Op::LoadPartial, {pointer, active});
}

Expr Builder::load_lanes(const Expr& pointer, std::int64_t first, std::int64_t end) const {
  end = std::min(end, lanes_);
  if (std::max<std::int64_t>(first, 0) >= end) return splat(real(0));
  if (first <= 0) return load(pointer, end);
  return call_overload(pointer.type(), Op::LoadLanes, vector_type(), {pointer, first, end});
}

Expr Builder::shuffle(const Expr& a, const Expr& b,
                      const std::function<std::int64_t(std::int64_t)>& pick) const {
  std::vector<Expr> operands{splat(a), splat(b)};
  for (std::int64_t lane = 0; lane < lanes_; ++lane) operands.emplace_back(pick(lane));
  return call(Op::Shuffle, vector_type(), std::move(operands));
}

void Builder::emit_call(Op op, std::vector<Expr> operands, Type overload) {
  current_.push_back({Kind::Call, {call_overload(overload, op, kVoid, std::move(operands))}});
}

void Builder::store(const Expr& pointer, const Expr& value, const Expr& active,
                    const Expr& stride) {
  const Type type = checked_pointer(pointer);
  // Skip an `AsStored` of the same type, because the store rounds the value anyway.
  const auto named = rounded_.find(value->name);
  const Expr& known = named != rounded_.end() ? named->second : value;
  const bool rounded = known->op == Op::AsStored && known->overload == type.element();
  const Expr lanes = splat(rounded ? known->operands[0] : value);
  if (!stride.is(1)) {
    emit_call(Op::Scatter, {pointer, stride, lanes, active}, type);
  } else if (active.is(lanes_) && !is_wide_integer(type)) {
    emit_call(Op::Store, {pointer, lanes}, type);
  } else {
    emit_call(Op::StorePartial, {pointer, lanes, active}, type);
  }
}

Expr Builder::keep_lanes(const Expr& value, const Expr& active, double fill) const {
  if (active.is(lanes_)) return value;
  return call(Op::KeepLanes, vector_type(), {splat(value), active, real(fill)});
}

void Builder::prefetch(const Expr& pointer, Cache into) {
  emit_call(Op::Prefetch, {pointer, into == Cache::L1 ? 1 : 2});
}

void Builder::transpose(const Expr& to, const Expr& to_stride, const Expr& from,
                        const Expr& from_stride, const Expr& rows, const Expr& columns) {
  Op op = is_narrow(from.type()) ? Op::TransposeFrom : Op::Transpose;
  if (is_narrow(to.type())) op = is_narrow(from.type()) ? Op::TransposeAlike : Op::TransposeTo;
  emit_call(op, {to, to_stride, from, from_stride, rows, columns},
            is_narrow(to.type()) ? to.type() : from.type());
}

}  // namespace aoe::compiler::ir
