#include "attnc/io/file.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;

class Files : public ::testing::Test {
 protected:
  std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  testing::ScratchFolder folder_;
  fs::path path_ = folder_ / "data";
};

/// Makes writes past `bytes` fail, as they do on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

TEST_F(Files, AreReadWholeUpToTheLimit) {
  const std::string content = std::string(100'000, '\0') + "end";
  write_atomically(path_, content);
  EXPECT_EQ(read_file(path_, content.size()), content);
  EXPECT_REFUSED(read_file(path_, 100'002), path_.string(), "limit of 100002 bytes");
}

TEST_F(Files, BadPathsAreTheUsersMistake) {
  EXPECT_REFUSED(read_file(path_, 10), path_.string(), "No such file");
  EXPECT_REFUSED(read_file(folder_.path(), 10), "Is a directory");
  EXPECT_REFUSED(write_atomically(path_ / "inner", "x"), "data/inner", "No such file");
  EXPECT_REFUSED(write_atomically(folder_.path(), "x"), "not a regular file");
  EXPECT_REFUSED(write_atomically("", "x"), "cannot write ''");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, AFileThatShrinksWhileOpenIsRefused) {
  write_atomically(path_, "12345678");
  Reader reader = open_file(path_);
  fs::resize_file(path_, 3);
  EXPECT_REFUSED(reader.take(8, "the data"), "the data needs 8 bytes, but only 3");
}

TEST_F(Files, TheOlderFileStaysUntilTheCommit) {
  write_atomically(path_, "old");
  AtomicFile file(path_);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(read_file(path_, 10), "old");
  file.commit();
  EXPECT_EQ(read_file(path_, 10), "new");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, AnUncommittedFileLeavesNothing) {
  AtomicFile(path_).write("half");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, AFailedWriteIsNotTheUsersMistakeAndKeepsTheOlderFile) {
  write_atomically(path_, "old");
  const auto overflow = [&] {
    const FileSizeLimit limit(100);
    write_atomically(path_, std::string(200, 'x'));
  };
  EXPECT_THAT(overflow, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("data': File too large")));
  EXPECT_FALSE(testing::is_refused(overflow, {}));
  EXPECT_EQ(read_file(path_, 10), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, ReplacingKeepsLinksAndPrivacy) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  write_atomically(path_, "old");
  fs::permissions(path_, kPrivate);
  fs::create_symlink("data", folder_ / "link");
  write_atomically(folder_ / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_EQ(read_file(path_, 10), "new");
  EXPECT_EQ(fs::status(path_).permissions(), kPrivate);
}

TEST_F(Files, APipeIsNotReplaced) {
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_REFUSED(write_atomically(path_, "x"), "not a regular file");
  EXPECT_TRUE(fs::is_fifo(path_));
}

}  // namespace
}  // namespace attnc
