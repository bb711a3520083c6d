#include "lustre/status/target_session.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lustre/target/target_client.hpp"
#include "lustre/wire/connect.hpp"

namespace ulnet::lustre {
namespace {

using namespace std::chrono_literals;

/// Bounds the wait for an unresponsive server after Ctrl-C.
constexpr Duration disconnect_timeout_after_stop = 2s;

Instant get_call_deadline(Instant now, Instant deadline) {
  return deadline - std::clamp<Duration>((deadline - now) / 10, {}, 1s);
}

/// With several NIDs, each gets a fraction of `total_timeout`, so that an unresponsive NID leaves
/// time for the next.
rpc::ClientOptions limit_connect_time(rpc::ClientOptions options, Duration total_timeout) {
  options.patient = false;
  const auto nid_count = std::ssize(options.nids);
  options.connect_timeout =
      nid_count > 1 ? total_timeout / std::max<std::ptrdiff_t>(nid_count, 4) : total_timeout + 1s;
  return options;
}

}  // namespace

rpc::ClientOptions make_client_options(const Target& target) {
  rpc::ClientOptions options{.nids = list_nids(target),
                             .protocol = ost::protocol,
                             .target = target.uuid,
                             .features = ost::status_features};
  if (target.kind != TargetKind::ost) {
    options.protocol = target.kind == TargetKind::mdt ? mdt::protocol : mgs::protocol;
    options.features = target.kind == TargetKind::mdt ? mdt::status_features : mgs::features;
  }
  return options;
}

TargetSession::TargetSession(Worker& worker, const Target& target, Deadline deadline)
    : worker_(worker),
      deadline_(std::move(deadline)),
      call_deadline_(get_call_deadline(worker.now(), deadline_.time)),
      client_(worker,
              limit_connect_time(make_client_options(target), call_deadline_ - worker.now())) {}

rpc::CallOptions TargetSession::get_call_options() const {
  return {.timeout = call_deadline_ - worker_.now(), .stop = &deadline_.stop};
}

Task<Result<rpc::Connection>> TargetSession::connect() {
  co_return co_await client_.connect(
      {.timeout = get_call_options().timeout, .stop = &deadline_.stop});
}

Task<> TargetSession::disconnect() {
  // Use half of the reserved time, so that the caller can also finish by the deadline.
  Duration timeout = call_deadline_ + ((deadline_.time - call_deadline_) / 2) - worker_.now();
  if (deadline_.stop.stop_requested()) timeout = std::min(timeout, disconnect_timeout_after_stop);
  // If DISCONNECT fails, the server evicts the client later.
  std::ignore = co_await client_.disconnect(timeout);
}

}  // namespace ulnet::lustre
