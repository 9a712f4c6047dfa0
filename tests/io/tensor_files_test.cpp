#include "attnc/io/tensor_files.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "attnc/io/file.h"
#include "attnc/io/file_limits.h"
#include "attnc/io/npy.h"
#include "io/file_bytes.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

using Values = std::vector<double>;

Tensors parse(const std::string& bytes) { return parse_tensors(Reader(bytes)); }

Tensor array(const std::string& bytes) {
  Reader reader(bytes);
  return parse_npy(reader);
}

void expect_tensor(const Tensor& tensor, std::string_view description, const Values& values) {
  EXPECT_EQ(describe(tensor), description);
  EXPECT_EQ(tensor.values(), values);
}

std::string entry(std::string_view name, std::string_view type, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, type, shape, offsets);
}

/// A safetensors file with the given entries and `size` bytes of data.
std::string file_of(const std::vector<std::string>& entries, size_t size) {
  std::string header;
  for (const std::string& text : entries) header += (header.empty() ? "" : ",") + text;
  return safetensors("{" + header + "}", std::string(size, '\0'));
}

std::string pair_npy() { return npy("<f4", "(2,)", bytes_of<float>({1, 2})); }

TEST(Npy, ReadsEveryVersionAndSpelling) {
  for (const char version : {1, 2, 3}) {
    const std::string header = R"({"shape": (1L,2L), "fortran_order":False,'descr':'<f8'})";
    expect_tensor(array(npy_with_header(header, bytes_of<double>({1, 2}), version)), "f64[1, 2]", {1, 2});
  }
}

TEST(Npy, ReadsEachTypeInBothByteOrders) {
  const struct {
    std::string type;
    std::string bytes;
    std::string description;
    double value;
  } cases[] = {
      {"f2", bytes_of<uint16_t>({0xc100}), "f16[]", -2.5},
      {"f4", bytes_of<float>({-2.5}), "f32[]", -2.5},
      {"f8", bytes_of<double>({0.1}), "f64[]", 0.1},
      {"b1", "\1", "bool[]", 1},
      {"i1", "\xfe", "i8[]", -2},
      {"i2", bytes_of<int16_t>({-300}), "i32[]", -300},
      {"i4", bytes_of<int32_t>({-70'000}), "i32[]", -70'000},
      {"i8", bytes_of<int64_t>({-5'000'000'000}), "i64[]", -5e9},
      {"u1", "\xfe", "i32[]", 254},
      {"u2", bytes_of<uint16_t>({65'000}), "i32[]", 65'000},
      {"u4", bytes_of<uint32_t>({4'000'000'000}), "i64[]", 4e9},
      {"u8", bytes_of<uint64_t>({5'000'000'000}), "i64[]", 5e9},
  };
  for (const auto& [type, bytes, description, value] : cases) {
    SCOPED_TRACE(type);
    expect_tensor(array(npy("<" + type, "()", bytes)), description, {value});
    expect_tensor(array(npy(">" + type, "()", {bytes.rbegin(), bytes.rend()})), description, {value});
  }
}

TEST(Npy, KeepsFortranOrderAsStrides) {
  const Tensor tensor = array(npy("<i2", "(2, 1, 3)", bytes_of<int16_t>({1, 4, -2, 5, 3, -6}), "True"));
  expect_tensor(tensor, "i32[2, 1, 3]", {1, -2, 3, 4, 5, -6});
  EXPECT_EQ(tensor.strides(), (Shape{1, 2, 2}));
}

TEST(Npy, ReadsEmptyArrays) { expect_tensor(array(npy("<f4", "(3, 0)")), "f32[3, 0]", {}); }

TEST(Npy, SaysWhatToDoAboutOtherTypes) {
  EXPECT_REFUSED(array(npy("<V2", "(1,)", "ab")), "bfloat16", "safetensors");
  EXPECT_REFUSED(array(npy("|O", "(1,)")), "Python objects", "own name");
  EXPECT_REFUSED(array(npy("<c8", "(1,)")), "complex", "real and imaginary");
  EXPECT_REFUSED(array(npy("<U3", "(1,)")), "'<U3' is not supported");
  EXPECT_REFUSED(array(npy("<", "(1,)", "ab")), "'<' is not supported");
  EXPECT_REFUSED(array(npy_with_header("{'descr': [('a', '<f4')]}")), "structured", "each field");
  EXPECT_REFUSED(array(npy("<u8", "()", bytes_of<uint64_t>({UINT64_MAX}))), "18446744073709551615", "i64");
}

TEST(Npy, RefusesADamagedHeader) {
  EXPECT_REFUSED(array("something else"), "not a .npy array");
  EXPECT_REFUSED(array(npy_with_header("{}", "", 4)), "version is 4.0");
  EXPECT_REFUSED(array(npy_with_header("{'descr': '<f4'}")), "lacks", "'shape'");
  EXPECT_REFUSED(array(npy_with_header("{'shape': (), 'shape': ()}")), "repeated key, 'shape'");
  EXPECT_REFUSED(array(npy_with_header("{'descr")), "expected a string");
  EXPECT_REFUSED(array(npy_with_header("{} x")), "expected the end");
  EXPECT_REFUSED(array(npy("<f4", "(1 2)")), "expected ','");
  EXPECT_REFUSED(array(npy("<f4", "()", "", "0")), "True or False");
  EXPECT_REFUSED(array(npy_with_header(std::string(70'000, ' '), "", 2)), "70000 bytes", "limit is 65536");
}

TEST(Npy, RefusesAShapeThatDoesNotMatchTheData) {
  EXPECT_REFUSED(array(npy("<f4", "(1000000, 1000000)", "abcd")), "needs 4000000000000 bytes, but has 4");
  EXPECT_REFUSED(array(pair_npy() + "x"), "needs 8 bytes, but has 9");
  EXPECT_REFUSED(array(npy("<f4", "(-1,)")), "negative");
  EXPECT_REFUSED(array(npy("<f4", "(4294967296, 4294967296)")), "limit of 2^48");
  EXPECT_REFUSED(array(npy("<f4", "(99999999999999999999,)")), "64-bit extent");
  EXPECT_REFUSED(array(npy("<f4", "(1,1,1,1,1,1,1,1,1)", "abcd")), "9 axes");
}

TEST(Npy, RefusesMoreThanTheMachineHolds) {
  const std::string header = npy("|i1", "(281474976710656,)");
  Reader reader(header.size() + kMaxElements, [&](uint64_t offset, std::span<char> into) {
    return header.copy(into.data(), into.size(), offset);
  });
  EXPECT_REFUSED(parse_npy(reader), "this machine's memory");
}

TEST(Npz, ReadsStoredAndDeflatedMembers) {
  const Tensors tensors = parse(zip({stored("q.npy", pair_npy()), deflated("layer.0/k.npy", pair_npy())}));
  ASSERT_EQ(tensors.size(), 2);
  expect_tensor(tensors.at("q"), "f32[2]", {1, 2});
  expect_tensor(tensors.at("layer.0/k"), "f32[2]", {1, 2});
  EXPECT_TRUE(parse(zip({})).empty());
}

TEST(Npz, ReadsALargeMemberThatCompressesWell) {
  const std::string data = std::string((1 << 24) - 1, '\0') + '\7';
  const Tensor mask = parse(zip({deflated("mask.npy", npy("|i1", "(16777216,)", data))})).at("mask");
  EXPECT_TRUE(std::string_view(static_cast<const char*>(mask.data()), mask.size()) == data);
}

TEST(Npz, RefusesABadChecksum) {
  for (Member member : {stored("q.npy", pair_npy()), deflated("q.npy", pair_npy())}) {
    member.crc ^= 1;
    EXPECT_REFUSED(parse(zip({member})), "tensor 'q'", "CRC");
  }
}

TEST(Npz, RefusesSizesThatLie) {
  const auto claiming = [](Member member, uint64_t size, uint64_t packed_size = 0) {
    member.size = size;
    if (packed_size != 0) member.packed_size = packed_size;
    return zip({member});
  };
  const std::string header = npy("|i1", "(3000000000,)");
  EXPECT_REFUSED(parse(claiming(stored("q.npy", pair_npy()), 5000)), "tensor 'q'", "claims 5000 bytes");
  EXPECT_REFUSED(parse(claiming(stored("q.npy", pair_npy()), 5000, 5000)), "tensor 'q'", "whole archive");
  EXPECT_REFUSED(parse(claiming(deflated("q.npy", header), uint64_t{1} << 40)), "tensor 'q'",
                 "limit of 4 GiB");
  EXPECT_REFUSED(parse(claiming(deflated("q.npy", header), header.size() + 3'000'000'000)), "tensor 'q'",
                 "truncated");
  EXPECT_REFUSED(parse(claiming(deflated("q.npy", pair_npy() + "more"), pair_npy().size())), "tensor 'q'",
                 "holds more");
}

TEST(Npz, RefusesMembersThatAreNotDistinctArrays) {
  Member bzip2 = stored("q.npy", pair_npy());
  bzip2.method = 12;
  EXPECT_REFUSED(parse(zip({bzip2})), "tensor 'q'", "method 12");
  EXPECT_REFUSED(parse(zip({stored("q.npy", pair_npy()), stored("q", pair_npy())})), "'q' appears twice");
  EXPECT_REFUSED(parse(zip({stored("notes.txt", "some words")})), "'notes.txt'", "not a .npy array");
  std::vector<Member> many;
  for (size_t n = 0; n <= kMaxTensorsInFile; ++n) many.push_back(stored(std::to_string(n), ""));
  EXPECT_REFUSED(parse(zip(many)), "4097 members", "limit is 4096");
}

TEST(Safetensors, AlignsDataFromAnyOffsetAndSkipsMetadata) {
  const std::string header = R"({"__metadata__":{"format":"pt"},)" + entry("a", "F64", "[]", "[3,11]") + "," +
                             entry("b", "BF16", "[1]", "[1,3]") + "," +
                             entry("c", "F8_E4M3", "[1]", "[0,1]") + "," +
                             entry("d", "I32", "[0,4]", "[1,1]") + "} ";
  const Tensors tensors = parse(safetensors(header, "\x7e\xc0\x3f" + bytes_of<double>({0.1})));
  ASSERT_EQ(tensors.size(), 4);
  expect_tensor(tensors.at("a"), "f64[]", {0.1});
  expect_tensor(tensors.at("b"), "bf16[1]", {1.5});
  expect_tensor(tensors.at("c"), "fp8[1]", {448});
  expect_tensor(tensors.at("d"), "i32[0, 4]", {});
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensors.at("a").data()) % 64, 0);
}

TEST(Safetensors, RefusesDataThatIsNotCoveredExactlyOnce) {
  const std::string q = entry("q", "F32", "[2]", "[0,8]");
  EXPECT_REFUSED(parse(file_of({q, entry("k", "F32", "[2]", "[4,12]")}, 12)), "'k'", "overlaps tensor 'q'");
  EXPECT_REFUSED(parse(file_of({q, entry("k", "F32", "[1]", "[12,16]")}, 16)), "'k'", "hole of 4 bytes");
  EXPECT_REFUSED(parse(file_of({q}, 11)), "last 3 bytes");
  EXPECT_REFUSED(parse(file_of({q, q}, 8)), "tensor 'q' appears twice");
  EXPECT_REFUSED(parse(file_of({entry("q", "I8", "[1000000000000]", "[0,1000000000000]")}, 8)), "'q'",
                 "truncated");
}

TEST(Safetensors, RefusesAnInconsistentEntry) {
  const auto parse_q = [](const char* type, const char* shape, const char* offsets) {
    parse(file_of({entry("q", type, shape, offsets)}, 8));
  };
  EXPECT_REFUSED(parse_q("F32", "[3]", "[0,8]"), "'q'", "F32[3] needs 12 bytes, but has 8");
  EXPECT_REFUSED(parse_q("C64", "[1]", "[0,8]"), "'q'", "\"C64\" is not supported", "BF16");
  EXPECT_REFUSED(parse_q("F32", "[4294967296,4294967296]", "[0,0]"), "'q'", "limit of 2^48");
  for (const char* shape : {"[-2]", "[2.0]", "2", "null", "[\"2\"]", "[9223372036854775808]"}) {
    EXPECT_REFUSED(parse_q("F32", shape, "[0,8]"), "'q'", "'shape' is", shape);
  }
  for (const char* offsets : {"[8,0]", "[0]", "[0,8,8]"}) {
    EXPECT_REFUSED(parse_q("F32", "[2]", offsets), "'q'", "a start and an end");
  }
  EXPECT_REFUSED(parse(safetensors(R"({"q":3})")), "'q'", "no 'dtype'");
  EXPECT_REFUSED(parse(safetensors(R"({"q":{"shape":[],"shape":[]}})")), "'shape' appears twice");
}

TEST(Safetensors, RefusesADamagedOrOversizedHeader) {
  EXPECT_REFUSED(parse(safetensors("{\"q\":")), "not valid JSON");
  EXPECT_REFUSED(parse(safetensors("[]")), "not a JSON object");
  EXPECT_REFUSED(parse(safetensors("{\"q\":" + std::string(1'000'000, '['))), "nested too deeply");
  EXPECT_REFUSED(parse(bytes_of<uint64_t>({UINT64_MAX}) + "{}"), "limit is 16777216");
  std::string long_list = "{\"q\":[";
  for (int n = 0; n < 300'000; ++n) long_list += "0,";
  EXPECT_REFUSED(parse(safetensors(long_list)), "limit of 262144 JSON tokens");
}

TEST(Safetensors, HoldsTensorsUpToTheLimit) {
  std::vector<std::string> entries;
  for (size_t n = 0; n < kMaxTensorsInFile; ++n)
    entries.push_back(entry(std::to_string(n), "I8", "[0]", "[0,0]"));
  EXPECT_EQ(parse(file_of(entries, 0)).size(), 4096);
  entries.push_back(entry("extra", "I8", "[0]", "[0,0]"));
  EXPECT_REFUSED(parse(file_of(entries, 0)), "limit of 4096 tensors");
}

TEST(Safetensors, AreWrittenWidestFirstBehindAPaddedHeader) {
  const ScratchFolder folder;
  write_safetensors(folder / "out",
                    {{"a", Tensor::of(DType::Bool, {1}, {1})}, {"b", Tensor::of(DType::F32, {}, {2})}});
  EXPECT_EQ(read_file(folder / "out", 1000),
            safetensors(R"({"a":{"data_offsets":[4,5],"dtype":"BOOL","shape":[1]},)"
                        R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}     )",
                        bytes_of<float>({2}) + "\1"));
}

TEST(Safetensors, RoundTripEveryTypeAndAnyStrides) {
  const float row[] = {1, 2, 3};
  Tensors tensors = {{"broadcast and reversed", Tensor(DType::F32, {2, 3}, row + 2, {0, -1})},
                     {"\"empty\"", Tensor(DType::F16, {0, 2}, nullptr)}};
  for (const DType dtype : kAllDTypes) {
    tensors.emplace(to_string(dtype), Tensor::of(dtype, {2, 3}, {0, 1, 2, 3, -4, 5}).transpose(0, 1));
  }
  const ScratchFolder folder;
  write_safetensors(folder / "out", tensors);
  const Tensors back = read_tensors(folder / "out");
  ASSERT_EQ(back.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) expect_tensor(back.at(name), describe(tensor), tensor.values());
}

TEST(Safetensors, ANameThatCannotBeWrittenKeepsTheOlderFile) {
  const ScratchFolder folder;
  const Tensor one = Tensor::of(DType::F32, {}, {1});
  write_atomically(folder / "out", "old");
  EXPECT_REFUSED(write_safetensors(folder / "out", {{"__metadata__", one}}), "reserves the name");
  EXPECT_REFUSED(write_safetensors(folder / "out", {{"\xff", one}}), "UTF-8");
  EXPECT_EQ(read_file(folder / "out", 10), "old");
}

TEST(TensorFiles, AreRecognisedByContent) {
  const ScratchFolder folder;
  write_atomically(folder / "a.safetensors", zip({deflated("q.npy", pair_npy())}));
  expect_tensor(read_tensors(folder / "a.safetensors").at("q"), "f32[2]", {1, 2});
  // These lengths begin like a pickle and like a zip archive.
  for (const size_t length : {0x0280, 0x4b50}) {
    EXPECT_TRUE(parse(safetensors("{}" + std::string(length - 2, ' '))).empty());
  }
}

TEST(TensorFiles, OtherFormatsGetAdvice) {
  EXPECT_REFUSED(parse(zip({stored("model/data.pkl", "")})), "torch.save", "save_file");
  EXPECT_REFUSED(parse("\x80\x02\x8a\x0a old torch"), "torch.save", "save_file");
  EXPECT_REFUSED(parse(pair_npy()), "NAME=FILE");
  EXPECT_REFUSED(parse("version https://"), "git lfs pull");
  EXPECT_REFUSED(parse("1,2\n3,4\n5,6\n"), "neither", "\"1,2\\x0a3,4");
  EXPECT_REFUSED(parse(""), "empty");
}

TEST(TensorFiles, RefusalsNameTheFile) {
  const ScratchFolder folder;
  write_atomically(folder / "cut", file_of({entry("q", "F32", "[2]", "[0,8]")}, 7));
  EXPECT_REFUSED(read_tensors(folder / "cut"), "/cut': tensor 'q': truncated");
  EXPECT_REFUSED(read_npy(folder / "cut"), "/cut': this is not a .npy array");
  EXPECT_REFUSED(read_tensors(folder / "absent"), "/absent'", "No such file");
  EXPECT_REFUSED(read_tensors(folder.path()), "Is a directory");
}

TEST(TensorFiles, AreReadFromPipes) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { std::ofstream(folder / "pipe") << pair_npy(); });
  expect_tensor(read_npy(folder / "pipe"), "f32[2]", {1, 2});
}

TEST(TensorFiles, EveryTruncationIsRefused) {
  const auto check = [](const std::string& bytes, const auto& parser) {
    for (size_t size = 1; size < bytes.size(); ++size)
      EXPECT_REFUSED(parser(bytes.substr(0, size)), "truncated") << size;
  };
  check(pair_npy(), array);
  check(zip({deflated("q.npy", pair_npy())}), parse);
  check(file_of({entry("q", "F32", "[2]", "[0,8]")}, 8), parse);
}

TEST(TensorFiles, NoFlippedBitOfAnArchiveChangesAValue) {
  const std::string bytes = zip({stored("q.npy", pair_npy()), deflated("k.npy", pair_npy())});
  size_t refusals = 0;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    try {
      for (const auto& [name, tensor] : parse(damaged)) expect_tensor(tensor, "f32[2]", {1, 2});
    } catch (const UserError&) {
      ++refusals;
    }
  }
  EXPECT_GE(refusals, 8 * pair_npy().size());
}

}  // namespace
}  // namespace attnc::testing
