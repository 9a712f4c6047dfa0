#include "attnc/runtime/state.h"

#include "attnc/io/file.h"
#include "support/calls.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

/// A convolution of three taps, which keeps each of two sequences' last two tokens.
class StateOfAConvolution : public ::testing::Test {
 protected:
  static Tensors tokens(const std::vector<double>& values, int64_t batch = 2) {
    return {{"x", Tensor::of(DType::F32, {batch, 1, std::ssize(values) / batch}, values)},
            {"weight", Tensor::of(DType::F32, {1, 1, 3}, {100, 10, 1})}};
  }
  static std::vector<double> history(const State& of) { return of.tensors().at("next_conv_state").values(); }
  std::vector<double> step(const std::vector<double>& values) {
    return state.step(kernel, tokens(values)).at("out").values();
  }

  Kernel kernel{specs::find("causal_conv")};
  State state{kernel, tokens({0, 0})};
  ScratchFolder folder;
  std::filesystem::path file = folder / "state.safetensors";
};

TEST_F(StateOfAConvolution, StartsAtZeroAndLastsThroughStepsShorterThanTheHistory) {
  EXPECT_EQ(step({1, 4}), (std::vector<double>{1, 4}));
  EXPECT_EQ(step({2, 5}), (std::vector<double>{12, 45}));
  EXPECT_EQ(step({3, 6}), (std::vector<double>{123, 456}));
}

TEST_F(StateOfAConvolution, IsResetWholeOrForOneSequence) {
  step({1, 2, 3, 4});
  state.reset(1);
  EXPECT_EQ(history(state), (std::vector<double>{1, 2, 0, 0}));
  EXPECT_REFUSED(state.reset(2), "no sequence 2");
  state.reset();
  EXPECT_EQ(history(state), std::vector<double>(4, 0));
}

TEST_F(StateOfAConvolution, RollsBackToACopy) {
  step({1, 2, 3, 4});
  const State checkpoint = state;
  step({9, 9});
  EXPECT_EQ(history(checkpoint), (std::vector<double>{1, 2, 3, 4}));
  state = checkpoint;
  EXPECT_EQ(step({5, 6}), (std::vector<double>{125, 346}));
}

TEST_F(StateOfAConvolution, StaysAsItWasAfterABadFileOrCall) {
  step({1, 2, 3, 4});
  state.save(file);
  std::string bytes = read_file(file, 1 << 20);
  step({5, 6});
  bytes.back() ^= 1;
  write_atomically(file, bytes);
  EXPECT_REFUSED(state.load(file), "damaged");
  write_atomically(file, bytes.substr(0, bytes.size() - 3));
  EXPECT_REFUSED(state.load(file), "state.safetensors");
  State(kernel, tokens({0}, 1)).save(file);
  EXPECT_REFUSED(state.load(file), "f32[1, 1, 2]", "f32[2, 1, 2]");
  EXPECT_REFUSED(state.step(kernel, tokens({7}, 1)), "'conv_state'");
  EXPECT_EQ(history(state), (std::vector<double>{2, 5, 4, 6}));
}

TEST_F(StateOfAConvolution, LoadsAFileOfVersion1) {
  state.load(ATTNC_FIXTURES "/state_v1.safetensors");
  EXPECT_EQ(history(state), (std::vector<double>{1, 2, 3, 4}));
}

TEST(StateOfASpecWithNone, IsRefused) {
  EXPECT_REFUSED(State(Kernel(specs::find("sdpa")), small_inputs("sdpa", {{"q_len", 2}, {"kv_len", 2}})),
                 "has no state");
}

}  // namespace
}  // namespace attnc::testing
