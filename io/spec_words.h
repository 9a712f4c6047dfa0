#pragma once

// The words of a JSON spec. Saved files hold them, so none may change.

#include <algorithm>
#include <string_view>
#include <utility>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"

namespace attnc::spec_words {

template <typename T>
using Word = std::pair<T, std::string_view>;

inline constexpr Word<Op> kOps[] = {{Op::Const, "const"},
                                    {Op::Symbol, "symbol"},
                                    {Op::Axis, "axis"},
                                    {Op::Read, "read"},
                                    {Op::Add, "add"},
                                    {Op::Sub, "sub"},
                                    {Op::Mul, "mul"},
                                    {Op::Div, "div"},
                                    {Op::Mod, "mod"},
                                    {Op::Min, "min"},
                                    {Op::Max, "max"},
                                    {Op::Neg, "neg"},
                                    {Op::Abs, "abs"},
                                    {Op::Exp, "exp"},
                                    {Op::Log, "log"},
                                    {Op::Tanh, "tanh"},
                                    {Op::Sqrt, "sqrt"},
                                    {Op::Sin, "sin"},
                                    {Op::Cos, "cos"},
                                    {Op::Hash, "hash"},
                                    {Op::Uniform, "uniform"},
                                    {Op::Less, "less"},
                                    {Op::LessEqual, "less_equal"},
                                    {Op::Equal, "equal"},
                                    {Op::NotEqual, "not_equal"},
                                    {Op::And, "and"},
                                    {Op::Or, "or"},
                                    {Op::Not, "not"},
                                    {Op::Select, "select"},
                                    {Op::ToReal, "to_real"},
                                    {Op::ToInt, "to_int"},
                                    {Op::RoundTo, "round_to"},
                                    {Op::Sum, "sum"},
                                    {Op::MaxOver, "max_over"},
                                    {Op::Softmax, "softmax"},
                                    {Op::SoftmaxMax, "softmax_max"},
                                    {Op::SoftmaxSum, "softmax_sum"},
                                    {Op::Log1p, "log1p"},
                                    {Op::Expm1, "expm1"},
                                    {Op::Softplus, "softplus"},
                                    {Op::Erf, "erf"},
                                    {Op::Pow, "pow"},
                                    {Op::StopGradient, "stop_gradient"},
                                    {Op::BitAnd, "bit_and"},
                                    {Op::BitOr, "bit_or"},
                                    {Op::BitXor, "bit_xor"},
                                    {Op::ShiftLeft, "shift_left"},
                                    {Op::ShiftRight, "shift_right"},
                                    {Op::TopK, "top_k"},
                                    {Op::Ranked, "ranked"}};
inline constexpr Word<Type> kTypes[] = {{Type::Bool, "bool"}, {Type::Int, "int"}, {Type::Real, "real"}};
inline constexpr Word<Domain::Kind> kDomains[] = {{Domain::Kind::Range, "range"},
                                                  {Domain::Kind::Length, "length"},
                                                  {Domain::Kind::Index, "index"},
                                                  {Domain::Kind::Offsets, "offsets"},
                                                  {Domain::Kind::Slots, "slots"}};
inline constexpr Word<Placement> kPlacements[] = {{Placement::Output, "output"},
                                                  {Placement::Auto, "func"},
                                                  {Placement::Stored, "stored"},
                                                  {Placement::Inlined, "recomputed"},
                                                  {Placement::Scan, "scan"}};
inline constexpr Word<Pass> kPasses[] = {
    {Pass::Both, "both"}, {Pass::Forward, "forward"}, {Pass::Backward, "backward"}};

template <typename T, size_t N>
std::string_view word_for(T value, const Word<T> (&words)[N]) {
  const auto found = std::ranges::find(words, value, &Word<T>::first);
  if (found == std::end(words)) refuse("the spec holds a node that the language does not write");
  return found->second;
}

template <typename T, size_t N>
T meaning_of(std::string_view kind, std::string_view word, const Word<T> (&words)[N]) {
  return entry_named(kind, word, words, &Word<T>::second).first;
}

}  // namespace attnc::spec_words
