#include "lustre/target/target_client.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <cerrno>
#include <format>
#include <ulnet/timer.hpp>

#include "base/text.hpp"
#include "lustre/target/callback_service.hpp"
#include "lustre/wire/connect.hpp"
#include "rpc/client/import.hpp"
#include "rpc/client/reply_awaiter.hpp"

namespace ulnet::lustre {
namespace {

const rpc::Protocol& get_protocol(TargetKind kind) {
  if (kind == TargetKind::mgs) return mgs::protocol;
  return kind == TargetKind::mdt ? mdt::protocol : ost::protocol;
}

/// True if `error_number` from an MDT describes the file, and not the state of the MDT.
bool is_about_file(int error_number) {
  static constexpr std::array error_numbers{EACCES,       EEXIST,  EISDIR,  ELOOP,
                                            ENAMETOOLONG, ENODATA, ENOENT,  ENOTDIR,
                                            ENOTEMPTY,    EPERM,   ETXTBSY, EXDEV};
  return std::ranges::contains(error_numbers, error_number);
}

}  // namespace

/// The import, and the translation of its events for the observers.
class TargetClient::Connection final : public rpc::ImportListener {
 public:
  Connection(TargetClient& client, std::string uuid, std::vector<Nid> nids)
      : import(std::make_shared<rpc::Import>(
            client.worker_, rpc::ClientOptions{.nids = std::move(nids),
                                               .protocol = get_protocol(client.kind_),
                                               .target = std::move(uuid),
                                               .features = client.options_.features,
                                               .timeout = client.options_.timeout,
                                               .patient = !client.options_.fails_fast_at_first,
                                               .max_in_flight = client.options_.max_in_flight})),
        job_id(to_text<sizeof(rpc::JobId)>(client.options_.job_id)),
        client_(client),
        callback_registration_(client.worker_, import->connection.get_cookie(),
                               client.callback_handler_) {
    import->connection.set_listener(this);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  Connection(Connection&&) = delete;
  Connection& operator=(Connection&&) = delete;
  ~Connection() override {
    assert(client_.worker_.is_current());
    base::check(outstanding_call_count == 0, "a TargetClient outlives its calls");
    import->connection.set_listener(nullptr);
    import->close(std::chrono::seconds(1), {});
  }

  void on_connecting(rpc::Features& offered) override {
    if (client_.kind_ == TargetKind::ost) offered.target_index = client_.index_;
    for (TargetObserver& observer : client_.observers_) observer.on_connecting(offered);
    if (offers_read_only_) offered.flags |= feature::read_only;
  }

  /// A read-only device refuses a writer with EACCES, and a read-only nodemap with EROFS.
  bool on_connect_failed(Error& error) override {
    if (error.remote_errno != EACCES && error.remote_errno != EROFS) return false;
    offers_read_only_ = !offers_read_only_;
    if (!offers_read_only_ && error.remote_errno == EACCES) {
      error.message +=
          "; it may require Kerberos (krb5), a shared key (SSK) or an SELinux policy, which ulnet "
          "does not support";
    }
    return offers_read_only_;
  }

  void on_unavailable(const Error& cause) override {
    if (std::exchange(is_lost_, true)) return;
    const Error named_cause = client_.add_target_name(cause);
    for (TargetObserver& observer : client_.observers_) observer.on_lost(named_cause);
  }

  void on_connected() override {
    import->options.patient = true;
    client_.features_ = import->connection.get_features();
    for (TargetObserver& observer : client_.observers_) observer.on_connected();
    if (!std::exchange(is_lost_, false)) return;
    for (TargetObserver& observer : client_.observers_) observer.on_restored();
  }

  void on_evicted() override {
    ++client_.generation_;
    for (TargetObserver& observer : client_.observers_) observer.on_evicted();
  }

  /// Takes all tasks first, because the list of observers may change while one of them waits.
  Task<> replay_locks() override {
    std::vector<Task<>> tasks;
    for (TargetObserver& observer : client_.observers_) tasks.push_back(observer.replay_locks());
    return when_all(std::move(tasks));
  }

  const std::shared_ptr<rpc::Import> import;
  const rpc::JobId job_id;
  /// Excludes pings.
  std::size_t outstanding_call_count = 0;

 private:
  TargetClient& client_;
  CallbackRegistration callback_registration_;
  bool offers_read_only_ = false;
  bool is_lost_ = false;
};

std::vector<Nid> list_nids(const Target& target) {
  std::vector<Nid> nids = target.current_host;
  for (const Host& host : target.hosts) {
    for (const Nid& nid : host) {
      // The loopback NID would address the local node, not the server.
      if (nid != Nid::loopback() && !std::ranges::contains(nids, nid)) nids.push_back(nid);
    }
  }
  return nids;
}

TargetClient::TargetClient(Worker& worker, const Target& target, TargetOptions options)
    : worker_(worker),
      name_(target.get_name()),
      kind_(target.kind),
      index_(target.index),
      options_(std::move(options)),
      connection_(std::make_unique<Connection>(*this, target.uuid, list_nids(target))) {
  assert(worker.is_current());
}

TargetClient::~TargetClient() = default;

bool TargetClient::is_connected() const { return connection_->import->connection.is_connected(); }

bool TargetClient::is_down() const { return connection_->import->connection.is_down(); }

Task<Result<rpc::ReplyMessage>> TargetClient::call_untyped(rpc::Method<> method,
                                                           rpc::Contents request,
                                                           const CallOptions& options) {
  assert(worker_.is_current());
  if (is_suspended_ && !method.urgent && options.slot != Slot::close && !options.is_lock_replay) {
    if (auto resumed = co_await wait_until_resumed(options); !resumed) {
      co_return fail(std::move(resumed.error()));
    }
  }
  rpc::Import& import = *connection_->import;
  if (auto reason =
          import.validate_call(method, request, options.bulk_in.size(), options.bulk_out.size())) {
    co_return fail(add_target_name({.code = Errc::invalid_argument, .message = *reason}));
  }
  if (import.connection.is_closing()) {
    co_return fail(describe_failure(rpc::make_disconnected_error()));
  }

  // A target that restarts has either replayed an unanswered request's effect, or lost it. An
  // eviction fails the call, unless it is stateless.
  method.repeatable = true;
  const rpc::CallExtension extension{
      .slot = options.slot,
      .must_finish = options.must_finish || options.slot != Slot::none,
      .survives_eviction = options.is_stateless,
      .user = options.user,
      .job_id = connection_->job_id,
      .bulk =
          method.bulk == rpc::Bulk::to_client ? ConstBuffers(options.bulk_in) : options.bulk_out,
      .bulk_page_offset = options.bulk_page_offset,
      .bulk_owner = options.bulk_owner,
      .entry = options.saved != nullptr ? options.saved->get_entry() : nullptr};

  ++rpc_count_;
  ++connection_->outstanding_call_count;
  Result<rpc::ReplyMessage> reply;
  if (options.is_lock_replay) {
    reply = co_await import.connection.replayer.send_lock_replay(method, request, extension);
  } else {
    rpc::ClientRequest& client_request = import.queue.create_request();
    client_request.message.write(request);
    rpc::ReplyAwaiter awaiter;
    import.queue.submit(client_request, rpc::RequestType::call, method,
                        {.timeout = options.timeout, .stop = &options.stop},
                        awaiter.make_handler(client_request), &extension);
    reply = co_await awaiter;
  }
  --connection_->outstanding_call_count;

  if (!reply) co_return fail(describe_failure(std::move(reply.error())));
  if (reply->get_status() < 0 && !options.accepts_error_status) co_return fail(get_error(*reply));
  co_return reply;
}

Task<Result<void>> TargetClient::wait_until_resumed(const CallOptions& options) {
  const std::uint64_t generation = generation_;
  while (is_suspended_ && !connection_->import->connection.is_closing()) {
    if (!co_await resumed_.wait(options.stop)) co_return fail(make_wait_error(options.stop));
  }
  if (generation == generation_ || options.is_stateless) co_return Result<void>{};
  co_return fail(add_target_name(rpc::make_eviction_error()));
}

Error TargetClient::get_error(const rpc::ReplyMessage& reply) const {
  Error error = reply.get_error();
  if (kind_ == TargetKind::mdt && is_about_file(error.remote_errno)) return error;
  return add_target_name(std::move(error));
}

/// For a call that got no reply. The errno of a CONNECT, such as ENOENT, would seem to be about the
/// caller's file.
Error TargetClient::describe_failure(Error error) const {
  if (error.code == Errc::stopped && close_error_) return *close_error_;
  if (error.remote_errno != EACCES && error.remote_errno != EPERM) error.remote_errno = 0;
  return add_target_name(std::move(error));
}

Error TargetClient::add_target_name(Error error) const {
  const std::string prefix = name_ + ": ";
  if (error.message.starts_with(prefix)) return error;
  // The errors of CONNECT name the target by its UUID.
  const std::string uuid = name_ + "_UUID";
  for (auto offset = error.message.find(uuid); offset != std::string::npos;
       offset = error.message.find(uuid, offset + 1)) {
    error.message.replace(offset, uuid.size(), "the target");
  }
  error.message.insert(0, prefix);
  return error;
}

Task<> TargetClient::wait_with_timeout(base::ConditionVariable& condition, std::stop_token stop) {
  Timer timer(worker_, [&condition] { condition.notify_all(); });
  timer.start(std::min<Duration>(options_.timeout, std::chrono::years(1)));
  co_await condition.wait(std::move(stop));
}

Error TargetClient::make_wait_error(const std::stop_token& stop) const {
  if (stop.stop_requested()) {
    return add_target_name({.code = Errc::cancelled, .message = "cancelled"});
  }
  const std::string prefix =
      std::format("no reply in {:.3g} s", base::to_seconds(options_.timeout));
  if (is_connected()) return add_target_name({.code = Errc::timed_out, .message = prefix});
  return add_target_name(connection_->import->connection.make_queue_timeout_error(prefix));
}

Task<Result<void>> TargetClient::connect(std::stop_token stop) {
  if (is_connected()) co_return Result<void>{};
  if (auto resumed = co_await wait_until_resumed({.stop = stop, .is_stateless = true}); !resumed) {
    co_return resumed;
  }
  ++connection_->outstanding_call_count;
  auto result = co_await pending<rpc::Connection>([&](Completion<rpc::Connection> on_complete) {
    connection_->import->connect({.stop = &stop}, std::move(on_complete));
  });
  --connection_->outstanding_call_count;
  if (!result) co_return fail(describe_failure(std::move(result.error())));
  co_return Result<void>{};
}

void TargetClient::set_nids(std::vector<Nid> nids) {
  if (nids.empty()) return;
  connection_->import->options.nids = std::move(nids);
  connection_->import->connection.rewind_nids();
}

void TargetClient::reconnect_now() { connection_->import->connection.reconnect_now(); }

void TargetClient::resume() {
  is_suspended_ = false;
  resumed_.notify_all();
}

Task<bool> TargetClient::disconnect_if_idle() {
  if (connection_->outstanding_call_count > 0) co_return false;
  co_return co_await connection_->import->connection.disconnect_idle();
}

Task<Result<void>> TargetClient::close(Duration timeout) {
  resumed_.notify_all();
  auto result = co_await pending<void>([&](Completion<void> on_complete) {
    connection_->import->close(timeout, std::move(on_complete));
  });
  co_await background_tasks_.join();
  if (!result) co_return fail(add_target_name(std::move(result.error())));
  co_return result;
}

void TargetClient::reopen() {
  base::check(connection_->import->connection.is_closed(), "reopen() follows a completed close()");
  ++generation_;
  close_error_.reset();
  const rpc::ClientOptions& options = connection_->import->options;
  connection_ = std::make_unique<Connection>(*this, options.target, options.nids);
}

}  // namespace ulnet::lustre
