// The file system client's connection to one MGS, MDT or OST.
//
// It connects on first use, and then pings, reconnects, fails over, resends and replays by itself.
// Construct, use and destroy it on its worker. Await close() before destroying it.
//
//   const auto reply = co_await target.call(ost::statfs, {}, {.stop = stop});
//   if (!reply) co_return fail(reply.error());
//   use(reply->contents, reply->get_status());
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <type_traits>
#include <ulnet/rpc/method.hpp>
#include <ulnet/task.hpp>
#include <ulnet/worker.hpp>
#include <utility>
#include <vector>

#include "base/condition_variable.hpp"
#include "base/immovable.hpp"
#include "base/list.hpp"
#include "base/task_group.hpp"
#include "lustre/target/incoming_call.hpp"
#include "lustre/target/saved_request.hpp"
#include "lustre/wire/target.hpp"
#include "rpc/client/call_extension.hpp"
#include "rpc/client/reply_message.hpp"

namespace ulnet::lustre {

using rpc::Slot;
using rpc::UserIds;

struct TargetOptions {
  /// Offered at each CONNECT. The RPC layer's flags and an OST's index are added.
  rpc::Features features{};
  /// How long a call waits for the target. Progress of bulk data restarts it.
  Duration timeout = std::chrono::seconds(900);
  /// Calls with and without bulk data each have a window of this size. Calls with a Slot have a
  /// third, which the MDT may lower. Urgent methods are exempt.
  std::size_t max_in_flight = 32;
  /// Until the first connection, calls fail as soon as every NID has refused it.
  bool fails_fast_at_first = false;
  /// `pb_jobid`, for the servers' statistics.
  std::string job_id{};
};

/// The portals, the bulk direction and `urgent` come from the call's Method.
struct CallOptions {
  std::stop_token stop{};
  /// A fixed limit that replaces TargetOptions::timeout.
  std::optional<Duration> timeout{};
  std::optional<UserIds> user{};
  /// Replaces Method::reply_bytes: the room for the reply's buffers of variable size. A larger
  /// reply costs a resend.
  std::optional<std::uint32_t> reply_bytes{};

  /// One span, or a list of spans. They are no longer accessed when the call completes. So that
  /// no server thread is left waiting, `stop` lets a transfer in flight continue for up to 5 s.
  MutableBuffers bulk_in{};
  ConstBuffers bulk_out{};
  /// The offset of the first byte in its 4096-byte page of the object, which shortens the first MD.
  std::uint32_t bulk_page_offset = 0;
  /// Keeps `bulk_out` valid for a replay. It is released when the request is committed or lost.
  std::shared_ptr<const void> bulk_owner{};

  /// Anything but `none` takes a tag, and implies `must_finish`.
  Slot slot = Slot::none;
  /// For a call that creates state on the target: once it has been sent, `stop` and the timeout no
  /// longer end it. See TargetClient::finish_in_background().
  bool must_finish = false;
  /// The request names no lock or open handle and changes nothing, so it survives an eviction.
  bool is_stateless = false;
  /// A negative status gives a Reply instead of an error. Its `contents` are value-initialized if
  /// the buffers are missing.
  bool accepts_error_status = false;
  /// Only in TargetObserver::replay_locks(). The call is sent at once, with REQ_REPLAY_DONE, and
  /// fails if the connection does.
  bool is_lock_replay = false;
  SavedRequest* saved = nullptr;
};

/// `contents` may hold views of the message, which this object owns.
template <class T>
struct Reply : rpc::ReplyMessage {
  T contents;
};

/// True if a call failed because the target evicted this client. The call may or may not have run.
inline bool is_eviction(const Error& error) { return error.cause == Cause::evicted; }

/// Destroying an observer removes it from its TargetClient, but not from inside these functions.
class TargetObserver : public base::Hook<TargetObserver>, public base::Polymorphic {
 public:
  /// Before each CONNECT. `offered` starts as TargetOptions::features.
  virtual void on_connecting(rpc::Features& /*offered*/) {}
  /// After each connection and its recovery, before the queued calls are sent.
  virtual void on_connected() {}
  /// The target does not accept a connection, or is in recovery. `cause` names it.
  virtual void on_lost(const Error& /*cause*/) {}
  /// Follows on_lost().
  virtual void on_restored() {}
  /// The target has dropped this client's locks and open handles. The generation has been
  /// incremented, and the calls of the old one fail after this returns.
  virtual void on_evicted() {}
  /// The target has restarted. Enqueues each lock with CallOptions::is_lock_replay, awaits all of
  /// those calls, and makes no other. If a call gets no reply, recovery reconnects and runs this
  /// again, for all locks.
  virtual Task<> replay_locks() { co_return; }
};

/// Returns the NIDs of `target` in failover order, starting with the server where it last ran.
std::vector<Nid> list_nids(const Target& target);

class TargetClient : base::Immovable {
 public:
  TargetClient(Worker& worker, const Target& target, TargetOptions options);
  ~TargetClient();

  [[nodiscard]] Worker& get_worker() const { return worker_; }
  /// For example `scratch-OST000a`.
  [[nodiscard]] const std::string& get_name() const { return name_; }
  [[nodiscard]] TargetKind get_kind() const { return kind_; }
  [[nodiscard]] std::uint32_t get_index() const { return index_; }
  [[nodiscard]] const TargetOptions& get_options() const { return options_; }
  /// What the target accepted for the last connection, and all zeros before the first. It has
  /// RDONLY if the target admits only read-only clients.
  [[nodiscard]] const rpc::Features& get_features() const { return features_; }
  [[nodiscard]] bool is_connected() const;
  /// True from a lost connection or a failed CONNECT until the next connection, but for
  /// only 30 s after the last attempt if nothing is retrying.
  [[nodiscard]] bool is_down() const;
  /// The number of evictions. Locks and open handles are valid only in their own generation.
  [[nodiscard]] std::uint64_t get_generation() const { return generation_; }
  /// The number of calls so far, without pings, resends and CONNECT.
  [[nodiscard]] std::uint64_t get_rpc_count() const { return rpc_count_; }

  /// `request` must stay valid until the result has been awaited. The caller resumes inside the
  /// reply's event, so no callback, replay or eviction comes between the reply and the caller's
  /// next suspension. A negative status is Errc::remote with that errno. Errors name the target,
  /// except an MDT's ordinary answers about a file, such as ENOENT.
  template <class Request, class Contents>
  Task<Result<Reply<Contents>>> call(rpc::Method<Request, Contents> method,
                                     const std::type_identity_t<Request>& request,
                                     CallOptions options = {}) {
    method.reply_bytes = options.reply_bytes.value_or(method.reply_bytes);
    auto message =
        co_await call_untyped(rpc::detail::erase_types(method), rpc::Contents(request), options);
    if (!message) co_return fail(std::move(message.error()));
    auto contents = message->template decode<Contents>();
    if (!contents && message->get_status() >= 0) {
      co_return fail(add_target_name(std::move(contents.error())));
    }
    co_return Reply<Contents>{std::move(*message), contents ? std::move(*contents) : Contents{}};
  }

  /// Awaits `task`, but returns an error at once on `stop` or after the timeout. The task then
  /// continues, and its result is destroyed, which must release the lock or handle that it got. So
  /// `task` must own its parameters, and make its calls with `must_finish`.
  template <class T>
  Task<Result<T>> finish_in_background(Task<Result<T>> task, std::stop_token stop) {
    const auto state = std::make_shared<BackgroundResult<T>>();
    background_tasks_.spawn(store_result(std::move(task), state));
    if (!state->result) co_await wait_with_timeout(state->finished, stop);
    if (!state->result) co_return fail(make_wait_error(stop));
    co_return std::move(*state->result);
  }

  /// Waits for a connection, for example to read get_features(). Calls do not need this.
  Task<Result<void>> connect(std::stop_token stop = {});

  void add_observer(TargetObserver& observer) { observers_.push_back(observer); }
  /// `handler` gets the requests that the target sends to portal 15.
  void set_callback_handler(Callback<void(IncomingCall&)> handler) {
    callback_handler_ = std::move(handler);
  }

  /// Takes effect at the next CONNECT, which tries `nids` from the first.
  void set_nids(std::vector<Nid> nids);
  /// For imperative recovery: drops the connection or skips the backoff delay, and connects. Does
  /// nothing if the client has no export and no call.
  void reconnect_now();

  /// Holds back new calls until resume(), except closes, lock replays and urgent methods.
  void suspend() { is_suspended_ = true; }
  void resume();

  /// Has the target remove this client's export; the next call connects afresh. Cancel all locks
  /// first. Returns false, and stays connected, if a call is outstanding, a request is kept for
  /// replay, or the target is down. Waits for at most 2 s. Returns true if there is no export.
  Task<bool> disconnect_if_idle();
  /// Fails all outstanding and future calls with Errc::stopped, sends DISCONNECT, which drops the
  /// locks and open handles too, and waits for the tasks of finish_in_background().
  Task<Result<void>> close(Duration timeout = std::chrono::seconds(5));
  /// Replaces Errc::stopped as the error of the calls that close() fails, until reopen().
  void set_close_error(Error error) { close_error_ = std::move(error); }
  /// Accepts calls again after close() has completed, as a new client and in a new generation.
  void reopen();

  /// Returns the error that call() gives for `reply`, whose status is negative.
  [[nodiscard]] Error get_error(const rpc::ReplyMessage& reply) const;
  /// Prefixes the message with the target's name, unless it already has it.
  [[nodiscard]] Error add_target_name(Error error) const;

 private:
  class Connection;

  template <class T>
  struct BackgroundResult {
    std::optional<Result<T>> result;
    base::ConditionVariable finished;
  };

  template <class T>
  static Task<> store_result(Task<Result<T>> task, std::shared_ptr<BackgroundResult<T>> state) {
    state->result.emplace(co_await task);
    state->finished.notify_all();
  }

  Task<Result<rpc::ReplyMessage>> call_untyped(rpc::Method<> method, rpc::Contents request,
                                               const CallOptions& options);
  Task<Result<void>> wait_until_resumed(const CallOptions& options);
  [[nodiscard]] Error describe_failure(Error error) const;
  Task<> wait_with_timeout(base::ConditionVariable& condition, std::stop_token stop);
  [[nodiscard]] Error make_wait_error(const std::stop_token& stop) const;

  Worker& worker_;
  const std::string name_;
  const TargetKind kind_;
  const std::uint32_t index_;
  const TargetOptions options_;

  rpc::Features features_;
  std::uint64_t generation_ = 0;
  std::uint64_t rpc_count_ = 0;
  std::optional<Error> close_error_;
  bool is_suspended_ = false;
  base::ConditionVariable resumed_;
  base::TaskGroup background_tasks_;
  base::List<TargetObserver, TargetObserver> observers_;
  Callback<void(IncomingCall&)> callback_handler_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace ulnet::lustre
