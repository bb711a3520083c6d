// Listings of plain, striped and migrating directories.
#include <format>
#include <set>
#include <string>
#include <ulnet/fs.hpp>
#include <vector>

#include "fs/fixture.hpp"
#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/intent.hpp"

namespace ulnet::fs {
namespace {

class DirectoryTest : public FileSystemTest {
 protected:
  /// With so few hash bits, every request for pages ends among colliding names.
  DirectoryTest() : FileSystemTest({.mdt_count = 2, .directory_hash_bits = 6}) {}

  /// Creates the directory `layout`. The names are long, so that few of them fill a request.
  std::multiset<std::string> create_directory(const std::string& layout, std::size_t entry_count) {
    wait_for(tree.create_directory(layout, {.layout = layout}));
    std::multiset<std::string> names;
    for (std::size_t index = 0; index < entry_count; ++index) {
      const std::string name = std::format("{:_>240}", index);
      wait_for(tree.create_node(std::format("{}/{}", layout, name), S_IFIFO));
      names.insert(name);
    }
    return names;
  }

  std::vector<DirectoryEntry> list(const Location& location, const DirectoryOptions& options = {}) {
    Directory directory = wait_for(get_file_system().open_directory(root, location, options));
    std::vector<DirectoryEntry> entries;
    for (auto batch = wait_for(directory.read()); !batch.empty();
         batch = wait_for(directory.read())) {
      entries.append_range(batch);
    }
    return entries;
  }

  static std::multiset<std::string> get_names(std::span<const DirectoryEntry> entries) {
    return entries | std::views::transform(&DirectoryEntry::name) |
           std::ranges::to<std::multiset>();
  }

  static void expect_matching_attributes(std::span<const DirectoryEntry> entries) {
    for (const DirectoryEntry& entry : entries) {
      const Attributes attributes =
          test::require_value(entry.attributes.value_or(fail_with_errno(ENODATA)));
      EXPECT_EQ(attributes.fid, entry.fid);
      EXPECT_EQ(attributes.mode & S_IFMT, entry.type);
    }
  }
};

TEST_F(DirectoryTest, ListsEachNameOnceAndContinuesFromACookie) {
  for (const std::string layout : {"-i 1", "-c 2"}) {
    SCOPED_TRACE(layout);
    const auto names = create_directory(layout, 600);
    wait_for(get_file_system().stat(root, layout));
    wait_for(cluster.reset_counts());
    const std::vector<DirectoryEntry> entries = list(layout);
    EXPECT_EQ(get_names(entries), names);
    EXPECT_GT(get_report().get_rpc_count(lustre::mdt::read_pages.opcode), 1U);
    EXPECT_EQ(get_report().get_rpc_count(lustre::ldlm::enqueue_opcode), 0U);

    // A cookie is a hash, so it repeats the earlier names with that hash.
    constexpr std::size_t index = 400;
    const std::uint64_t cookie = entries.at(index).next_cookie;
    const auto remaining = get_names(list(layout, {.start_cookie = cookie}));
    EXPECT_TRUE(std::ranges::includes(remaining, get_names(std::span(entries).subspan(index + 1))));
    EXPECT_LT(remaining.size(), entries.size() - index + 50);
    EXPECT_TRUE(list(layout, {.start_cookie = entries.back().next_cookie}).empty());
  }
}

TEST_F(DirectoryTest, FindsEachNameWithEachHashAndDuringAMigration) {
  for (const std::string_view hash : {"all_char", "fnv_1a_64", "crush", "crush2"}) {
    const std::string path = std::format("-c 2 -H {}", hash);
    SCOPED_TRACE(path);
    const auto names = create_directory(path, 12);
    const auto check_listing = [&] {
      const auto entries = list(path, {.attributes = AttributeMask::all});
      EXPECT_EQ(get_names(entries), names);
      expect_matching_attributes(entries);
    };
    check_listing();
    wait_for(tree.start_directory_migration(path, "-c 2 -i 1 -H crush", 5));
    check_listing();
    wait_for(tree.finish_directory_migration(path));
    check_listing();
  }
}

TEST_F(DirectoryTest, SearchesAllStripesForAnUnknownHashAndReportsALostStripe) {
  const std::string path = "-c 2";
  const auto names = create_directory(path, 12);
  DirectoryLayout layout = wait_for(get_file_system().get_directory_layout(root, path));
  layout.hash_type = 99;
  wait_for(tree.set_raw_layout(path, lustre::encode_directory_layout(layout)));
  const auto entries = list(path, {.attributes = AttributeMask::basic});
  EXPECT_EQ(get_names(entries), names);
  expect_matching_attributes(entries);

  layout.stripes.at(1).fid = {};
  wait_for(tree.set_raw_layout(path, lustre::encode_directory_layout(layout)));
  Directory directory = wait_for(get_file_system().open_directory(root, path));
  EXPECT_FALSE(wait_for(directory.read()).empty());
  EXPECT_EQ(wait_for_errno(directory.read()), EIO);
}

TEST_F(DirectoryTest, DotEntriesNameTheDirectoryAndItsParent) {
  const Fid top = get_file_system().get_root();
  const Fid striped = wait_for(tree.create_directory("striped", {.layout = "-c 2"}));
  const Fid plain = wait_for(tree.create_directory("striped/plain"));
  for (const auto& [directory, parent] :
       {std::pair(top, top), std::pair(striped, top), std::pair(plain, striped)}) {
    const auto entries = list(directory, {.attributes = AttributeMask::all, .dot_entries = true});
    expect_matching_attributes(entries);
    std::multimap<std::string, Fid> fids;
    for (const DirectoryEntry& entry : entries) {
      if (entry.name.starts_with('.')) fids.emplace(entry.name, entry.fid);
    }
    EXPECT_THAT(fids, testing::ElementsAre(std::pair(".", directory), std::pair("..", parent)));
  }
}

TEST_F(DirectoryTest, CachesPagesUntilTheDirectoryChanges) {
  for (const std::string layout : {"-i 0", "-c 2"}) {
    auto names = create_directory(layout, 4);
    list(layout);
    wait_for(cluster.reset_counts());
    EXPECT_EQ(get_names(list(layout)), names);
    EXPECT_EQ(get_report().get_rpc_count(lustre::mdt::read_pages.opcode), 0U);
    wait_for(tree.create_file(layout + "/new"));
    names.insert("new");
    EXPECT_EQ(get_names(list(layout)), names);
  }
}

TEST_F(DirectoryTest, StaysWithinItsShareOfTheCache) {
  client_options.cache_bytes = 256 << 10U;
  const auto names = create_directory("-c 2", 300);
  const auto entries = list("-c 2", {.attributes = AttributeMask::basic});
  EXPECT_EQ(get_names(entries), names);
  expect_matching_attributes(entries);
  const Statistics statistics = wait_for(get_file_system().get_statistics());
  EXPECT_GT(statistics.cached_bytes, 0U);
  EXPECT_LE(statistics.cached_bytes, client_options.cache_bytes / 8);
  EXPECT_LT(statistics.lock_count, names.size() / 2);
}

TEST_F(DirectoryTest, ContinuesAfterAnError) {
  const auto names = create_directory("-i 0", 4);
  Directory directory = wait_for(get_file_system().open_directory(root, "-i 0"));
  wait_for(cluster.inject_fault({.kind = memfs::Fault::Kind::fail,
                                 .opcode = lustre::mdt::read_pages.opcode,
                                 .error_number = ENOMEM}));
  EXPECT_EQ(wait_for_errno(directory.read()), ENOMEM);
  EXPECT_EQ(get_names(wait_for(directory.read())), names);
}

TEST_F(DirectoryTest, RejectsANameWithASlash) {
  const Fid fid = wait_for(tree.create_directory("a"));
  wait_for(tree.add_raw_entry("a", "../escape", fid, S_IFDIR));
  Directory directory = wait_for(get_file_system().open_directory(root, "a"));
  EXPECT_EQ(wait_for_errno(directory.read()), EIO);
}

}  // namespace
}  // namespace ulnet::fs
