// Starts one worker's operations, and matches each ACK or REPLY to its operation.
#pragma once

#include <cstdint>
#include <optional>
#include <ulnet/buffers.hpp>
#include <ulnet/operations.hpp>

#include "fabric/operation_table.hpp"
#include "fabric/sleep.hpp"

namespace ulnet::fabric {

/// Per-worker limit on operations in flight. Further operations fail with Errc::busy.
inline constexpr std::size_t max_operations = std::size_t{1} << 20U;

/// Per-path limit on a node's unanswered requests; later requests are queued. It lets a target
/// bound its response queue without dropping requests from ulnet initiators.
inline constexpr std::size_t max_unanswered = 16384;

class Initiator : base::Immovable {
 public:
  Initiator(WorkerContext& context, std::uint64_t seed);

  void put(const Remote& remote, const ConstBuffers& data, const PutOptions& options,
           Completion<Transferred> on_complete);
  void get(const Remote& remote, const MutableBuffers& destination, const Limits& limits,
           Completion<Transferred> on_complete);
  void sleep(Duration delay, const std::stop_token* stop, Completion<void> on_complete);

  /// Handles an ACK or REPLY received on this worker, for an operation of any worker.
  ReceiveAction handle_response(Path& path, const wire::Header& header);
  /// Thread-safe. Retries or fails, from a job, the operations that now await a response on
  /// `path_key`; if `net` is given, only those addressed to that net.
  void fail_unanswered(const PathKey& path_key, const Error& error, std::optional<Net> net = {});
  [[nodiscard]] bool has_unanswered_on(std::size_t interface) const {
    return operations_.windows.has_window_on(interface);
  }
  /// Fails every unfinished operation and sleep with Errc::stopped.
  void stop();
  [[nodiscard]] bool is_idle() const;

 private:
  bool prepare_request(Operation& operation, const Remote& remote, const ConstBuffers& buffers,
                       const std::stop_token* stop);

  WorkerContext& context_;
  OperationTable operations_;
  Sleep::Table sleeps_;
};

}  // namespace ulnet::fabric
