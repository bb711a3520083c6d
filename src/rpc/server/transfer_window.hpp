// Flow control for the data that a service exchanges with one client.
//
// Only a window of bytes is in LNet at a time, and the rest waits here. A slow or stopped client
// therefore cannot fill the queues that it shares with other clients, such as those to a router,
// and no message waits in them long enough to time out. Belongs to the dispatcher's worker.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <stop_token>
#include <ulnet/timer.hpp>
#include <ulnet/worker.hpp>

#include "base/immovable.hpp"
#include "base/list.hpp"
#include "rpc/wire/message.hpp"
#include "rpc/wire/progress_log.hpp"

namespace ulnet::rpc {

/// For a GET it must be mutable.
struct TransferMemory {
  /// Cut at each 1 MiB. Unused if there are `parts`.
  Bytes contiguous{};
  std::span<const Bytes> parts{};

  /// Parts past the end are empty.
  [[nodiscard]] Bytes get_part(std::size_t part_index) const {
    if (parts.empty()) return get_bulk_part(contiguous, part_index);
    return part_index < parts.size() ? parts[part_index] : Bytes();
  }
  [[nodiscard]] std::size_t get_size() const {
    std::size_t size_bytes = contiguous.size();
    for (const Bytes part : parts) size_bytes += part.size();
    return size_bytes;
  }
};

/// The bulk data of one call, or a reply: a series of acknowledged PUTs, or of GETs.
class Transfer : public base::Hook<Transfer>, base::Immovable {
 public:
  struct Parameters {
    /// Of the first part. The others have consecutive match bits.
    Remote remote;
    Access kind = Access::put;
    TransferMemory memory;
    std::size_t part_count = 1;
    std::uint64_t header_data = 0;
  };

  Transfer(Worker& worker, const Parameters& parameters)
      : worker_(worker), parameters_(parameters) {}

  /// Fails a submitted transfer, unless it has already failed. Its completion runs from a job, once
  /// LNet has released the memory.
  void abort(Error error);

 private:
  friend class TransferWindow;

  [[nodiscard]] bool is_routed() const {
    return parameters_.remote.peer.nid.net() != parameters_.remote.source.net();
  }
  /// May destroy the transfer.
  void complete();

  Worker& worker_;
  const Parameters parameters_;
  Completion<Transferred> on_complete_;
  std::size_t next_part_index_ = 0;
  std::size_t in_flight_count_ = 0;
  Result<Transferred> result_;
  std::stop_source stop_source_;
};

class TransferWindow : base::Immovable {
 public:
  /// `progress` is shared by all of the worker's windows, because they share its paths.
  TransferWindow(Worker& worker, ProgressLog& progress) : worker_(worker), progress_(progress) {}

  /// Transfers start in FIFO order, except that an urgent one starts immediately.
  void submit(Transfer& transfer, Completion<Transferred> on_complete);
  [[nodiscard]] bool is_idle() const { return parts_.empty(); }

 private:
  struct Part {
    Transfer* transfer = nullptr;
    Instant start_time;
    std::size_t weight = 0;
  };

  void start_queued_parts();
  void start_next_part(Transfer& transfer);
  void on_part_complete(std::list<Part>::iterator position, const Result<Transferred>& result);
  void adjust_size(const Part& part);
  void on_stall_timer();

  Worker& worker_;
  ProgressLog& progress_;
  /// The transfers that have parts left to start.
  base::List<Transfer, Transfer> queue_;
  /// In flight.
  std::list<Part> parts_;
  std::size_t in_flight_bytes_ = 0;
  std::size_t size_bytes_ = 4 * max_payload_bytes;
  /// The last full-size part completed within the target latency.
  bool is_link_fast_ = false;
  Timer stall_timer_{worker_, [this] { on_stall_timer(); }};
};

}  // namespace ulnet::rpc
