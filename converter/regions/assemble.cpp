#include "converter/regions/assemble.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>

#include "compiler/plan/appends.h"
#include "converter/regions/instances.h"
#include "converter/regions/schedule.h"
#include "converter/regions/stored_images.h"
#include "frontend/onnx/node_context.h"
#include "support/signals.h"

namespace aoe::regions {
namespace {

namespace om = runtime::om;
using om::Instruction;
using om::Slot;

/// What all blocks of a model share.
struct Assembly {
  Values& values;
  const SplitOptions& options;
  SplitModel& model;
  std::unordered_map<std::string, Slot> slots;

  Slot add_slot() {
    model.program.constants.emplace_back();
    return model.program.constants.size() - 1;
  }

  Slot slot_of(const std::string& name) {
    if (name.empty()) return om::kNoSlot;
    const auto [entry, added] = slots.try_emplace(name);
    if (!added) return entry->second;
    entry->second = add_slot();
    if (values[name].is_constant()) model.program.constants.back() = values.contents(name);
    return entry->second;
  }
};

void collect_reads(const Instruction& instruction, std::vector<Slot>& into) {
  into.insert(into.end(), instruction.inputs.begin(), instruction.inputs.end());
  for (const om::Block& block : instruction.blocks) {
    for (const Instruction& inner : block.instructions) collect_reads(inner, into);
    into.insert(into.end(), block.results.begin(), block.results.end());
  }
}

/// Frees each of the block's own values after its last use.
void add_releases(om::Block& block) {
  std::map<Slot, Instruction*> last_uses;
  for (Instruction& instruction : block.instructions) {
    std::vector<Slot> read;
    collect_reads(instruction, read);
    for (const Slot slot : read) {
      if (last_uses.contains(slot)) last_uses[slot] = &instruction;
    }
    for (const Slot slot : instruction.outputs) last_uses[slot] = &instruction;
  }
  for (const Slot slot : block.results) last_uses.erase(slot);
  for (const auto& [slot, instruction] : last_uses) instruction->releases.push_back(slot);
}

class BlockAssembler {
 public:
  /// `bound` are the symbols that have values when the block starts.
  BlockAssembler(Body& body, Assembly& assembly, std::set<std::size_t> bound)
      : body_(body), assembly_(assembly), values_(assembly.values), bound_(std::move(bound)) {}

  om::Block run() && {
    for (const std::string& name : body_.parameters)
      block_.parameters.push_back(assembly_.slot_of(name));
    bind(body_.definitions, block_.bindings, block_.checks);
    const std::vector<Stage> stages = schedule(body_, values_);
    for (const std::string& name : body_.results) readers_[name].push_back(body_.nodes.size());
    read_by_host_.insert(body_.results.begin(), body_.results.end());
    for (const Stage& stage : stages) {
      for (const std::size_t n : stage.nodes) {
        for (const std::string& name : values_read(body_.nodes[n], values_, false)) {
          readers_[name].push_back(n);
          if (!stage.is_region) read_by_host_.insert(name);
        }
      }
    }
    for (const Stage& stage : stages) {
      if (stage.is_region && assembly_.options.use_kernels) {
        add_regions(stage.nodes);
      } else {
        for (const std::size_t n : stage.nodes) add_host_node(body_.nodes[n]);
      }
    }
    for (const std::string& name : body_.results) block_.results.push_back(operand(name));
    add_releases(block_);
    return std::move(block_);
  }

 private:
  /// Each check is made as soon as its symbols have values.
  void bind(const std::vector<Definition>& definitions, std::vector<om::SizeBinding>& bindings,
            std::vector<om::SizeCheck>& checks) {
    for (const auto& [value, axis, symbol] : definitions) {
      bindings.push_back({assembly_.slot_of(value), axis, symbol});
      bound_.insert(symbol);
    }
    if (definitions.empty() && &checks != &block_.checks) return;
    std::erase_if(body_.checks, [&](const om::SizeCheck& check) {
      std::set<std::size_t> symbols;
      check.size.collect_symbols(symbols);
      check.other.collect_symbols(symbols);
      if (!std::ranges::all_of(symbols, [&](std::size_t one) { return bound_.contains(one); }))
        return false;
      if (checked_.emplace(check.size, check.other, check.at_least).second) checks.push_back(check);
      return true;
    });
  }

  /// The slot of a value that is read. One that holds sizes is made when the block first needs it.
  Slot operand(const std::string& name) {
    if (name.empty() || values_[name].is_constant() || !values_[name].is_static())
      return assembly_.slot_of(name);
    const auto [entry, added] = size_slots_.try_emplace(name);
    if (!added) return entry->second;
    const Facts& facts = values_[name];
    block_.instructions.push_back(
        {.kind = Instruction::Kind::Sizes,
         .node = {.outputs = {name}},
         .outputs = {entry->second = assembly_.add_slot()},
         .types = {{facts.type, facts.shape.value()}},
         .elements = body_.sizes.resolve(facts.known_elements().value())});
    return entry->second;
  }

  Instruction instruction_for(Instruction::Kind kind, NodeDef node) {
    Instruction instruction{kind, std::move(node)};
    for (const std::string& name : instruction.node.inputs)
      instruction.inputs.push_back(operand(name));
    for (const std::string& name : instruction.node.outputs)
      instruction.outputs.push_back(assembly_.slot_of(name));
    return instruction;
  }

  void add_host_node(RunNode& node) {
    for (NodeDef& back : images_.restoring(node.def.inputs))
      block_.instructions.push_back(instruction_for(Instruction::Kind::Host, std::move(back)));
    const std::string op = op_of(node.def);
    const bool control = !node.bodies.empty();
    const auto kind = op == "If" ? Instruction::Kind::If : Instruction::Kind::Loop;
    Instruction instruction = instruction_for(control ? kind : Instruction::Kind::Host, node.def);
    if (control) instruction.node.attributes.clear();
    instruction.types = node.empty_scans;
    for (Body& body : node.bodies)
      instruction.blocks.push_back(BlockAssembler(body, assembly_, bound_).run());
    bind(node.definitions, instruction.bindings, instruction.checks);
    block_.instructions.push_back(std::move(instruction));
    if (!control && !host::is_implemented(node.def.op)) {
      const std::string title = onnx::node_title(node.def);
      assembly_.model.slow_nodes.push_back(node.why_not.starts_with(title) || node.why_not.empty()
                                               ? std::max(node.why_not, title)
                                               : title + ": " + node.why_not);
    }
  }

  /// If the nodes do not make one region, halves them until the one that is at fault is alone.
  void add_regions(std::span<const std::size_t> nodes) {
    support::throw_if_interrupted();
    std::string why_not;
    for (const bool anew : {false, true}) {
      try {
        return add_region(nodes, anew);
      } catch (const plan::NotUniform& cause) {
        why_not = cause.what();
      } catch (const std::invalid_argument& cause) {
        why_not = cause.what();
        break;
      }
    }
    if (nodes.size() == 1) {
      body_.nodes[nodes[0]].why_not = why_not;
      return add_host_node(body_.nodes[nodes[0]]);
    }
    add_regions(nodes.first(nodes.size() / 2));
    add_regions(nodes.subspan(nodes.size() / 2));
  }

  [[nodiscard]] std::vector<om::ShapedType> types_of(const Names& names) const {
    std::vector<om::ShapedType> types;
    for (const std::string& name : names)
      types.push_back({values_[name].type, body_.sizes.resolve(values_[name].shape.value())});
    return types;
  }

  /// The appends of a graph whose axis is open. Those of the same length share a symbol.
  std::vector<om::Append> open_appends(const graph::Model& model, const om::Region& region) {
    std::vector<om::Append> appends = plan::find_appends(model);
    std::erase_if(appends, [&](const om::Append& append) {
      return region.inputs[append.input].shape[append.axis].constant();
    });
    std::map<Extent, std::size_t> spares;
    for (om::Append& append : appends) {
      const auto [entry, added] = spares.try_emplace(
          region.outputs[append.output].shape[append.axis], body_.sizes.symbols().size());
      if (added) body_.sizes.add_symbol({.typical = 0});
      append.spare = entry->second;
    }
    return appends;
  }

  void add_region(std::span<const std::size_t> nodes, bool new_points) {
    SizeSolver& sizes = body_.sizes;
    std::vector<const NodeDef*> defs;
    Names written;
    Names outputs;
    Names read;
    for (const std::size_t n : nodes) {
      std::ranges::copy(body_.nodes[n].def.inputs, std::back_inserter(read));
      for (const std::string& name : defs.emplace_back(&body_.nodes[n].def)->outputs) {
        if (name.empty()) continue;
        written.push_back(name);
        const auto outside = [&](std::size_t reader) {
          return !std::ranges::binary_search(nodes, reader);
        };
        if (std::ranges::any_of(readers_[name], outside)) outputs.push_back(name);
      }
    }
    const std::vector<NodeDef> restoring = images_.restoring(read);
    std::vector<NodeDef> storing;
    for (std::string& name : outputs) {
      if (images_.is_image(name) && !read_by_host_.contains(name))
        name = storing.emplace_back(images_.storing(name)).outputs[0];
    }
    for (const NodeDef& node : restoring) defs.insert(defs.begin(), &node);
    for (const NodeDef& node : storing) defs.push_back(&node);
    const NodeGroup group(defs, outputs, values_, sizes);
    Extents open = group.open_sizes();
    for (const om::ShapedType& type : types_of(written))
      std::ranges::copy(type.shape, std::back_inserter(open));
    if (!sizes.separate(open, new_points))
      throw plan::NotUniform("no sample sizes were found for it");
    std::vector<graph::Model> instances = group.instances(sizes.points());
    om::Region region{types_of(group.inputs()), types_of(outputs)};
    region.appends = open_appends(instances[0], region);
    const std::vector points(sizes.points().begin(),
                             sizes.points().begin() + std::ssize(instances));
    graph::ExtentFitter fitter(points);
    for (const Extent& size : open) fitter.add(size);
    const auto scalars = unify_instances(instances, fitter);
    if (!scalars) throw plan::NotUniform("what it computes depends on an open size");
    SplitModel& model = assembly_.model;
    model.regions.push_back(
        plan::open_region(std::move(instances), std::move(region), *scalars,
                          {points, sizes.typical_point(), fitter, assembly_.options.opt_level}));
    Instruction instruction =
        instruction_for(Instruction::Kind::Region, {.inputs = group.inputs(), .outputs = outputs});
    instruction.region = model.regions.size() - 1;
    for (const NodeDef& node : storing) images_.note_stored(node);
    block_.instructions.push_back(std::move(instruction));
  }

  Body& body_;
  Assembly& assembly_;
  Values& values_;
  std::set<std::size_t> bound_;
  std::set<std::tuple<Extent, Extent, bool>> checked_;
  std::unordered_map<std::string, std::vector<std::size_t>> readers_;
  std::unordered_map<std::string, Slot> size_slots_;
  std::set<std::string> read_by_host_;
  StoredImages images_{body_, values_};
  om::Block block_;
};

}  // namespace

void assemble(Body& main, Values& values, const SplitOptions& options, SplitModel& model) {
  Assembly assembly{values, options, model};
  assembly.add_slot();  // `kNoSlot`
  std::set<std::size_t> bound;
  for (const std::optional<Extents>& shape : model.program.input_shapes) {
    for (const Extent& size : shape.value_or(Extents{})) size.collect_symbols(bound);
  }
  model.program.main = BlockAssembler(main, assembly, std::move(bound)).run();
  model.program.symbols = main.sizes.symbols();
  const Dims typical = main.sizes.typical_point();
  for (std::size_t i = 0; i < typical.size(); ++i)
    model.program.symbols[i].typical = std::clamp<std::int64_t>(typical[i], 0, graph::kMaxElements);
}

}  // namespace aoe::regions
