#include "attnc/runtime/cuda/executable.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/emit/checks.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/ops.h"
#include "attnc/runtime/call/append_list.h"
#include "attnc/runtime/cuda/formulas.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/cuda/module.h"

namespace attnc::cuda {
namespace {

using Slot = Formulas::Slot;

constexpr size_t kTensorWords = sizeof(attnc_tensor) / sizeof(int64_t);
constexpr size_t kFirstExtent = offsetof(attnc_tensor, shape) / sizeof(int64_t);
constexpr size_t kFirstStride = offsetof(attnc_tensor, strides) / sizeof(int64_t);

static_assert(std::endian::native == std::endian::little, "a float is passed in the low half of a word");

/// Where a kernel's parameter is found at each call.
struct Source {
  enum class Kind : uint8_t { Word, Scratch, Integer, Float, Double, Status, Slab, Map };

  Kind kind;
  /// Of the word among the arguments, of the slot that holds the number or the offset in the workspace, or of
  /// the tensor map.
  size_t place = 0;
};

/// A tensor map, a launch and a limit, with their expressions in slots.
struct MapStep {
  Source address;
  Slot origin;
  std::vector<Slot> extents;
  std::vector<Slot> byte_strides;
  std::vector<uint32_t> box;
  int type;
  int swizzle;
};
struct Step {
  Launch launch;
  Slot blocks;
  std::vector<Source> sources;
  /// If it ends a loop over slabs: the steps in that, and the number of slabs.
  size_t loop = 0;
  Slot slabs = 0;
};
struct LimitStep {
  Slot holds;
  Slot amount;
  std::string complaint;
};

/// The steps' kernels in one context.
struct Functions {
  uint64_t context;
  std::vector<Handle> handles;
};

/// What one call's parameters are taken from.
struct CallValues {
  std::span<const int64_t> words;
  std::span<const double> slots;
  Address workspace;
  Address status;
  int64_t slab = 0;

  uint64_t operator[](const Source& source) const {
    switch (source.kind) {
      case Source::Kind::Word: return words[source.place];
      case Source::Kind::Scratch: return workspace + static_cast<uint64_t>(slots[source.place]);
      case Source::Kind::Integer: return static_cast<int64_t>(slots[source.place]);
      case Source::Kind::Float: return std::bit_cast<uint32_t>(static_cast<float>(slots[source.place]));
      case Source::Kind::Double: return std::bit_cast<uint64_t>(slots[source.place]);
      case Source::Kind::Status: return status;
      case Source::Kind::Slab: return slab;
      case Source::Kind::Map: break;
    }
    return 0;
  }
};

EncodedMap encode_map(const MapStep& map, const CallValues& values) {
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  EncodedMap encoded{};
  uint64_t extents[std::size(kEveryElement)] = {};
  uint64_t strides[std::size(kEveryElement)] = {};
  if (std::ranges::any_of(map.extents, [&](Slot slot) { return values.slots[slot] <= 0; })) return encoded;
  const auto integer = [&](Slot slot) { return static_cast<uint64_t>(values.slots[slot]); };
  std::ranges::transform(map.extents, extents, integer);
  std::ranges::transform(map.byte_strides, strides, integer);
  // Only an empty tensor can be off a chunk.
  const uint64_t start = (values[map.address] + integer(map.origin)) / kChunkBytes * kChunkBytes;
  driver().tensor_map_encode_tiled(&encoded, map.type, map.extents.size(), std::bit_cast<void*>(start),
                                   extents, strides, map.box.data(), kEveryElement, 0, map.swizzle,
                                   kPromoteTo128Bytes, 0);
  return encoded;
}

class DeviceProgram final : public Executable {
 public:
  DeviceProgram(const Program& program, const DeviceCode& code, const Arch& arch)
      : algorithm_(program.algorithm),
        requirements_(requirements_of(algorithm_)),
        module_(load_source(device_source(code.kernels, algorithm_, arch), arch)) {
    read_arguments(program);
    for (const Requirement& requirement : requirements_)
      conditions_.push_back(formulas_.add(requirement.condition));
    for (const Limit& limit : code.plan.limits)
      limits_.push_back({formulas_.add(limit.holds), formulas_.add(limit.amount), limit.complaint});
    const WorkspaceLayout& workspace = code.plan.workspace;
    for (const Region& region : workspace.regions) {
      addresses_[region.buffer] = {Source::Kind::Scratch, formulas_.add(region.offset)};
      formulas_.define(region.end.name(), region.offset + region.bytes);
    }
    used_bytes_ = formulas_.add(workspace.bytes);
    zeroed_bytes_ = formulas_.add(workspace.zeroed_bytes);
    zeroed_before_ = workspace.zeroed_before;
    for (const Launch& launch : code.plan.launches) {
      Step& step = steps_.emplace_back(Step{launch, formulas_.add(launch.blocks)});
      for (const Parameter& parameter : launch.parameters)
        step.sources.push_back(source_of(parameter, launch, program));
      most_parameters_ = std::max(most_parameters_, launch.parameters.size());
    }
    for (const auto& [first, last, slabs] : code.plan.loops) {
      steps_[last].loop = last + 1 - first;
      steps_[last].slabs = formulas_.add(slabs);
    }
  }

  void load(Device device) const override { functions_in(ContextScope(device), device); }

  size_t workspace_size(const PackedCall& packed, const Settings& /*settings*/,
                        const Call& /*call*/) const override {
    const std::vector<double> slots = formulas_.evaluate(packed.words);
    return check(slots) == ATTNC_OK ? bytes_to_ask(slots) : 0;
  }

  int run(const PackedCall& packed, const Settings& /*settings*/, Device device,
          const Call& call) const override {
    if (const int status = check_addresses(packed)) return status;
    const std::vector<double> slots = formulas_.evaluate(packed.words);
    if (const int status = check(slots)) return status;
    if (!call.workspace.empty() && call.workspace.size() < bytes_to_ask(slots)) return ATTNC_SMALL_WORKSPACE;

    const ContextScope context(device);
    const Functions& functions = functions_in(context, device);
    std::optional<Tensor> own;
    if (call.workspace.empty() && slots[used_bytes_] > 0) {
      const Shape bytes = {static_cast<int64_t>(bytes_to_ask(slots))};
      own = call.allocate ? call.allocate("", DType::I8, bytes)
                          : empty_in_stream(DType::I8, bytes, device, call.stream);
    }
    const Address memory = address_of(own ? own->data() : call.workspace.data());
    const Address workspace = (memory + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
    start_all(functions, {packed.words, slots, workspace, address_of(call.status)}, call.stream);
    return ATTNC_OK;
  }

  std::string explain(int status) const override {
    const auto within = [&](int first, size_t count) {
      return status >= first && status - first < static_cast<int>(count);
    };
    if (within(ATTNC_BAD_OPTION, requirements_.size()))
      return requirements_[status - ATTNC_BAD_OPTION].message;
    if (within(ATTNC_BAD_VALUES, algorithm_.inputs.size())) {
      const InputDecl& input = algorithm_.inputs[status - ATTNC_BAD_VALUES];
      if (input.domain.kind != Domain::Kind::Any) return explain_bad_values(input);
    }
    return status == ATTNC_OK ? "done" : "not a status of this kernel";
  }

 private:
  /// Names the addresses, strides, dimensions and parameters, and the split count.
  void read_arguments(const Program& program) {
    size_t word = 0;
    for (const Buffer* buffer : argument_buffers(program)) {
      addresses_[buffer->name] = {Source::Kind::Word, word};
      element_bytes_.push_back(size_of(buffer->dtype));
      for (size_t axis = 0; axis < buffer->stride_names.size(); ++axis)
        formulas_.read(buffer->stride_names[axis], word + kFirstStride + axis);
      word += kTensorWords;
    }
    for (const DimSource& source : find_dim_sources(algorithm_)) {
      formulas_.read(source.dim, addresses_.at(source.input).place + kFirstExtent + source.axis);
      formulas_.define(source.dim, simplify((symbol(source.dim) - source.rest) / source.factor));
    }
    using enum Formulas::Word;
    const Formulas::Word real = algorithm_.real_type() == DType::F32 ? Float : Double;
    for (const ParamDecl& param : algorithm_.params)
      formulas_.read(param.name, word++, param.type == Type::Int ? Integer : real);
    if (program.splits.defined()) formulas_.define(program.splits.name(), program.default_splits);
  }

  std::vector<Slot> slots_for(const Exprs& list) {
    std::vector<Slot> slots;
    for (const Expr& e : list) slots.push_back(formulas_.add(e));
    return slots;
  }

  Source source_of(const Parameter& parameter, const Launch& launch, const Program& program) {
    switch (parameter.kind) {
      case Parameter::Kind::Address: return addresses_.at(parameter.name);
      case Parameter::Kind::Stride:
        return {Source::Kind::Word, addresses_.at(parameter.name).place + kFirstStride + parameter.axis};
      case Parameter::Kind::Integer:
        if (program.slab.defined() && parameter.name == program.slab.name()) return {Source::Kind::Slab};
        return {Source::Kind::Integer, formulas_.add(symbol(parameter.name))};
      case Parameter::Kind::Real:
        return {algorithm_.real_type() == DType::F32 ? Source::Kind::Float : Source::Kind::Double,
                formulas_.add(symbol(parameter.name))};
      case Parameter::Kind::Status: return {Source::Kind::Status};
      case Parameter::Kind::TensorMap: break;
    }
    const TensorMap& map = *std::ranges::find(launch.tensor_maps, parameter.name, &TensorMap::name);
    const DType dtype = program.find(map.buffer)->dtype;
    maps_.push_back({addresses_.at(map.buffer), formulas_.add(byte_origin(map, dtype)),
                     slots_for(map.extents), slots_for(byte_strides(map, dtype)),
                     std::vector<uint32_t>(map.box.begin(), map.box.end()), tensor_map_type(dtype),
                     tensor_map_swizzle(map)});
    return {Source::Kind::Map, maps_.size() - 1};
  }

  int check_addresses(const PackedCall& packed) const {
    for (size_t n = 0; n < element_bytes_.size(); ++n) {
      attnc_tensor tensor;
      std::memcpy(&tensor, &packed.words[n * kTensorWords], sizeof tensor);
      if (std::count(tensor.shape, tensor.shape + tensor.rank, 0) > 0) continue;
      if (tensor.data == nullptr || address_of(tensor.data) % element_bytes_[n] != 0)
        return ATTNC_BAD_TENSOR + static_cast<int>(n);
    }
    return ATTNC_OK;
  }

  /// Gives the status of a requirement that fails, and refuses a call that is past a limit.
  int check(std::span<const double> slots) const {
    for (size_t n = 0; n < conditions_.size(); ++n) {
      if (slots[conditions_[n]] == 0) return ATTNC_BAD_OPTION + static_cast<int>(n);
    }
    for (const LimitStep& limit : limits_) {
      if (slots[limit.holds] == 0)
        refuse("{}", fmt::format(fmt::runtime(limit.complaint), fmt::format("{:.0f}", slots[limit.amount])));
    }
    return ATTNC_OK;
  }

  size_t bytes_to_ask(std::span<const double> slots) const {
    return static_cast<size_t>(slots[used_bytes_]) + kWorkspaceAlignment;
  }

  /// At the end of a loop, it also moves on to the next slab.
  size_t step_after(size_t n, CallValues& values) const {
    const Step& step = steps_[n];
    if (step.loop == 0) return n + 1;
    values.slab = (values.slab + 1) % static_cast<int64_t>(values.slots[step.slabs]);
    return n + 1 - (values.slab > 0 ? step.loop : 0);
  }

  void start_all(const Functions& functions, CallValues values, Handle stream) const {
    std::vector<EncodedMap> maps(maps_.size());
    std::ranges::transform(maps_, maps.begin(), [&](const MapStep& map) { return encode_map(map, values); });
    std::vector<uint64_t> words(most_parameters_);
    std::vector<void*> pointers(most_parameters_);
    // A launch may overlap the one that the plan has before it, and nothing of the caller's.
    bool follows_launch = false;
    for (size_t n = 0; n < steps_.size(); n = step_after(n, values)) {
      const auto& [launch, blocks, sources, loop, slabs] = steps_[n];
      if (n == zeroed_before_ && values.slots[zeroed_bytes_] > 0)
        driver().memset(values.workspace, 0, static_cast<size_t>(values.slots[zeroed_bytes_]), stream);
      const bool overlaps =
          std::exchange(follows_launch, values.slots[blocks] > 0) && launch.overlaps && n != zeroed_before_;
      if (values.slots[blocks] <= 0) continue;
      for (size_t place = 0; place < sources.size(); ++place) {
        const Source& source = sources[place];
        words[place] = values[source];
        pointers[place] =
            source.kind == Source::Kind::Map ? static_cast<void*>(&maps[source.place]) : &words[place];
      }
      const LaunchConfig config{{static_cast<unsigned>(values.slots[blocks]), 1, 1},
                                {static_cast<unsigned>(launch.threads), 1, 1},
                                static_cast<unsigned>(launch.shared_bytes),
                                stream,
                                &kOverlapsPrevious,
                                overlaps ? 1U : 0U};
      driver().launch_kernel_ex(&config, functions.handles[n], pointers.data(), nullptr);
    }
  }

  const Functions& functions_in(const ContextScope& context, Device device) const {
    const uint64_t id = context.id();
    if (const Functions* found = functions_.find([&](const Functions& one) { return one.context == id; }))
      return *found;
    std::vector<Handle> handles;
    for (const Step& step : steps_) {
      if (const int64_t most = properties(device).shared_bytes; step.launch.shared_bytes > most) {
        refuse(
            "this kernel needs {} bytes of shared memory, but {} has {}; the target 'cuda' fits its tiles to "
            "that",
            step.launch.shared_bytes, to_string(device), most);
      }
      handles.push_back(module_->function(context, step.launch.name, step.launch.shared_bytes));
    }
    return functions_.add(id, std::move(handles));
  }

  Algorithm algorithm_;
  std::vector<Requirement> requirements_;
  std::shared_ptr<const Module> module_;
  Formulas formulas_;
  /// Of each buffer.
  std::map<std::string, Source> addresses_;
  /// Of each tensor among the arguments.
  std::vector<size_t> element_bytes_;
  /// Of each requirement.
  std::vector<Slot> conditions_;
  std::vector<LimitStep> limits_;
  Slot used_bytes_;
  Slot zeroed_bytes_;
  std::optional<size_t> zeroed_before_;
  std::vector<MapStep> maps_;
  std::vector<Step> steps_;
  size_t most_parameters_ = 0;
  mutable AppendList<Functions> functions_;
};

}  // namespace

std::unique_ptr<const Executable> make_executable(const Program& program, const Arch& arch) {
  return make_executable(program, emit_kernels(program, arch), arch);
}

std::unique_ptr<const Executable> make_executable(const Program& program, const DeviceCode& code,
                                                  const Arch& arch) {
  return std::make_unique<DeviceProgram>(program, code, arch);
}

}  // namespace attnc::cuda
