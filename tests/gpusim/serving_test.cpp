// Steps of decoding against contiguous, paged, quantised and latent caches, as the interpreter counts them.

#include <fmt/core.h>

#include "attnc/runtime/cuda/memory.h"
#include "attnc/specs/catalogue.h"
#include "harness.h"
#include "support/kernels.h"

namespace gpusim::tests {
namespace {

using attnc::DType;
using OptionalInputs = decltype(attnc::Config::inputs);

/// One call on Hopper, whose outputs are held to the reference.
class DecodeStep {
 public:
  DecodeStep(const std::string& spec, const attnc::Options& sizes, const OptionalInputs& types = {})
      : variant_(attnc::specs::find(spec)), problem_(attnc::Problem::example(variant_, {sizes, types})) {
    if (sizes.contains("page_bits")) options_["page_bits"] = sizes.at("page_bits");
    inputs = sample_inputs(problem_, attnc::Sampling::Full);
  }

  void set(const std::string& name, const std::vector<double>& values) {
    attnc::Tensor& tensor = inputs.at(name);
    tensor = attnc::Tensor::of(tensor.dtype(), tensor.shape(), values);
  }

  void scale(const std::string& name, const std::function<double(size_t)>& factor) {
    std::vector<double> values = inputs.at(name).values();
    for (size_t n = 0; n < values.size(); ++n) values[n] *= factor(n);
    set(name, values);
  }

  std::vector<nlohmann::json> run(const std::string& schedule = "", Ordinal device = Sm90) const {
    const ScopedContext context(device);
    const attnc::Kernel kernel(variant_, options_,
                               {.schedule = attnc::Schedule::parse(schedule), .target = "cuda"});
    const attnc::Tensors there = attnc::cuda::upload(inputs, attnc::Device{device});
    attnc::Tensors outputs;
    std::vector<nlohmann::json> launches = count([&] { outputs = kernel(there); });
    EXPECT_TRUE(attnc::testing::match_reference(problem_, inputs, attnc::cuda::download(outputs), 1 << 18));
    return launches;
  }

  double bytes_moved(const std::string& schedule) const {
    double sectors = 0;
    for (const nlohmann::json& launch : run(schedule))
      sectors +=
          launch["total"]["sectors_read"].get<double>() + launch["total"]["sectors_written"].get<double>();
    return 32 * sectors;
  }

  double cache_bytes() const {
    double bytes = 0;
    for (const auto& [name, tensor] : inputs) {
      if (name.ends_with("_pages") || name.ends_with("_scale"))
        bytes += static_cast<double>(tensor.size() * size_of(tensor.dtype()));
    }
    return bytes;
  }

  attnc::Tensors inputs;

 private:
  attnc::Variant variant_;
  attnc::Problem problem_;
  attnc::Options options_;
};

attnc::Options grouped_heads(attnc::Options sizes) {
  sizes.insert({{"dtype", "bf16"}, {"batch", 1}, {"heads", 4}, {"kv_heads", 1}, {"key_dim", 128}});
  return sizes;
}

OptionalInputs pages_of(DType dtype) {
  return {{"k_pages", {dtype}}, {"v_pages", {dtype}}, {"k_scale", {DType::F32}}, {"v_scale", {DType::F32}}};
}

TEST(Serving, AStepIsOneLaunchOrTwoIfItSplits) {
  const DecodeStep paged("paged", grouped_heads({{"batch", 3}, {"kv_len", 600}}));
  EXPECT_EQ(paged.run("splits=1").size(), 1);
  const std::vector<nlohmann::json> split = paged.run();
  ASSERT_EQ(split.size(), 2);
  EXPECT_THAT(split[1].dump(), testing::HasSubstr("griddepcontrol.wait"));
  const DecodeStep padded("decode", grouped_heads({{"kv_len", 100}}), {{"kv_lengths", {}}});
  EXPECT_EQ(padded.run().size(), 1);
}

TEST(Serving, OneLongSequenceAmongShortOnesIsSharedByAllTheBlocks) {
  // The batch is wider than a warp, which takes 32 sequences at a time, and the last queries are padding.
  constexpr int kBatch = 35;
  DecodeStep step(
      "paged",
      grouped_heads({{"batch", kBatch}, {"total_q", 48}, {"key_dim", 32}, {"kv_len", 2048}, {"pages", 128}}));
  std::vector<double> lengths(kBatch, 3);
  lengths[2] = 0;
  lengths[33] = 2048;
  std::vector<double> offsets = {0};
  for (int n = 0; n < kBatch; ++n) offsets.push_back(offsets.back() + (n == 5 ? 7 : n == 6 ? 0 : 1));
  step.set("kv_lengths", lengths);
  step.set("q_offsets", offsets);
  const nlohmann::json partial = step.run("split_total=9").at(0);

  // Each split of a tile of rows writes its own sums once. The long sequence has eight, and the one with
  // seven queries has two tiles.
  double stores = 0;
  for (const nlohmann::json& line : partial["lines"]) {
    if (line["sectors_written"] > 0) stores = std::max(stores, line["instructions"].get<double>());
  }
  EXPECT_EQ(stores, 8 + 2 + (kBatch - 3));
}

/// The bytes that a call moves for each further byte of its cache.
double traffic_of(const std::string& spec, attnc::Options sizes, const OptionalInputs& types = {}) {
  sizes["kv_len"] = 64;
  const DecodeStep shorter(spec, sizes, types);
  sizes["kv_len"] = 128;
  const DecodeStep longer(spec, sizes, types);
  const double traffic = (longer.bytes_moved("splits=1") - shorter.bytes_moved("splits=1")) /
                         (longer.cache_bytes() - shorter.cache_bytes());
  fmt::print("bytes moved for each byte of the cache: {:.4f}\n", traffic);
  return traffic;
}

TEST(Serving, DraftsShareTheKeysThatAreLoaded) {
  EXPECT_LE(traffic_of("paged", grouped_heads({{"q_len", 8}})), 1.05);
}

TEST(Serving, QuantisedPagesAreReadOnce) {
  EXPECT_LE(traffic_of("paged", grouped_heads({}), pages_of(DType::F8)), 1.05);
}

TEST(Serving, ALatentPageIsReadOnceForTheKeysAndValuesOfAllItsHeads) {
  EXPECT_LE(traffic_of("mla", {{"dtype", "bf16"}, {"batch", 1}, {"heads", 64}}), 1.05);
}

TEST(Serving, NibblesAndTheirScalesAreReadOnce) {
  EXPECT_LE(traffic_of("paged", grouped_heads({{"page_bits", 4}}), pages_of(DType::I8)), 1.05);
}

/// What the main loop of an unsplit step runs for each of 512 keys.
double instructions_of(const std::string& spec, attnc::Options sizes, const OptionalInputs& types = {}) {
  constexpr int kKeys = 512;
  sizes["kv_len"] = kKeys;
  const nlohmann::json launch = DecodeStep(spec, sizes, types).run("splits=1").at(0);
  const double each = launch["main_loop"]["instructions"].get<double>() / kKeys;
  fmt::print("instructions for each key: {:.1f}\n", each);
  return each;
}

TEST(Serving, QuantisedPagesTakeFewMoreInstructionsThanBf16Ones) {
  const double plain = instructions_of("paged", grouped_heads({}));
  for (const DType pages : {DType::F8, DType::E5M2})
    EXPECT_LE(instructions_of("paged", grouped_heads({}), pages_of(pages)), 1.5 * plain) << to_string(pages);
  EXPECT_LE(instructions_of("paged", grouped_heads({{"page_bits", 4}}), pages_of(DType::I8)), 1.75 * plain);
}

attnc::Options latent_heads(attnc::Options sizes) {
  sizes.insert({{"dtype", "bf16"}, {"batch", 1}, {"heads", 16}, {"page_size", 64}});
  return sizes;
}

TEST(Serving, LatentDraftsShareAWarpgroupsInstructions) {
  const auto step = [](int tokens) {
    return DecodeStep("mla", latent_heads({{"q_len", tokens}, {"kv_len", 128}})).run("splits=1").at(0);
  };
  const nlohmann::json one = step(1);
  EXPECT_THAT(one.dump(), AllOf(testing::HasSubstr("wgmma.mma_async"), Not(testing::HasSubstr("mma.sync"))));
  // Both dots, of 64 rows by 128 keys, in units of 16 x 8 x 16. No score is computed twice.
  EXPECT_EQ(one["main_loop"]["mma"], 64 * 128 * (576 + 512) / 2048);
  EXPECT_EQ(one["main_loop"]["bank_conflicts"], 0);
  const double single = one["main_loop"]["instructions"];
  for (const auto& [tokens, blocks] : {std::pair(4, 1), {8, 2}})
    EXPECT_LE(step(tokens)["main_loop"]["instructions"].get<double>(), 1.1 * blocks * single) << tokens;
}

TEST(Serving, LatentPagesOfEachKindServeFewRowsAndMany) {
  for (const int heads : {16, 40}) {
    const attnc::Options sizes = latent_heads({{"heads", heads}, {"kv_len", 70}, {"page_size", 16}});
    attnc::Options nibbles = sizes;
    nibbles["page_bits"] = 4;
    for (const DecodeStep& step :
         {DecodeStep("mla", sizes, {{"kv_pages", {DType::F8}}}), DecodeStep("mla", nibbles)})
      EXPECT_EQ(step.run("splits=1").at(0).dump().find("wgmma") != std::string::npos, heads > 32);
  }
}

TEST(Serving, NibblesInRegistersKeepScalesOfAnySize) {
  // In f16, the scaled weights would vanish without their units.
  for (const auto& [dtype, unit, schedule] : {std::tuple("bf16", 0x1p40, "warps=1"),
                                              {"f16", 0x1p-9, "warps=1"},
                                              {"f16", 1.0, "warps=2 tile_stream=32"}}) {
    OptionalInputs types = {{"k_scale", {DType::F32}}, {"v_scale", {DType::F32}}};
    DecodeStep step(
        "paged",
        grouped_heads(
            {{"dtype", dtype}, {"page_bits", 4}, {"key_dim", 96}, {"value_dim", 64}, {"kv_len", 150}}),
        types);
    step.scale("v_scale", [size = unit](size_t n) {
      return size * (n % 7 == 0 ? 8 : n % 3 == 0 ? 0x1p-20 : 1);
    });
    EXPECT_THAT(step.run(std::string("splits=1 ") + schedule, Sm80).at(0).dump(), testing::HasSubstr("lop3"));
  }
}

TEST(Serving, BytesInRegistersKeepTheRangeOfBf16) {
  for (const auto& [pages, device] :
       {std::pair(DType::F8, Sm90), {DType::F8, Sm80}, {DType::E5M2, Sm80}, {DType::I8, Sm80}}) {
    DecodeStep step("paged", grouped_heads({{"key_dim", 48}, {"kv_len", 150}}), pages_of(pages));
    step.scale("q", [](size_t) { return 0x1p30; });
    step.scale("k_scale", [](size_t) { return 0x1p-30; });
    step.scale("v_scale", [](size_t n) { return n % 7 == 0 ? 0x1p25 : n % 2 == 0 ? 0x1p20 : 0x1p-20; });
    step.run("splits=1 tile_stream=32", device);
  }
}

}  // namespace
}  // namespace gpusim::tests
