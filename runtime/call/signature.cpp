#include "attnc/runtime/call/signature.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "attnc/codegen/abi.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/cuda/memory.h"

namespace attnc {
namespace {

static_assert(std::size(attnc_tensor{}.shape) == kMaxRank && sizeof(attnc_tensor) % sizeof(int64_t) == 0);
static_assert(ATTNC_F32 == static_cast<int>(DType::F32) && ATTNC_BOOL == static_cast<int>(DType::Bool));

const Tensor* find(const Tensors& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

void append(std::vector<int64_t>& words, const Tensor& tensor) {
  const attnc_tensor packed = c_tensor_of(tensor);
  const size_t start = words.size();
  words.resize(start + sizeof packed / sizeof(int64_t));
  std::memcpy(&words[start], &packed, sizeof packed);
}

}  // namespace

Signature::Signature(const Problem& problem, const Call& call, bool tells_alignment)
    : algorithm_(attnc::bind(problem.algorithm, problem.symbols)),
      sources_(find_dim_sources(algorithm_)),
      slots_(distinct_slots(problem.algorithm)),
      device_(problem.device),
      tells_alignment_(tells_alignment) {
  for (const auto& [name, value] : call.options) {
    if (std::ranges::find(algorithm_.params, name, &ParamDecl::name) == algorithm_.params.end()) {
      refuse("'{}' is fixed when a kernel is made, so a call cannot set it", name);
    }
    call_options_.push_back(name);
  }
  const auto form_of = [&](const auto& declared) {
    Form form{declared.name, declared.dtype, {}, problem.strides.is_misaligned(declared.name)};
    for (const Expr& extent : declared.shape) {
      form.sides.push_back({extent, extent.is_const() ? static_cast<int64_t>(extent.number()) : -1,
                            problem.strides.of(declared.name, form.sides.size(), declared.shape.size())});
    }
    return form;
  };
  for (const InputDecl& input : algorithm_.inputs) {
    Form& form = inputs_.emplace_back(form_of(input));
    form.may_broadcast = input.broadcast;
    if (tells_alignment && may_span_scores(input))
      form.fills_chunks = problem.strides.fills_chunks(input.name);
  }
  std::ranges::sort(inputs_, {}, &Form::name);
  for (const FuncDecl& func : algorithm_.funcs) {
    if (func.placement == Placement::Output)
      outputs_.emplace_back(form_of(func)).updates = func.in_place ? func.overwrites : "";
  }
}

bool Signature::fits(const Tensor& tensor, const Form& form, const Symbols& dims) const {
  if (tensor.dtype() != form.dtype || tensor.rank() != form.sides.size() || tensor.device() != device_)
    return false;
  if (tells_alignment_ && is_misaligned(tensor) != form.is_misaligned) return false;
  if (form.fills_chunks && fills_chunks(tensor.shape().back(), form.dtype) != *form.fills_chunks)
    return false;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    const Form::Side& side = form.sides[axis];
    const int64_t extent = tensor.shape()[axis];
    if (side.fixed >= 0 ? extent != side.fixed
                        : (extent == 1 && form.may_broadcast) ||
                              static_cast<double>(extent) != evaluate(side.extent, dims))
      return false;
    if (classify_stride(tensor, axis) != side.stride) return false;
  }
  return true;
}

bool Signature::fits_new_tensor(const Form& form) const {
  for (size_t axis = 0; axis < form.sides.size(); ++axis) {
    if (form.sides[axis].stride != usual_stride(axis, form.sides.size())) return false;
  }
  return !(tells_alignment_ && form.is_misaligned);
}

bool Signature::matches(const Tensors& inputs, const Call& call, Symbols& dims) const {
  if (!std::ranges::equal(call.options, call_options_, {}, &Options::value_type::first)) return false;
  if (!std::ranges::equal(inputs, inputs_, [](const auto& input, const Form& form) {
        return input.first == form.name && input.second.rank() == form.sides.size();
      }))
    return false;
  dims.clear();
  for (const DimSource& source : sources_) {
    const int64_t value = source.solve(inputs.at(source.input).shape()[source.axis], dims);
    if (value < 0) return false;
    dims[source.dim] = static_cast<double>(value);
  }
  for (const DimDecl& dim : algorithm_.dims) {
    if (dim.given && dims.at(dim.name) != dim.example.number()) return false;
  }
  if (!std::ranges::equal(inputs, inputs_, [&](const auto& input, const Form& form) {
        return fits(input.second, form, dims);
      }))
    return false;
  size_t supplied = 0;
  for (const Form& form : outputs_) {
    const Tensor* given = find(call.outputs, form.name);
    const Tensor* tensor = form.updates.empty() ? given : find(inputs, form.updates);
    supplied += given != nullptr;
    if (given != nullptr && !given->is(*tensor)) return false;
    if (tensor != nullptr ? !fits(*tensor, form, dims) : !fits_new_tensor(form)) return false;
  }
  return supplied == call.outputs.size();
}

Tensor Signature::new_output(const std::string& name, DType dtype, Shape shape, const Call& call) const {
  if (device_.is_host()) return Tensor::empty(dtype, std::move(shape));
  return call.allocate ? call.allocate(name, dtype, shape)
                       : cuda::empty_in_stream(dtype, std::move(shape), device_, call.stream);
}

Tensors Signature::outputs(const Tensors& inputs, const Call& call, const Symbols& dims,
                           bool allocate) const {
  Tensors all = call.outputs;
  for (const FuncDecl& func : algorithm_.funcs) {
    if (func.placement != Placement::Output || all.contains(func.name)) continue;
    if (func.in_place) {
      all.emplace(func.name, inputs.at(func.overwrites));
      continue;
    }
    Shape shape = evaluate_shape(func.shape, dims);
    all.emplace(func.name, allocate ? new_output(func.name, func.dtype, std::move(shape), call)
                                    : Tensor(func.dtype, std::move(shape), nullptr));
  }
  return all;
}

std::vector<int64_t> Signature::pack(const Tensors& inputs, const Tensors& outputs,
                                     const Options& options) const {
  std::vector<int64_t> words;
  words.reserve((inputs.size() + outputs.size()) * sizeof(attnc_tensor) / sizeof(int64_t) +
                algorithm_.params.size());
  for (const InputDecl& input : algorithm_.inputs) append(words, inputs.at(input.name));
  for (const FuncDecl& func : algorithm_.funcs) {
    if (func.placement == Placement::Output) append(words, outputs.at(func.name));
  }
  for (const ParamDecl& param : algorithm_.params) {
    const auto given = options.find(param.name);
    const Expr value =
        given != options.end() ? param_value(param.name, param.type, given->second) : param.value;
    words.push_back(param.type == Type::Int ? value.integer() : std::bit_cast<int64_t>(value.number()));
  }
  return words;
}

void Signature::check_overlap(const Tensors& inputs, const Call& call) const {
  const auto each_given = [&](const auto& check) {
    for (const Tensors* tensors : {&inputs, &call.outputs}) {
      for (const auto& [name, tensor] : *tensors) check(name, tensor);
    }
  };
  if (!call.workspace.empty()) {
    const Tensor workspace(DType::I8, {std::ssize(call.workspace)}, call.workspace.data());
    each_given([&](const std::string& name, const Tensor& tensor) {
      if (overlap(workspace, tensor)) refuse("the workspace overlaps '{}'", name);
    });
  }
  for (const FuncDecl& func : algorithm_.funcs) {
    const Tensor* output = func.in_place ? find(inputs, func.overwrites) : find(call.outputs, func.name);
    if (output == nullptr) continue;
    each_given([&](const std::string& name, const Tensor& tensor) {
      const bool may_be_it = name == func.name || name == func.overwrites;
      if (!(may_be_it && output->is(tensor)) && overlap(*output, tensor))
        refuse("the output '{}' overlaps '{}'", func.name, name);
    });
  }
}

bool Signature::repeats_a_slot(const Tensors& inputs) const {
  return device_.is_host() && std::ranges::any_of(slots_, [&](const DistinctSlots& slots) {
           return slots.find_repeat(inputs.at(slots.input)).has_value();
         });
}

}  // namespace attnc
