// The interface between the fabric and a transport (an LND).
//
// A Driver serves every interface of one net type. It creates one Link per next hop, on the worker
// that owns that hop. The fabric calls down through the Link, and the link calls up through its
// LinkContext; both directions stay on that worker. Drivers include no other header of the fabric.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <ulnet/callback.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

#include "base/counter.hpp"
#include "base/immovable.hpp"
#include "base/list.hpp"
#include "fabric/errors.hpp"
#include "fabric/static_config.hpp"
#include "portals/transfer_buffer.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"
#include "wire/header.hpp"

namespace ulnet::fabric {

class Fabric;
class LocalNi;
class Path;

/// A payload of at least one page is bulk data. Smaller messages never queue behind bulk data.
inline constexpr std::size_t min_bulk_bytes = 4096;

/// A message being received. The driver stores what fits in `payload` and discards the rest.
class IncomingMessage : public base::Polymorphic {
 public:
  /// Called once. `error` is null if the whole payload was received.
  virtual void on_received(const Error* error) = 0;

  portals::TransferBuffer payload;
};

/// A message being sent. Its current owner may link it into a list.
class OutgoingMessage : public base::Polymorphic, public base::Hook<OutgoingMessage> {
 public:
  wire::Header header;
  /// If this is revoked, the driver must not send the message.
  portals::TransferBuffer payload;
  /// Set on a GET whose reply will have exactly the requested length. A driver that receives such a
  /// reply by RDMA builds the REPLY header itself, and passes it to LinkContext::on_header() before
  /// it sends the GET.
  bool whole_reply = false;
  /// Set if this node is routing the message for another node.
  bool forwarded = false;
  /// Queued ahead of messages that wait for credits; see Remote::urgent.
  bool urgent = false;
  /// Set with `blocked_reason` by a link that has no connection yet.
  std::atomic<Cause> blocked_cause{Cause::unspecified};
  /// For a REPLY, the ReceivedHeader::token of its GET. A message with a token must use the path
  /// that the GET arrived on. It takes no credit, because the peer's own GETs may hold all of them.
  std::uint64_t token = 0;
  /// Why the message is blocked, for the timeout error. A string literal, readable from any thread.
  std::atomic<const char*> blocked_reason{nullptr};

 private:
  friend class Path;
  /// Called once, on the path's worker. Success (`error` is null) is reported from inside the
  /// link's upcall, and so must not send. Failure is reported from a job.
  virtual void finalize(const Error* error) = 0;
};

using OutgoingList = base::List<OutgoingMessage, OutgoingMessage>;

/// What the driver must do with the payload of a received header.
struct ReceiveAction {
  enum class Kind : std::uint8_t {
    done,     ///< The message had no payload and has been processed.
    drop,     ///< Discard the payload.
    receive,  ///< Store the payload in `incoming`.
    delay,    ///< Leave the payload unread until Receiver::resume().
    reject,   ///< Protocol violation, described by `violation`. Disconnect.
  };

  Kind kind = Kind::drop;
  /// Set for `receive` and `delay`. If the connection fails, pass the error to its on_received().
  IncomingMessage* incoming = nullptr;
  const char* violation = nullptr;
};

/// The driver object that holds a delayed message.
class Receiver : public base::Polymorphic {
 public:
  /// Replaces the action `delay` with `action`, which may be `delay` again.
  virtual void resume(const ReceiveAction& action) = 0;
};

struct ReceivedHeader {
  wire::Header header;
  Receiver* receiver = nullptr;
  /// For a GET, an opaque value that is returned to the driver with the REPLY.
  std::uint64_t token = 0;
};

/// A driver's connections between one local NID and one process on a next hop.
class Link : public base::Polymorphic {
 public:
  /// Connects if necessary. Results in one call of LinkContext::on_send_complete() or
  /// on_send_skipped(), possibly before this returns.
  virtual void send(OutgoingMessage& message) = 0;
  /// Returns true if closing now would lose data reported as sent, or cause an error on the peer.
  [[nodiscard]] virtual bool is_lingering() const = 0;
  /// Returns true if the link has no connection, no message and no state to preserve.
  [[nodiscard]] virtual bool is_idle() const = 0;
  /// Disconnects immediately, and fails every message that the link holds with `error`.
  virtual void close(const Error& error) = 0;
};

/// RDMA device activity of one interface on one worker. See ulnet::Counters.
struct DeviceCounters {
  base::Counter send_posts, receive_posts, signalled_sends, registrations;
};

/// A link's access to the fabric. It outlives the link and belongs to the link's worker.
///
/// The three send upcalls never call back into a link: resending, and sending the messages that
/// waited for a credit, are deferred to a job. The receive upcalls (on_header() and
/// IncomingMessage::on_received()) may call Link::send() with a REPLY or an ACK.
class LinkContext : base::Immovable {
 public:
  /// Passes up a received header, and returns what to do with its payload.
  ReceiveAction on_header(const ReceivedHeader& received);
  /// Returns ownership of `message`, which must be in no list. `error` is null if it was sent.
  void on_send_complete(OutgoingMessage& message, const Error* error);
  /// Returns ownership of a `message` that was not sent because its payload was revoked.
  void on_send_skipped(OutgoingMessage& message);
  /// Reports that the link lost its connections or could not connect. Fails the queued messages and
  /// the operations that await a response. Call it before completing the link's own messages.
  void on_link_failure(const Error& error);

  /// Calls Link::send() now for the messages whose credits were just returned, which a job would
  /// otherwise do. Lets a link fill one batch. Returns false if there were none.
  bool pull_queued_messages();

  /// Returns true if another path reaches the peer. The link should then use its failover timeout.
  [[nodiscard]] bool has_alternative() const;
  /// Returns true once the node is stopping. The link must then open no connection.
  [[nodiscard]] bool is_stopped() const;
  /// For a client: returns true once it has sent a request that makes a kernel peer ping PID 12345.
  [[nodiscard]] bool is_responder_required() const;
  /// For a client: returns the owner of `local_nid`, as of at most `max_age` ago.
  [[nodiscard]] NidOwner find_owner(Duration max_age);

  runtime::Loop& loop;
  runtime::Log& log;
  const StaticConfig& config;
  DeviceCounters& device_counters;
  const std::size_t worker_index;
  const Nid local_nid;
  const Nid peer;
  /// Both are `lustre_pid` unless Driver::supports_pids(). No other PID accepts connections.
  const Pid local_pid;
  const Pid peer_pid;

 private:
  // Path is the only subclass, so the upcalls reach it by a static cast and not a virtual call.
  friend class Path;
  LinkContext(LocalNi& local_ni, const ProcessId& next_hop);
  ~LinkContext() = default;
};

/// A driver's access to the node, for starting interfaces and accepting connections. It outlives
/// every call of the driver. Thread-safe unless documented otherwise.
class NodeContext : base::Immovable {
 public:
  explicit NodeContext(Fabric& fabric) : fabric_(fabric) {}

  [[nodiscard]] const StaticConfig& get_config() const;
  /// Returns the NID of the interface with index `interface`.
  [[nodiscard]] const Nid& get_nid(std::size_t interface) const;

  [[nodiscard]] std::size_t get_worker_count() const;
  /// Returns the worker that owns every link to `peer`.
  [[nodiscard]] std::size_t get_worker_index(const Nid& peer) const;
  [[nodiscard]] runtime::Loop& get_loop(std::size_t worker_index) const;
  /// Only that worker may write to the result.
  [[nodiscard]] runtime::Log& get_log(std::size_t worker_index) const;

  /// Marking an interface down closes its links and pushes the change to peers.
  void set_interface_up(std::size_t interface, bool up, const std::string& reason = {}) const;

  /// Returns the link from `local_nid` to `peer`, creating it if necessary. Call it on the worker
  /// that owns `peer`.
  [[nodiscard]] Link& get_link(const Nid& local_nid, const ProcessId& peer) const;
  /// Calls `function` with that link on its worker, to hand over an accepted connection. Destroys
  /// `function` without calling it if the node is stopping, `peer` is this node, or its NID has too
  /// many processes.
  void post_to_link(const Nid& local_nid, const ProcessId& peer,
                    Callback<void(Link&)> function) const;

 private:
  Fabric& fabric_;
};

class Driver : public base::Polymorphic {
 public:
  /// Starts the interface with index `interface`. Runs on worker 0, or before the workers start.
  /// May be called again after a failure.
  virtual Result<void> start_interface(NodeContext& node, std::size_t interface) = 0;
  /// Stops accepting connections for a started interface. Runs on worker 0.
  virtual void stop_interface(NodeContext& /*node*/, std::size_t /*interface*/) {}
  /// Runs on the worker of `context`.
  virtual std::unique_ptr<Link> create_link(LinkContext& context) = 0;
  /// Stops accepting connections for all interfaces. Runs on worker 0.
  virtual void stop_listening() {}
  /// Returns true if each process on a NID has connections of its own, so that a NID can be shared.
  [[nodiscard]] virtual bool supports_pids() const { return false; }
};

}  // namespace ulnet::fabric
