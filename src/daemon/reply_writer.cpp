#include "daemon/reply_writer.hpp"

#include <format>

#include "base/text.hpp"

namespace ulnet::daemon {
namespace {

constexpr Duration slot_timeout = std::chrono::seconds(8);
constexpr Duration write_timeout = std::chrono::seconds(30);
constexpr Duration contended_write_timeout = std::chrono::seconds(1);
constexpr Duration contention_poll_period = std::chrono::milliseconds(50);

}  // namespace

void ReplyWriter::release_slot() {
  if (slots_ == nullptr) return;
  const std::lock_guard lock(slots_->mutex_);
  ++slots_->free_count_;
  slots_->slot_released_.notify_one();
  slots_ = nullptr;
}

void ReplyWriter::allow_pauses() {
  release_slot();
  may_pause_ = true;
}

Result<void> ReplyWriter::acquire_slot(ReplySlots& slots) {
  std::unique_lock lock(slots.mutex_);
  ++slots.waiter_count_;
  const bool is_acquired = slots.slot_released_.wait_for(lock, closing_, slot_timeout,
                                                         [&] { return slots.free_count_ > 0; });
  --slots.waiter_count_;
  if (is_acquired) {
    --slots.free_count_;
    slots_ = &slots;
    return {};
  }
  if (closing_.stop_requested()) return fail(Errc::stopped, "the node is stopping");
  return fail(Errc::busy, std::format("the node was busy with other clients for {:g} s; retry",
                                      base::to_seconds(slot_timeout)));
}

bool ReplyWriter::is_delaying_others() const {
  return closing_.stop_requested() || (slots_ != nullptr && slots_->waiter_count_ > 0);
}

bool ReplyWriter::write(std::string_view bytes) {
  const Instant deadline = may_pause_ ? no_deadline : get_deadline_after(write_timeout);
  while (!has_failed_) {
    has_failed_ = !socket_.write_available(bytes);
    if (bytes.empty()) break;
    const Instant wait_start = get_deadline_after({});
    if (wait_start >= deadline ||
        (blocked_time_ >= contended_write_timeout && is_delaying_others())) {
      has_failed_ = true;
    } else {
      std::ignore = socket_.wait_until_writable(wait_start + contention_poll_period);
      blocked_time_ += get_deadline_after({}) - wait_start;
    }
  }
  return !has_failed_;
}

}  // namespace ulnet::daemon
