#pragma once

#include <ulnet/error.hpp>
#include <ulnet/rpc/method.hpp>
#include <ulnet/task.hpp>

#include "base/immovable.hpp"

namespace ulnet::rpc {

/// The owner of an import that keeps state on its target. It is called on the import's worker.
class ImportListener : public base::Polymorphic {
 public:
  /// May change the features of the CONNECT that is about to be sent.
  virtual void on_connecting(Features& offered) = 0;
  /// CONNECT has failed with `error`, which this may change. Returns true to send another at once.
  virtual bool on_connect_failed(Error& error) = 0;
  /// No NID has accepted a connection, or the target is in recovery. May be called repeatedly.
  virtual void on_unavailable(const Error& cause) = 0;
  /// The queued calls are sent after this returns.
  virtual void on_connected() = 0;
  virtual void on_evicted() = 0;
  /// Sends the locks with Replayer::send_lock_replay(), and awaits all of the replies.
  virtual Task<> replay_locks() = 0;
};

}  // namespace ulnet::rpc
