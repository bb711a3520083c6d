#include "lustre/mgc/management_client.hpp"

#include <algorithm>
#include <random>
#include <ulnet/timer.hpp>
#include <utility>

#include "base/backoff.hpp"
#include "lustre/mgc/concurrent.hpp"
#include "lustre/mgc/security_rules.hpp"

namespace ulnet::lustre {
namespace {

/// All clients lose a lock at once, so each waits for a random part of this before it reads again.
constexpr Duration first_refresh_delay = std::chrono::milliseconds(250);
constexpr Duration max_refresh_delay = std::chrono::seconds(30);
/// A change blocks the locks until the MGS has evicted every dead client. The configuration can be
/// read without them, and is then read again later.
constexpr Duration config_lock_timeout = std::chrono::seconds(2);

class TargetClientSession final : public MgsSession {
 public:
  TargetClientSession(TargetClient& client, std::stop_token stop)
      : client_(client), stop_(std::move(stop)) {}

  [[nodiscard]] const rpc::Features& get_features() const override {
    return client_.get_features();
  }
  Task<Result<mgs::LogCursor>> open_log(mgs::OpenLog request) override {
    return call(mgs::open_log, std::move(request));
  }
  Task<Result<mgs::LogHeader>> read_log_header(mgs::LogCursor cursor) override {
    return call(mgs::read_log_header, cursor);
  }
  Task<Result<mgs::LogBlock>> read_log_block(mgs::LogCursor cursor) override {
    return call(mgs::read_log_block, cursor);
  }
  Task<Result<NidTablePart>> read_nid_table(mgs::NidTableRequest request,
                                            std::span<std::byte> table) override {
    const auto reply = co_await client_.call(
        mgs::read_nid_table, request, {.stop = stop_, .bulk_in = table, .is_stateless = true});
    if (!reply) co_return fail(reply.error());
    co_return NidTablePart{.reply = reply->contents, .size_bytes = reply->get_bulk_bytes()};
  }

 private:
  template <class Request, class Contents>
  Task<Result<Contents>> call(rpc::Method<Request, Contents> method, Request request) {
    auto reply = co_await client_.call(method, request, {.stop = stop_, .is_stateless = true});
    if (!reply) co_return fail(std::move(reply.error()));
    co_return std::move(reply->contents);
  }

  TargetClient& client_;
  const std::stop_token stop_;
};

Task<Result<void>> read_whole_log(LogReader& reader, MgsSession& session) {
  auto opened = co_await reader.open(session);
  if (!opened) co_return opened;
  co_return co_await reader.read(session);
}

}  // namespace

ManagementClient::ConfigLock::ConfigLock(ManagementClient& client, std::string_view name,
                                         ConfigResource kind)
    : client_(client), scope_(LockScope::for_config(name, kind)) {
  if (scope_) attach(client.mgs_.locks, scope_->get_resource());
}

Task<Result<void>> ManagementClient::ConfigLock::acquire(std::stop_token stop) {
  if (!scope_) co_return fail(scope_.error());
  if (is_held()) co_return Result<void>{};
  const auto lock =
      co_await client_.mgs_.locks.acquire(*scope_, LockMode::concurrent_read, std::move(stop));
  if (!lock) co_return fail(lock.error());
  co_return Result<void>{};
}

ManagementClient::ManagementClient(Worker& worker, const fs::Address& address,
                                   const fs::Options& options, TargetSet& targets)
    : fs_name_(address.fs_name),
      targets_(targets),
      mgs_(worker, make_mgs_target(address), options),
      configuration_(fs_name_),
      config_locks_{{{*this, fs_name_, ConfigResource::log},
                     {*this, fs_name_, ConfigResource::nid_table},
                     {*this, "params", ConfigResource::parameters}}} {}

Task<Result<void>> ManagementClient::connect(std::stop_token stop) {
  // Most file systems have no security log. The targets enforce its rules, so the client reads it
  // only to explain their refusal.
  TargetClientSession session(mgs_.client, stop);
  LogReader security_log(fs_name_ + "-sptlrpc");
  auto result = co_await run_with_optional(refresh(stop), read_whole_log(security_log, session));
  if (!result) co_return result;
  Worker& worker = mgs_.client.get_worker();
  co_return check_security_rules(security_log.get_log().get_security_rules(), fs_name_,
                                 configuration_.get_targets(),
                                 [&worker](Net net) { return worker.is_local_net(net); });
}

Task<Result<void>> ManagementClient::refresh(std::stop_token stop) {
  const std::uint64_t last_earlier_refresh = last_started_refresh_;
  const base::Mutex::Guard guard = co_await refresh_mutex_.lock(stop);
  if (!guard) {
    co_return fail(mgs_.client.add_target_name(
        {.code = Errc::cancelled, .message = "interrupted while reading the configuration"}));
  }
  if (last_completed_refresh_ > last_earlier_refresh) co_return Result<void>{};

  ++last_started_refresh_;
  is_stale_ = false;
  auto result = co_await read_configuration(std::move(stop));
  if (result) last_completed_refresh_ = last_started_refresh_;
  if (!result || !std::ranges::all_of(config_locks_, &ConfigLock::is_held)) mark_stale();
  co_return result;
}

Task<Result<void>> ManagementClient::read_configuration(std::stop_token stop) {
  TargetClientSession session(mgs_.client, stop);
  auto opened = co_await run_with_optional(configuration_.open(session), acquire_locks(stop));
  if (!opened) co_return opened;
  const auto registrations = co_await configuration_.read(session);
  if (!registrations) co_return fail(registrations.error());
  targets_.configure(configuration_.get_targets());
  for (const Registration& registration : *registrations) {
    targets_.notify_instance(registration.kind, registration.index, registration.instance);
  }
  co_await update_root_squash();
  co_return Result<void>{};
}

Task<> ManagementClient::update_root_squash() {
  const RootSquashSettings settings = configuration_.get_root_squash_settings();
  bool is_exempt = false;
  if (!settings.exempt_nids.empty()) {
    // A ping of `0@lo` returns the local NIDs.
    const auto local_node = co_await mgs_.client.get_worker().ping(Nid::loopback());
    if (!local_node) mark_stale();
    is_exempt =
        local_node && std::ranges::any_of(local_node->interfaces, [&](const auto& local_ni) {
          return settings.is_exempt(local_ni.nid);
        });
  }
  root_squash_ = is_exempt ? RootSquash{} : settings.identity;
}

Task<Result<void>> ManagementClient::acquire_locks(std::stop_token stop) {
  std::stop_source waiting;
  const auto stop_waiting = [&waiting] { waiting.request_stop(); };
  const std::stop_callback on_stop(stop, stop_waiting);
  Timer timer(mgs_.client.get_worker(), stop_waiting);
  timer.start(config_lock_timeout);
  co_return co_await base::for_each_concurrently(
      config_locks_.size(), config_locks_.size(),
      [&](std::size_t index) { return config_locks_.at(index).acquire(waiting.get_token()); });
}

void ManagementClient::mark_stale() {
  is_stale_ = true;
  became_stale_.notify_all();
}

void ManagementClient::start_watching() {
  if (watching_.stop_possible()) return;
  watching_ = std::stop_source();
  tasks_.spawn(watch(watching_.get_token()));
}

void ManagementClient::stop_watching() {
  std::exchange(watching_, std::stop_source(std::nostopstate)).request_stop();
}

Task<> ManagementClient::watch(std::stop_token stop) {
  for (unsigned retry_count = 0; !stop.stop_requested(); ++retry_count) {
    while (!is_stale_) {
      retry_count = 0;
      if (!co_await became_stale_.wait(stop)) co_return;
    }
    const Duration limit =
        base::get_backoff_delay(retry_count, first_refresh_delay, max_refresh_delay);
    std::random_device random;
    const Duration delay(std::uniform_int_distribution(limit.count() / 4, limit.count())(random));
    if (!co_await mgs_.client.get_worker().sleep(delay, &stop)) co_return;
    // A failure leaves the configuration stale.
    std::ignore = co_await refresh(stop);
  }
}

Task<bool> ManagementClient::disconnect_if_idle() {
  stop_watching();
  return mgs_.locks.disconnect_if_idle();
}

Task<> ManagementClient::close(Duration timeout) {
  stop_watching();
  co_await mgs_.locks.close(timeout);
  co_await tasks_.join();
}

}  // namespace ulnet::lustre
