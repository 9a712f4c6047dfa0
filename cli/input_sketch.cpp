#include "input_sketch.h"

#include <algorithm>
#include <cctype>

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/io/messages.h"
#include "text.h"

namespace attnc::cli {
namespace {

Expr parse_extent(const std::string& text) {
  if (std::isalpha(static_cast<unsigned char>(text[0])) != 0) return symbol(text);
  if (std::isdigit(static_cast<unsigned char>(text[0])) == 0)
    refuse("the extent '{}' must be a whole number or a dimension's name", text);
  return as_int("extent", text);
}

/// Reads "[...]".
Exprs parse_shape(std::string_view text) {
  if (!text.ends_with(']')) refuse("the shape must end with ']'");
  text = text.substr(1, text.size() - 2);
  Exprs shape;
  if (text.empty()) return shape;
  for (const std::string& extent : split_list(text)) shape.push_back(parse_extent(extent));
  return shape;
}

}  // namespace

InputSketch InputSketch::parse(std::string_view word) {
  const size_t equals = word.find('=');
  InputSketch sketch{.name = std::string(word.substr(0, equals))};
  if (equals == std::string_view::npos) return sketch;
  within(fmt::format("--with '{}'", word), [&] {
    const std::string_view description = word.substr(equals + 1);
    const size_t bracket = description.find('[');
    if (bracket != 0) sketch.dtype = parse_dtype(description.substr(0, bracket));
    if (bracket != std::string_view::npos) sketch.shape = parse_shape(description.substr(bracket));
  });
  return sketch;
}

InputInfo InputSketch::info() const {
  if (!shape) return {.dtype = dtype};
  Shape known;
  for (const Expr& extent : *shape) known.push_back(extent.is_const() ? extent.integer() : -1);
  return {dtype, known};
}

Options InputSketch::dimensions(const Algorithm& algorithm) const {
  if (!shape) return {};
  const Exprs& declared = algorithm.find_input(name)->shape;
  if (shape->size() != declared.size()) {
    refuse("'{}' has the shape [{}], of rank {}, but it must be [{}]", name, to_string(*shape), shape->size(),
           to_string(declared));
  }
  std::vector<std::string> known;
  for (const DimDecl& dim : algorithm.dims) known.push_back(dim.name);
  Options values;
  for (size_t n = 0; n < declared.size(); ++n) {
    const Expr& extent = (*shape)[n];
    if (extent.is_const()) {
      if (declared[n].op() == Op::Symbol) values.emplace(declared[n].name(), extent.integer());
    } else if (std::ranges::find(known, extent.name()) == known.end()) {
      refuse_unknown("dimension", extent.name(), known);
    }
  }
  return values;
}

void InputSketch::check(const Problem& problem) const {
  if (!shape) return;
  const Exprs& declared = problem.algorithm.find_input(name)->shape;
  const Shape found = problem.shape_of(*shape);
  const Shape wanted = problem.shape_of(declared);
  for (size_t n = 0; n < wanted.size(); ++n) {
    if (found[n] == wanted[n]) continue;
    refuse("'{}' has the extent {} on axis {} ({}), but it must be {}\n  given: [{}]    wanted: [{}]", name,
           found[n], n, to_string(declared[n]), wanted[n], to_string(*shape), to_string(declared));
  }
}

}  // namespace attnc::cli
