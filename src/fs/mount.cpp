#include "fs/mount.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "fs/data/data_layer.hpp"
#include "fs/metadata/metadata.hpp"
#include "lustre/mgc/management_client.hpp"
#include "lustre/wire/capacity.hpp"

namespace ulnet::fs {
namespace {

using lustre::TargetKind;

/// How long a suspension or a disconnection waits for the replies to RPCs in flight.
constexpr Duration quiesce_timeout = std::chrono::seconds(2);
constexpr Duration quiesce_poll_interval = std::chrono::milliseconds(2);
constexpr Duration disconnect_timeout = std::chrono::seconds(2);
constexpr Duration min_idle_check_interval = std::chrono::milliseconds(10);
constexpr Duration max_idle_check_interval = std::chrono::hours(1);
constexpr std::size_t max_concurrent_statfs_calls = 64;

Task<> run_and_signal(Task<> task, std::stop_source finished) {
  co_await task;
  finished.request_stop();
}

Task<> store_flag(Task<bool> task, bool& flag) { flag = co_await task; }

Task<Result<void>> add_target_capacity(lustre::TargetSet& targets, TargetKind kind,
                                       std::uint32_t index, std::stop_token stop,
                                       lustre::Capacity& sum) {
  const auto target = co_await targets.connect(kind, index, stop);
  if (!target) co_return fail(target.error());
  const auto reply = co_await (*target)->client.call(
      kind == TargetKind::mdt ? lustre::mdt::statfs : lustre::ost::statfs, {},
      {.stop = stop, .is_stateless = true});
  if (!reply) co_return fail(reply.error());
  sum += lustre::get_capacity(reply->contents);
  co_return Result<void>{};
}

}  // namespace

/// Merges two stop tokens into `source`.
struct Mount::StopLink {
  struct Forwarder {
    void operator()() const { std::stop_source(*destination).request_stop(); }
    std::stop_source* destination;
  };

  StopLink(const std::stop_token& caller_token, const std::stop_token& mount_token)
      : caller(caller_token),
        on_caller_stop(caller_token, Forwarder{&source}),
        on_mount_stop(mount_token, Forwarder{&source}) {}

  const std::stop_token caller;
  std::stop_source source;
  std::stop_callback<Forwarder> on_caller_stop;
  std::stop_callback<Forwarder> on_mount_stop;
};

Mount::Call::~Call() {
  if (mount_ != nullptr) mount_->end_call();
}

std::stop_token Mount::Call::get_stop() const {
  return (stop_ ? stop_->source : mount_->disconnecting_).get_token();
}

Mount::Mount(Worker& worker, const Address& address, Options options)
    : worker_(worker),
      options_(std::move(options)),
      targets_(worker, options_,
               [this](std::stop_token stop) { return management_->refresh(std::move(stop)); }),
      management_(std::make_unique<lustre::ManagementClient>(worker, address, options_, targets_)),
      metadata_(
          std::make_unique<Metadata>(worker, targets_, options_, management_->get_root_squash())),
      data_(std::make_unique<DataLayer>(targets_, *metadata_, options_.cache_bytes)) {}

Mount::~Mount() = default;

void Mount::destroy_on_worker(Mount* mount) {
  // Also on the worker, where the last pointer may go inside one of the mount's own tasks.
  Worker& worker = mount->worker_;
  worker.post([running = worker.defer_shutdown(), owned = std::unique_ptr<Mount>(mount)]() mutable {
    owned.reset();
  });
}

Task<Result<std::shared_ptr<Mount>>> Mount::connect(Worker& worker, Context context,
                                                    Address address, Options options) {
  if (address.mgs_nids.empty()) {
    co_return fail(Errc::invalid_argument, "Address::mgs_nids is empty");
  }
  if (options.max_mdt_rpcs_in_flight == 0 || options.max_ost_rpcs_in_flight == 0) {
    co_return fail(Errc::invalid_argument,
                   "Options::max_mdt_rpcs_in_flight and max_ost_rpcs_in_flight must be at least 1");
  }
  std::shared_ptr<Mount> mount(new Mount(worker, address, std::move(options)), destroy_on_worker);
  auto connected =
      co_await mount->connect_root(std::move(context), std::move(address.subdirectory));
  if (connected) co_return mount;
  co_await mount->disconnect();
  co_return fail(std::move(connected.error()));
}

Task<Result<void>> Mount::connect_root(Context context, std::string subdirectory) {
  auto result = co_await management_->connect(context.stop);
  if (!result) co_return result;
  default_striping_ = management_->get_configuration().get_default_striping();
  // The first MDT may be down, and return on another server.
  management_->start_watching();
  result = co_await metadata_->connect_root(std::move(context), std::move(subdirectory));
  last_call_time_ = worker_.now();
  if (result) tasks_.spawn(watch_for_idleness());
  co_return result;
}

Result<Mount::Call> Mount::begin_call(const std::stop_token& stop) {
  if (disconnecting_.stop_requested()) {
    return fail(Errc::stopped, "the file system is disconnected");
  }
  ++call_count_;
  if (!is_suspended_) management_->start_watching();
  if (!stop.stop_possible()) return Call(*this, nullptr);
  if (!last_stop_link_ || last_stop_link_->caller != stop) {
    last_stop_link_ = std::make_shared<StopLink>(stop, disconnecting_.get_token());
  }
  return Call(*this, last_stop_link_);
}

void Mount::end_call() {
  last_call_time_ = worker_.now();
  if (--call_count_ == 0) calls_finished_.notify_all();
}

Task<Result<Usage>> Mount::get_usage(std::stop_token stop) {
  const auto call = begin_call(stop);
  if (!call) co_return fail(call.error());
  const std::vector<std::uint32_t> mdt_indexes = targets_.list_indexes(TargetKind::mdt);
  const std::vector<std::uint32_t> ost_indexes = targets_.list_indexes(TargetKind::ost);
  lustre::Capacity mdts;
  lustre::Capacity osts;
  auto result = co_await base::for_each_concurrently(
      mdt_indexes.size() + ost_indexes.size(), max_concurrent_statfs_calls, [&](std::size_t index) {
        return index < mdt_indexes.size()
                   ? add_target_capacity(targets_, TargetKind::mdt, mdt_indexes[index],
                                         call->get_stop(), mdts)
                   : add_target_capacity(targets_, TargetKind::ost,
                                         ost_indexes[index - mdt_indexes.size()], call->get_stop(),
                                         osts);
      });
  if (!result) co_return fail(std::move(result.error()));
  const auto [bytes, inodes] = lustre::get_file_system_capacity(mdts, osts, !ost_indexes.empty());
  co_return Usage{.total_bytes = bytes.total,
                  .free_bytes = bytes.total - bytes.used,
                  .available_bytes = bytes.available,
                  .total_inodes = inodes.total,
                  .free_inodes = inodes.available};
}

Statistics Mount::get_statistics() const {
  Statistics statistics = targets_.get_statistics();
  statistics.cached_bytes = metadata_->get_cached_bytes() + data_->get_cached_bytes();
  return statistics;
}

Task<> Mount::watch_for_idleness() {
  const std::stop_token stop = disconnecting_.get_token();
  while (true) {
    const Duration remaining_time = options_.idle_timeout - (worker_.now() - last_call_time_);
    const Duration delay =
        std::clamp(remaining_time, min_idle_check_interval, max_idle_check_interval);
    if (!co_await worker_.sleep(delay, &stop)) co_return;
    const base::Mutex::Guard guard = co_await transition_mutex_.lock(stop);
    if (!guard) co_return;
    if (call_count_ > 0 || metadata_->has_open_files()) last_call_time_ = worker_.now();
    if (worker_.now() - last_call_time_ <
        std::max(options_.idle_timeout, min_idle_check_interval)) {
      continue;
    }
    // A connection that has to stay, such as to a target that is down, is tried again next time.
    last_call_time_ = worker_.now();
    co_await release_connections();
  }
}

Task<bool> Mount::release_connections() {
  bool is_mgs_released = false;
  base::TaskGroup group;
  group.spawn(store_flag(management_->disconnect_if_idle(), is_mgs_released));
  const bool are_targets_released = co_await targets_.disconnect_if_idle();
  co_await group.join();
  co_return is_mgs_released&& are_targets_released;
}

Task<> Mount::close_handles(Duration timeout) {
  const std::stop_source finished;
  const std::stop_token finished_token = finished.get_token();
  tasks_.spawn(run_and_signal(metadata_->close_handles(), finished));
  if (!finished.stop_requested()) std::ignore = co_await worker_.sleep(timeout, &finished_token);
}

Task<> Mount::quiesce() {
  is_suspended_ = true;
  targets_.set_suspended(true);
  management_->set_suspended(true);
  // Each RPC in flight may still bring a lock or an open handle.
  const Instant deadline = worker_.now() + quiesce_timeout;
  while (worker_.now() < deadline) {
    co_await close_handles(quiesce_timeout / 2);
    if (co_await release_connections() || !co_await worker_.sleep(quiesce_poll_interval)) break;
  }
}

Task<> Mount::suspend() {
  const base::Mutex::Guard guard = co_await transition_mutex_.lock();
  if (!is_suspended_) co_await quiesce();
}

Task<> Mount::resume() {
  const base::Mutex::Guard guard = co_await transition_mutex_.lock();
  if (disconnecting_.stop_requested() || !std::exchange(is_suspended_, false)) co_return;
  management_->set_suspended(false);
  if (call_count_ > 0) management_->start_watching();
  targets_.set_suspended(false);
}

Task<> Mount::disconnect() {
  disconnecting_.request_stop();
  const base::Mutex::Guard guard = co_await transition_mutex_.lock();
  if (std::exchange(is_disconnected_, true)) co_return;
  co_await quiesce();

  tasks_.spawn(management_->close(disconnect_timeout));
  co_await targets_.close(disconnect_timeout);
  while (call_count_ > 0) co_await calls_finished_.wait();
  co_await data_->close();
  co_await metadata_->join();
  co_await tasks_.join();
}

}  // namespace ulnet::fs
