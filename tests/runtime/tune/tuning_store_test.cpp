#include "attnc/runtime/tuning_store.h"

#include <gmock/gmock.h>

#include <cmath>

#include "attnc/io/file.h"
#include "runtime/mishaps.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

std::string content(const fs::path& path) { return read_file(path, 1 << 20); }

fs::path version_1_file() { return fs::path(ATTNC_FIXTURES) / "tuning_v1.json"; }

std::string version_1_with(const std::string& from, const std::string& to) {
  std::string text = content(version_1_file());
  return text.replace(text.find(from), from.size(), to);
}

/// With the defaults, the record in the version 1 file.
TuningRecord record(std::int64_t kv_len = 8192, const std::string& schedule = "lanes=width splits=8") {
  return {.key = {"5f0c2a91", "Example CPU", {{"batch", 1}, {"kv_len", kv_len}}},
          .spec = "decode",
          .signature = "f32 heads=32 kv_heads=8 key_dim=128",
          .schedule = schedule,
          .seconds = 0.002,
          .estimated_seconds = 0.003,
          .trials = {{"lanes=width splits=2", 0.003}, {schedule, 0.002}}};
}

class TuningStoreTest : public ::testing::Test {
 protected:
  std::vector<TuningRecord> on_disk() const { return TuningStore(path).records(); }

  ScratchFolder scratch;
  fs::path path = scratch / "tuning.json";
  TuningStore store{path};
};

TEST_F(TuningStoreTest, WritesNothingUntilItHasARecord) {
  EXPECT_EQ(store.find(record().key), std::nullopt);
  store.clear();
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST_F(TuningStoreTest, OpensVersion1) {
  fs::copy_file(version_1_file(), path);
  EXPECT_THAT(store.records(), ElementsAre(record()));
}

TEST_F(TuningStoreTest, WritesTheDocumentedLayout) {
  store.put(record());
  EXPECT_EQ(content(path), content(version_1_file()));
}

TEST_F(TuningStoreTest, FindsOnlyTheExactKey) {
  store.put(record());
  const TuningKey key = record().key;
  EXPECT_EQ(store.find(key), record());
  EXPECT_EQ(store.find({"other", key.device, key.bucket}), std::nullopt);
  EXPECT_EQ(store.find({key.algorithm, "other", key.bucket}), std::nullopt);
  EXPECT_EQ(store.find(record(4096).key), std::nullopt);
}

TEST_F(TuningStoreTest, SeesWhatOthersWriteLater) {
  store.put(record(1, "splits=1"));
  EXPECT_EQ(store.find(record(1).key), record(1, "splits=1"));
  TuningStore(path).put(record(1, "splits=2"));
  EXPECT_EQ(store.find(record(1).key), record(1, "splits=2"));
  TuningStore(path).clear();
  EXPECT_THAT(store.records(), IsEmpty());
}

TEST_F(TuningStoreTest, LosesNothingWhenTwoTunersWriteAtOnce) {
  constexpr int kEach = 20;
  const auto tune = [&](int tuner) {
    for (int i = 0; i < kEach; ++i) store.put(record(std::int64_t{1} << (tuner * kEach + i)));
    return true;
  };
  EXPECT_THAT(run_processes(2, tune), Each(0));
  EXPECT_THAT(on_disk(), SizeIs(2 * kEach));
}

TEST_F(TuningStoreTest, SurvivesAWriterKilledMidway) {
  store.put(record(1));
  const auto die = [&](int /*process*/) {
    die_writing_past(100);
    store.put(record(2));
    return true;
  };
  ASSERT_TRUE(WIFSIGNALED(run_processes(1, die)[0]));
  store.put(record(4));
  EXPECT_THAT(on_disk(), ElementsAre(record(1), record(4)));
}

TEST_F(TuningStoreTest, KeepsEachDamagedFileAsideWithOneWarning) {
  write_atomically(path, "{\"format\": ");
  const auto look_twice = [&] {
    EXPECT_EQ(store.find(record().key), std::nullopt);
    EXPECT_THAT(store.records(), IsEmpty());
  };
  EXPECT_THAT(warnings_of(look_twice), ElementsAre(HasSubstr("tuning.json.damaged-1")));
  write_atomically(path, "[]");
  EXPECT_THAT(warnings_of([&] { store.put(record()); }), ElementsAre(HasSubstr("tuning.json.damaged-2")));

  EXPECT_EQ(content(scratch / "tuning.json.damaged-1"), "{\"format\": ");
  EXPECT_EQ(content(scratch / "tuning.json.damaged-2"), "[]");
  EXPECT_THAT(on_disk(), ElementsAre(record()));
}

TEST_F(TuningStoreTest, LeavesANewerVersionUntouched) {
  const std::string newer = R"({"format": "attnc-tuning", "version": 2, "unheard of": []})";
  write_atomically(path, newer);
  const auto warnings = warnings_of([&] {
    EXPECT_EQ(store.find(record().key), std::nullopt);
    store.put(record());
    EXPECT_EQ(store.find(record().key), record());
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("version 2, from a newer attnc")));
  EXPECT_REFUSED(store.clear(), "newer attnc");
  EXPECT_REFUSED(store.import_from(version_1_file()), "newer attnc");
  EXPECT_REFUSED(store.export_to(scratch / "out.json"), "newer attnc");
  EXPECT_EQ(content(path), newer);
}

TEST_F(TuningStoreTest, RemembersWhatItCannotSaveAndSavesItLater) {
  write_atomically(scratch / "obstacle", "a file in the folder's place");
  TuningStore blocked(scratch / "obstacle" / "tuning.json");
  const auto warnings = warnings_of([&] {
    blocked.put(record(1));
    blocked.put(record(2));
    EXPECT_EQ(blocked.find(record(1).key), record(1));
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("last only as long as this process")));

  fs::remove(scratch / "obstacle");
  blocked.put(record(4));
  EXPECT_THAT(TuningStore(blocked.path()).records(), ElementsAre(record(1), record(2), record(4)));
}

TEST_F(TuningStoreTest, ChangesNothingWhenAnImportMeetsAFullDisk) {
  store.put(record(1));
  {
    const FullDisk full(100);
    EXPECT_THROW(store.import_from(version_1_file()), Error);
  }
  EXPECT_THAT(store.records(), ElementsAre(record(1)));
}

TEST_F(TuningStoreTest, RefusesARecordThatWouldSpoilTheFile) {
  TuningRecord unmeasured = record();
  unmeasured.seconds = std::nan("");
  EXPECT_REFUSED(store.put(unmeasured), "cannot store", "seconds");
  EXPECT_THAT(store.records(), IsEmpty());
}

TEST_F(TuningStoreTest, ImportsAnExportOverItsOwnRecords) {
  TuningStore elsewhere(scratch / "elsewhere" / "tuning.json");
  elsewhere.put(record(1, "theirs"));
  elsewhere.put(record(2, "theirs"));
  elsewhere.export_to(scratch / "shipped.json");
  store.put(record(2, "ours"));
  store.put(record(4, "ours"));
  EXPECT_EQ(store.import_from(scratch / "shipped.json"), 2);
  EXPECT_THAT(on_disk(), ElementsAre(record(1, "theirs"), record(2, "theirs"), record(4, "ours")));
}

TEST_F(TuningStoreTest, RefusesABadImportAndChangesNothing) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "parse error at line 1"},
      {std::string(100000, '['), "nested too deeply"},
      {version_1_with("attnc-tuning", "other"), "'format' is \"other\""},
      {version_1_with("\"version\": 1", "\"version\": 7"), "version 7, from a newer attnc"},
      {version_1_with("8192", "-1"), "'records[0].bucket.kv_len' is -1"},
      {version_1_with("0.002", "\"fast\""), "'records[0].seconds' is \"fast\", but it must be a number"},
      {version_1_with("}\n  ]", "}, {}]"), "'records[1].spec' is missing"}};
  store.put(record(1));
  const fs::path bad = scratch / "bad.json";
  EXPECT_REFUSED(store.import_from(bad), "bad.json", "No such file");
  for (const auto& fault : faults) {
    write_atomically(bad, fault.first);
    EXPECT_REFUSED(store.import_from(bad), "bad.json", fault.second);
    EXPECT_EQ(content(bad), fault.first);
  }
  EXPECT_THAT(store.records(), ElementsAre(record(1)));
}

}  // namespace
}  // namespace attnc::testing
