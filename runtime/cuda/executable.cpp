#include "attnc/runtime/cuda/executable.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>

#include "attnc/codegen/emit/checks.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/runtime/call/append_list.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/cuda/module.h"

namespace attnc::cuda {
namespace {

constexpr size_t kTensorWords = sizeof(attnc_tensor) / sizeof(int64_t);
constexpr size_t kFirstStride = offsetof(attnc_tensor, strides) / sizeof(int64_t);
/// A line of the GPU's caches.
constexpr size_t kBufferAlignment = 128;
constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

static_assert(std::endian::native == std::endian::little, "a float is passed in the low half of a word");

size_t aligned(size_t bytes) { return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment; }

/// Where a kernel's parameter is found at each call.
struct Source {
  enum class Kind : uint8_t { Word, Scratch, Integer, Float, Status };

  Kind kind;
  /// Of the word among the arguments, or of the buffer in the workspace.
  size_t place = 0;
  std::string symbol;
};

/// A launch, with the names of its parameters resolved.
struct Step {
  Launch launch;
  std::vector<Source> sources;
};

/// The steps' kernels in one context.
struct Functions {
  uint64_t context;
  std::vector<Handle> handles;
};

/// The buffers of one call's workspace.
struct Layout {
  std::vector<size_t> offsets;
  size_t bytes = 0;

  /// With room to start on a line, wherever the caller's memory does.
  size_t bytes_to_ask() const { return bytes + kBufferAlignment; }
};

class DeviceProgram final : public Executable {
 public:
  DeviceProgram(const Program& program, const Arch& arch)
      : algorithm_(program.algorithm),
        real_type_(algorithm_.real_type()),
        requirements_(requirements_of(algorithm_)),
        splits_(program.splits),
        split_count_(program.default_splits) {
    for (const Buffer* buffer : argument_buffers(program)) tensors_.push_back(*buffer);
    for (const Buffer& buffer : program.buffers) {
      if (buffer.role == Buffer::Role::Workspace) scratch_.push_back(buffer);
    }
    const DeviceCode code = emit_kernels(program, arch);
    for (const Launch& launch : code.launches) {
      Step& step = steps_.emplace_back(Step{launch});
      for (const Parameter& parameter : launch.parameters) step.sources.push_back(source_of(parameter));
    }
    module_ = load_source(device_source(code.kernels, algorithm_, arch), arch);
  }

  void load(Device device) const override { functions_in(ContextScope(device), device); }

  size_t workspace_size(const PackedCall& packed, const Settings& /*settings*/) const override {
    const Symbols symbols = symbols_of(packed);
    return check_requirements(symbols) == ATTNC_OK ? layout_of(symbols).bytes_to_ask() : 0;
  }

  int run(const PackedCall& packed, const Settings& /*settings*/, Device device,
          const Call& call) const override {
    const Symbols symbols = symbols_of(packed);
    if (const int status = check_addresses(packed)) return status;
    if (const int status = check_requirements(symbols)) return status;
    const Layout layout = layout_of(symbols);
    if (!call.workspace.empty() && call.workspace.size() < layout.bytes_to_ask())
      return ATTNC_SMALL_WORKSPACE;
    const std::vector<unsigned> grids = grids_of(symbols);

    const ContextScope context(device);
    const Functions& functions = functions_in(context, device);
    std::optional<Tensor> own;
    if (call.workspace.empty() && layout.bytes > 0)
      own = empty_in_stream(DType::I8, {static_cast<int64_t>(layout.bytes_to_ask())}, device, call.stream);
    const Address workspace = aligned(address_of(own ? own->data() : call.workspace.data()));

    const auto value_of = [&](const Source& source) -> uint64_t {
      switch (source.kind) {
        case Source::Kind::Word: return packed.words[source.place];
        case Source::Kind::Scratch: return workspace + layout.offsets[source.place];
        case Source::Kind::Integer: return static_cast<int64_t>(symbols.at(source.symbol));
        case Source::Kind::Float:
          return std::bit_cast<uint32_t>(static_cast<float>(symbols.at(source.symbol)));
        case Source::Kind::Status: break;
      }
      return address_of(call.status);
    };
    for (size_t n = 0; n < steps_.size(); ++n) {
      if (grids[n] == 0) continue;
      std::vector<uint64_t> values(steps_[n].sources.size());
      std::ranges::transform(steps_[n].sources, values.begin(), value_of);
      start(functions.handles[n], steps_[n].launch, grids[n], values, call.stream);
    }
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
  static void start(Handle function, const Launch& launch, unsigned blocks, std::vector<uint64_t>& values,
                    Handle stream) {
    std::vector<void*> pointers(values.size());
    std::ranges::transform(values, pointers.begin(), [](uint64_t& value) { return &value; });
    driver().launch_kernel(function, blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes, stream,
                           pointers.data(), nullptr);
  }

  template <typename Named>
  static size_t place_of(const std::vector<Named>& list, const std::string& name) {
    return std::ranges::find(list, name, &Named::name) - list.begin();
  }

  size_t word_of_param(size_t place) const { return tensors_.size() * kTensorWords + place; }

  Source source_of(const Parameter& parameter) const {
    const size_t tensor = place_of(tensors_, parameter.name);
    switch (parameter.kind) {
      case Parameter::Kind::Address:
        if (tensor < tensors_.size()) return {Source::Kind::Word, tensor * kTensorWords};
        return {Source::Kind::Scratch, place_of(scratch_, parameter.name)};
      case Parameter::Kind::Stride:
        return {Source::Kind::Word, tensor * kTensorWords + kFirstStride + parameter.axis};
      case Parameter::Kind::Integer: return {Source::Kind::Integer, 0, parameter.name};
      case Parameter::Kind::Real:
        if (real_type_ == DType::F32) return {Source::Kind::Float, 0, parameter.name};
        return {Source::Kind::Word, word_of_param(place_of(algorithm_.params, parameter.name))};
      case Parameter::Kind::Status: break;
    }
    return {Source::Kind::Status};
  }

  /// The dimensions, the parameters as the kernels see them, and the split count.
  Symbols symbols_of(const PackedCall& packed) const {
    Symbols symbols = packed.dims;
    for (size_t n = 0; n < algorithm_.params.size(); ++n) {
      const int64_t word = packed.words[word_of_param(n)];
      const auto real = std::bit_cast<double>(word);
      symbols[algorithm_.params[n].name] = algorithm_.params[n].type == Type::Int ? static_cast<double>(word)
                                           : real_type_ == DType::F32             ? static_cast<float>(real)
                                                                                  : real;
    }
    if (splits_.defined()) symbols[splits_.name()] = static_cast<double>(split_count_);
    return symbols;
  }

  int check_addresses(const PackedCall& packed) const {
    for (size_t n = 0; n < tensors_.size(); ++n) {
      attnc_tensor tensor;
      std::memcpy(&tensor, &packed.words[n * kTensorWords], sizeof tensor);
      if (std::count(tensor.shape, tensor.shape + tensor.rank, 0) > 0) continue;
      if (tensor.data == nullptr || address_of(tensor.data) % size_of(tensors_[n].dtype) != 0)
        return ATTNC_BAD_TENSOR + static_cast<int>(n);
    }
    return ATTNC_OK;
  }

  int check_requirements(const Symbols& symbols) const {
    for (size_t n = 0; n < requirements_.size(); ++n) {
      if (evaluate(requirements_[n].condition, symbols) == 0) return ATTNC_BAD_OPTION + static_cast<int>(n);
    }
    return ATTNC_OK;
  }

  Layout layout_of(const Symbols& symbols) const {
    Layout layout;
    layout.offsets.reserve(scratch_.size());
    for (const Buffer& buffer : scratch_) {
      double elements = 1;
      for (const Expr& extent : buffer.shape) elements *= std::max(evaluate(extent, symbols), 0.0);
      if (elements > kMaxElements) refuse("this call's workspace is past the limit of 2^48 elements");
      layout.offsets.push_back(layout.bytes);
      layout.bytes += aligned(static_cast<size_t>(elements) * size_of(buffer.dtype));
    }
    return layout;
  }

  /// All are known before the first launch, so that a call that is refused has written nothing.
  std::vector<unsigned> grids_of(const Symbols& symbols) const {
    std::vector<unsigned> grids;
    grids.reserve(steps_.size());
    for (const Step& step : steps_) {
      const double blocks = std::max(evaluate(step.launch.blocks, symbols), 0.0);
      if (blocks > kMostBlocks) {
        refuse("this call needs {:.0f} blocks, but CUDA can launch {}; use a smaller batch or fewer splits",
               blocks, kMostBlocks);
      }
      grids.push_back(static_cast<unsigned>(blocks));
    }
    return grids;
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
  DType real_type_;
  std::vector<Requirement> requirements_;
  /// In the order of the arguments.
  std::vector<Buffer> tensors_;
  std::vector<Buffer> scratch_;
  Expr splits_;
  int64_t split_count_;
  std::vector<Step> steps_;
  std::shared_ptr<const Module> module_;
  mutable AppendList<Functions> functions_;
};

}  // namespace

std::unique_ptr<const Executable> make_executable(const Program& program, const Arch& arch) {
  return std::make_unique<DeviceProgram>(program, arch);
}

}  // namespace attnc::cuda
