#include "harness.h"

#include <fstream>
#include <random>

#include "attnc/runtime/cuda/compiler.h"

namespace gpusim::tests {

void check(Result result) {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  if (result != Success) throw std::runtime_error(name);
}

const std::string& ptx_of(const std::string& source, const std::string& arch) {
  using namespace attnc::cuda;
  static std::map<std::string, std::string> compiled;
  std::string& ptx = compiled[arch + source];
  if (ptx.empty()) ptx = Binary(compile(recipe_for(source, find_arch(arch)))).ptx;
  return ptx;
}

Result MapArguments::encode(void* map) const {
  const std::vector<unsigned> steps(box.size(), 1);
  std::vector<uint64_t> some_strides = strides;
  some_strides.push_back(0);
  return cuTensorMapEncodeTiled(map, type, box.size(), address, extents.data(), some_strides.data(),
                                box.data(), steps.data(), 0, swizzle, 0, 0);
}

EncodedMap MapArguments::encode() const {
  EncodedMap map;
  check(encode(&map));
  return map;
}

Entry* load(const std::string& ptx, const std::string& name) {
  Module* module = nullptr;
  Entry* entry = nullptr;
  check(cuModuleLoadData(&module, ptx.c_str()));
  check(cuModuleGetFunction(&entry, module, name.c_str()));
  return entry;
}

std::vector<nlohmann::json> count(const std::function<void()>& work) {
  using Reports = std::vector<nlohmann::json>;
  Reports reports;
  const auto stop = [](Reports*) { gpusim_observe_launches(nullptr, nullptr); };
  const std::unique_ptr<Reports, decltype(stop)> observing(&reports);
  gpusim_observe_launches(
      [](const char* json, void* user) {
        static_cast<Reports*>(user)->push_back(nlohmann::json::parse(json));
      },
      &reports);
  work();
  check(cuCtxSynchronize());
  return std::move(*observing);
}

std::string complaints_of(const std::function<void()>& work) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(work());
  return testing::internal::GetCapturedStderr();
}

ScopedContext::ScopedContext(Ordinal device) {
  setenv("GPUSIM_ARCH", "sm_80,sm_75,sm_90,sm_120", 1);
  setenv("ATTNC_CUDA_DRIVER", GPUSIM_LIBRARY, 1);
  unsetenv("GPUSIM_DEVICES");
  check(cuInit(0));
  check(cuCtxCreate_v2(&context_, 0, device));
}

Halves::Halves(attnc::DType dtype, size_t size, unsigned seed) : bits(size) {
  std::mt19937 engine(seed);
  for (uint16_t& element : bits) {
    attnc::encode(dtype, engine() / 0x1p30 - 2, &element);
    values.push_back(attnc::decode(dtype, &element));
  }
}

std::pair<Entry*, unsigned> load_triton(const std::string& name) {
  int device = 0;
  check(cuCtxGetDevice(&device));
  std::ifstream file(GPUSIM_TRITON "/" + name + (device == Sm90 ? "_sm90.ptx" : "_sm80.ptx"));
  const std::string ptx(std::istreambuf_iterator<char>(file), {});
  const std::string label = "Shared bytes: ";
  const int shared_bytes = std::stoi(ptx.substr(ptx.find(label) + label.size()));
  Entry* entry = load(ptx, name);
  check(cuFuncSetAttribute(entry, MaxDynamicSharedBytes, shared_bytes));
  return {entry, shared_bytes};
}

void run_triton_attention(Pointer q, Pointer k, Pointer v, Pointer out, unsigned heads, int length,
                          float scale) {
  const auto [entry, shared_bytes] = load_triton("attention");
  const LaunchConfig config{{length / 128U, heads, 1}, {128, 1, 1}, shared_bytes};
  // Triton adds two pointers to scratch memory, which these kernels do not use.
  check(launch(entry, config, q, k, v, out, length, scale, Pointer(), Pointer()));
}

}  // namespace gpusim::tests
