// The exports of one dispatcher, and their eviction. Belongs to the dispatcher's worker.
#pragma once

#include <atomic>
#include <boost/intrusive/set.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <cstdint>
#include <string>
#include <ulnet/timer.hpp>
#include <utility>

#include "rpc/server/server_request.hpp"
#include "rpc/server/transfer_window.hpp"
#include "rpc/server/xid_set.hpp"

namespace ulnet::rpc {

struct XidKey {
  using type = Xid;
  Xid operator()(const ServerRequest& request) const { return request.get_xid(); }
};

/// The service's state for one client. Running requests keep it alive after its removal.
struct Export : boost::intrusive_ref_counter<Export, boost::thread_unsafe_counter> {
  Export(Caller identity, Timer timer, Worker& worker, ProgressLog& progress)
      : caller(std::move(identity)),
        eviction_timer(std::move(timer)),
        bulk_window(worker, progress),
        reply_window(worker, progress) {}

  const Caller caller;
  std::uint64_t handle = 0;
  std::uint64_t cookie = 0;
  std::uint32_t connection_count = 0;
  Instant last_request_time;
  /// Of the latest request. A client without a listener has a new PID on each connection.
  Origin last_origin;
  Timer eviction_timer;
  /// Belongs to the TargetHost, until it is told of the export's removal.
  void* host_state = nullptr;

  /// Requests that are waiting or running, and those whose replies are cached for a resend.
  boost::intrusive::set<ServerRequest, boost::intrusive::key_of_value<XidKey>,
                        boost::intrusive::constant_time_size<false>>
      reply_cache;
  /// The client expects no more replies for XIDs up to and including this one.
  Xid last_xid = 0;
  /// Calls after `last_xid` that the client has finished, and that have left `reply_cache`. A late
  /// copy of such a request must not run.
  XidSet finished_xids;

  /// Separate, so that a reply never waits for a backlog of bulk data.
  TransferWindow bulk_window;
  TransferWindow reply_window;
  /// The memory of the replies that need no confirmation, and whose PUT has not completed.
  std::size_t unsent_bytes = 0;
  /// Maintained by ReplyMemory.
  std::size_t pending_reply_bytes = 0;
  /// A transfer has failed, no connection could be opened, and no request has arrived since.
  bool may_have_exited = false;

  // Maintained by RequestScheduler.

  PerCallClass<std::size_t> slot_counts;
  /// Requests that wait for reply memory.
  base::List<ServerRequest, BacklogTag> reply_backlog;
  /// Bulk requests that wait for `pool_bulk_count` to fall.
  base::List<ServerRequest, BacklogTag> pool_backlog;
  std::size_t pool_bulk_count = 0;
  bool is_resume_posted = false;
};

class ExportTable {
 public:
  /// `total_count` counts the exports of all of the service's tables.
  ExportTable(Worker& worker, Duration eviction_timeout, std::atomic<std::size_t>& total_count,
              TargetHost* host)
      : worker_(worker),
        eviction_timeout_(eviction_timeout),
        total_count_(total_count),
        host_(host) {}

  /// The index of the worker whose table issued `handle`.
  static constexpr std::size_t get_owner_index(std::uint64_t handle) {
    return handle % max_workers;
  }

  [[nodiscard]] std::size_t size() const { return exports_.size(); }
  /// Returns null if there is no such export.
  [[nodiscard]] Export* find_by_handle(std::uint64_t handle) const {
    const auto entry = exports_.find(handle);
    return entry != exports_.end() ? entry->second.get() : nullptr;
  }
  /// Finds by target and UUID. Returns null if there is no such export.
  [[nodiscard]] Export* find_by_name(const Caller& caller) const;

  /// The export is evicted `eviction_timeout` after its `last_request_time`.
  Export& add(Caller caller, std::uint64_t cookie);
  /// Abandons the export's requests. May destroy `client`.
  void remove(Export& client, RemovalCause cause);
  void clear();

 private:
  void on_eviction_timer(std::uint64_t handle);

  Worker& worker_;
  const Duration eviction_timeout_;
  std::atomic<std::size_t>& total_count_;
  TargetHost* const host_;
  ProgressLog transfer_progress_;
  boost::unordered_flat_map<std::uint64_t, boost::intrusive_ptr<Export>> exports_;
  boost::unordered_flat_map<std::pair<std::string, std::string>, Export*> exports_by_name_;
};

}  // namespace ulnet::rpc
