#include <sys/stat.h>

#include <deque>
#include <format>

#include "lustre/wire/connect.hpp"
#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/directory_page.hpp"
#include "lustre_wire/samples.hpp"

namespace ulnet::lustre {
namespace {

namespace name_hash = fs::name_hash;

fs::DirectoryLayout load_directory_layout(const std::string& name) {
  return require_value(decode_directory_layout(read_sample(name + ".lmv")));
}

TEST(LustreDirectoryLayout, DecodesAndEncodesWhatAnMdtSends) {
  for (const std::string name : {"striped", "migrating", "foreign"}) {
    EXPECT_EQ(encode_directory_layout(load_directory_layout(name)), read_sample(name + ".lmv"));
  }
  const fs::DirectoryLayout migrating = load_directory_layout("migrating");
  EXPECT_EQ(fs::format_name_hash(migrating.hash_type), "fnv_1a_64,migrating,fixed");
  EXPECT_EQ(migrating.mdt_index, 1U);
  ASSERT_EQ(migrating.stripes.size(), 3U);
  EXPECT_EQ(to_string(migrating.stripes[2].fid), "[0x200000402:0xf4:0x0]");
  EXPECT_TRUE(check_readable(migrating));

  const Bytes bytes = read_sample("defaults.dmv");
  const auto defaults = require_value(decode_default_directory_layout(bytes));
  EXPECT_EQ(defaults,
            (fs::DefaultDirectoryLayout{.stripe_count = 2, .mdt_index = 1, .max_inherit = 3}));
}

TEST(LustreDirectoryLayout, ReportsMalformedAndUnknownLayouts) {
  const Bytes bytes = read_sample("striped.lmv");
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode_directory_layout(std::span(bytes).first(size))) << size;
  }
  const auto decode_with = [&](std::size_t offset, std::uint32_t value) {
    return require_value(decode_directory_layout(overwrite(bytes, offset, value)));
  };
  EXPECT_TRUE(is_unsupported(check_readable(load_directory_layout("foreign")), "foreign"));
  EXPECT_TRUE(is_unsupported(check_readable(decode_with(0, 0x0CD90CD0)), "0x0cd90cd0"));
  EXPECT_TRUE(is_unsupported(check_readable(decode_with(12, 0x40000002)), "flag 0x40000000"));
  EXPECT_TRUE(has_error(locate_name(decode_with(12, 9), "a"), Errc::file_system, "hash type 0x9"));
  EXPECT_TRUE(has_error(locate_name(decode_with(12, 0x80000002), "a"), Errc::protocol, "offset"));
}

TEST(LustreDirectoryLayout, ChoosesTheSameStripeAsAKernelClient) {
  // The stripes of real directories with 7 stripes, for each of the four hash types.
  const std::vector<std::pair<std::string_view, std::array<std::uint32_t, 4>>> samples{
      {"a", {6, 5, 6, 6}},
      {"file.txt", {2, 3, 0, 0}},
      {"file.txt~", {2, 0, 0, 0}},
      {"file.txt.~", {6, 1, 1, 1}},
      {"~", {0, 4, 2, 2}},
      {"file.txt.bak", {0, 6, 0, 0}},
      {"file.txt.SAV", {2, 2, 0, 0}},
      {"file.txt.orig", {5, 2, 0, 0}},
      {".bak", {5, 1, 0, 0}},
      {".file.txt.aB3dE9", {2, 4, 0, 0}},
      {".file.txt.abcdef", {5, 0, 6, 6}},
      {".file.txt.ABCDEF", {2, 1, 4, 4}},
      {".file.txt.123456", {4, 6, 0, 5}},
      {".file.txt.a23456", {3, 3, 6, 0}},
      {".file.txt.a-3_E9", {4, 4, 0, 2}},
      {"..aB3dE9", {0, 1, 1, 1}},
      {"file.txt.aB3dE9xZ", {5, 1, 0, 0}},
      {"file.txt.12345678", {6, 0, 0, 6}},
      {"file.txt.a2345678", {5, 5, 4, 0}},
      {"file.txt.1234567a", {5, 3, 0, 2}},
      {"file.txt.aB3-E9xZ", {6, 0, 0, 2}},
      {"file.txt.abcdef日", {1, 2, 2, 2}},
      {"file.txt.aB3dE9é", {5, 0, 0, 4}},
      {"file.txt.aB3dE9ê", {6, 3, 0, 0}},
      {"file.txt.aB3dE9µ", {2, 5, 0, 6}},
      {"file.txt.aB3dE9º", {0, 3, 0, 1}},
      {"file.txt.aB3dE9ª", {5, 2, 0, 5}},
      {"日本語", {5, 0, 0, 0}},
  };
  fs::DirectoryLayout layout{.stripes = std::vector<fs::DirectoryStripe>(7)};
  for (const auto& [name, expected_indexes] : samples) {
    for (layout.hash_type = 1; layout.hash_type <= name_hash::crush2; ++layout.hash_type) {
      EXPECT_EQ(require_value(locate_name(layout, name)).new_stripe_index,
                expected_indexes[layout.hash_type - 1])
          << name << " with " << fs::format_name_hash(layout.hash_type);
    }
  }
}

TEST(LustreDirectoryLayout, ANameHasTwoStripesDuringALayoutChange) {
  // The hash of "e" is 101: stripe 1 of 5, 2 of 3, and 1 of 2.
  const std::vector<std::array<std::uint32_t, 3>> changes{
      {0, 3 + 1, 2}, {name_hash::splitting, 2, 1}, {name_hash::merging, 1, 2}};
  for (const auto& [flag, old_index, new_index] : changes) {
    const fs::DirectoryLayout layout{
        .hash_type = name_hash::all_chars | name_hash::migrating | flag,
        .migrate_offset = 3,
        .migrate_hash_type = name_hash::all_chars,
        .stripes = std::vector<fs::DirectoryStripe>(5)};
    const NameLocation location = require_value(locate_name(layout, "e"));
    EXPECT_EQ(location.old_stripe_index, old_index) << flag;
    EXPECT_EQ(location.new_stripe_index, new_index) << flag;
  }
}

TEST(LustreDirectoryPage, DecodesWhatAnMdtSends) {
  const Bytes page = read_sample("links.page");
  std::vector<PageEntry> entries;
  const PagesEnd end = require_value(decode_directory_pages(page, 0, entries));
  EXPECT_EQ(end.next_hash, end_of_directory);
  EXPECT_FALSE(end.has_collision);
  std::string listing;
  for (const PageEntry& entry : entries) {
    listing += std::format("{}:{:x}:{:o} ", entry.name, entry.fid.object_id, entry.type >> 12U);
  }
  EXPECT_EQ(listing,
            ".:d8:4 ..:1:4 fifo:de:1 directory:db:12 relative:da:12 hard:d9:10 dangling:dc:12 "
            "loop:dd:12 original:d9:10 ");

  std::vector<PageEntry> last_entries;
  require_value(decode_directory_pages(page, entries[7].hash, last_entries));
  EXPECT_EQ(last_entries, std::vector(entries.begin() + 7, entries.end()));
}

TEST(LustreDirectoryPage, RejectsMalformedPagesAndNames) {
  const Bytes page = read_sample("links.page");
  constexpr std::size_t entry_offset = 24;
  const std::vector<std::pair<Bytes, std::string_view>> samples{
      {Bytes(page.begin(), page.end() - 1), "4095 bytes"},
      {overwrite(page, 8, std::uint64_t{0}), "ends at 0x0"},
      {overwrite(page, entry_offset + 24, std::uint16_t{8}), "an entry of 8 bytes"},
      {overwrite(page, entry_offset + 24, std::uint16_t{4080}), "an entry of 4080 bytes"},
      {overwrite(page, entry_offset + 24, std::uint16_t{4064}), "truncated"},
      {overwrite(page, entry_offset + 32, '/'), "slash"},
      {overwrite(page, entry_offset + 32, '\0'), "NUL"}};
  for (const auto& [bytes, message] : samples) {
    std::vector<PageEntry> entries;
    EXPECT_TRUE(has_error(decode_directory_pages(bytes, 0, entries), Errc::protocol, message));
  }
}

TEST(LustreDirectoryPage, WrittenPagesHoldEveryEntryAndMarkCollisions) {
  std::deque<std::string> names;
  std::vector<PageEntry> entries;
  entries.reserve(255);
  for (std::uint32_t index = 0; index < 255; ++index) {
    entries.push_back({.fid = {.sequence = 0x200000400, .object_id = index},
                       .hash = index / 2,
                       .name = names.emplace_back(index + 1, 'x'),
                       .type = S_IFREG});
  }
  std::array<int, 2> count_by_collision{};
  for (std::size_t first = 0; first < entries.size(); first += 2) {
    Bytes pages(std::size_t{2} * page_bytes, std::byte{0xff});
    DirectoryPageWriter writer(pages, entries[first].hash);
    std::size_t next = first;
    while (next < entries.size() && writer.add_entry(entries[next])) ++next;
    const bool is_last = next == entries.size();
    const std::uint64_t next_hash = is_last ? end_of_directory : entries[next].hash;
    pages.resize(writer.finish(next_hash));

    std::vector<PageEntry> decoded;
    const PagesEnd end = require_value(decode_directory_pages(pages, entries[first].hash, decoded));
    EXPECT_TRUE(std::ranges::equal(decoded, std::span(entries).subspan(first, next - first)));
    EXPECT_EQ(end.next_hash, next_hash);
    EXPECT_EQ(end.has_collision, !is_last && next % 2 == 1);
    ++count_by_collision[end.has_collision ? 1 : 0];
  }
  EXPECT_THAT(count_by_collision, testing::Each(testing::Gt(0)));
}

}  // namespace
}  // namespace ulnet::lustre
