// Server-side state of one call, from its arrival until the client acknowledges the reply through
// `last_xid`. Belongs to the dispatcher's worker, except where noted.
#pragma once

#include <boost/intrusive/set_hook.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <ulnet/rpc/service.hpp>
#include <ulnet/timer.hpp>
#include <vector>

#include "base/list.hpp"
#include "rpc/server/target_host.hpp"
#include "rpc/server/transfer_window.hpp"
#include "rpc/wire/adaptive_timeout.hpp"
#include "rpc/wire/call_class.hpp"
#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

class Dispatcher;
struct Export;
struct BacklogTag;
struct ReplyAgeTag;
struct ThreadPoolTag;

/// An early reply moves the client's deadline to this long after the reply.
inline constexpr Seconds early_reply_extension{30};

/// The source of a request, and the destination of its replies.
struct Origin {
  ProcessId peer;
  Nid local_nid;
  Xid xid = 0;
  /// See hints.hpp.
  std::uint64_t hint = 0;
  /// Of the portal on which the request arrived.
  const Protocol* protocol = nullptr;
};

/// See ReplyMemory.
enum class ReplyState : std::uint8_t {
  none,       ///< Not yet written, not kept for a resend, or abandoned.
  cached,     ///< Sent without asking for an ACK.
  pending,    ///< Waits for its ACK, or for the client to resend the request.
  delivered,  ///< The client has acknowledged all of it.
};

/// Call it only in a catch block. `source` names the function that threw.
std::string describe_current_exception(std::string_view source);

/// Links a request into Export::reply_cache.
using ReplyCacheHook =
    boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

class ServerRequest : public ReplyCacheHook,
                      public base::Hook<BacklogTag>,
                      public base::Hook<ReplyAgeTag>,
                      public base::Hook<ThreadPoolTag> {
 public:
  explicit ServerRequest(Dispatcher& owner);
  ServerRequest(const ServerRequest&) = delete;
  ServerRequest& operator=(const ServerRequest&) = delete;
  ~ServerRequest();

  static ServerRequest& from_context(const CallContext& context) {
    return *context.server_request_;
  }

  void begin(const Origin& origin, const Message& message, Export* client);
  /// Replies and bulk data use the portals of `method`, where it names them.
  void use_portals_of(const Method<>& method);
  void set_handler(const detail::Handler& handler) { handler_ = &handler; }
  /// Copies `request` out of the request buffer, and schedules early replies.
  void retain_request(Bytes request);
  /// Runs the handler on the worker.
  void run();
  /// Call it before passing the request to the thread pool.
  void mark_running() { is_running_ = true; }
  /// Records that the request waits for its client, so its service time says nothing about others.
  void mark_delayed() { is_delayed_ = true; }

  /// Makes this object reply to the resent request in `message`. Returns false if the handler
  /// must run again instead.
  [[nodiscard]] bool merge_resent_request(const Origin& origin, const Message& message);
  /// Stops the transfers, suppresses the reply, and removes the request from the reply cache.
  void abandon();

  /// Replies without running a handler.
  void send_builtin_reply(const Contents& reply, std::uint64_t handle = 0,
                          std::uint32_t op_flags = 0);
  void send_error_reply(int error_number, std::string_view reason = {});

  /// Tells the client of a request that will be abandoned to reconnect.
  void send_not_connected();

  // For a TargetHost that injects faults. Both make the client resend within seconds.

  /// Abandons the running request, so a resent copy runs again.
  void drop_request();
  /// Suppresses the first transmission of the reply.
  void drop_reply() { should_drop_reply_ = true; }

  // Called on the handler's thread.

  void run_on_pool();
  void finish(const Contents& reply);
  /// The two steps of finish(), for a handler that holds its reply back.
  void write_reply(const Contents& reply, const ReplyFields& fields);
  void return_to_worker() noexcept;
  void finish(const Error& error);
  /// Call it only in a catch block.
  void finish_with_exception();
  void transfer_bulk(Bulk direction, TransferMemory memory, Completion<Transferred> on_complete);

  [[nodiscard]] Xid get_xid() const { return origin_.xid; }
  /// Of the first copy of the request.
  [[nodiscard]] const Header& get_header() const { return header_; }
  [[nodiscard]] const Body& get_body() const { return body_; }
  [[nodiscard]] std::size_t get_bulk_size() const;
  [[nodiscard]] std::optional<Instant> get_deadline() const { return deadline_; }
  [[nodiscard]] bool is_running() const { return is_running_; }
  [[nodiscard]] Export& get_export() const { return *export_; }
  [[nodiscard]] const Received& get_contents() const { return contents_; }
  [[nodiscard]] const Method<>& get_method() const { return handler_->method; }
  [[nodiscard]] CallClass get_call_class() const { return classify_method(get_method()); }
  [[nodiscard]] bool runs_on_pool() const {
    return handler_->mode == detail::ExecutionMode::on_pool;
  }
  [[nodiscard]] bool is_in_backlog() const { return base::Hook<BacklogTag>::is_linked(); }
  [[nodiscard]] std::size_t get_reply_size() const { return reply_.get_bytes().size(); }
  [[nodiscard]] std::size_t get_memory_size() const {
    return sizeof(ServerRequest) + get_reply_size();
  }

  Dispatcher& dispatcher;

 private:
  enum class BulkState : std::uint8_t { not_started, started, complete, failed };

  void record_arrival(const Origin& origin, const Message& message);
  void write_error_reply(int error_number, std::string_view reason);
  void call_handler();
  void on_handler_finished();
  void write_reply_headers(std::uint64_t handle, std::uint32_t op_flags);
  void release_request();
  void set_reply_state(ReplyState state);
  void send_reply();
  void start_confirmed_reply();
  Task<> send_confirmed_reply();
  void on_early_reply_timer();
  void send_early_reply(std::uint64_t reply_hint, Callback<void(const Error&)> on_failure = {});
  void schedule_early_reply();
  Task<Result<Transferred>> run_bulk_transfer(TransferMemory memory);
  Task<Result<Transferred>> run_transfer(TransferWindow& window, Transfer::Parameters parameters);
  void request_resend();
  Task<> wait_for_resend();
  void interrupt_transfer(const char* reason);
  [[nodiscard]] Remote make_reply_remote() const;
  [[nodiscard]] Remote make_remote(Portal portal, std::uint64_t match_bits) const;
  void release_if_unreferenced();

  Origin origin_;
  boost::intrusive_ptr<Export> export_;
  Received contents_;
  const detail::Handler* handler_ = nullptr;
  Instant arrival_time_;
  Seconds timeout_{};
  Header header_;
  Body body_;
  /// From the hint on the first copy of the request.
  std::optional<std::size_t> bulk_bytes_;
  std::optional<Instant> deadline_;
  Portal reply_portal_ = 0;
  Portal bulk_portal_ = 0;
  std::uint64_t last_bulk_match_bits_ = 0;
  /// The hint on the final reply.
  std::uint64_t reply_hint_ = 0;
  bool has_adaptive_timeouts_ = false;

  /// From run() or mark_running() until on_handler_finished().
  bool is_running_ = false;
  /// `contents_` points into `request_copy_`, and the request holds a slot of the scheduler.
  bool is_retained_ = false;
  bool is_abandoned_ = false;
  bool is_delayed_ = false;
  bool should_drop_reply_ = false;
  BulkState bulk_state_ = BulkState::not_started;
  ReplyState reply_state_ = ReplyState::none;
  /// The request was resent since the last transfer began.
  bool has_new_attempt_ = false;
  unsigned pending_send_count_ = 0;

  MessageBuffer reply_;
  int error_number_ = 0;
  ReplyFields reply_fields_;

  /// The bulk data or the reply, while it is in its window.
  Transfer* transfer_ = nullptr;
  /// Ends the wait for a resend after a failed bulk transfer.
  std::stop_source resend_wait_stop_source_{std::nostopstate};

  std::vector<std::byte> request_copy_;
  std::optional<Timer> early_reply_timer_;
};

}  // namespace ulnet::rpc
