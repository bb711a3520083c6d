#include "routing/traffic.hpp"

#include <algorithm>
#include <format>
#include <numeric>
#include <tuple>

#include "routing/testbed.hpp"

namespace ulnet::testbed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Portal data_portal = 10;
/// Exceeds the number of connections, each of which may be receiving a large message.
constexpr std::size_t receive_buffer_count = 32;
/// Far longer than any operation takes on a healthy path.
constexpr Duration slow_operation_threshold = std::chrono::milliseconds(500);

/// The payload of message `number` is consecutive 64-bit words, starting at this value.
std::uint64_t get_first_word(std::uint64_t number) { return number * 0x9e3779b97f4a7c15U; }

}  // namespace

Receiver::Receiver(const Node& node, std::size_t size)
    : worker_(node.worker()),
      buffers_(receive_buffer_count, std::vector<std::uint64_t>(size / 8)),
      regions_(receive_buffer_count) {
  worker_.call([this] {
    for (std::size_t slot = 0; slot < buffers_.size(); ++slot) post_buffer(slot);
  });
}

Receiver::~Receiver() {
  resume();
  worker_.call([this] { regions_.clear(); });
}

void Receiver::post_buffer(std::size_t slot) {
  regions_[slot] = value_or_throw(worker_.expose(std::as_writable_bytes(std::span(buffers_[slot])),
                                                 {.portal = data_portal, .threshold = 1},
                                                 [this, slot](const Event& event) {
                                                   if (event.error == nullptr) {
                                                     verify_message(event, buffers_[slot]);
                                                   }
                                                   post_buffer(slot);
                                                 }));
}

void Receiver::verify_message(const Event& event, std::span<const std::uint64_t> words) {
  ++statistics_.message_count;
  std::uint64_t expected = get_first_word(event.header_data);
  std::uint64_t difference = event.size_bytes ^ words.size_bytes();
  for (const std::uint64_t word : words) difference |= word ^ expected++;
  if (difference != 0) ++statistics_.corrupt_count;

  std::vector<bool>& seen = seen_[static_cast<std::uint32_t>(event.header_data >> 32U)];
  const auto index = static_cast<std::uint32_t>(event.header_data);
  if (index >= seen.size()) seen.resize(2 * (std::size_t{index} + 1));
  if (seen[index]) ++statistics_.duplicate_count;
  seen[index] = true;
}

Receiver::Statistics Receiver::get_statistics() const {
  return worker_.call([this] { return statistics_; });
}

void Receiver::stall() {
  stall_ = {};
  worker_.post([released = stall_.get_future()] { released.wait(); });
}

Sender::Sender(const Node& node, const Load& load)
    : worker_(node.worker()),
      load_(load),
      next_number_([] {
        static std::atomic<std::uint64_t> sender_count{0};
        return ++sender_count << 32U;
      }()),
      running_task_count_(load.window) {
  for (std::size_t count = 0; count < load.window; ++count) worker_.spawn(run_send_loop());
}

Task<> Sender::run_send_loop() {
  std::vector<std::uint64_t> words(load_.size / 8);
  const Remote remote{
      .peer = load_.target, .portal = data_portal, .allow_duplicates = load_.allow_duplicates};
  while (!stopping_) {
    const std::uint64_t number = next_number_++;
    std::ranges::iota(words, get_first_word(number));
    const PutOptions options{.ack = true, .header_data = number};
    const Instant start_time = worker_.now();
    ++in_flight_count_;
    const auto result = co_await worker_.put(remote, std::as_bytes(std::span(words)), options);
    --in_flight_count_;

    const bool was_before_mark = number < first_after_mark_;
    if (was_before_mark) --pre_mark_count_;
    if (!result || was_before_mark || worker_.now() - start_time > slow_operation_threshold) {
      statistics_.last_affected_time = worker_.now();
    }
    if (result) {
      ++statistics_.success_count;
    } else {
      if (statistics_.failure_count++ == 0) statistics_.first_error = to_string(result.error());
      std::ignore = co_await worker_.sleep(std::chrono::milliseconds(1));
    }
  }
  --running_task_count_;
}

Sender::Statistics Sender::get_statistics() const {
  return worker_.call([this] { return statistics_; });
}

Instant Sender::mark_fault() {
  return worker_.call([this] {
    first_after_mark_ = next_number_;
    pre_mark_count_ = in_flight_count_;
    return Clock::now();
  });
}

bool Sender::is_past_mark() const {
  return worker_.call([this] { return pre_mark_count_ == 0; });
}

void Sender::wait_for_progress(std::uint64_t count) const {
  const std::uint64_t target_count = get_statistics().success_count + count;
  wait_until([&] { return get_statistics().success_count >= target_count; },
             std::format("{} more operations have succeeded", count));
}

Sender::Statistics Sender::stop() {
  request_stop();
  wait_until([this] { return running_task_count_ == 0; },
             "the operations in flight have completed");
  return get_statistics();
}

}  // namespace ulnet::testbed
