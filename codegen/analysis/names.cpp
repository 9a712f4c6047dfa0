#include "attnc/codegen/analysis/names.h"

namespace attnc {

Names::Names(const Algorithm& algorithm) {
  for (const DimDecl& dim : algorithm.dims) taken_.insert(dim.name);
  for (const ParamDecl& param : algorithm.params) taken_.insert(param.name);
  for (const InputDecl& input : algorithm.inputs) taken_.insert(input.name);
  for (const FuncDecl& func : algorithm.funcs) taken_.insert(func.name);
}

std::string Names::fresh(const std::string& hint) {
  std::string name = hint;
  for (int number = 2; !taken_.insert(name).second; ++number) name = hint + std::to_string(number);
  return name;
}

}  // namespace attnc
