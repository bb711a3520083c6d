// One worker's part of a network interface (`lnet_ni`): its paths, share of the credits, and
// counters.
#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/counter.hpp"
#include "fabric/path.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class WorkerContext;

class alignas(64) LocalNi : base::Immovable {
 public:
  LocalNi(WorkerContext& worker_context, std::size_t interface_index);

  /// Creates the path on first use. Idle paths are evicted periodically.
  Path& get_path(const ProcessId& next_hop) {
    if (cached_path_ == nullptr || cached_path_->get_peer_id() != next_hop) {
      cached_path_ = &find_or_create_path(next_hop);
    }
    return *cached_path_;
  }

  /// Returns null if there is no path to `next_hop`.
  [[nodiscard]] Path* find_path(const ProcessId& next_hop) const;
  /// Returns true if `process` has sent a message on its current connections.
  [[nodiscard]] bool is_connected(const ProcessId& process) const;
  /// Returns false, and logs the refusal, if a path to `process` would exceed its NID's limit. May
  /// evict idle paths.
  bool admit_process(const ProcessId& process);
  /// For a client: returns the owner of `nid`, as of at most `max_age` ago.
  NidOwner find_owner(Duration max_age);
  [[nodiscard]] std::vector<Path*> list_paths() const;

  /// The interface state reported by the host and the driver. An empty fault string means no fault.
  struct Condition {
    std::string link_fault;
    std::string driver_fault;
    /// The subnet prefix length, or 0 if unknown.
    unsigned prefix_bits = 0;
    bool removed = false;
    /// Set before `removed`. The interface is not advertised, and carries only the messages that no
    /// other interface can.
    bool draining = false;
    friend bool operator==(const Condition&, const Condition&) = default;
  };
  [[nodiscard]] std::string_view get_fault() const {
    if (condition.removed) return "the interface was removed";
    return condition.link_fault.empty() ? condition.driver_fault : condition.link_fault;
  }
  [[nodiscard]] bool is_up() const { return get_fault().empty(); }
  [[nodiscard]] Error make_down_error() const;
  [[nodiscard]] bool shares_subnet(const Nid& neighbour) const;

  /// On failure, queues `path`; Path::send_queued() is called when a credit is available.
  bool try_acquire_credit(Path& path);
  void release_credit();
  /// Thread-safe.
  [[nodiscard]] std::size_t get_credit_limit() const { return credit_limit_; }
  [[nodiscard]] std::size_t get_credits_in_use() const { return credits_in_use_.read(); }
  /// Returns true if no credit is in use and every path is idle.
  [[nodiscard]] bool is_idle() const;

  [[nodiscard]] bool is_lingering() const;
  void close(const Error& error);

  class MessageCounter {
   public:
    void add(wire::MessageType type) { by_type_[std::to_underlying(type)].add(); }
    [[nodiscard]] std::uint64_t read(wire::MessageType type) const {
      return by_type_[std::to_underlying(type)].read();
    }
    [[nodiscard]] std::uint64_t read() const;
    void reset();

   private:
    std::array<base::Counter, 4> by_type_;
  };

  /// Readable from any thread. See ulnet::Counters.
  struct Counters : DeviceCounters {
    MessageCounter sent, received, dropped;
    base::Counter sent_bytes, received_bytes, dropped_bytes, errors;
    base::Counter routed, routed_bytes, resent;
  };
  void reset_counters();
  void count_received(wire::MessageType type, std::size_t bytes) {
    counters.received.add(type);
    counters.received_bytes.add(bytes);
  }
  /// Counts the message as dropped, and returns the action `drop`.
  ReceiveAction drop_message(const wire::Header& header) {
    counters.dropped.add(header.type);
    counters.dropped_bytes.add(header.payload_bytes);
    return {.kind = ReceiveAction::Kind::drop};
  }

  WorkerContext& context;
  const std::size_t interface;
  const Nid nid;
  Driver& driver;
  const Pid pid;
  Condition condition;
  Counters counters;

 private:
  struct ProcessHash {
    std::size_t operator()(const ProcessId& process) const {
      return hash_value(PathKey{.next_hop = process.nid, .pid = process.pid});
    }
  };

  Path& find_or_create_path(const ProcessId& next_hop);
  void distribute_credits();
  void evict_idle_paths();

  boost::unordered_flat_map<ProcessId, std::unique_ptr<Path>, ProcessHash> paths_;
  /// For each NID, the number of paths whose PID is not `lustre_pid`.
  boost::unordered_flat_map<Nid, std::size_t> client_counts_;
  Path* cached_path_ = nullptr;
  runtime::Timer eviction_timer_{runtime::Delegate::bind<&LocalNi::evict_idle_paths>(this)};

  NidOwner owner_ = NidOwner::none;
  std::optional<Instant> owner_check_time_;

  std::size_t credit_limit_;
  base::Counter credits_in_use_;
  base::List<Path> credit_waiters_;
  const Path* current_waiter_ = nullptr;
  runtime::Job credit_job_{runtime::Delegate::bind<&LocalNi::distribute_credits>(this)};
};

}  // namespace ulnet::fabric
