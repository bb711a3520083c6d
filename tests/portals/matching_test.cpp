// Compares the match table with a list-based model of LNet's rules, and tests transfer buffers and
// handles.
#include <algorithm>
#include <array>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "portals/handle_table.hpp"
#include "portals/partition.hpp"
#include "support/nodes.hpp"
#include "support/seeds.hpp"

namespace ulnet::portals {
namespace {

using test::Random;

struct ModelRegion {
  [[nodiscard]] bool accepts(const Request& request) const {
    const ProcessId& from = exposure.from;
    return exposure.portal == request.portal && allows(exposure.allow, request.kind) &&
           ((exposure.match_bits ^ request.match_bits) & ~exposure.ignore_bits) == 0 &&
           (from.pid == any_pid || from.pid == lustre_pid || from.pid == request.sender_pid) &&
           (from.nid.is_any() || std::ranges::contains(request.sender_nids, from.nid));
  }

  Exposure exposure;
  std::size_t size = 0;
  std::size_t local_offset = 0;
  std::uint64_t match_count = 0;
  std::size_t in_flight = 0;
  bool exhausted = false;
  bool closed = false;

  // The corresponding state in the partition.
  MatchEntry* entry = nullptr;
  bool released = false;
  std::weak_ptr<int> handler_alive;
  std::vector<bool> events_unlinked;
};

struct Prediction {
  Match outcome = Match::none;
  ModelRegion* region = nullptr;
  Extent extent;
};

/// The kernel's matching rules: the first region that matches `request` determines the outcome.
Prediction predict(std::list<ModelRegion>& regions, const Request& request) {
  for (ModelRegion& region : regions) {
    if (region.closed || region.exhausted || !region.accepts(request)) continue;
    const Exposure& exposure = region.exposure;
    const bool append = exposure.placement == Placement::append;
    const std::size_t offset = append ? region.local_offset : request.offset;
    if (offset > region.size) return {.outcome = Match::no_space};
    std::size_t accepted_size = request.size;
    while (offset + accepted_size > region.size ||
           (exposure.max_size && accepted_size > *exposure.max_size)) {
      --accepted_size;
    }
    if (accepted_size < request.size && !exposure.truncate) return {.outcome = Match::no_space};

    ++region.in_flight;
    if (append) region.local_offset += accepted_size;
    region.exhausted =
        ++region.match_count == exposure.threshold ||
        (exposure.max_size && region.local_offset + *exposure.max_size > region.size);
    return {.outcome = Match::matched, .region = &region, .extent = {offset, accepted_size}};
  }
  return {};
}

/// Applies the same operations to a partition and to the model. Value ranges are small, to force
/// collisions.
class PartitionModel {
 public:
  PartitionModel(Random& random, std::map<Match, std::size_t>& outcomes)
      : random_(random), outcomes_(outcomes) {}
  ~PartitionModel() {
    while (!transfers_.empty()) complete();
    for (ModelRegion& region : regions_) {
      if (!region.released) partition_.release(*region.entry);
    }
  }

  void step() {
    (this->*random_.pick_value({&PartitionModel::expose, &PartitionModel::expose,
                                &PartitionModel::match, &PartitionModel::match,
                                &PartitionModel::match, &PartitionModel::complete,
                                &PartitionModel::complete, &PartitionModel::release_region}))();
  }

 private:
  struct Transfer {
    TransferBuffer buffer;
    EntryReference reference{buffer};
    ModelRegion* region = nullptr;
  };

  Portal pick_portal() { return random_.pick_value<Portal>({1, 1, 1, portal_count - 1}); }
  std::uint64_t pick_match_bits() { return random_.next_below(4) | (random_.next_below(2) << 63U); }

  Exposure pick_exposure(std::size_t size) {
    return {.portal = pick_portal(),
            .match_bits = pick_match_bits(),
            .ignore_bits = random_.pick_value<std::uint64_t>({0, 0, pick_match_bits(), ~0UL}),
            .from = {random_.is_one_in(2) ? Nid() : random_.pick_element(nids_),
                     random_.pick_value({any_pid, lustre_pid, Pid{7}})},
            .allow = random_.pick_value({Access::put, Access::get, Access::put | Access::get}),
            .placement = random_.pick_value({Placement::append, Placement::remote_offset}),
            .threshold = random_.pick_value<std::optional<std::uint64_t>>({{}, 1, 2, 5}),
            .max_size =
                random_.pick_value<std::optional<std::size_t>>({{}, random_.next_below(size + 1)}),
            .truncate = random_.is_one_in(2),
            .acknowledge = random_.is_one_in(2),
            .position = random_.pick_value({Position::front, Position::back})};
  }

  void expose() {
    const std::size_t size = random_.next_below(memory_.size() + 1);
    const Exposure exposure = pick_exposure(size);
    ModelRegion& region =
        *regions_.insert(exposure.position == Position::front ? regions_.begin() : regions_.end(),
                         {.exposure = exposure, .size = size});
    const auto alive = std::make_shared<int>();
    region.handler_alive = alive;
    region.entry = test::require_value(partition_.expose(
        std::span(memory_).first(size), exposure, [&region, alive](const Event& event) {
          region.events_unlinked.push_back(event.unlinked);
        }));
  }

  void match() {
    const Request request{
        .kind = random_.pick_value({Access::put, Access::get}),
        .portal = pick_portal(),
        .match_bits = pick_match_bits(),
        .sender_nids = std::span(nids_).subspan(random_.next_below(3), 1 + random_.next_below(2)),
        .sender_pid = random_.pick_value({lustre_pid, Pid{7}}),
        .offset = random_.pick_value<std::size_t>({0, random_.next_below(40), 0xffffffff}),
        .size = random_.next_below(12)};
    const Prediction expected = predict(regions_, request);
    auto transfer = std::make_unique<Transfer>();
    ASSERT_EQ(partition_.match(request, transfer->reference), expected.outcome);
    ++outcomes_[expected.outcome];
    if (expected.region == nullptr) return;
    EXPECT_EQ(transfer->reference.entry, expected.region->entry);
    EXPECT_EQ(transfer->reference.extent, expected.extent);
    EXPECT_EQ(transfer->buffer.size(), expected.extent.size);
    transfer->region = expected.region;
    transfers_.push_back(std::move(transfer));
  }

  void complete() {
    if (transfers_.empty()) return;
    std::swap(random_.pick_element(transfers_), transfers_.back());
    Transfer& transfer = *transfers_.back();
    ModelRegion& region = *transfer.region;
    const bool last = --region.in_flight == 0 && region.exhausted;
    EXPECT_EQ(transfer.buffer.is_revoked(), region.closed);

    Event event;
    EXPECT_EQ(partition_.complete(transfer.reference, event),
              region.exposure.acknowledge && !region.closed);
    EXPECT_EQ(std::exchange(region.events_unlinked, {}),
              region.closed ? std::vector<bool>() : std::vector{last});
    EXPECT_EQ(region.handler_alive.expired(), last || region.closed);
    transfers_.pop_back();
  }

  /// Unlinks a region, or detaches it.
  void release_region() {
    if (regions_.empty()) return;
    ModelRegion& region =
        *std::next(regions_.begin(), static_cast<int>(random_.next_below(regions_.size())));
    if (std::exchange(region.released, true)) return;
    region.closed = !random_.is_one_in(4);
    if (region.closed) {
      EXPECT_EQ(partition_.close(*region.entry), region.in_flight);
    }
    partition_.release(*region.entry);
    EXPECT_EQ(region.handler_alive.expired(),
              region.closed || (region.exhausted && region.in_flight == 0));
    std::erase_if(regions_, [](const ModelRegion& candidate) {
      return candidate.closed && candidate.in_flight == 0;
    });
  }

  Random& random_;
  std::map<Match, std::size_t>& outcomes_;
  const std::array<Nid, 4> nids_{
      test::parse_nid("192.0.2.1@tcp"), test::parse_nid("192.0.2.1@tcp1"),
      test::parse_nid("2001:db8::1@tcp"), test::parse_nid("2001:db8::2@tcp")};
  std::array<std::byte, 32> memory_{};
  std::list<ModelRegion> regions_;
  Partition partition_{0};
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

TEST(Partition, MatchesReferenceModel) {
  std::map<Match, std::size_t> outcomes;
  test::for_each_seed(300, [&](Random& random) {
    PartitionModel model(random, outcomes);
    for (int step = 0; step < 400 && !HasFailure(); ++step) model.step();
  });
  EXPECT_EQ(outcomes.size(), 3U) << "every outcome should have occurred";
}

TEST(Partition, TracksPortalsThatHaveEntries) {
  Partition partition(0);
  MatchEntry& entry = *test::require_value(partition.expose({}, {.portal = 63}, {}));
  EXPECT_TRUE(partition.has_entries(63));
  EXPECT_FALSE(partition.has_entries(31));
  partition.close(entry);
  partition.release(entry);
  EXPECT_FALSE(partition.has_entries(63));
}

std::vector<std::byte> read_contents(const TransferBuffer& buffer) {
  std::vector<std::byte> bytes(buffer.size());
  buffer.read(bytes.data());
  return bytes;
}

TEST(TransferBuffer, WritesOnlyWithinExtentOfScatterList) {
  test::for_each_seed(500, [](Random& random) {
    std::deque<std::vector<std::byte>> storage;
    std::vector<std::span<std::byte>> pieces(1 + random.next_below(6));
    for (auto& piece : pieces) piece = storage.emplace_back(random.next_below(9));
    const MutableBuffers memory(pieces);
    const std::size_t offset = random.next_below(memory.size() + 1);
    TransferBuffer buffer;
    buffer.open(TransferBuffer::Role::sink, memory, offset,
                random.next_below(memory.size() - offset + 1));

    const auto data = test::make_pattern(random.next_below(30), random.next_bits());
    const std::size_t write_offset = random.next_below(12);
    buffer.write(write_offset, data);
    std::vector<std::byte> expected(memory.size());
    for (std::size_t index = 0; index < data.size() && write_offset + index < buffer.size();
         ++index) {
      expected[offset + write_offset + index] = data[index];
    }
    TransferBuffer full_buffer;
    full_buffer.open(TransferBuffer::Role::source, memory, 0, memory.size());
    EXPECT_EQ(read_contents(full_buffer), expected);
  });
}

TEST(TransferBuffer, RevokedSinkIgnoresWrites) {
  std::vector<std::byte> memory(8);
  TransferBuffer buffer;
  buffer.open(TransferBuffer::Role::sink, memory, 0, 8);
  EXPECT_FALSE(buffer.revoke());
  buffer.write(0, test::make_pattern(8));
  EXPECT_EQ(memory, std::vector<std::byte>(8));
}

TEST(TransferBuffer, SourceRevokedMidTransferCompletesFromCopy) {
  std::vector<std::byte> memory = test::make_pattern(8);
  TransferBuffer buffer;
  buffer.open(TransferBuffer::Role::source, memory, 2, 5);
  const auto original = read_contents(buffer);
  buffer.start();
  EXPECT_TRUE(buffer.revoke());
  std::ranges::fill(memory, std::byte{});
  EXPECT_TRUE(buffer.revoke());
  EXPECT_FALSE(buffer.is_revoked());
  EXPECT_EQ(read_contents(buffer), original);
}

TEST(HandleTable, ClaimsHandleOnceAndRejectsStaleOrAlteredHandles) {
  const auto accept_all = [](int) { return true; };
  HandleTable<int> table(3, 1000);
  int first = 1;
  int second = 2;
  const wire::Handle stale = table.add(first);
  EXPECT_EQ(get_partition_index(stale), 3U);
  EXPECT_EQ(table.claim(stale, [](int) { return false; }), nullptr);
  EXPECT_EQ(table.claim(stale, accept_all), &first);

  const wire::Handle fresh = table.add(second);
  EXPECT_EQ(fresh.first, stale.first) << "the slot is reused";
  EXPECT_EQ(table.claim(stale, accept_all), nullptr);
  EXPECT_EQ(table.claim({.first = fresh.first + 1, .second = fresh.second}, accept_all), nullptr);
  EXPECT_EQ(table.claim({}, accept_all), nullptr);
  EXPECT_EQ(table.claim(fresh, accept_all), &second);
  EXPECT_EQ(table.claim(fresh, accept_all), nullptr);
}

}  // namespace
}  // namespace ulnet::portals
