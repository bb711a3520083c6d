// The RDMA transfers of one connection, indexed by their wire cookies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <ulnet/time.hpp>
#include <vector>

#include "base/list.hpp"
#include "drivers/o2ib/channel.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

/// The source always writes into memory that the sink has advertised:
///
///     PUT or REPLY                        GET
///     source: put_request                 sink:   get_request, with an address
///     sink:   put_ack, with an address    source: RDMA writes, then get_done
///     source: RDMA writes, then put_done
struct Transfer : base::Hook<> {
  enum class WaitState : std::uint8_t { none, put_ack, put_done, get_done, local_reply };

  /// Zero if the slot is free.
  std::uint64_t cookie = 0;
  std::uint64_t peer_cookie = 0;
  WaitState wait_state = WaitState::none;
  Instant last_progress;

  /// A source has `outgoing` and a sink has `incoming`. A GET has both until it has been sent.
  fabric::OutgoingMessage* outgoing = nullptr;
  fabric::IncomingMessage* incoming = nullptr;
  MappedBuffer* buffer = nullptr;
  std::size_t size = 0;

  /// The fragments that a source has yet to write, in reverse order.
  std::vector<Fragment> sink;
  std::size_t written_bytes = 0;
  /// The last message that this side sends, and the errno that either side reports.
  Type final_message_type = Type::noop;
  int error_number = 0;
  /// The work request after whose completion the device no longer accesses the buffer.
  WorkRequestId wr_id = 0;
};

class TransferTable {
 public:
  Transfer& allocate(Instant now) {
    if (free_slots_.empty()) {
      free_slots_.push_back(slots_.size());
      slots_.emplace_back();
    }
    Transfer& transfer = slots_[free_slots_.back()];
    // Cookies are unique among a worker's connections, so a cookie also identifies the connection
    // for the reply.
    static thread_local std::uint64_t sequence_number = 0;
    transfer.cookie = (++sequence_number * max_slots) + free_slots_.back();
    transfer.last_progress = now;
    free_slots_.pop_back();
    return transfer;
  }

  /// Returns the transfer with `cookie` if it is in `wait_state`, otherwise null.
  Transfer* find(std::uint64_t cookie, Transfer::WaitState wait_state) {
    const std::size_t slot = cookie % max_slots;
    if (slot >= slots_.size()) return nullptr;
    Transfer& transfer = slots_[slot];
    return transfer.cookie == cookie && transfer.wait_state == wait_state ? &transfer : nullptr;
  }

  void release(Transfer& transfer) {
    free_slots_.push_back(transfer.cookie % max_slots);
    transfer.unlink();
    transfer.sink.clear();
    transfer = {.sink = std::move(transfer.sink)};
  }

  [[nodiscard]] bool empty() const { return free_slots_.size() == slots_.size(); }

  /// `visitor` may release any transfer.
  template <class Visitor>
  void for_each(Visitor visitor) {
    for (Transfer& transfer : slots_) {
      if (transfer.cookie != 0) visitor(transfer);
    }
  }

 private:
  /// Far more than the credits and the send queue allow.
  static constexpr std::size_t max_slots = std::size_t{1} << 16U;

  std::deque<Transfer> slots_;
  std::vector<std::size_t> free_slots_;
};

}  // namespace ulnet::o2ib
