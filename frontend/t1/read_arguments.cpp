// Reads a kernel's `Arguments`, `ReferenceArguments` and `SharedMemory`.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/t1/readers.h"
#include "support/text.h"

namespace aoe::t1 {
namespace {

void read_type(const Field& field, Argument& argument) {
  const Field type = field.at("Type");
  const std::string name = type.text();
  const std::optional<Field> size = field.find("TypeSize");
  if (name == "custom") {
    argument.lanes = std::min<std::int64_t>(field.at("TypeSize").count(1), 1 << 20);
    return;
  }
  // In T1, "float16" is a vector of 16 floats.
  std::string_view element = name;
  for (const std::string_view scalar : {"half", "float", "double"}) {
    if (!name.starts_with(scalar)) continue;
    const int lanes = support::parse_integer<int>(name.substr(scalar.size())).value_or(0);
    if (lanes != 2 && lanes != 4 && lanes != 8 && lanes != 16) continue;
    element = scalar;
    argument.lanes = lanes;
  }
  const std::optional<ElementType> known = element_type_named(element);
  if (!known || name.starts_with("complex")) {
    type.refuse(
        fmt::format("is \"{}\", which is none of T1's, such as int32, float or half4", name));
  }
  argument.type = *known;
  const std::int64_t bytes = argument.lanes * static_cast<std::int64_t>(known->bytes);
  if (size && size->count(0) != bytes) size->refuse(fmt::format("must be {} for {}", bytes, name));
}

class ArgumentReader {
 public:
  ArgumentReader(const Names& names, const ProblemFile& problem, const Kernel& kernel)
      : names_(names), problem_(problem), kernel_(kernel) {}

  Argument read(const Field& field) {
    field.allow_only({"Name", "Type", "TypeSize", "MemoryType", "MemType", "AccessType", "Output",
                      "Size", "FillType", "FillValue", "DataSource", "RandomSeed"});
    const std::optional<Field> name = field.find("Name");
    Argument argument{name ? name->text() : fmt::format("argument {}", kernel_.arguments.size())};
    read_type(field, argument);
    const Field memory = field.at("MemoryType");
    constexpr std::size_t kSymbol = 3;
    const std::size_t kind = memory.one_of({"Scalar", "Vector", "Local", "Symbol"});
    const Language language = kernel_.language;
    if (kind == kSymbol && language != Language::Cuda) memory.refuse("is Symbol, which needs CUDA");
    argument.kind = kind == kSymbol ? Argument::Kind::Array : static_cast<Argument::Kind>(kind);
    if (argument.kind == Argument::Kind::Scalar) {
      read_scalar(field, argument);
    } else if (argument.kind == Argument::Kind::Local) {
      if (language == Language::C) memory.refuse("is Local, which needs OpenCL or CUDA");
      argument.expression = field.at("Size").expression(names_);
    } else {
      argument.passed = kind != kSymbol;
      read_array(field, argument);
    }
    return argument;
  }

  Fill read_fill(const Field& field) {
    const std::optional<Field> type = field.find("FillType");
    Fill fill{.field = field.path(), .seed = ++fills_};
    if (type) {
      fill.kind =
          static_cast<Fill::Kind>(type->one_of({"Constant", "Random", "Generator", "BinaryRaw"}));
    }
    const Sizes& sizes = problem_.space.sizes();
    Names names = names_of({}, sizes);
    if (const auto value = field.find("FillValue")) {
      fill.value = value->expression(names).evaluate(values_of(sizes));
      if (!fill.value.is_number()) value->refuse("must be a number");
    }
    if (fill.kind == Fill::Kind::Random && !fill.value.truth()) fill.value = Value(1.0);
    if (const auto seed = field.find("RandomSeed")) {
      fill.seed = static_cast<std::uint64_t>(seed->count(INT32_MIN));
    }
    if (fill.kind == Fill::Kind::Generator) {
      names.insert(names.begin(), "i");
      fill.generator = field.at("DataSource").expression(names);
    } else if (fill.kind == Fill::Kind::File) {
      fill.file = problem_.path.parent_path() / field.at("DataSource").text();
    }
    return fill;
  }

 private:
  void read_scalar(const Field& field, Argument& argument) const {
    if (const auto type = field.find("FillType")) (void)type->one_of({"Constant"});
    const bool is_half = argument.type.kind == ElementType::Kind::Float && argument.type.bytes == 2;
    if (kernel_.language == Language::C && (argument.lanes > 1 || is_half)) {
      field.at("Type").refuse("is not one that a scalar can have in C");
    }
    argument.expression = field.at("FillValue").expression(names_);
  }

  void read_array(const Field& field, Argument& argument) {
    argument.fill = read_fill(field);
    if (const auto access = field.find("AccessType")) {
      const std::size_t kind = access->one_of({"ReadOnly", "WriteOnly", "ReadWrite"});
      argument.written = kind != 0;
      argument.read = kind != 1;
    }
    const std::optional<Field> memory = field.find("MemType");
    const bool constant =
        !argument.passed || (memory && memory->one_of({"Constant", "Global"}) == 0);
    if (constant) argument.written = false;
    argument.is_variable = constant && kernel_.language == Language::Cuda;
    if (argument.is_variable) (void)field.at("Name");

    std::error_code missing;
    if (!field.find("Size") && argument.fill.kind == Fill::Kind::File) {
      argument.bytes = static_cast<std::int64_t>(file_size(argument.fill.file, missing));
      if (missing) field.at("DataSource").refuse("cannot be read: " + missing.message());
      return;
    }
    // One array serves every tiling. So as in Kernel Tuner, a knob's name means all of its values.
    Value::List scope;
    for (const Parameter& knob : problem_.space.parameters()) scope.emplace_back(knob.values);
    for (Value& size : values_of(problem_.space.sizes())) scope.push_back(std::move(size));
    const Expression length = field.at("Size").expression(names_);
    const std::int64_t item_bytes = argument.lanes * static_cast<std::int64_t>(argument.type.bytes);
    const std::int64_t items = length.count(kernel_.scope(std::move(scope)));
    constexpr std::int64_t kMostBytes = std::int64_t{1} << 48;
    if (items > kMostBytes / item_bytes) field.at("Size").refuse("is too large for any machine");
    argument.bytes = items * item_bytes;
  }

  const Names& names_;
  const ProblemFile& problem_;
  const Kernel& kernel_;
  std::uint64_t fills_ = 0;
};

void read_reference(const Field& field, ArgumentReader& reader, std::vector<Argument>& arguments) {
  field.allow_only({"Name", "TargetName", "FillType", "FillValue", "DataSource", "RandomSeed",
                    "ValidationMethod", "ValidationThreshold"});
  const Field name = field.at("TargetName");
  const auto target = std::ranges::find(arguments, name.text(), &Argument::name);
  if (target == arguments.end() || target->kind != Argument::Kind::Array || !target->written) {
    name.refuse(fmt::format("is {}, which is not an array that the kernel writes", name.text()));
  }
  target->reference = reader.read_fill(field);
  Tolerance& tolerance = target->tolerance.emplace(Tolerance{Tolerance::Method::Difference});
  if (const auto method = field.find("ValidationMethod")) {
    tolerance.method = static_cast<Tolerance::Method>(
        1 + method->one_of(
                {"AbsoluteDifference", "SideBySideComparison", "SideBySideRelativeComparison"}));
  }
  if (const auto limit = field.find("ValidationThreshold"))
    tolerance.threshold = limit->not_negative();
}

}  // namespace

void read_arguments(const Field& section, const Names& names, ProblemFile& problem) {
  Kernel& kernel = problem.kernel.value();
  ArgumentReader reader(names, problem, kernel);
  const std::vector<Field> fields = section.items_of("Arguments");
  const std::vector<Field> references = section.items_of("ReferenceArguments");
  // A file that names its outputs may use the other arrays as scratch, so those are not checked.
  const bool names_outputs =
      !references.empty() || std::ranges::any_of(fields, [](const Field& field) {
        const std::optional<Field> output = field.find("Output");
        return output && output->flag();
      });
  Tolerance usual;
  if (const auto tolerance = section.find("Tolerance")) usual.threshold = tolerance->not_negative();
  for (const Field& field : fields) {
    Argument& argument = kernel.arguments.emplace_back(reader.read(field));
    const bool is_array = argument.kind == Argument::Kind::Array;
    const std::optional<Field> output = field.find("Output");
    if (!(output ? output->flag() : is_array && argument.written && !names_outputs)) continue;
    if (!is_array || argument.is_variable)
      field.refuse("is an Output, but no array that can be written");
    argument.written = true;
    argument.tolerance = usual;
  }
  for (const Field& field : references) read_reference(field, reader, kernel.arguments);

  if (const auto shared = section.find("SharedMemory"); shared && shared->json() != 0) {
    if (kernel.language == Language::C) shared->refuse("is not 0, which needs OpenCL or CUDA");
    kernel.arguments.push_back({.name = "SharedMemory",
                                .kind = Argument::Kind::Local,
                                .expression = shared->expression(names)});
  }
}

}  // namespace aoe::t1
