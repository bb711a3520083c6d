// The in-memory servers: an MGS, MDTs and OSTs behind the NIDs of one node.
//
// All state belongs to the node's first worker. Any thread may call the methods, which return an
// fs::Operation to wait() for, co_await or start().
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/address.hpp>
#include <ulnet/fs/operation.hpp>
#include <ulnet/node.hpp>
#include <vector>

#include "memfs/tree.hpp"

namespace ulnet::memfs {

struct Options {
  /// 1 to 8 characters.
  std::string name = "memfs";
  std::uint32_t mdt_count = 1;
  std::uint32_t ost_count = 1;
  /// The limit on file data and metadata together.
  std::uint64_t capacity_bytes = std::uint64_t{1} << 30U;
  /// Each reply is held for this long, to within half a millisecond. Requests do not wait.
  Duration reply_delay{};
  /// A client that has not cancelled a lock this long after a blocking callback is evicted.
  Duration callback_timeout = std::chrono::seconds(100);
  /// How long a restarted target waits for its clients.
  Duration recovery_timeout = std::chrono::seconds(300);
  /// Fewer bits make the names of a directory collide.
  unsigned directory_hash_bits = 63;
  /// The supplementary groups of each uid, as an MDT's identity upcall reports them. A uid that is
  /// not listed has only the groups in its request.
  std::map<std::uint32_t, std::vector<std::uint32_t>> groups_by_uid{};
  /// Connect flags that the targets refuse, to resemble an older version.
  std::uint64_t unsupported_flags = 0;
  std::uint64_t unsupported_flags2 = 0;
  /// The NIDs of the primary and failover servers in the configuration log. By default, this node.
  std::vector<std::vector<Nid>> hosts{};
  /// Called on the worker with a line of text for each trap and eviction.
  std::function<void(std::string_view)> on_warning{};
};

/// The name of a target without that of the file system: `MGS`, `MDT0000` or `OST000a`.
using TargetName = std::string;

struct OstOptions {
  /// By default, the lowest unused index.
  std::optional<std::uint32_t> index{};
  /// By default, Options::hosts.
  std::vector<std::vector<Nid>> hosts{};
  /// If false, the OST is only listed in the log. Another Cluster may serve it.
  bool is_served = true;
  /// If false, the log marks the OST as permanently deactivated.
  bool is_active = true;
  /// For the NID table, if the OST is not served.
  std::vector<Nid> current_host{};
};

struct StartOptions {
  /// Recovers the exports of the previous run, whose clients replay their opens and locks. If
  /// false, they are evicted.
  bool recovers = true;
  /// Registers a new instance in the MGS's NID table, which makes clients reconnect at once.
  bool notifies_clients = true;
  /// Serves only through this NID of the node, as after a failover. Others answer ENODEV.
  std::optional<Nid> nid{};
};

struct Fault {
  enum class Kind : std::uint8_t {
    drop_request,
    /// The request runs. The reply to a resent copy is sent.
    drop_reply,
    /// The request fails with `error_number`, and does not run.
    fail,
    /// The request waits until clear_faults(), and then runs.
    hold_request,
    /// The request runs, and its reply waits until clear_faults(). Callbacks overtake it.
    hold_reply,
    /// Inverts a byte of a read's data after the checksum is computed.
    corrupt_bulk,
  };
  static constexpr std::size_t unlimited = ~std::size_t{0};

  Kind kind = Kind::drop_reply;
  /// 0 matches any. Only Kind::fail applies to a CONNECT, and must name its opcode.
  std::uint32_t opcode = 0;
  /// Empty matches any.
  TargetName target{};
  /// The number of requests to affect, after `skip_count` that match.
  std::size_t count = 1;
  std::size_t skip_count = 0;
  int error_number = 0;
};

struct Report {
  /// Since the start, or reset_counts(). Includes the callbacks that were sent (104 to 106).
  std::map<std::uint32_t, std::uint64_t> rpc_counts_by_opcode;
  std::map<TargetName, std::uint64_t> rpc_counts_by_target;
  /// The file data that reads have returned.
  std::uint64_t read_bytes = 0;
  /// Connections without the LIGHTWEIGHT flag to MDTs and OSTs, which recovery would wait for.
  std::uint64_t recoverable_connect_count = 0;
  /// The number of requests that a Fault has affected.
  std::uint64_t fault_count = 0;
  std::uint64_t replayed_open_count = 0;
  std::uint64_t replayed_lock_count = 0;
  /// For a timeout or a protocol violation, and not by evict_clients() or StartOptions::recovers.
  std::uint64_t eviction_count = 0;

  // Now.

  /// Granted to clients by MDTs and OSTs.
  std::size_t lock_count = 0;
  std::size_t waiting_lock_count = 0;
  std::size_t open_handle_count = 0;
  /// The exports of all targets.
  std::size_t client_count = 0;
  std::size_t recovering_target_count = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t free_bytes = 0;

  /// The first requests that would have crashed or harmed a real server, described.
  std::vector<std::string> traps;
  /// Handles that were still open when their client disconnected.
  std::size_t leaked_handle_count = 0;

  [[nodiscard]] std::uint64_t get_rpc_count(std::uint32_t opcode) const {
    const auto entry = rpc_counts_by_opcode.find(opcode);
    return entry != rpc_counts_by_opcode.end() ? entry->second : 0;
  }
};

class Cluster {
 public:
  /// Does not block. `node` must outlive the cluster, and must not be moved.
  static Result<Cluster> start(const Node& node, Options options = {});

  Cluster(Cluster&&) noexcept = default;
  Cluster& operator=(Cluster&& other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  /// Blocks until the servers have stopped, unless called on a worker.
  ~Cluster();

  [[nodiscard]] Worker& get_worker() const;
  [[nodiscard]] fs::Address get_address() const;
  [[nodiscard]] Tree get_tree() const { return Tree(*state_); }

  /// Appends the OST to the configuration log, and returns its index. Without `notifies_clients`,
  /// their configuration locks are not revoked, so they first see the OST in a layout.
  fs::Operation<std::uint32_t> add_ost(OstOptions options = {}, bool notifies_clients = true);
  /// Appends to the `params` log, like `lctl set_param -P NAME=VALUE`.
  fs::Operation<void> set_parameter(std::string assignment);
  /// Appends a parameter such as `llite.root_squash=1:1` to the client log, like `lctl conf_param`.
  fs::Operation<void> set_client_parameter(std::string assignment);

  /// Like a crash, but all changes are committed. Requests get ENOTCONN, and connections ENODEV.
  fs::Operation<void> stop_target(TargetName target);
  /// Stops the target first if it is running. Completes before the recovery does.
  fs::Operation<void> restart_target(TargetName target, StartOptions options = {});
  /// The clients find out at their next request.
  fs::Operation<void> evict_clients(TargetName target);

  fs::Operation<void> inject_fault(Fault fault);
  /// Also releases the requests and replies that are held.
  fs::Operation<void> clear_faults();
  fs::Operation<void> set_reply_delay(Duration delay);

  fs::Operation<Report> get_report();
  fs::Operation<void> reset_counts();

 private:
  explicit Cluster(std::shared_ptr<ClusterState> state) : state_(std::move(state)) {}

  std::shared_ptr<ClusterState> state_;
};

}  // namespace ulnet::memfs
