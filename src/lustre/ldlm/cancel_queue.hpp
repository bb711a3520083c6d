// Tells a target about the locks that the client has given up, in as few RPCs as possible.
#pragma once

#include <cstddef>
#include <ulnet/timer.hpp>
#include <vector>

#include "base/immovable.hpp"
#include "base/task_group.hpp"
#include "lustre/target/target_client.hpp"
#include "lustre/wire/lock.hpp"

namespace ulnet::lustre {

/// Only the cancel of a contended lock is urgent. Any other may be late or lost: a callback for a
/// lock that the client has forgotten gets EINVAL, and the target then frees the lock.
class CancelQueue : base::Immovable {
 public:
  explicit CancelQueue(TargetClient& target);

  /// The cancel waits a moment for an enqueue to ride on, or for a full batch.
  void add(Handle server_handle);
  /// The cancel is sent after the worker's queued jobs, with all others.
  void add_urgent(Handle server_handle);

  /// Returns an enqueue that carries some of the queued cancels.
  LockRequest make_enqueue(const LockScope& scope, LockMode mode, std::uint32_t flags,
                           Handle client_handle);
  /// Empties the queue.
  std::vector<Handle> take_all();
  /// Waits for the cancels that were sent in the background.
  Task<> join() { return tasks_.join(); }

 private:
  void schedule_flush();
  Task<> flush_after_yield();
  void flush();
  Task<> send(LockRequest request);

  TargetClient& target_;
  std::vector<Handle> handles_;
  /// These never ride on an enqueue, which may have to wait for a slot.
  std::vector<Handle> urgent_handles_;
  bool is_flush_scheduled_ = false;
  Timer flush_timer_;
  base::TaskGroup tasks_;
};

}  // namespace ulnet::lustre
