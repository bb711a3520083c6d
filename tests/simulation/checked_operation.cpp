#include "simulation/checked_operation.hpp"

#include <sanitizer/asan_interface.h>

#include <cstring>
#include <ulnet/format.hpp>
#include <utility>

#include "support/nodes.hpp"

namespace ulnet::simulation {
namespace {

/// Exceeds the largest payload that a lazy portal copies.
constexpr std::size_t max_transfer_bytes = 70'000;
/// A worker may be stalled before it starts an operation, and again when the operation times out.
constexpr Duration max_completion_delay = (2 * Scheduler::max_stall_duration) + 2ms;

std::span<const std::byte> get_zeros(std::size_t size) {
  static const std::vector<std::byte> storage(max_transfer_bytes);
  return std::span(storage).first(size);
}

std::span<const std::byte> pick_contents(test::Random& random) {
  static const std::vector<std::byte> storage = test::make_pattern(2 * max_transfer_bytes);
  const auto size =
      random.pick_value<std::size_t>({0, 8, 8, 64, 64, 1000, 4096, 4097, 9000, max_transfer_bytes});
  return std::span(storage).subspan(random.next_below(max_transfer_bytes), size);
}

}  // namespace

std::span<std::byte> GuardedBuffer::assign(std::span<const std::byte> contents) {
  bytes_.assign(contents.data(), contents.data() + contents.size());
  return bytes_;
}

bool GuardedBuffer::has_contents(std::span<const std::byte> contents) const {
  return bytes_.empty() || std::memcmp(bytes_.data(), contents.data(), bytes_.size()) == 0;
}

void GuardedBuffer::poison() {
  if (std::exchange(poisoned_, true) || bytes_.empty()) return;
  std::memset(bytes_.data(), 0, bytes_.size());
  ASAN_POISON_MEMORY_REGION(bytes_.data(), bytes_.size());
}

bool GuardedBuffer::is_unmodified() const {
  ASAN_UNPOISON_MEMORY_REGION(bytes_.data(), bytes_.size());
  return !poisoned_ || has_contents(get_zeros(bytes_.size()));
}

CheckedOperation::CheckedOperation(Scheduler& scheduler, Host& initiator, Host& target,
                                   std::uint64_t match_bits, FaultMode fault_mode)
    : scheduler_(scheduler),
      random_(scheduler.random),
      initiator_(initiator),
      target_(target),
      fault_mode_(fault_mode),
      kind_(
          random_.pick_value({Kind::put, Kind::put, Kind::acknowledged_put, Kind::acknowledged_put,
                              Kind::get, Kind::get, Kind::ping, Kind::discovery})),
      contents_(pick_contents(random_)),
      worker_(initiator.pick_worker()) {
  const std::vector<Nid> reachable_nids = initiator.get_reachable_nids(target);
  remote_ = {.peer = random_.pick_element(reachable_nids),
             .portal = random_.pick_value({eager_portal, lazy_portal}),
             .match_bits = match_bits};
  if (kind_ <= Kind::get) prepare_target();

  if (should_inject_fault(2)) {
    timeout_ = scheduler.pick_duration(random_.pick_value<Duration>({5ms, 50ms, 2s}));
  }
  deadline_ = scheduler.now() + timeout_.value_or(initiator.config.timeout);
  if (should_inject_fault(8)) {
    scheduler.schedule_after(scheduler.pick_duration(10ms), [this] { stop_.request_stop(); });
  }
  if (random_.is_one_in(2)) {
    start();
  } else {
    run_on_worker(worker_, [this] { start(); });
  }
}

std::string CheckedOperation::get_description() const {
  constexpr std::array kind_names{"PUT", "acknowledged PUT", "GET", "ping", "discovery"};
  return std::format("{} {} of {} bytes from {} to {}", kind_names[std::to_underlying(kind_)],
                     remote_.match_bits, contents_.size(), initiator_.config.nids.front(),
                     remote_.peer.nid);
}

// Target side.

void CheckedOperation::prepare_target() {
  if (should_inject_fault(20)) return;
  if (is_put() && remote_.portal == lazy_portal && random_.is_one_in(2)) {
    scheduler_.schedule_after(scheduler_.pick_duration(20ms), [this] { expose(); });
  } else {
    expose();
  }
  if (should_inject_fault(6)) {
    scheduler_.schedule_after(scheduler_.pick_duration(20ms), [this] { unlink(); });
  }
}

void CheckedOperation::expose() {
  if (target_.get_node() == nullptr || memory_.is_poisoned()) return;
  region_worker_ = &target_.pick_worker();
  target_stop_count_ = target_.get_stop_count();
  const auto memory = memory_.assign(is_put() ? get_zeros(contents_.size()) : contents_);
  // Most regions stay linked until the end, to detect duplicates.
  const Exposure exposure{.portal = remote_.portal,
                          .match_bits = remote_.match_bits,
                          .allow = is_put() ? Access::put : Access::get,
                          .threshold = random_.is_one_in(4) ? std::optional(1U) : std::nullopt};
  run_on_worker(*region_worker_, [&] {
    region_ = test::require_value(
        region_worker_->expose(memory, exposure, [this](const Event& event) { on_event(event); }));
  });
}

void CheckedOperation::unlink() {
  if (region_ && target_.get_stop_count() == target_stop_count_) {
    run_on_worker(*region_worker_, [this] { region_.unlink(); });
  }
  memory_.poison();
}

void CheckedOperation::on_event(const Event& event) {
  ASSERT_FALSE(memory_.is_poisoned())
      << get_description() << " had an event after its region was unlinked";
  EXPECT_TRUE(region_worker_->is_current());
  EXPECT_TRUE(initiator_.has_nid(event.source) && initiator_.has_nid(event.initiator.nid))
      << get_description();
  EXPECT_TRUE(target_.has_nid(event.destination)) << get_description();
  if (event.error == nullptr && is_put()) {
    EXPECT_EQ(event.size_bytes, contents_.size()) << get_description();
    EXPECT_TRUE(memory_.has_contents(contents_))
        << get_description() << " was delivered with corrupt data";
    ++delivery_count_;
  }
  if (event.unlinked) memory_.poison();
}

// Initiator side.

void CheckedOperation::start() {
  const std::stop_token token = stop_.get_token();
  const Limits limits{.timeout = timeout_, .stop = &token};
  const auto on_transfer = [this](const Result<Transferred>& result) {
    on_transfer_complete(result);
  };
  const auto on_ping = [this](const Result<PeerInfo>& result) { on_ping_complete(result); };
  if (is_put()) {
    worker_.put(remote_, buffer_.assign(contents_),
                {.ack = kind_ == Kind::acknowledged_put, .timeout = timeout_, .stop = &token},
                on_transfer);
  } else if (kind_ == Kind::get) {
    worker_.get(remote_, buffer_.assign(get_zeros(contents_.size())), limits, on_transfer);
  } else if (kind_ == Kind::ping) {
    worker_.ping(remote_.peer.nid, limits, on_ping);
  } else {
    worker_.discover(remote_.peer.nid, limits, on_ping);
  }
}

void CheckedOperation::on_transfer_complete(const Result<Transferred>& result) {
  if (result && !is_complete()) {
    EXPECT_EQ(result->size_bytes, contents_.size()) << get_description();
    EXPECT_TRUE(buffer_.has_contents(contents_))
        << get_description() << " completed with corrupt data";
    EXPECT_TRUE(kind_ != Kind::acknowledged_put || delivery_count_ > 0)
        << get_description() << " was acknowledged but not delivered";
  }
  complete(result.transform([](Transferred) {}));
}

void CheckedOperation::on_ping_complete(const Result<PeerInfo>& result) {
  if (result) {
    EXPECT_EQ(result->primary, target_.config.nids.front()) << get_description();
    EXPECT_EQ(result->interfaces.size(), target_.config.nids.size()) << get_description();
  }
  complete(result.transform([](const PeerInfo&) {}));
}

void CheckedOperation::complete(const Result<void>& result) {
  ASSERT_FALSE(is_complete()) << get_description() << " completed twice";
  result_ = result;
  buffer_.poison();
  EXPECT_TRUE(worker_.is_current());
  EXPECT_LE((scheduler_.now() - deadline_) / 1ms, max_completion_delay / 1ms)
      << get_description() << " completed after its deadline";
  if (result) return;

  const Error& error = result.error();
  EXPECT_EQ(fault_mode_, FaultMode::injected)
      << get_description() << " failed without an injected fault: " << error;
  EXPECT_TRUE(target_.has_nid(error.peer) && !error.message.empty())
      << get_description() << ": " << error;
  EXPECT_TRUE(error.code != Errc::cancelled || stop_.stop_requested())
      << get_description() << ": " << error;
  EXPECT_TRUE(error.code != Errc::timed_out || scheduler_.now() >= deadline_)
      << get_description() << " timed out before its deadline: " << error;
}

void CheckedOperation::check_invariants() const {
  if (!result_) FAIL() << get_description() << " never completed";
  if (!is_put()) return;
  EXPECT_LE(delivery_count_, 1U) << get_description() << " was duplicated";
  if (fault_mode_ == FaultMode::none) {
    EXPECT_GE(delivery_count_, 1U) << get_description() << " was lost";
  } else if (!*result_ && !result_->error().may_have_arrived) {
    EXPECT_EQ(delivery_count_, 0U)
        << get_description()
        << " was delivered although may_have_arrived is false: " << result_->error();
  }
}

std::string CheckedOperation::get_result_text() const {
  return result_ && !*result_ ? to_string(result_->error()) : "success";
}

}  // namespace ulnet::simulation
