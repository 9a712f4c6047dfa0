#include "attnc/codegen/cuda/emit.h"

#include "attnc/dsl/error.h"

namespace attnc::cuda {

DeviceCode emit_kernels(const Program&, const Arch&, const std::string&) {
  refuse("this attnc has no CUDA back end");
}
std::string device_source(const std::string&, const Algorithm&, const Arch&) {
  refuse("this attnc has no CUDA back end");
}

}  // namespace attnc::cuda
