// Parsing of addresses, configuration logs and NID tables, and formatting of `fs df`.
#include <gmock/gmock.h>

#include <format>

#include "cli/reports/fs_text.hpp"
#include "lustre/log_writer.hpp"
#include "lustre/mgc/config_log.hpp"
#include "support/results.hpp"
#include "support/seeds.hpp"

namespace ulnet::lustre {
namespace {

using test::has_error;
using test::parse_nid;
using test::require_value;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

TEST(Address, ParsesMountSyntax) {
  const auto normalize = [](std::string_view text) {
    return to_string(require_value(fs::Address::parse(text)));
  };
  EXPECT_EQ(normalize("192.0.2.1@tcp0:/a-b_C8"), "192.0.2.1@tcp:/a-b_C8");
  EXPECT_EQ(normalize("192.0.2.1:192.0.2.2,192.0.2.2@o2ib:192.0.2.1@tcp:/fs/sub/folder"),
            "192.0.2.1@tcp:192.0.2.2@tcp:192.0.2.2@o2ib:/fs");
  EXPECT_EQ(normalize("2001:db8::1@tcp:2001:db8::2@tcp1,192.0.2.1:/fs"),
            "2001:db8::1@tcp:2001:db8::2@tcp1:192.0.2.1@tcp:/fs");
  for (const char* invalid_address :
       {"", "192.0.2.1@tcp", "192.0.2.1@tcp:fs", ":/fs", "192.0.2.1@tcp::/fs", "192.0.2.1@tcp:/",
        "192.0.2.1@tcp:/ninechars", "192.0.2.1@tcp:/a b"}) {
    EXPECT_TRUE(has_error(fs::Address::parse(invalid_address), Errc::invalid_argument))
        << invalid_address;
  }
}

Result<std::vector<Target>> process_log(const LogWriter& writer) {
  ConfigLog log(writer.header);
  for (const LogWriter::Block& block : writer.blocks) {
    if (const auto result = log.process_block(block); !result) return fail(result.error());
    require_value(log.process_block(block));  // A server may send records again.
  }
  return log.get_targets();
}

const Host first_host{parse_nid("192.0.2.1@tcp"), parse_nid("192.0.2.1@o2ib")};
const Host second_host{parse_nid("2001:db8::2@tcp")};

LogWriter make_example_log(std::endian order) {
  LogWriter log(order);
  log.add_target(TargetKind::ost, 0x1a, {first_host, second_host});
  log.add_target(TargetKind::mdt, 0, {first_host}, LogWriter::skip);
  log.add_target(TargetKind::mdt, 0, {second_host});
  log.add_target(TargetKind::ost, 2, {first_host}, LogWriter::exclude);
  const std::string removed = log.add_target(TargetKind::ost, 3, {first_host});
  log.add_target(TargetKind::ost, 4, {first_host});
  log.toggle_record(log.header.last_index - 1);
  log.begin_block();
  log.add_command(0xcf00e, {"demo", removed, "3"});
  log.end_block();
  log.add_command(0xcf00d, {"demo", "outside-any-block", "9"});
  return log;
}

TEST(ConfigLog, AppliesCommandsInEitherByteOrder) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    EXPECT_THAT(require_value(process_log(make_example_log(order))),
                ElementsAre(FieldsAre(TargetKind::mdt, 0, "demo-MDT0000_UUID",
                                      ElementsAre(second_host), IsEmpty(), true),
                            FieldsAre(TargetKind::ost, 2, "demo-OST0002_UUID",
                                      ElementsAre(first_host), IsEmpty(), false),
                            FieldsAre(TargetKind::ost, 26, "demo-OST001a_UUID",
                                      ElementsAre(first_host, second_host), IsEmpty(), true)));
  }
}

TEST(ConfigLog, BitmapIsIndependentOfByteOrder) {
  std::vector<std::byte> bytes(mgs::log_block_bytes);
  bytes[88] = std::byte{0b10};
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    mgs::LogHeader header;
    unpack(bytes.data(), header, order);
    EXPECT_TRUE(header.is_live(1));
    EXPECT_FALSE(header.is_live(25));
  }
}

TEST(ConfigLog, RejectsCorruptRecordsAndUnprintableNames) {
  LogWriter invalid_name_log;
  invalid_name_log.begin_block();
  invalid_name_log.add_command(0xcf00d, {"demo", "\033[2J", "0"});
  EXPECT_TRUE(has_error(process_log(invalid_name_log), Errc::protocol, "record 2: \"\\u{1b}[2J\""));

  const LogWriter valid_log = make_example_log(std::endian::little);
  std::size_t rejected_count = 0;
  test::for_each_seed(500, [&](test::Random& random) {
    LogWriter corrupt_log = valid_log;
    LogWriter::Block& block = corrupt_log.blocks.front();
    pack(&block[4 * random.next_below(block.size() / 4)],
         random.pick_value<std::uint32_t>({0, 9, 8191, ~0U}));
    const auto targets = process_log(corrupt_log);
    rejected_count += targets ? 0U : 1U;
    for (const Target& target : targets.value_or(std::vector<Target>())) {
      EXPECT_THAT(target.uuid, testing::MatchesRegex("[!-~]+"));
    }
  });
  EXPECT_GT(rejected_count, 0U);
}

TEST(NidTable, RejectsEntryThatExceedsItsLength) {
  std::vector<Target> targets{{.kind = TargetKind::ost, .index = 7}};
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    std::vector<std::byte> table = make_nid_table_entry(7, first_host[1], order);
    require_value(apply_nid_table(table, targets));
    EXPECT_THAT(std::exchange(targets[0].current_host, {}), ElementsAre(first_host[1]));
    table[23] = std::byte{2};
    EXPECT_TRUE(has_error(apply_nid_table(table, targets), Errc::protocol));
  }
}

std::vector<TargetReport> make_example_reports() {
  const auto make_active_report = [](TargetKind kind, std::uint32_t index, Statfs usage) {
    usage.block_bytes = 4096;
    return TargetReport{
        .target = {kind, index, std::format("fs-{}{:04x}_UUID", get_kind_name(kind), index)},
        .health = Health::up,
        .usage = usage};
  };
  return {make_active_report(TargetKind::mdt, 0, {1000, 999, 900, 5000, 4000}),
          make_active_report(TargetKind::ost, 0,
                             {3ULL << 28U, 1ULL << 28U, 1ULL << 27U, 2000, 1500, 0, 0x221}),
          {.target = {TargetKind::ost, 1, "fs-OST0001_UUID"},
           .health = Health::recovering,
           .error = Error{.message = "why", .peer = first_host[0]}},
          {.target = {.index = 2, .uuid = "fs-OST0002_UUID", .active = false}},
          make_active_report(TargetKind::ost, 10, {256, 256, 256, 100, 100})};
}

TEST(Df, SumsAndRoundsLikeLfs) {
  EXPECT_EQ(cli::format_df(make_example_reports(), "/fs", {}),
            "UUID                   1K-blocks        Used   Available Use% Mounted on\n"
            "fs-MDT0000_UUID             4000           4        3600   1% /fs[MDT:0]\n"
            "fs-OST0000_UUID       3221225472  2147483648   536870912  80% /fs[OST:0] DS\n"
            "fs-OST0001_UUID     : recovering: 192.0.2.1@tcp: why\n"
            "fs-OST0002_UUID     : inactive device\n"
            "fs-OST000a_UUID             1024           0        1024   0% /fs[OST:10]\n\n"
            "filesystem_summary:   3221226496  2147483648   536871936  80% /fs\n\n");
  EXPECT_THAT(cli::format_df(make_example_reports(), "/fs", {.human_readable = true}),
              testing::AllOf(testing::HasSubstr("3.0T        2.0T      512.0G  80%"),
                             testing::HasSubstr("1024.0K           0     1024.0K")));
  // The OSTs have objects for only 1600 of the MDT's 4000 free inodes.
  EXPECT_THAT(cli::format_df(make_example_reports(), "/fs", {.inodes = true}),
              testing::HasSubstr("summary:         2600        1000        1600  39%"));
}

}  // namespace
}  // namespace ulnet::lustre
