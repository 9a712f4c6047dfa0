#include "attnc/codegen/emit/host_prelude.h"

#include <fmt/format.h>

#include "attnc/codegen/emit/workspace.h"

namespace attnc {
namespace {

constexpr std::string_view kScalars =
#include "scalars.text"
    ;
constexpr std::string_view kCalls =
#include "calls.text"
    ;

}  // namespace

std::vector<Piece> host_pieces(std::span<const std::string_view> files, const Words& facts) {
  std::vector<std::string_view> all = {kScalars};
  all.insert(all.end(), files.begin(), files.end());
  all.push_back(kCalls);
  std::vector<Piece> pieces = pieces_of(all, facts);
  pieces.insert(pieces.begin(),
                {"kWorkspaceAlignment",
                 fmt::format("constexpr i64 kWorkspaceAlignment = {};\n\n", kWorkspaceAlignment)});
  return pieces;
}

}  // namespace attnc
