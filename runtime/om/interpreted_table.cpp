#include "runtime/om/interpreted_table.h"

#include <array>
#include <bit>
#include <map>
#include <set>

#include "runtime/port.h"

namespace aoe::runtime::om {
namespace {

/// In the order of `Instruction::Kind`.
constexpr auto kKindNames =
    std::to_array<std::string_view>({"host", "sizes", "region", "if", "loop"});

/// JSON has no NaN and no infinity.
std::int64_t bits_of(double value) { return std::bit_cast<std::int64_t>(value); }
double real_of(const Json& bits) { return std::bit_cast<double>(bits.get<std::int64_t>()); }

/// A number, or a list of terms. A term is a coefficient and then its factors, each of which is a
/// symbol's number or [dividend, divisor].
Json encode_extent(const Extent& extent) {
  if (const auto value = extent.constant()) return *value;
  Json terms = Json::array();
  for (const auto& [factors, coefficient] : extent.terms()) {
    Json& term = terms.emplace_back(Json::array({coefficient}));
    for (const Extent::Factor& factor : factors) {
      term.push_back(factor.dividend
                         ? Json::array({encode_extent(*factor.dividend), factor.divisor})
                         : Json(factor.symbol));
    }
  }
  return terms;
}

class Encoder {
 public:
  explicit Encoder(BlobLayout& blobs) : blobs_(blobs) {}

  Json model(const Interpreted& all) {
    Json constants = Json::array();
    for (Slot slot = 0; slot < all.constants.size(); ++slot) {
      if (all.constants[slot].data)
        constants.push_back(Json::array({slot, tensor(all.constants[slot])}));
    }
    return {{"symbols", list_of(all.symbols,
                                [](const Symbol& one) {
                                  return Json::array({one.name, one.least, one.most, one.typical});
                                })},
            {"input_shapes", list_of(all.input_shapes,
                                     [](const std::optional<Extents>& shape) {
                                       return shape ? list_of(*shape, encode_extent) : Json();
                                     })},
            {"slots", all.constants.size()},
            {"constants", std::move(constants)},
            {"regions", list_of(all.regions, [&](const Region& one) { return region(one); })},
            {"main", block(all.main)},
            {"cached", list_of(all.cached, [](const CachedPair& pair) {
               return Json::array({pair.input, pair.output});
             })}};
  }

 private:
  Json tensor(const host::Value& value) {
    return Json::array({value.type, value.shape, encode_blob({value.bytes(), value.data}, blobs_)});
  }

  static Json shaped(const ShapedType& type) {
    return Json::array({type.type, list_of(type.shape, encode_extent)});
  }

  static Json binding(const SizeBinding& one) {
    return Json::array({one.slot, one.axis, one.symbol});
  }

  static Json size_check(const SizeCheck& one) {
    return Json::array({encode_extent(one.size), encode_extent(one.other), one.at_least, one.node});
  }

  Json attribute(const onnx::AttributeDef& given) {
    const auto& value = given.value;
    if (const auto* one = std::get_if<std::int64_t>(&value)) return {{"int", *one}};
    if (const auto* one = std::get_if<double>(&value)) return {{"float", bits_of(*one)}};
    if (const auto* one = std::get_if<std::string>(&value)) return {{"string", *one}};
    if (const auto* all = std::get_if<graph::Dims>(&value)) return {{"ints", *all}};
    if (const auto* all = std::get_if<std::vector<double>>(&value))
      return {{"floats", list_of(*all, bits_of)}};
    if (const auto* all = std::get_if<std::vector<std::string>>(&value)) return {{"strings", *all}};
    if (const auto* one = std::get_if<onnx::TensorDef>(&value))
      return {{"tensor", tensor(host::value_of(*one))}};
    return Json::object();
  }

  Json node(const onnx::NodeDef& def) {
    Json attributes = Json::object();
    for (const auto& [name, value] : def.attributes) attributes[name] = attribute(value);
    return Json::array({std::get<0>(def.op), std::get<1>(def.op), def.opset, def.name, def.inputs,
                        def.outputs, std::move(attributes)});
  }

  Json instruction(const Instruction& one) {
    Json json{{"kind", kKindNames.at(static_cast<std::size_t>(one.kind))},
              {"node", node(one.node)},
              {"region", one.region}};
    const auto add = [&](const char* name, Json list) {
      if (!list.empty()) json[name] = std::move(list);
    };
    add("inputs", one.inputs);
    add("outputs", one.outputs);
    add("types", list_of(one.types, shaped));
    add("elements", list_of(one.elements, encode_extent));
    add("blocks", list_of(one.blocks, [&](const Block& inner) { return block(inner); }));
    add("bindings", list_of(one.bindings, binding));
    add("checks", list_of(one.checks, size_check));
    add("releases", one.releases);
    return json;
  }

  Json block(const Block& one) {
    return {{"parameters", one.parameters},
            {"bindings", list_of(one.bindings, binding)},
            {"checks", list_of(one.checks, size_check)},
            {"instructions",
             list_of(one.instructions, [&](const Instruction& each) { return instruction(each); })},
            {"results", one.results}};
  }

  Json region(const Region& one) {
    const RegionSizes& sizes = one.sizes;
    Json json = encode_program(one.program, blobs_);
    json["kernels"] = one.kernels;
    json["inputs"] = list_of(one.inputs, shaped);
    json["outputs"] = list_of(one.outputs, shaped);
    json["appends"] = list_of(one.appends, [](const Append& each) {
      return Json::array({each.input, each.output, each.axis, each.spare});
    });
    json["extents"] = list_of(sizes.extents, encode_extent);
    json["step_sizes"] = list_of(sizes.steps, [](const RegionSizes::OpenStep& step) {
      return Json::array({step.sizes, step.offsets, step.written});
    });
    json["arena"] = list_of(sizes.blocks, [](const RegionSizes::ArenaBlock& each) {
      return Json::array({each.bytes, each.below});
    });
    json["scalars"] = list_of(sizes.scalars, [](const RegionSizes::Scalar& each) {
      return Json::array({each.size, each.reciprocal});
    });
    return json;
  }

  BlobLayout& blobs_;
};

class Decoder {
 public:
  explicit Decoder(const Container& container) : container_(container) {}

  Interpreted model(const Json& json) && {
    model_.symbols = each_of(json.at("symbols"), [](const Json& one) {
      return Symbol{one.at(0), whole_number(one.at(1)), whole_number(one.at(2)),
                    whole_number(one.at(3))};
    });
    model_.input_shapes = each_of(json.at("input_shapes"), [&](const Json& shape) {
      return shape.is_null() ? std::nullopt : std::optional(extents(shape));
    });
    model_.constants.resize(whole_number(json.at("slots"), std::ssize(container_.table)));
    for (const Json& one : json.at("constants"))
      model_.constants[below(one.at(0), model_.constants.size())] = tensor(one.at(1));
    model_.regions = each_of(json.at("regions"), [&](const Json& one) { return region(one); });
    model_.main = block(json.at("main"), 0);
    model_.cached = each_of(json.at("cached"), [&](const Json& pair) {
      return CachedPair{below(pair.at(0), model_.main.parameters.size()),
                        below(pair.at(1), model_.main.results.size())};
    });
    expect(model_.input_shapes.size() == model_.main.parameters.size());
    return std::move(model_);
  }

 private:
  static constexpr int kMostDepth = 256;

  static void expect(bool holds) {
    if (!holds) throw std::invalid_argument("its instructions do not fit together");
  }

  static std::size_t below(const Json& json, std::size_t count) {
    expect(position(json) < count);
    return position(json);
  }

  static std::vector<std::size_t> all_below(const Json& json, std::size_t count) {
    return each_of(json, [&](const Json& one) { return below(one, count); });
  }

  [[nodiscard]] std::vector<Slot> slots(const Json& json) const {
    return all_below(json, model_.constants.size());
  }

  [[nodiscard]] Extent extent(const Json& json, int depth = 0) const {
    if (json.is_number_integer()) return json.get<std::int64_t>();
    expect(depth < kMostDepth);
    Extent sum;
    for (const Json& term : json.get_ref<const Json::array_t&>()) {
      Extent product = term.at(0).get<std::int64_t>();
      for (std::size_t i = 1; i < term.size(); ++i) {
        const Json& factor = term[i];
        expect(!factor.is_array() || whole_number(factor.at(1)) > 0);
        product =
            product * (factor.is_array()
                           ? floor_divide(extent(factor.at(0), depth + 1), whole_number(factor[1]))
                           : Extent::symbol(below(factor, model_.symbols.size())));
      }
      sum = std::move(sum) + product;
    }
    return sum;
  }

  [[nodiscard]] Extents extents(const Json& json) const {
    return each_of(json, [&](const Json& one) { return extent(one); });
  }

  [[nodiscard]] std::vector<ShapedType> shaped(const Json& json) const {
    return each_of(json, [&](const Json& one) {
      return ShapedType{whole_number(one.at(0)), extents(one.at(1))};
    });
  }

  [[nodiscard]] std::vector<SizeBinding> bindings(const Json& json) const {
    return each_of(json, [&](const Json& one) {
      return SizeBinding{below(one.at(0), model_.constants.size()), position(one.at(1)),
                         below(one.at(2), model_.symbols.size())};
    });
  }

  [[nodiscard]] std::vector<SizeCheck> checks(const Json& json) const {
    return each_of(json, [&](const Json& one) {
      return SizeCheck{extent(one.at(0)), extent(one.at(1)), one.at(2), one.at(3)};
    });
  }

  [[nodiscard]] host::Value tensor(const Json& json) const {
    const Constant blob = decode_blob(json.at(2), container_);
    host::Value value{whole_number(json.at(0)), json.at(1),
                      std::const_pointer_cast<char>(blob.data)};
    expect(within_limits(value.shape) && value.data && value.bytes() == blob.bytes);
    return value;
  }

  [[nodiscard]] onnx::AttributeDef attribute(const Json& json) const {
    if (json.contains("int")) return {json["int"].get<std::int64_t>()};
    if (json.contains("float")) return {real_of(json["float"])};
    if (json.contains("string")) return {json["string"].get<std::string>()};
    if (json.contains("ints")) return {json["ints"].get<graph::Dims>()};
    if (json.contains("floats")) return {each_of(json["floats"], real_of)};
    if (json.contains("strings")) return {json["strings"].get<std::vector<std::string>>()};
    if (json.contains("tensor")) return {host::tensor_of(tensor(json["tensor"]))};
    return {};
  }

  [[nodiscard]] onnx::NodeDef node(const Json& json) const {
    onnx::NodeDef def{{json.at(0).get<std::string>(), json.at(1).get<std::string>(), ""},
                      json.at(3),
                      json.at(4),
                      json.at(5)};
    def.opset = whole_number(json.at(2));
    for (const auto& [name, value] : json.at(6).items()) def.attributes[name] = attribute(value);
    return def;
  }

  [[nodiscard]] bool is_whole(const Instruction& one) const {
    const std::size_t inputs = one.inputs.size();
    const std::size_t outputs = one.outputs.size();
    const auto has = [&](std::size_t which, std::size_t parameters, std::size_t results) {
      return which < one.blocks.size() && one.blocks[which].parameters.size() == parameters &&
             one.blocks[which].results.size() == results;
    };
    if (one.node.inputs.size() != inputs || one.node.outputs.size() != outputs) return false;
    switch (one.kind) {
      case Instruction::Kind::Host:
        break;
      case Instruction::Kind::Sizes:
        return outputs == 1 && one.types.size() == 1 &&
               product_of(one.types[0].shape) == Extent(std::ssize(one.elements));
      case Instruction::Kind::Region:
        return one.region < model_.regions.size() &&
               model_.regions[one.region].inputs.size() == inputs &&
               model_.regions[one.region].outputs.size() == outputs;
      case Instruction::Kind::If:
        return inputs == 1 && has(0, 0, outputs) && has(1, 0, outputs);
      case Instruction::Kind::Loop:
        return inputs >= 2 && has(0, inputs, outputs + 1) &&
               outputs == inputs - 2 + one.types.size();
    }
    return true;
  }

  [[nodiscard]] Instruction instruction(const Json& json, int depth) const {
    static const Json none = Json::array();
    const auto list = [&](const char* name) -> const Json& {
      return json.contains(name) ? json[name] : none;
    };
    Instruction one{
        named<Instruction::Kind>(kKindNames, json.at("kind")),
        node(json.at("node")),
        slots(list("inputs")),
        slots(list("outputs")),
        shaped(list("types")),
        extents(list("elements")),
        position(json.at("region")),
        each_of(list("blocks"), [&](const Json& inner) { return block(inner, depth + 1); }),
        bindings(list("bindings")),
        checks(list("checks")),
        slots(list("releases"))};
    expect(is_whole(one));
    return one;
  }

  [[nodiscard]] Block block(const Json& json, int depth) const {
    expect(depth < kMostDepth);
    return {
        slots(json.at("parameters")), bindings(json.at("bindings")), checks(json.at("checks")),
        each_of(json.at("instructions"), [&](const Json& one) { return instruction(one, depth); }),
        slots(json.at("results"))};
  }

  [[nodiscard]] Region region(const Json& json) const {
    Region one{.inputs = shaped(json.at("inputs")),
               .outputs = shaped(json.at("outputs")),
               .sizes = {extents(json.at("extents"))},
               .program = decode_program(json, container_),
               .kernels = each_of(json.at("kernels"), position)};
    for (const Json& each : json.at("appends")) {
      const std::size_t output = below(each.at(1), one.outputs.size());
      one.appends.push_back({below(each.at(0), one.inputs.size()), output,
                             below(each.at(2), one.outputs[output].shape.size()),
                             below(each.at(3), model_.symbols.size())});
    }
    RegionSizes& sizes = one.sizes;
    const std::size_t count = sizes.extents.size();
    for (const Json& each : json.at("step_sizes")) {
      sizes.steps.push_back(
          {all_below(each.at(0), count), all_below(each.at(1), count), below(each.at(2), count)});
    }
    for (const Json& each : json.at("arena"))
      sizes.blocks.push_back(
          {below(each.at(0), count), all_below(each.at(1), sizes.blocks.size())});
    for (const Json& each : json.at("scalars"))
      sizes.scalars.push_back({below(each.at(0), count), each.at(1)});
    return one;
  }

  const Container& container_;
  Interpreted model_;
};

void count_host_operators(const Block& block, std::map<std::string, int>& counts) {
  for (const Instruction& one : block.instructions) {
    if (one.kind != Instruction::Kind::Region && one.kind != Instruction::Kind::Sizes)
      ++counts[onnx::operator_name(one.node.op)];
    for (const Block& inner : one.blocks) count_host_operators(inner, counts);
  }
}

}  // namespace

Json encode_interpreted(const Interpreted& model, BlobLayout& blobs) {
  return Encoder(blobs).model(model);
}

Interpreted decode_interpreted(const Json& json, const Container& container) {
  return Decoder(container).model(json);
}

Json summarise_interpreted(const Interpreted& model) {
  std::set<std::size_t> of_inputs;
  for (const std::optional<Extents>& shape : model.input_shapes) {
    for (const Extent& size : shape.value_or(Extents{})) size.collect_symbols(of_inputs);
  }
  Json sizes = Json::array();
  for (const std::size_t number : of_inputs) {
    const Symbol& symbol = model.symbols[number];
    Json& size = sizes.emplace_back(
        Json{{"name", symbol.name}, {"least", symbol.least}, {"typical", symbol.typical}});
    if (symbol.most < graph::kMaxElements) size["most"] = symbol.most;
  }
  std::map<std::string, int> counts;
  count_host_operators(model.main, counts);
  return {{"open_sizes", sizes}, {"regions", model.regions.size()}, {"host_operators", counts}};
}

}  // namespace aoe::runtime::om
