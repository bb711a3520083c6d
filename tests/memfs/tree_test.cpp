#include <format>

#include "memfs/fixture.hpp"
#include "support/seeds.hpp"

namespace ulnet::memfs {
namespace {

using TreeTest = ClusterTest;

constexpr auto layouts = std::to_array<const char*>(
    {"", "-c 3 -S 64K", "-C 5 -S 64K", "-E 64K -L mdt -E 256K -c 2 -E eof -c 3 -S 64K",
     "-E 128K -E eof -c 2 -S 64K -z 64M", "-N -c 2 -S 64K -N -E 128K -E eof --flags prefer"});

void change_file(const Tree& tree, test::Random& random, std::vector<std::byte>& model) {
  const std::size_t offset = (random.next_below(9) * 65536) + random.pick_value({0U, 1U, 65535U});
  const std::uint64_t action = random.next_below(8);
  if (action == 0) {
    require_value(tree.migrate_file("file", "-c 2 -S 128K").wait());
    require_value(tree.migrate_file("file", random.pick_element(layouts)).wait());
  } else if (action == 1 && require_value(tree.get_layout("file").wait()).mirror_count > 1) {
    require_value(tree.resync_mirrors("file").wait());
  } else if (action < 4) {
    require_value(tree.truncate("file", offset).wait());
    model.resize(offset);
  } else {
    const auto data = test::make_pattern(random.pick_value({1U, 70000U}), offset + action);
    require_value(tree.write("file", offset, data).wait());
    model.resize(std::max(model.size(), offset + data.size()));
    std::ranges::copy(data, std::span(model).subspan(offset).begin());
  }
}

TEST_F(TreeTest, FileMatchesAModelInEveryLayout) {
  const std::uint64_t empty_bytes = get_report().used_bytes;
  test::for_each_seed(1, [&](test::Random& random) {
    for (const char* layout : layouts) {
      SCOPED_TRACE(layout);
      std::vector<std::byte> model;
      require_value(tree.create_file("file", {.layout = layout}).wait());
      for (int step = 0; step < 10; ++step) {
        change_file(tree, random, model);
        ASSERT_EQ(require_value(tree.stat("file").wait()).size_bytes, model.size());
        const std::vector<std::byte> actual = require_value(tree.read_file("file").wait());
        ASSERT_EQ(actual.size(), model.size());
        ASSERT_TRUE(model.empty() || std::memcmp(actual.data(), model.data(), model.size()) == 0);
      }
      require_value(tree.remove("file").wait());
      EXPECT_EQ(get_report().used_bytes, empty_bytes);
    }
  });
}

TEST_F(TreeTest, MigrationKeepsNamesAndLinkCounts) {
  require_value(tree.create_directory("a").wait());
  for (int index = 0; index < 6; ++index) {
    require_value(tree.create_directory(std::format("a/{}", index)).wait());
  }
  for (const char* layout : {"-c 2", "-c 1 -i 1"}) {
    require_value(tree.start_directory_migration("a", layout, 3).wait());
    for (const bool is_finished : {false, true}) {
      if (is_finished) require_value(tree.finish_directory_migration("a").wait());
      EXPECT_EQ(require_value(tree.stat("a").wait()).link_count, 8U);
      for (int index = 0; index < 6; ++index) {
        EXPECT_EQ(wait_for_errno(tree.stat(std::format("a/{}", index))), 0);
      }
    }
  }
}

TEST_F(TreeTest, RefusesInvalidChangesAndKeepsNothingOfThem) {
  require_value(tree.create_directory("a", {.layout = "-c 2"}).wait());
  require_value(tree.create_file("a/file", {.layout = "-E 1M"}).wait());
  const std::uint64_t used_bytes = get_report().used_bytes;
  EXPECT_EQ(wait_for_errno(tree.create_file("a/file")), EEXIST);
  EXPECT_EQ(wait_for_errno(tree.create_file("a/file/b")), ENOTDIR);
  EXPECT_EQ(wait_for_errno(tree.create_file("a/..")), EINVAL);
  EXPECT_EQ(wait_for_errno(tree.create_file("b", {.layout = "-i 3"})), EINVAL);
  EXPECT_EQ(wait_for_errno(tree.create_file("b", {.layout = "-E 1M", .min_size_bytes = 2000000})),
            EFBIG);
  EXPECT_EQ(wait_for_errno(tree.create_directory("b", {.layout = "-i 0,2"})), ENODEV);
  EXPECT_EQ(wait_for_errno(tree.write("a/file", 1 << 20, test::make_pattern(1))), EFBIG);
  EXPECT_EQ(wait_for_errno(tree.remove("a")), ENOTEMPTY);
  EXPECT_EQ(wait_for_errno(tree.rename("a", "a/b")), EINVAL);
  EXPECT_EQ(wait_for_errno(tree.rename("a/file", "a")), EISDIR);
  EXPECT_EQ(get_report().used_bytes, used_bytes);
}

}  // namespace
}  // namespace ulnet::memfs
