// Each operation starts inline on the worker's own thread, and is posted from any other thread.
#include <algorithm>
#include <ulnet/control.hpp>
#include <ulnet/worker.hpp>
#include <utility>

#include "base/check.hpp"
#include "node/node_impl.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet {
namespace {

using node::get_context;

std::stop_token copy_stop_token(const std::stop_token* stop) {
  return stop != nullptr ? *stop : std::stop_token();
}

using Method = Task<Result<PeerInfo>> (fabric::Discovery::*)(fabric::PingRequest);

void start_ping_request(fabric::WorkerContext& context, Method method, const Nid& source,
                        const Nid& peer, const Limits& limits, Completion<PeerInfo> on_complete) {
  context.loop.post([=, &context, requested_timeout = limits.timeout,
                     stop = copy_stop_token(limits.stop),
                     on_complete = std::move(on_complete)]() mutable {
    const Duration timeout =
        std::min(requested_timeout.value_or(context.tunables.timeout), runtime::max_timer_delay);
    const fabric::PingRequest request{.peer = peer,
                                      .source = source,
                                      .deadline = context.loop.now() + timeout,
                                      .stop = std::move(stop)};
    detail::start((context.discovery.*method)(request),
                  [on_complete = std::move(on_complete)](Result<PeerInfo> result) mutable {
                    if (on_complete) on_complete(std::move(result));
                  });
  });
}

}  // namespace

void Worker::put(const Remote& remote, const ConstBuffers& data, const PutOptions& options,
                 Completion<Transferred> on_complete) {
  fabric::WorkerContext& context = get_context(*this);
  if (context.loop.is_current()) {
    context.initiator.put(remote, data, options, std::move(on_complete));
    return;
  }
  context.loop.post([&context, remote, data, options = options,
                     stop = copy_stop_token(options.stop),
                     on_complete = std::move(on_complete)]() mutable {
    options.stop = &stop;
    context.initiator.put(remote, data, options, std::move(on_complete));
  });
}

void Worker::get(const Remote& remote, const MutableBuffers& destination, const Limits& limits,
                 Completion<Transferred> on_complete) {
  fabric::WorkerContext& context = get_context(*this);
  if (context.loop.is_current()) {
    context.initiator.get(remote, destination, limits, std::move(on_complete));
    return;
  }
  context.loop.post([&context, remote, destination, timeout = limits.timeout,
                     stop = copy_stop_token(limits.stop),
                     on_complete = std::move(on_complete)]() mutable {
    context.initiator.get(remote, destination, {.timeout = timeout, .stop = &stop},
                          std::move(on_complete));
  });
}

void Worker::ping(const Nid& peer, const Limits& limits, Completion<PeerInfo> on_complete) {
  ping_from(*this, Nid{}, peer, limits, std::move(on_complete));
}

void ping_from(Worker& worker, const Nid& source, const Nid& peer, const Limits& limits,
               Completion<PeerInfo> on_complete) {
  start_ping_request(get_context(worker), &fabric::Discovery::ping, source, peer, limits,
                     std::move(on_complete));
}

void Worker::discover(const Nid& peer, const Limits& limits, Completion<PeerInfo> on_complete) {
  start_ping_request(get_context(*this), &fabric::Discovery::discover, Nid{}, peer, limits,
                     std::move(on_complete));
}

void Worker::sleep(Duration delay, const std::stop_token* stop, Completion<void> on_complete) {
  post([this, delay, stop = copy_stop_token(stop), on_complete = std::move(on_complete)]() mutable {
    get_context(*this).initiator.sleep(delay, &stop, std::move(on_complete));
  });
}

Result<Region> Worker::expose(MutableBuffers memory, const Exposure& exposure,
                              EventHandler handler) {
  return expose_any(memory, exposure, std::move(handler));
}

Result<Region> Worker::expose_read_only(ConstBuffers memory, Exposure exposure,
                                        EventHandler handler) {
  exposure.allow = Access::get;
  return expose_any(memory, exposure, std::move(handler));
}

Result<Region> Worker::expose_any(const ConstBuffers& memory, const Exposure& exposure,
                                  EventHandler handler) {
  if (exposure.portal == wire::ping_portal) {
    return fail(Errc::invalid_argument, "portal 0 is reserved for LNet; use a portal from 1 to 63");
  }
  return call([&] { return get_context(*this).expose(memory, exposure, std::move(handler)); })
      .transform([this](portals::MatchEntry* entry) { return Region(*this, *entry); });
}

PeerWatch Worker::watch_peer(const ProcessId& peer, Callback<void(const Error&)> on_loss) {
  base::check(is_current(), "watch_peer() is called on its own worker");
  PeerWatch watch;
  watch.watcher_ = std::make_shared<fabric::PeerWatcher>(peer, std::move(on_loss));
  get_context(*this).peer_watchers.add(*watch.watcher_);
  return watch;
}

bool Worker::is_local_net(Net net) const {
  return std::ranges::any_of(get_context(*this).local_nis, [net](const auto& local_ni) {
    return !local_ni->condition.removed && local_ni->nid.net() == net;
  });
}

std::shared_ptr<void> Worker::defer_shutdown() {
  return static_cast<node::ContextWorker&>(*this).shutdown_token;
}

void Worker::post(Callback<void()> function) { get_context(*this).loop.post(std::move(function)); }
Worker* Worker::get_current() {
  const runtime::Loop* const loop = runtime::Loop::get_current();
  return loop != nullptr ? static_cast<Worker*>(loop->owner) : nullptr;
}
std::size_t Worker::index() const { return get_context(*this).index; }
bool Worker::is_current() const { return get_context(*this).loop.is_current(); }
Instant Worker::now() const { return get_context(*this).loop.now(); }

}  // namespace ulnet
