// Serves the PUTs and GETs received on one worker: matches each to a region, runs the handler on
// the region's worker, and sends the ACK or REPLY on the path that the request arrived on.
//
// An unmatched PUT on a lazy portal is delayed until a region matches it or the timeout expires.
#pragma once

#include <memory>
#include <optional>
#include <ulnet/region.hpp>

#include "base/pool.hpp"
#include "fabric/delayed_queue.hpp"
#include "fabric/driver.hpp"
#include "fabric/path.hpp"
#include "portals/partition.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class WorkerContext;

class Target : base::Immovable {
 public:
  explicit Target(WorkerContext& context);
  ~Target();

  ReceiveAction handle_request(Path& path, const ReceivedHeader& received);
  /// Thread-safe. Call when `portal` has a new region or is no longer lazy.
  void schedule_match(Portal portal);
  /// Drops every PUT that waits for a region.
  void stop();

  /// Returns true if no matched request and no response is in progress.
  [[nodiscard]] bool is_idle() const {
    return puts_.get_live_count() + replies_.get_live_count() + acks_.get_live_count() == 0;
  }
  [[nodiscard]] bool has_delayed_messages() const {
    return delayed_requests_.get_live_count() > 0 || delayed_queue_.get_copied_bytes() > 0;
  }

 private:
  class MatchedRequest;
  class Put;
  class Reply;
  class Ack;
  class DelayedRequest;

  [[nodiscard]] bool can_respond(const Path& path) const;
  /// Returns nullopt if no region matches.
  std::optional<ReceiveAction> try_match_put(Path& path, const wire::Header& header);
  ReceiveAction serve_get(Path& path, const ReceivedHeader& received);
  portals::Match match_request(const wire::Header& header, MatchedRequest& matched);

  ReceiveAction delay_put(Path& path, const ReceivedHeader& received);
  std::optional<ReceiveAction> match_or_enqueue(DelayedMessage& message);
  [[nodiscard]] bool can_delay(Portal portal) const;
  [[nodiscard]] bool has_match_entries(Portal portal) const;
  void match_pending_portals();
  void match_delayed(Portal portal);

  /// Leaves a PUT or GET unread until unthrottle().
  ReceiveAction throttle(Path& path, const ReceivedHeader& received);
  void unthrottle(Path& path);

  void resume_delayed(DelayedMessage& message, const ReceiveAction& action);
  void drop_delayed(DelayedMessage& message);
  void recycle_delayed(DelayedMessage& message);

  WorkerContext& context_;
  base::Pool<Put> puts_;
  base::Pool<Reply> replies_;
  base::Pool<Ack> acks_;
  base::Pool<DelayedRequest> delayed_requests_;
  runtime::Job match_job_{runtime::Delegate::bind<&Target::match_pending_portals>(this)};
  DelayedQueue delayed_queue_;
};

}  // namespace ulnet::fabric
