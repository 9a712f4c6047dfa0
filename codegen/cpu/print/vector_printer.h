#pragma once

#include <optional>
#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/emit/writer.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc::cpu {

/// Prints expressions over a vector of positions on one axis, whose variable holds the first of them.
///
/// What does not depend on that axis stays scalar. What has no vector form, such as a gather or integer
/// arithmetic, is computed lane by lane. With no axis, everything is scalar.
class VectorPrinter : public CPrinter {
 public:
  VectorPrinter(const Program& program, int width, Expr lanes = {})
      : CPrinter(program.algorithm.real_type()), program_(program), width_(width), lanes_(std::move(lanes)) {}

  /// A real expression as a vector, even if it is the same in every lane.
  std::string vector(const Expr& e) { return vector_code(e).text; }
  /// A contiguous read whose lanes past the axis's count are zero. (In a tile they otherwise hold anything.)
  /// It may be a product of reads if the axis fills whole vectors.
  std::string zero_padded(const Expr& read);
  /// The same, but 256 times too small, if it reads e4m3 numbers. They are quicker to load that way.
  std::optional<std::string> shrunk(const Expr& read);
  std::string address(const Expr& access);

  /// Writes the vector `value` to an element of a tile or tensor and those after it.
  void store(const Expr& target, const std::string& value, Writer& out);

  /// The axis along which an access is contiguous, if it has one.
  Expr contiguous_axis(const Expr& access) const;

 private:
  Code code(const Expr& e) override;
  Code load(const Expr& e) override;
  Code function(const Expr& e) override;
  std::string_view value_type(const Expr& e) const override;

  bool varies(const Expr& e) const { return lanes_.defined() && e.depends_on(lanes_); }
  bool is_contiguous(const Expr& access) const;
  Code vector_code(const Expr& e);
  Code vector_load(const Expr& access);
  /// A load that is contiguous, but whose guard holds only from one lane to another. Nothing if it is not
  /// that.
  std::optional<Code> load_between(const Expr& access);
  Code lane_by_lane(const Expr& e);
  /// The argument that tells a load or store how many positions are left, if they can run out.
  std::string remaining();
  std::string_view type_of(const Expr& access) const;

  const Program& program_;
  int width_;
  Expr lanes_;
};

}  // namespace attnc::cpu
