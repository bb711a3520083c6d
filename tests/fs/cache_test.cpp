// The page cache and read-ahead: which RPCs they save, and how much memory they take.
#include <random>

#include "fs/data/read_ahead.hpp"
#include "fs/read_support.hpp"

namespace ulnet::fs {
namespace {

class CacheTest : public DataTest {
 protected:
  std::size_t get_cached_bytes() {
    return wait_for(get_file_system().get_statistics()).cached_bytes;
  }
};

TEST(ReadAheadTest, DoublesItsWindowAndClosesItOnASeek) {
  constexpr std::uint64_t step = 4096;
  constexpr std::uint64_t max_window = 8 * ReadAhead::min_window_bytes;
  ReadAhead read_ahead(max_window);
  std::uint64_t prefetch_end = 0;
  std::uint64_t prefetch_count = 0;
  for (std::uint64_t offset = 0; offset < 8 * max_window; offset += step) {
    const lustre::ByteRange range = read_ahead.record_read({offset, offset + step});
    if (!range.is_empty()) {
      EXPECT_EQ(range.start, std::exchange(prefetch_end, range.end));
      ++prefetch_count;
    }
    ASSERT_GT(prefetch_end, offset + step);
    ASSERT_LE(prefetch_end, offset + step + (2 * max_window));
  }
  EXPECT_LE(prefetch_count, 20U);

  const std::uint64_t distant = 100 * max_window;
  EXPECT_TRUE(read_ahead.record_read({distant, distant + step}).is_empty());
  EXPECT_TRUE(read_ahead.record_read({0, step}).is_empty());
  EXPECT_LE(read_ahead.record_read({step, 2 * step}).end, 2 * ReadAhead::min_window_bytes);
}

TEST_F(CacheTest, ReadsSequentiallyWithFewRpcsAndAgainWithNone) {
  const Bytes expected = create_file("file", "-c 2", 4 * mib);
  for (int pass = 0; pass < 2; ++pass) {
    File file = open("file");
    for (std::size_t offset = 0; offset <= expected.size(); offset += 16 * kib) {
      ASSERT_TRUE(is_read_equal(file, expected, offset, 16 * kib));
    }
    const memfs::Report report = get_report();
    EXPECT_EQ(report.read_bytes, expected.size());
    EXPECT_LE(report.get_rpc_count(read_opcode), 12U);
  }
}

TEST_F(CacheTest, FetchesOnlyThePagesOfARandomRead) {
  const Bytes expected = create_file("file", "-c 1", mib);
  File file = open("file");
  for (const std::size_t offset : {900 * kib, 300 * kib, 600 * kib, (300 * kib) + 100}) {
    EXPECT_TRUE(is_read_equal(file, expected, offset, 100));
  }
  EXPECT_EQ(get_report().read_bytes, 3 * page_size);
}

TEST_F(CacheTest, CachesNothingInTheDirectMode) {
  const Bytes expected = create_file("file", "-c 1", mib);
  File file = open("file", {.direct = true});
  EXPECT_TRUE(is_read_equal(file, expected, 0, 1000));
  EXPECT_TRUE(is_read_equal(file, expected, 0, 1000));
  EXPECT_EQ(get_report().read_bytes, 2000U);
}

TEST_F(CacheTest, DropsOnlyTheObjectThatAnotherClientWrites) {
  Bytes expected = create_file("file", "-c 2 -S 64K", 128 * kib);
  File file = open("file");
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
  write("file", expected, 0, 10);
  wait_for(cluster.reset_counts());
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
  EXPECT_EQ(get_report().read_bytes, 64 * kib);
}

TEST_F(CacheTest, ConcurrentReadsShareOneRpc) {
  const Bytes expected = create_file("file", "-c 1", 10 * kib);
  File file = open("file");
  std::vector<Bytes> buffers(8, Bytes(expected.size()));
  std::vector<std::future<Result<std::size_t>>> results;
  results.reserve(buffers.size());
  for (Bytes& buffer : buffers) results.push_back(start(file.read(0, buffer)));
  for (auto& result : results) EXPECT_TRUE(result.get());
  EXPECT_THAT(buffers, testing::Each(expected));
  EXPECT_EQ(get_report().get_rpc_count(read_opcode), 1U);
}

TEST_F(CacheTest, StaysWithinItsLimit) {
  client_options.cache_bytes = 2 * mib;
  const Bytes expected = create_file("file", "-c 3 -S 256K", 6 * mib);
  File file = open("file");
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed)
  std::size_t peak_bytes = 0;
  for (std::size_t offset = 0; offset < 2 * expected.size(); offset += 200 * kib) {
    // The first pass is sequential, and the second is random.
    const std::size_t start = offset < expected.size() ? offset : random() % expected.size();
    ASSERT_TRUE(is_read_equal(file, expected, start, 200 * kib));
    peak_bytes = std::max(peak_bytes, get_cached_bytes());
  }
  EXPECT_TRUE(is_read_equal(file, expected, 0, expected.size()));
  EXPECT_LE(std::max(peak_bytes, get_cached_bytes()), client_options.cache_bytes);
  EXPECT_GT(peak_bytes, client_options.cache_bytes / 4);
}

TEST_F(CacheTest, WorksWithNoMemory) {
  client_options.cache_bytes = 0;
  const Bytes expected = create_file("file", "-c 2 -S 64K", 200 * kib);
  EXPECT_TRUE(read_file("file") == expected);
}

TEST_F(CacheTest, ReadsFreshDataAfterASuspension) {
  Bytes expected = create_file("file", "-c 1", 10 * kib);
  File file = open("file");
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
  wait_for(get_file_system().suspend());
  write("file", expected, 5 * kib, 10 * kib);
  wait_for(get_file_system().resume());
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
}

TEST_F(CacheTest, StatDoesNotWaitForAWriter) {
  const Bytes expected = create_file("file", "-E 64K -L mdt -E eof -c 2 -S 64K", 200 * kib);
  wait_for(tree.hold_locks("file", memfs::LockScope::data));
  EXPECT_EQ(wait_for(get_file_system().stat(root, "file")).size_bytes, expected.size());
  wait_for(tree.release_locks());
}

}  // namespace
}  // namespace ulnet::fs
