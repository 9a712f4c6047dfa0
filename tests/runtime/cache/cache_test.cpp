#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>
#include <latch>
#include <optional>
#include <set>
#include <thread>

#include "attnc/io/file.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/cpu/compiler.h"
#include "attnc/runtime/cpu/jit.h"
#include "attnc/runtime/kernel_cache.h"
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
using ::testing::ThrowsMessage;

constexpr std::uint64_t kRoomy = 1 << 24;

TEST(Digest, IsSha256) {
  EXPECT_EQ(digest(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(digest(std::string(55, '\xff')),
            "aadaed00a3c5fbb8072ae7f1984ba8199fbe5272de427d11eaf31583af37db51");
  EXPECT_EQ(digest(std::string(56, '\xff')),
            "528ff50ab05e77bbbd224a9ec86165dbb6824a9a9efb544be0a1d57d5b416457");
  EXPECT_EQ(digest(std::string(1000, 'k')),
            "27fed049cf80e0eff71ab837c82a50327b7677ebda22305d3f353f0989488669");
}

TEST(CacheKey, ChangesWithEachFieldAndWithTheirBoundaries) {
  const std::vector<Recipe> recipes = {
      {"source", "clang 19", {"-a", "-b"}, {"zen"}}, {"sauce", "clang 19", {"-a", "-b"}, {"zen"}},
      {"source", "clang 20", {"-a", "-b"}, {"zen"}}, {"source", "clang 19", {"-a", "-c"}, {"zen"}},
      {"source", "clang 19", {"-a", "-b"}, {"m1"}},  {"sourcec", "lang 19", {"-a", "-b"}, {"zen"}},
      {"source", "clang 19", {"-a-b"}, {"zen"}},     {"source", "clang 19", {"-a"}, {"-b", "zen"}}};
  std::set<std::string> keys;
  for (const Recipe& recipe : recipes) keys.insert(cache_key(recipe));
  EXPECT_THAT(keys, SizeIs(recipes.size()));
}

TEST(CacheKey, FollowsTheProcessorsFeaturesAndNotItsThreadCount) {
  HostCpu cpu = host_cpu();
  const auto key = [&] { return cache_key(cpu::recipe_for("", cpu)); };
  const std::string original = key();
  ++cpu.hardware_threads;
  EXPECT_EQ(key(), original);
  cpu.features["avx2"] = !cpu.has("avx2");
  EXPECT_NE(key(), original);
}

class DiskCacheTest : public ::testing::Test {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder / "kernels"), {}}; }

  ScratchFolder scratch;
  fs::path folder = scratch / "new" / "cache";
  DiskCache cache{folder, kRoomy};
};

TEST_F(DiskCacheTest, KeepsBytesForOtherInstances) {
  const std::string bytes("line\n\0\xff", 7);
  cache.put("key", bytes);
  EXPECT_EQ(DiskCache(folder, kRoomy).find("key"), bytes);
  EXPECT_EQ(cache.find("other"), std::nullopt);
  EXPECT_EQ(cache.usage().entries, 1);
  EXPECT_EQ(cache.usage().bytes, fs::file_size(files().at(0)));
}

TEST_F(DiskCacheTest, MakesItsFoldersPrivateAndOnlyWhenItStores) {
  cache.find("key");
  cache.clear();
  EXPECT_EQ(cache.usage().entries, 0);
  EXPECT_FALSE(fs::exists(folder));
  cache.put("key", "code");
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder / "kernels").permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, MissesAnEntryTruncatedOrFlippedAnywhere) {
  cache.put("key", "code");
  const fs::path path = files().at(0);
  const std::string sound = read_file(path, kRoomy);
  for (size_t place = 0; place < sound.size(); ++place) {
    write_atomically(path, sound.substr(0, place));
    EXPECT_EQ(cache.find("key"), std::nullopt) << "cut at " << place;
    std::string flipped = sound;
    flipped[place] ^= 1;
    write_atomically(path, flipped);
    EXPECT_EQ(cache.find("key"), std::nullopt) << "flipped at " << place;
  }
  cache.put("key", "code");
  EXPECT_EQ(cache.find("key"), "code");
}

TEST_F(DiskCacheTest, MissesAnEntryUnderAnotherKeysName) {
  cache.put("one", "first");
  cache.put("two", "second");
  const auto paths = files();
  fs::rename(paths.at(0), paths.at(1));
  EXPECT_EQ(cache.find("one"), std::nullopt);
  EXPECT_EQ(cache.find("two"), std::nullopt);
}

TEST_F(DiskCacheTest, SurvivesAWriterKilledMidwayAndLaterSweepsItsFile) {
  const int status = run_processes(1, [&](int) {
    die_writing_past(4096);
    cache.put("key", std::string(8192, 'x'));
    return true;
  })[0];
  ASSERT_TRUE(WIFSIGNALED(status));
  const fs::path leftover = files().at(0);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  EXPECT_EQ(cache.usage().entries, 0);

  cache.put("key", "code");
  EXPECT_EQ(cache.find("key"), "code");
  EXPECT_TRUE(fs::exists(leftover)) << "so young a file may have a living writer";
  fs::last_write_time(leftover, fs::last_write_time(leftover) - std::chrono::hours(2));
  cache.put("other", "code");
  EXPECT_FALSE(fs::exists(leftover));
}

TEST_F(DiskCacheTest, EvictsWhatWasUsedLongestAgo) {
  const std::string code(1000, 'x');
  DiskCache small(folder, 3500);
  for (const char* key : {"a", "b", "c"}) small.put(key, code);
  small.find("a");
  small.put("d", code);
  small.put("larger than the limit", std::string(4000, 'x'));
  EXPECT_EQ(small.usage().entries, 3);
  for (const char* key : {"a", "c", "d"}) EXPECT_EQ(small.find(key), code) << key;
}

TEST_F(DiskCacheTest, ClearsOnlyItsOwnEntries) {
  cache.put("key", "code");
  const std::array others = {folder / "tuning.json", folder / "kernels" / "my.kernel"};
  for (const fs::path& path : others) write_atomically(path, "keep");
  cache.clear();
  EXPECT_EQ(cache.find("key"), std::nullopt);
  for (const fs::path& path : others) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(DiskCacheTest, WorksInAFolderThatOthersCanOnlyRead) {
  fs::create_directories(folder);
  fs::permissions(folder, fs::perms(0755));
  EXPECT_THAT(warnings_of([&] { cache.put("key", "code"); }), IsEmpty());
  EXPECT_EQ(cache.find("key"), "code");
}

TEST_F(DiskCacheTest, DistrustsAFolderThatOthersCanWrite) {
  cache.put("key", "code");
  for (const fs::path& open : {folder, folder / "kernels"}) {
    fs::permissions(open, fs::perms::all);
    DiskCache wary(folder, kRoomy);
    const auto warnings = warnings_of([&] {
      EXPECT_EQ(wary.find("key"), std::nullopt);
      wary.put("other", "code");
    });
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("other users can write to '" + open.string() + "'")));
    EXPECT_THAT(files(), SizeIs(1));
    fs::permissions(open, fs::perms::owner_all);
  }
}

TEST_F(DiskCacheTest, DistrustsAFolderThatAnotherUserOwns) {
  cache.put("key", "code");
  if (chown(folder.c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "only root can give a folder away";
  EXPECT_THAT(warnings_of([&] { EXPECT_EQ(cache.find("key"), std::nullopt); }),
              ElementsAre(HasSubstr("another user owns")));
}

TEST_F(DiskCacheTest, WarnsOnceAndLeavesNothingOnAFullDisk) {
  const auto warnings = warnings_of([&] {
    const FullDisk full(4096);
    for (const char* key : {"a", "b"}) cache.put(key, std::string(8192, 'x'));
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("not cached on disk")));
  EXPECT_THAT(files(), IsEmpty());
}

std::string pretend_to_compile(const Recipe& recipe) { return "compiled " + recipe.source; }

class KernelCacheTest : public ::testing::Test {
 protected:
  std::string get(const std::string& source, const KernelCache::Compiler& compile = pretend_to_compile) {
    return *cache.get<std::string>({.source = source}, compile);
  }

  ScratchFolder scratch;
  KernelCache cache{scratch / "cache", kRoomy};
};

TEST_F(KernelCacheTest, CountsCompilationsAndHits) {
  KernelCache(scratch / "cache", kRoomy).get<std::string>({.source = "old"}, pretend_to_compile);
  for (const std::string source : {"old", "new", "newer", "old", "new", "new"}) {
    EXPECT_EQ(get(source), "compiled " + source);
  }
  const CacheInfo info = cache.info();
  EXPECT_EQ(info.disk_hits, 1);
  EXPECT_EQ(info.compilations, 2);
  EXPECT_EQ(info.memory_hits, 3);
  EXPECT_EQ(info.entries, 3);
}

TEST_F(KernelCacheTest, CompilesOnceForManyThreads) {
  constexpr int kThreads = 8;
  const auto compile_when_all_wait = [&](const Recipe& recipe) {
    while (cache.info().memory_hits < kThreads - 1) std::this_thread::yield();
    return pretend_to_compile(recipe);
  };
  std::array<std::future<std::string>, kThreads> results;
  for (auto& result : results) {
    result = std::async(std::launch::async, [&] { return get("x", compile_when_all_wait); });
  }
  for (auto& result : results) EXPECT_EQ(result.get(), "compiled x");
  EXPECT_EQ(cache.info().compilations, 1);
}

TEST_F(KernelCacheTest, CompilesDifferentKernelsSideBySide) {
  std::latch both_compiling(2);
  const auto compile_together = [&](const Recipe& recipe) {
    both_compiling.arrive_and_wait();
    return pretend_to_compile(recipe);
  };
  auto other = std::async(std::launch::async, [&] { return get("x", compile_together); });
  EXPECT_EQ(get("y", compile_together), "compiled y");
  EXPECT_EQ(other.get(), "compiled x");
}

TEST_F(KernelCacheTest, TriesAFailedCompilationAgain) {
  const auto fail = [](const Recipe&) -> std::string { throw Error("out of luck"); };
  EXPECT_THAT([&] { get("x", fail); }, ThrowsMessage<Error>("out of luck"));
  EXPECT_EQ(get("x"), "compiled x");
}

TEST_F(KernelCacheTest, WarnsOnceAndWorksOnWithoutAFolder) {
  write_atomically(scratch / "cache", "a file in the folder's place");
  fs::permissions(scratch / "cache", fs::perms::owner_read);
  const auto warnings = warnings_of([&] {
    for (const std::string source : {"x", "y", "x"}) EXPECT_EQ(get(source), "compiled " + source);
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("Not a directory")));
  EXPECT_EQ(cache.info().compilations, 2);
}

constexpr const char* kAnswer = "extern \"C\" int answer() { return 42; }";

bool answers(const cpu::Module& module) {
  return reinterpret_cast<int (*)()>(module.symbol("answer"))() == 42;
}

TEST_F(KernelCacheTest, ServesEightProcessesRacingOnAnEmptyFolder) {
  const auto run = [&](int /*process*/) {
    return answers(*cache.get<cpu::Module>(cpu::recipe_for(kAnswer, host_cpu()), cpu::compile));
  };
  EXPECT_THAT(warnings_of([&] { EXPECT_THAT(run_processes(8, run), Each(0)); }), IsEmpty());
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "cache" / "kernels"), {}), 1);
  EXPECT_TRUE(run(0));
  EXPECT_EQ(cache.info().compilations, 0);
}

/// Registers its exit handler first, so that it runs after any destructor that loading a kernel registers.
[[noreturn]] void run_a_kernel_during_exit() {
  static const ScratchFolder scratch;
  static const cpu::Module* module = nullptr;
  setenv("ATTNC_CACHE_DIR", scratch.path().c_str(), 1);
  std::atexit([] {
    const bool cached = cpu::load_source(kAnswer).get() == module && cache_info().entries == 1;
    clear_cache();
    if (cached && cache_info().entries == 0 && answers(*module)) std::fputs("still answers", stderr);
  });
  module = cpu::load_source(kAnswer).get();
  std::exit(0);
}

TEST(DefaultCacheDeathTest, KeepsModulesValidDuringExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, whose default cache is not yet placed.
  EXPECT_EXIT(run_a_kernel_during_exit(), ::testing::ExitedWithCode(0), "still answers");
}

/// Sets an environment variable until the end of the scope.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value, 1);
  }
  ~Variable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

TEST(Environment, PrefersTheChosenFolderThenXdgThenHome) {
  const auto folder_given = [](const char* chosen, const char* xdg) {
    const Variable first("ATTNC_CACHE_DIR", chosen);
    const Variable second("XDG_CACHE_HOME", xdg);
    const Variable third("HOME", "/home/me");
    return read_environment().cache_folder;
  };
  EXPECT_EQ(folder_given("chosen", "/xdg"), fs::current_path() / "chosen");
  EXPECT_EQ(folder_given("", "/xdg"), "/xdg/attnc");
  EXPECT_EQ(folder_given("", "relative"), "/home/me/.cache/attnc");
}

TEST(Environment, ReadsSizesAndRefusesAnythingElse) {
  const auto limit_given = [](const char* text) {
    const Variable limit("ATTNC_CACHE_LIMIT", text);
    return read_environment().cache_limit;
  };
  EXPECT_EQ(limit_given(""), 512 << 20);
  EXPECT_EQ(limit_given("0"), 0);
  EXPECT_EQ(limit_given("64k"), 64 << 10);
  EXPECT_EQ(limit_given("8G"), std::uint64_t{8} << 30);
  for (const char* text : {"lots", "M", "-1", "1.5G", "99999999999G"}) {
    EXPECT_REFUSED(limit_given(text), "ATTNC_CACHE_LIMIT", text);
  }
}

TEST(Environment, CanTellPerfTheNamesOfKernels) {
  const Variable perf("ATTNC_PERF_MAP", "1");
  const cpu::Module module(
      cpu::compile(cpu::recipe_for("__attribute__((noinline)) static int stage(int x) { return x * x; }\n"
                                   "extern \"C\" int answer(int x) { return stage(x) + 1; }",
                                   host_cpu())));
  const fs::path map = fmt::format("/tmp/perf-{}.map", getpid());
  const auto address = reinterpret_cast<std::uintptr_t>(module.symbol("answer"));
  EXPECT_THAT(read_file(map, kRoomy),
              ::testing::ContainsRegex(fmt::format("{:x} [0-9a-f]+ answer", address)));
  EXPECT_THAT(read_file(map, kRoomy), ::testing::HasSubstr("stage"));
  fs::remove(map);
}

}  // namespace
}  // namespace attnc::testing
