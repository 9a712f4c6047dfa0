#pragma once

#include "attnc/codegen/gradient.h"
#include "attnc/specs/catalogue.h"
#include "support/draws.h"

namespace attnc::testing {

/// Attention that is narrow in its type and wide in its heads, as Hopper's bulk copies need it. Both lengths
/// end inside a tile, and the stream outlasts a ring.
struct WideDraw {
  explicit WideDraw(uint64_t seed) {
    constexpr int64_t kWidths[][2] = {{128, 128}, {64, 64}, {256, 256}, {192, 128},
                                      {96, 96},   {80, 80}, {512, 512}};
    const auto& [key_dim, value_dim] = kWidths[seed % std::size(kWidths)];
    Dice dice(seed);
    const std::string spec =
        key_dim > 256
            ? "sdpa"
            : dice.among<std::string>({"sdpa", "sdpa", "varlen", "paged", "documents", "t5_attention"});
    const bool trains = key_dim <= 256 && spec != "paged" && (seed < 4 || dice.one_in(2));
    is_fp8 = !trains && (spec == "sdpa" || spec == "varlen") && key_dim % 32 == 0 && dice.one_in(2);
    const int64_t group = key_dim > 128 ? 1 : dice.number({1, 4, 7});
    if (dice.below(3) > 0) options["causal"] = true;
    if (dice.one_in(4)) options["window_left"] = dice.number({0, 70, 150});
    if (dice.one_in(4)) options["softcap"] = 5.0;

    Config config{options};
    config.options.insert({{"dtype", is_fp8 ? "fp8" : dice.among<std::string>({"f16", "bf16"})},
                           {"key_dim", key_dim},
                           {"value_dim", value_dim},
                           {"batch", spec == "varlen" || key_dim <= 128 ? 2 : 1},
                           {"heads", group},
                           {"kv_heads", 1},
                           {"q_len", 130 / group + dice.below(70)},
                           {"kv_len", 260 + dice.below(140)}});
    std::vector<std::string> extras = {"alibi_slopes", "sinks"};
    if (spec == "sdpa") extras.insert(extras.end(), {"bias", "kv_lengths"});
    if (is_fp8) extras.insert(extras.end(), {"q_scale", "k_scale", "v_scale"});
    for (const std::string& name : extras) {
      if (dice.one_in(3)) config.inputs[name];
    }
    // A bias travels in the pipeline if its rows are whole chunks.
    if (config.inputs.contains("bias") && seed % 4 < 3)
      config.options["kv_len"] = int64_t{272} + 16 * dice.below(8);
    variant = trains ? with_gradients(specs::find(spec), {"q", "k", "v"}) : specs::find(spec);
    problem = Problem::example(variant, config);
    inputs = sample_inputs(problem, Sampling::Varied, seed);

    schedule = {.splits = !trains && dice.one_in(4) ? 2 : 1, .copies = Copies::Bulk};
    if (trains) schedule.passes = dice.one_in(4) ? 2 : 1;
    if (dice.one_in(4)) schedule.stages = 3;
    if (is_fp8 && value_dim <= 128 && dice.below(3) > 0) schedule.fp8_weights = true;
    std::string text = spec + (trains ? " with gradients" : "");
    for (const auto& [name, value] : config.options) text += fmt::format(" {}={}", name, to_string(value));
    for (const auto& [name, given] : config.inputs) text += " " + name;
    announce(seed, text, {.schedule = schedule, .target = "cuda"});
  }

  Kernel kernel() const { return Kernel(variant, options, {.schedule = schedule, .target = "cuda"}); }

  Variant variant;
  Options options;
  Problem problem;
  Tensors inputs;
  Schedule schedule;
  bool is_fp8;
};

}  // namespace attnc::testing
