// Reads, sizes and seeks over every kind of layout, with and without the cache.
#include <future>
#include <random>

#include "fs/fixture.hpp"
#include "fs/read_support.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::fs {
namespace {

using testing::HasSubstr;

constexpr std::array<std::string_view, 9> readable_layouts{
    "-c 1",
    "-c 3 -S 64K",
    "-C 5 -S 64K",
    "-E 128K -c 1 -S 64K -E 1M -c 2 -S 128K -E eof -c 3 -S 64K",
    "-E 1M -c 1 -S 64K -E eof -c 2 -S 64K -z 64M",
    "-E 128K -L mdt -E eof -c 2 -S 64K",
    "-E 1M -L mdt -E eof -c 1",
    "-N -c 1 -N -c 2 -S 64K",
    "-N -E 256K -c 1 -S 64K -E eof -c 2 -S 64K -N -c 3 -S 128K",
};

class ReadTest : public DataTest, public testing::WithParamInterface<bool> {
 protected:
  using DataTest::DataTest;
  File open_file(const std::string& path) { return open(path, {.direct = GetParam()}); }
};

INSTANTIATE_TEST_SUITE_P(Modes, ReadTest, testing::Bool(),
                         [](const auto& mode) { return mode.param ? "direct" : "cached"; });

TEST_P(ReadTest, MatchesTheExpectedBytesInEveryLayout) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [index, layout] : std::views::enumerate(readable_layouts)) {
    SCOPED_TRACE(layout);
    const std::string path = std::to_string(index);
    Bytes expected = create_file(path, layout, (150 * kib) + (random() % kib));
    // These leave holes inside objects and past their ends, and objects that are empty.
    write(path, expected, (700 * kib) + 5, 3000);
    write(path, expected, (1300 * kib) - 1, 70 * kib);

    File file = open_file(path);
    for (int round = 0; round < 30; ++round) {
      const std::uint64_t offset = random() % (expected.size() + (10 * kib));
      const std::size_t size = random() % (std::size_t{4} << (random() % 18));
      ASSERT_TRUE(is_read_equal(file, expected, offset, size));
    }
    ASSERT_TRUE(is_read_equal(file, expected, 1, 2 * mib));

    const Attributes attributes = wait_for(file.stat());
    const Attributes expected_attributes = wait_for(tree.stat(path));
    EXPECT_EQ(attributes.size_bytes, expected.size());
    EXPECT_EQ(attributes.block_count, expected_attributes.block_count);
    EXPECT_EQ(attributes.modification_time, expected_attributes.modification_time);
  }
}

TEST_P(ReadTest, SplitsALargeUnalignedReadIntoFullRpcs) {
  const Bytes expected = create_file("file", "-c 1", 6 * mib);
  File file = open_file("file");
  EXPECT_TRUE(is_read_equal(file, expected, 4097, 6 * mib));
  EXPECT_LE(get_report().get_rpc_count(read_opcode), 3U);
}

TEST_P(ReadTest, TellsAHoleFromTheEndOfTheFile) {
  Bytes expected = create_file("sparse", "-E 64K -c 1 -E 256K -c 2 -S 64K -E eof -c 3 -S 64K", 10);
  expected.resize((400 * kib) + 1);
  wait_for(tree.truncate("sparse", expected.size()));
  File file = open_file("sparse");
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
  for (const std::uint64_t offset : {400 * kib, (400 * kib) + 1, 5 * mib, end_of_file - 1}) {
    EXPECT_TRUE(is_read_equal(file, expected, offset, 100));
  }

  wait_for(tree.create_file("empty"));
  wait_for(tree.create_node("no_layout", S_IFREG));
  EXPECT_THAT(read_file("empty", {.direct = GetParam()}), testing::IsEmpty());
  EXPECT_THAT(read_file("no_layout", {.direct = GetParam()}), testing::IsEmpty());
}

TEST_P(ReadTest, SeesEachChangeByAnotherClient) {
  for (const auto& [index, layout] : std::views::enumerate(readable_layouts)) {
    SCOPED_TRACE(layout);
    const std::string path = std::to_string(index);
    Bytes expected = create_file(path, layout, 5000);
    File file = open_file(path);
    ASSERT_TRUE(is_read_equal(file, expected, 0, 300 * kib));
    write(path, expected, 100, 50);
    ASSERT_TRUE(is_read_equal(file, expected, 0, 300 * kib));
    write(path, expected, 200 * kib, 70 * kib);
    ASSERT_TRUE(is_read_equal(file, expected, 0, 300 * kib));

    expected.resize(3000);
    wait_for(tree.truncate(path, expected.size()));
    ASSERT_TRUE(is_read_equal(file, expected, 0, page_size));

    wait_for(tree.migrate_file(path, "-c 2 -S 128K"));
    write(path, expected, 2990, 20);
    ASSERT_TRUE(is_read_equal(file, expected, 0, 300 * kib));
    EXPECT_EQ(wait_for(file.stat()).size_bytes, expected.size());
  }
}

TEST_P(ReadTest, RepeatsAReadThatAMigrationOvertakes) {
  const Bytes expected = create_file("file", "-c 1 -i 0", 100 * kib);
  File file = open_file("file");
  // A read under a lock would hold up the migration, so the cached mode is stopped at its glimpse.
  inject_fault({.kind = FaultKind::hold_request,
                .opcode = GetParam() ? read_opcode : enqueue_opcode,
                .target = "OST0000"});
  Bytes buffer(expected.size());
  auto result = start(file.read(0, buffer));
  ASSERT_TRUE(wait_for_fault());
  wait_for(tree.migrate_file("file", "-c 3 -S 64K"));
  wait_for(cluster.clear_faults());
  EXPECT_EQ(test::require_value(result.get()), expected.size());
  EXPECT_TRUE(buffer == expected);
}

TEST_F(DataTest, DirectReadReturnsNoPaddingAfterATruncation) {
  create_file("file", "-c 1", 8000);
  File file = open("file", {.direct = true});
  inject_fault({.kind = FaultKind::hold_request, .opcode = read_opcode});
  Bytes buffer(8000);
  auto result = start(file.read(0, buffer));
  ASSERT_TRUE(wait_for_fault());
  wait_for(tree.truncate("file", 5000));
  wait_for(cluster.clear_faults());
  EXPECT_EQ(test::require_value(result.get()), 5000U);
}

TEST_P(ReadTest, RepeatsACorruptedReadAndThenNamesTheTarget) {
  for (const std::size_t size : {5 * kib, 100 * kib}) {
    const std::string path = std::to_string(size);
    const Bytes expected = create_file(path, "-c 1 -i 1", size);
    File file = open_file(path);
    inject_fault({.kind = FaultKind::corrupt_bulk, .count = memfs::Fault::unlimited});
    const Error error = read_error(file);
    EXPECT_EQ(get_errno(error), EIO);
    EXPECT_THAT(error.message, testing::AllOf(HasSubstr("OST0001"), HasSubstr("checksum")));

    wait_for(cluster.clear_faults());
    inject_fault({.kind = FaultKind::corrupt_bulk, .count = 2});
    EXPECT_TRUE(is_read_equal(file, expected, 0, size));
  }
}

TEST_P(ReadTest, ContinuesAfterAnEviction) {
  Bytes expected = create_file("file", "-E 64K -L mdt -E eof -c 1 -i 0", 2 * mib);
  File file = open_file("file");
  EXPECT_TRUE(is_read_equal(file, expected, 0, 100));
  wait_for(cluster.evict_clients("OST0000"));
  write("file", expected, 100 * kib, 100);
  // The first RPC reveals the eviction. Until then the cache is stale, as a kernel client's is.
  EXPECT_TRUE(is_read_equal(file, expected, mib, 100));
  EXPECT_TRUE(is_read_equal(file, expected, 0, 200 * kib));
}

TEST_P(ReadTest, StopsWaitingForATarget) {
  const Bytes expected = create_file("file", "-c 1 -i 2", 100 * kib);
  File file = open_file("file");
  inject_fault({.kind = FaultKind::hold_request, .opcode = read_opcode});
  const std::stop_source stop;
  Bytes buffer(1000);
  auto result = start(file.read(0, buffer, stop.get_token()));
  ASSERT_TRUE(wait_for_fault());
  stop.request_stop();
  const Result<std::size_t> outcome = result.get();
  ASSERT_FALSE(outcome);
  EXPECT_EQ(get_errno(outcome.error()), EINTR);
  EXPECT_THAT(outcome.error().message, HasSubstr("OST0002"));
  wait_for(cluster.clear_faults());
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
}

TEST_P(ReadTest, UsesThePreferredMirrorAndThenAnother) {
  const Bytes expected = create_file("file", "-N -i 0 -N --flags prefer -i 1 -N -i 2", 100 * kib);
  File file = open_file("file");
  EXPECT_TRUE(is_read_equal(file, expected, 50 * kib, 100));
  EXPECT_EQ(get_report().rpc_counts_by_target["OST0000"], 0U);
  EXPECT_EQ(get_report().rpc_counts_by_target["OST0002"], 0U);

  wait_for(cluster.stop_target("OST0001"));
  inject_fault({.kind = FaultKind::fail,
                .opcode = read_opcode,
                .target = "OST0002",
                .count = memfs::Fault::unlimited,
                .error_number = EIO});
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
  EXPECT_EQ(wait_for_errno(file.seek(mib, SeekTarget::data)), ENXIO);
  wait_for(cluster.restart_target("OST0001"));
}

TEST_P(ReadTest, NeverReadsAStaleMirror) {
  Bytes expected = create_file("file", "-N -i 0 -N -i 1", 1000);
  write("file", expected, 0, 1000);
  File file = open_file("file");
  inject_fault({.kind = FaultKind::fail,
                .opcode = read_opcode,
                .target = "OST0000",
                .count = memfs::Fault::unlimited,
                .error_number = EIO});
  EXPECT_THAT(read_error(file).message, HasSubstr("OST0000"));
  wait_for(tree.resync_mirrors("file"));
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
}

TEST_P(ReadTest, RestoresAReleasedFileOrFails) {
  std::vector<std::string> notices;
  client_options.on_notice = [&notices](std::string_view text) { notices.emplace_back(text); };
  const Bytes expected = create_file("restorable", "-c 2", 1000);
  wait_for(tree.release_file("restorable"));
  File file = open_file("restorable");
  EXPECT_EQ(wait_for(file.stat()).size_bytes, expected.size());
  EXPECT_TRUE(is_read_equal(file, expected, 0, mib));

  create_file("lost", "-c 1", 1000);
  wait_for(tree.release_file("lost", false));
  File lost_file = open_file("lost");
  EXPECT_EQ(get_errno(read_error(lost_file)), ENODATA);
  wait_for(get_file_system().disconnect());
  EXPECT_THAT(notices, testing::Contains(HasSubstr("HSM")));
}

TEST_F(DataTest, RefusesALayoutThatItCannotRead) {
  create_file("compressed", "-c 1", 1000);
  Layout layout = wait_for(tree.get_layout("compressed"));
  layout.components.front().pattern |= pattern::compressed;
  File open_file = open("compressed");
  wait_for(tree.set_raw_layout("compressed", lustre::encode_layout(layout)));
  EXPECT_EQ(get_errno(read_error(open_file)), EOPNOTSUPP);
  wait_for(tree.create_file("foreign", {.layout = "--foreign --xattr elsewhere"}));

  for (const auto& [path, cause] : {std::pair("compressed", "compress"), {"foreign", "foreign"}}) {
    const Error error = get_file_system().open(root, path).wait().error_or(Error{});
    EXPECT_EQ(get_errno(error), EOPNOTSUPP);
    EXPECT_THAT(error.message, HasSubstr(cause));
  }
  EXPECT_EQ(wait_for(get_file_system().stat(root, "foreign")).size_bytes, 0U);
}

TEST_F(DataTest, SeeksToDataAndHolesInEveryLayout) {
  for (const auto& [index, layout] : std::views::enumerate(readable_layouts)) {
    SCOPED_TRACE(layout);
    const std::string path = std::to_string(index);
    Bytes contents = create_file(path, layout, 192 * kib);
    write(path, contents, 960 * kib, 256 * kib);
    write(path, contents, 2 * mib, 100);
    File file = open(path);

    std::vector<std::uint64_t> boundaries;
    for (std::uint64_t offset = 1; offset < contents.size(); offset = boundaries.back()) {
      const bool is_in_data = boundaries.size() % 2 == 0;
      ASSERT_EQ(wait_for(file.seek(offset, is_in_data ? SeekTarget::data : SeekTarget::hole)),
                offset);
      boundaries.push_back(
          wait_for(file.seek(offset, is_in_data ? SeekTarget::hole : SeekTarget::data)));
      ASSERT_GT(boundaries.back(), offset);
    }
    EXPECT_THAT(boundaries,
                testing::ElementsAre(192 * kib, 960 * kib, 1216 * kib, 2 * mib, contents.size()));
    EXPECT_EQ(wait_for_errno(file.seek(contents.size(), SeekTarget::hole)), ENXIO);
    wait_for(tree.truncate(path, 4 * mib));
    EXPECT_EQ(wait_for_errno(file.seek(3 * mib, SeekTarget::data)), ENXIO);
  }
}

class OldServerTest : public DataTest {
 protected:
  OldServerTest()
      : DataTest({.ost_count = 2,
                  .unsupported_flags = lustre::feature::short_io,
                  .unsupported_flags2 = lustre::feature2::seek}) {}
};

TEST_F(OldServerTest, ReadsWithoutShortIoAndSeeksWithoutAnRpc) {
  Bytes expected = create_file("file", "-c 2 -S 64K", 100);
  write("file", expected, 192 * kib, 100);
  File file = open("file");
  EXPECT_TRUE(is_read_equal(file, expected, 10, 50));
  EXPECT_EQ(wait_for(file.seek(0, SeekTarget::hole)), 100U);
  EXPECT_EQ(wait_for(file.seek(100, SeekTarget::data)), 64 * kib);
  EXPECT_EQ(get_report().get_rpc_count(seek_opcode), 0U);
}

TEST_F(DataTest, CopiesASmallFileWithTheFewestRpcs) {
  create_file("first", "-c 1 -i 0", 5000);
  read_file("first");
  for (const auto& [layout, ost_rpc_count] :
       {std::pair("-c 1 -i 0", 2U), {"-E 1M -L mdt -E eof -c 1", 0U}}) {
    const std::string path = std::to_string(ost_rpc_count);
    const Bytes expected = create_file(path, layout, 5000);
    // The creation has revoked the root's lock.
    wait_for(get_file_system().stat(root, "/"));
    const Statistics before = wait_for(get_file_system().get_statistics());
    File file = open(path, {.direct = true});
    EXPECT_EQ(wait_for(file.stat()).size_bytes, expected.size());
    EXPECT_TRUE(is_read_equal(file, expected, 0, mib));
    EXPECT_TRUE(is_read_equal(file, expected, expected.size(), mib));
    wait_for(file.close());
    const Statistics after = wait_for(get_file_system().get_statistics());
    EXPECT_EQ(after.mdt_rpc_count - before.mdt_rpc_count, 2U) << layout;
    EXPECT_EQ(after.ost_rpc_count - before.ost_rpc_count, ost_rpc_count) << layout;
  }
}

TEST_F(DataTest, CloseWaitsForAReadInProgress) {
  const Bytes expected = create_file("file", "-c 1", 1000);
  File file = open("file", {.direct = true});
  inject_fault({.kind = FaultKind::hold_request, .opcode = read_opcode});
  Bytes buffer(1000);
  auto read_result = start(file.read(0, buffer));
  ASSERT_TRUE(wait_for_fault());
  auto close_result = start(file.close());
  EXPECT_EQ(wait_for_errno(file.stat()), EBADF);
  EXPECT_EQ(get_report().open_handle_count, 1U);

  wait_for(cluster.clear_faults());
  EXPECT_TRUE(close_result.get());
  EXPECT_TRUE(read_result.get());
  EXPECT_EQ(buffer, expected);
  EXPECT_EQ(get_report().open_handle_count, 0U);
}

}  // namespace
}  // namespace ulnet::fs
