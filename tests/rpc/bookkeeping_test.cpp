#include <gtest/gtest.h>

#include "rpc/client/bulk_splitter.hpp"
#include "rpc/server/xid_set.hpp"
#include "rpc/wire/progress_log.hpp"
#include "support/seeds.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;

TEST(XidSet, ContainsExactlyTheInsertedXids) {
  XidSet xids;
  for (const Xid index : {5U, 1U, 3U, 2U, 7U, 6U}) xids.insert(index * xid_step);
  for (Xid index = 1; index <= 8; ++index) {
    EXPECT_EQ(xids.contains(index * xid_step), index != 4 && index != 8) << index;
    EXPECT_FALSE(xids.contains((index * xid_step) + 64)) << index;
    EXPECT_FALSE(xids.may_have_forgotten(index * xid_step)) << index;
  }
  xids.erase_through(6 * xid_step);
  EXPECT_FALSE(xids.contains(3 * xid_step));
  EXPECT_TRUE(xids.contains(7 * xid_step));
}

TEST(XidSet, ReportsXidsThatItCannotStore) {
  XidSet xids;
  for (Xid index = 1; index <= XidSet::max_run_count + 1; ++index) {
    xids.insert(2 * index * xid_step);
  }
  EXPECT_TRUE(xids.may_have_forgotten(2 * xid_step));
  EXPECT_FALSE(xids.may_have_forgotten(3 * xid_step));

  xids.insert(5 * xid_step);
  xids.insert((5 * xid_step) + 64);
  EXPECT_TRUE(xids.may_have_forgotten((5 * xid_step) + 64));
}

TEST(ProgressLog, CountsOnlyTransfersThatStartedNoLater) {
  const Instant origin;
  ProgressLog log;
  log.record(origin + 1s, origin + 10s);
  log.record(origin + 3s, origin + 20s);
  EXPECT_EQ(log.get_last_progress(origin), Instant::min());
  EXPECT_EQ(log.get_last_progress(origin + 2s), origin + 10s);
  EXPECT_EQ(log.get_last_progress(origin + 3s), origin + 20s);
  log.record(origin + 2s, origin + 30s);
  EXPECT_EQ(log.get_last_progress(origin + 1s), origin + 10s);
  EXPECT_EQ(log.get_last_progress(origin + 3s), origin + 30s);
}

TEST(BulkSplitter, CutsAfter256PagesWhateverThePieces) {
  std::vector<std::byte> memory((2 * max_payload_bytes) + 5000);
  test::for_each_seed(50, [&](test::Random& random) {
    std::vector<std::span<std::byte>> pieces;
    for (std::span rest = memory; !rest.empty(); rest = rest.subspan(pieces.back().size())) {
      pieces.push_back(
          rest.first(std::min(rest.size(), random.pick_value({0UL, 4096UL, 700'000UL, ~0UL}))));
    }
    const ConstBuffers data = pieces;
    const std::size_t page_offset = random.pick_value({0UL, 1UL, 4095UL});
    std::vector<std::span<std::byte>> storage;
    BulkSplitter splitter(data, page_offset, storage);
    std::vector<MutableBuffers> parts;
    while (splitter.has_next_part()) parts.push_back(splitter.take_next_part());

    std::vector<std::size_t> part_sizes;
    const std::byte* position = memory.data();
    for (const MutableBuffers& part : parts) {
      part_sizes.push_back(part.size());
      for (std::size_t index = 0; index < part.piece_count(); ++index) {
        ASSERT_EQ(part.piece(index).data(), position);
        position += part.piece(index).size();
      }
    }
    EXPECT_EQ(part_sizes, (std::vector{max_payload_bytes - page_offset, max_payload_bytes,
                                       5000 + page_offset}));
  });
}

}  // namespace
}  // namespace ulnet::rpc
