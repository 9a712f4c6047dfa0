#include "attnc/codegen/emit/c_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/emit/parts.h"
#include "attnc/dsl/error.h"

namespace attnc {
namespace {

constexpr std::string_view kReserved =
    // C and C++.
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl complex concept const const_cast consteval constexpr"
    " constinit continue decltype default delete do double dynamic_cast else enum errno explicit export"
    " extern false float for friend goto i386 if inline int int32_t int64_t linux long main mutable"
    " namespace new noexcept not not_eq nullptr offsetof operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed size_t sizeof static static_assert static_cast"
    " stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename"
    " typeof union unix unsigned using virtual void volatile wchar_t while xor xor_eq"
    // Types, helpers and locals of generated code.
    " across add_pair_products args arguments bf16 block check_shapes check_values context cos decay"
    " dispatch distance down exp f16 f64 factor floor_div floor_mod fp8 greater i64 i8 is_extent lay_out"
    " lesser load log magnitude matches max max_of_lanes min noinline pair pair_at per_lane positions"
    " prefetch real round_to round_to_fp8 round_up run run_tasks scatter sin splat splat_mask sqrt square"
    " store sum_each sum_of_lanes sums tanh task tiles to_int totals transpose u8 vectors vmask vreal widen"
    " load_between next_key to_fp8 to_i8 uniform workers workspace"
    " claim sine_of_turn erf expm1 less_one log1p positive_power pow shift_left shift_right softplus"
    " check_limits maybe_unused e5m2 round_small round_to_e5m2 to_e5m2"
    " first_lanes gather lookahead nibbles_at settle shrunk_fp8 swapped transpose_here word_of_each_nibble"
    // Those of CUDA code, and macros of its compiler's headers.
    " add_box advance any_differs any_entry as as_halves await_all_copies await_bulk_reads"
    " await_bulk_writes await_copies await_dot await_kernel barrier begin_dot begin_fresh_dot both"
    " buffer_to_fill buffer_to_read by_fours commit_copies commit_dot copy_chunk copy_word draw_task"
    " either encode_map fault fence_shared find_run find_step from fused_decay fused_excess"
    " fused_rescaling halves_of isinf isnan keep_registers larger load_box load_fragments load_if load_run"
    " load_written_if max_across multiply nibble_dot of_first_lane order_columns order_eights position"
    " power_below quick_exp quick_tanh quotient report role_barrier role_meeting run_at run_of shared_tile "
    "signbit"
    " start_next_kernel status store_box store_fragments store_if store_run store_squares sum_across "
    "sum_of_lanes"
    " sum_of_runs to_byte_fragments to_fragments turn_bytes turns warp_dot warp_index warpgroup widen_run ";

}  // namespace

std::string c_name(const std::string& name) {
  // Macros and the generated code's own types and constants all have capitals.
  const bool has_capital = std::ranges::any_of(name, [](char c) { return c >= 'A' && c <= 'Z'; });
  const bool is_interface = name.starts_with("attnc_") || name.ends_with("_args");
  const bool is_taken =
      has_capital || is_interface || kReserved.find(" " + name + " ") != std::string_view::npos;
  return is_taken ? name + "_" : name;
}

CPrinter::Code CPrinter::constant(const Expr& e) const {
  const int precedence = std::signbit(e.number()) ? kUnary : kAtom;
  if (e.type() != Type::Real) return {to_string(e), precedence};
  const double value = real_ == DType::F64 ? e.number() : static_cast<float>(e.number());
  if (std::isnan(value)) return {"(kInfinity - kInfinity)"};
  if (std::isinf(value)) return {value < 0 ? "-kInfinity" : "kInfinity", precedence};
  std::string text =
      real_ == DType::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {real_ == DType::F64 ? text : text + "f", precedence};
}

CPrinter::Code CPrinter::infix(const Expr& e, const Code& a, const Code& b, std::string_view spelling) {
  const auto [text, precedence] = notation(e.op());
  // Compilers warn about && inside || without brackets.
  const int left = e.op() == Op::Or && a.precedence != precedence ? precedence + 2 : precedence;
  const int right = precedence + (e.op() == Op::Or ? 2 : 1);
  return {fmt::format("{} {} {}", a.within(left), spelling.empty() ? text : spelling, b.within(right)),
          precedence};
}

CPrinter::Code CPrinter::choose(const Code& condition, const Code& yes, const Code& no) {
  return {fmt::format("{} ? {} : {}", condition.within(1), yes.within(1), no.within(1)), 0};
}

CPrinter::Code CPrinter::call(std::string_view name, const Exprs& arguments) {
  std::string text;
  for (const Expr& argument : arguments) text += (text.empty() ? "" : ", ") + print(argument);
  return {fmt::format("{}({})", name, text)};
}

CPrinter::Code CPrinter::from_element(const std::string& element, DType dtype, Type type) const {
  if (type == Type::Bool) return {element + " != 0", notation(Op::NotEqual).precedence};
  if (dtype == real_ || dtype == DType::I64) return {element};
  return {fmt::format("{}({})", type == Type::Int ? "i64" : dtype == DType::F32 ? "real" : "widen", element)};
}

void CPrinter::share(const Expr& root, Writer& out, Names& names) {
  shared_.clear();
  ExprMap<int> uses;
  Exprs order;
  const std::function<void(const Expr&)> count = [&](const Expr& e) {
    // Indices are printed apart, and a guarded one may not be computed at all.
    const bool is_access = e.op() == Op::Read || e.op() == Op::Load;
    if (e.type() == Type::Int || e.operands().empty() || is_access || uses[e]++ > 0) return;
    std::ranges::for_each(e.operands(), std::cref(count));
    order.push_back(e);
  };
  count(root);
  for (const Expr& e : order) {
    if (uses[e] == 1) continue;
    const std::string name = c_name(names.fresh("value"));
    out.line("const {} {} = {};", value_type(e), name, print(e));
    shared_[e] = name;
  }
}

std::optional<CPrinter::Code> CPrinter::in_parts(const Expr& e) {
  if (!is_unwieldy(e) || is_shared(e) || divided_.contains(e)) return std::nullopt;
  const ExprMap<std::string> outer_names = shared_;
  const ExprSet outer_nodes = divided_;
  const Exprs parts = parts_to_name(e, [&](const Expr& part) {
    // In a vector, an integer may have a value in each lane, so it is divided where it is printed.
    const bool is_apart =
        e.type() != Type::Int && (part.type() == Type::Int || part.op() == Op::Read || part.op() == Op::Load);
    if (is_apart || is_shared(part) || part.op() == Op::Axis || part.op() == Op::Intrinsic) return false;
    divided_.insert(part);
    return true;
  });
  divided_.insert(e);
  std::string lets;
  for (const Expr& part : parts) {
    const std::string name = fmt::format("part{}_", shared_.size());
    lets += fmt::format("const {} {} = {}; ", part.type() == Type::Int ? "i64" : value_type(part), name,
                        print(part));
    shared_[part] = name;
  }
  const Code whole = code(e);
  shared_ = outer_names;
  divided_ = outer_nodes;
  return parts.empty() ? whole : Code{fmt::format("[&] {{ {}return {}; }}()", lets, whole.text)};
}

CPrinter::Code CPrinter::code(const Expr& e) {
  if (const auto found = shared_.find(e); found != shared_.end()) return {found->second};
  if (const std::optional<Code> parts = in_parts(e)) return *parts;
  const bool is_int = e.type() == Type::Int;
  switch (e.op()) {
    case Op::Const: return constant(e);
    case Op::Symbol:
    case Op::Axis: return {c_name(e.name())};
    case Op::Read: {
      std::string text = c_name(e.name());
      for (const Expr& index : e.operands()) text += "[" + print(index) + "]";
      return {text};
    }
    case Op::Load: return load(e);
    case Op::Div:
    case Op::Mod:
      if (is_int && (range_of(e[0]).low < 0 || range_of(e[1]).low <= 0)) {
        return call(e.op() == Op::Div ? "floor_div" : "floor_mod", e.operands());
      }
      [[fallthrough]];
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::And:
    case Op::Or: return infix(e, code(e[0]), code(e[1]));
    case Op::Neg:
    case Op::Not: return {fmt::format("{}{}", notation(e.op()).text, code(e[0]).within(kAtom)), kUnary};
    case Op::Select: {
      const Code chosen = choose(code(e[0]), code(e[1]), code(e[2]));
      return is_int && e[1].is_const() && e[2].is_const() ? Code{"i64(" + chosen.text + ")"} : chosen;
    }
    case Op::Min: return call(is_int ? "min" : "lesser", e.operands());
    case Op::Max: return call(is_int ? "max" : "greater", e.operands());
    case Op::Abs: return is_int ? call("distance", e.operands()) : function(e);
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor: {
      const char sign = e.op() == Op::BitAnd ? '&' : e.op() == Op::BitOr ? '|' : '^';
      return {fmt::format("({} {} {})", code(e[0]).within(kUnary), sign, code(e[1]).within(kUnary))};
    }
    case Op::ShiftLeft:
    case Op::ShiftRight: return call(notation(e.op()).text, e.operands());
    case Op::StopGradient: return code(e[0]);
    case Op::Hash: return call("next_key", e.operands());
    case Op::ToReal: return call("real", e.operands());
    case Op::ToInt: return call("to_int", e.operands());
    case Op::Exp:
    case Op::Log:
    case Op::Tanh:
    case Op::Sqrt:
    case Op::Sin:
    case Op::Cos:
    case Op::Log1p:
    case Op::Expm1:
    case Op::Softplus:
    case Op::Erf:
    case Op::Pow:
    case Op::Decay:
    case Op::Uniform:
    case Op::RoundTo:
    case Op::Intrinsic: return function(e);
    case Op::Sum:
    case Op::MaxOver:
    case Op::TopK:
    case Op::Ranked:
    case Op::Softmax:
    case Op::SoftmaxMax:
    case Op::SoftmaxSum:
    case Op::SoftmaxWeight: break;
  }
  internal_error("a reduction has reached the printer");
}

}  // namespace attnc
