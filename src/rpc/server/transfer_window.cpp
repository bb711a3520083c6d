#include "rpc/server/transfer_window.hpp"

#include <algorithm>
#include <cassert>
#include <chrono>
#include <format>
#include <utility>

#include "base/text.hpp"

namespace ulnet::rpc {
namespace {

/// The window grows while parts complete within `target_latency`, and shrinks if they take twice as
/// long.
constexpr Duration target_latency = std::chrono::seconds(1);
constexpr std::size_t min_window_bytes = max_payload_bytes;
constexpr std::size_t max_direct_window_bytes = 64 * max_payload_bytes;
/// A router queues 16 large messages for one next hop, and then stops reading from the sender.
constexpr std::size_t max_routed_window_bytes = 16 * max_payload_bytes;

constexpr Duration stall_timeout = std::chrono::seconds(50);
/// For a direct path that is not known to be fast. Unlike a router, it drops nothing silently, so a
/// part that has not completed is almost certainly on a slow link.
constexpr Duration slow_link_stall_timeout = std::chrono::minutes(10);
/// The stall timer replaces LNet's timeout, which would include the time in its queues.
constexpr Duration part_timeout = std::chrono::years(1);

/// A large message takes a whole buffer in a router, whatever its size.
std::size_t get_part_weight(std::size_t size_bytes, bool is_routed) {
  if (size_bytes <= large_message_bytes) return large_message_bytes;
  return is_routed ? max_payload_bytes : size_bytes;
}

}  // namespace

void Transfer::abort(Error error) {
  if (!result_) return;
  result_ = fail(std::move(error));
  unlink();
  if (in_flight_count_ > 0) {
    stop_source_.request_stop();
  } else {
    worker_.post([this] { complete(); });
  }
}

void Transfer::complete() {
  Completion<Transferred> on_complete = std::move(on_complete_);
  on_complete(std::move(result_));
}

void TransferWindow::submit(Transfer& transfer, Completion<Transferred> on_complete) {
  assert(worker_.is_current());
  transfer.on_complete_ = std::move(on_complete);
  queue_.push_back(transfer);
  while (transfer.parameters_.remote.urgent && transfer.is_linked()) start_next_part(transfer);
  start_queued_parts();
}

void TransferWindow::start_queued_parts() {
  while (!queue_.empty() && in_flight_bytes_ < size_bytes_) start_next_part(queue_.front());
}

void TransferWindow::start_next_part(Transfer& transfer) {
  const Transfer::Parameters& parameters = transfer.parameters_;
  const std::size_t part_index = transfer.next_part_index_++;
  if (transfer.next_part_index_ == parameters.part_count) transfer.unlink();
  ++transfer.in_flight_count_;

  const Bytes bytes = parameters.memory.get_part(part_index);
  const Part part{.transfer = &transfer,
                  .start_time = worker_.now(),
                  .weight = get_part_weight(bytes.size(), transfer.is_routed())};
  in_flight_bytes_ += part.weight;
  if (parts_.empty()) stall_timer_.start(stall_timeout);
  const auto on_complete =
      [this, position = parts_.insert(parts_.end(), part)](const Result<Transferred>& result) {
        on_part_complete(position, result);
      };

  Remote remote = parameters.remote;
  remote.match_bits += part_index;
  const std::stop_token stop = transfer.stop_source_.get_token();
  if (parameters.kind == Access::put) {
    worker_.put(remote, bytes,
                {.ack = true,
                 .header_data = parameters.header_data,
                 .timeout = part_timeout,
                 .stop = &stop},
                on_complete);
  } else {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): see TransferMemory.
    const std::span destination(const_cast<std::byte*>(bytes.data()), bytes.size());
    worker_.get(remote, destination, {.timeout = part_timeout, .stop = &stop}, on_complete);
  }
}

void TransferWindow::on_part_complete(std::list<Part>::iterator position,
                                      const Result<Transferred>& result) {
  const Part part = *position;
  Transfer& transfer = *part.transfer;
  if (result) {
    progress_.record(part.start_time, worker_.now());
    adjust_size(part);
    if (transfer.result_) transfer.result_->size_bytes += result->size_bytes;
  } else {
    transfer.abort(result.error());
  }
  parts_.erase(position);
  in_flight_bytes_ -= part.weight;
  start_queued_parts();
  if (parts_.empty()) stall_timer_.cancel();
  // Last, because the completion may destroy the window.
  if (--transfer.in_flight_count_ == 0 && !transfer.is_linked()) transfer.complete();
}

void TransferWindow::adjust_size(const Part& part) {
  const Duration latency = worker_.now() - part.start_time;
  if (part.weight == max_payload_bytes) is_link_fast_ = latency < target_latency;
  if (latency > 2 * target_latency) {
    size_bytes_ = std::max(size_bytes_ / 2, min_window_bytes);
  } else if (latency < target_latency && !queue_.empty()) {
    size_bytes_ =
        std::min(size_bytes_ + part.weight,
                 part.transfer->is_routed() ? max_routed_window_bytes : max_direct_window_bytes);
  }
}

void TransferWindow::on_stall_timer() {
  const bool was_link_fast = is_link_fast_;
  Duration next_check_delay = stall_timeout;
  for (const Part& part : parts_) {
    const Duration timeout =
        was_link_fast || part.transfer->is_routed() ? stall_timeout : slow_link_stall_timeout;
    const Duration remaining =
        std::max(part.start_time, progress_.get_last_progress(part.start_time)) + timeout -
        worker_.now();
    if (remaining > Duration{}) {
      next_check_delay = std::min(next_check_delay, remaining);
      continue;
    }
    size_bytes_ = min_window_bytes;
    is_link_fast_ = false;
    part.transfer->abort({.code = Errc::timed_out,
                          .message = std::format("the transfer made no progress in {:.3g} s",
                                                 base::to_seconds(timeout)),
                          .peer = part.transfer->parameters_.remote.peer.nid,
                          .may_have_arrived = true});
  }
  stall_timer_.start(next_check_delay);
}

}  // namespace ulnet::rpc
