#include "node/node_impl.hpp"

#include <algorithm>
#include <functional>
#include <system_error>
#include <ulnet/format.hpp>
#include <ulnet/watched_thread.hpp>
#include <utility>

#include "base/check.hpp"
#include "base/signal_blocker.hpp"
#include "drivers/loopback/driver.hpp"
#include "node/poll_until.hpp"
#include "node/validate_config.hpp"

namespace ulnet {
namespace {

using runtime::Loop;

constexpr Duration max_linger = std::chrono::seconds(1);
constexpr Duration linger_poll_period = std::chrono::microseconds(200);

}  // namespace

Result<Node> Node::Impl::create(Config config, node::Environment environment) {
  std::erase(config.nids, Nid::loopback());
  if (auto reason = node::validate_config(config)) {
    return fail(Errc::invalid_argument, std::move(*reason));
  }
  if (config.one_shot) config.role = NodeRole::client;
  std::unique_ptr<Impl> node(new Impl);
  node->environment_ = std::move(environment);

  auto interfaces = node->make_interfaces(config);
  if (!interfaces) return fail(std::move(interfaces.error()));
  fabric::Sharing sharing;
  if (config.role == NodeRole::client && node->environment_.uses_host) {
    sharing = {.pid = node->claims_.claim_pid(),
               .find_owner = std::bind_back(node::find_nid_owner, config.tcp.port)};
  }
  const fabric::StaticConfig static_config(config);
  for (const Nid& nid : config.nids) {
    if (auto claim_result = node->claim_nid(nid, static_config); !claim_result) {
      return fail(std::move(claim_result.error()));
    }
  }
  while (node->loops_.size() < config.workers) {
    auto loop = Loop::create(*node->environment_.clock, config.spin);
    if (!loop) return fail(std::move(loop.error()));
    node->loops_.push_back(std::move(*loop));
  }
  node->fabric_ = std::make_unique<fabric::Fabric>(
      config, std::move(sharing), std::move(*interfaces), node->loops_, node->environment_.seed);
  if (auto started = node->start_contexts(config); !started) {
    return fail(std::move(started.error()));
  }
  if (auto started = node->start_threads(); !started) return fail(std::move(started.error()));
  return Node(std::move(node));
}

Result<std::vector<fabric::Interface>> Node::Impl::make_interfaces(const Config& config) {
  drivers_[NetType::lo] = loopback::make_driver();
  std::vector<fabric::Interface> interfaces{
      {.nid = Nid::loopback(), .driver = drivers_[NetType::lo].get()}};
  for (const Nid& nid : config.nids) {
    const auto interface = make_interface(nid);
    if (!interface) return fail(interface.error());
    interfaces.push_back(*interface);
  }
  return interfaces;
}

Result<fabric::Interface> Node::Impl::make_interface(const Nid& nid) {
  const NetType type = nid.net().type;
  if (!drivers_.contains(type)) {
    auto driver = environment_.make_driver(type);
    if (!driver) {
      return fail(Errc::invalid_argument,
                  std::format("cannot use {}: ulnet has no driver for net {}", nid, nid.net()));
    }
    drivers_[type] = std::move(driver);
  }
  return fabric::Interface{.nid = nid, .driver = drivers_[type].get()};
}

Result<void> Node::Impl::claim_nid(const Nid& nid, const fabric::StaticConfig& config) {
  return environment_.uses_host ? claims_.claim_nid(nid, config) : Result<void>();
}

Result<std::size_t> Node::Impl::register_interface(const Nid& nid) {
  const auto interface = make_interface(nid);
  if (!interface) return fail(interface.error());
  if (auto claim_result = claim_nid(nid, fabric_->get_config()); !claim_result) {
    return fail(std::move(claim_result.error()));
  }
  if (const auto index = fabric_->register_interface(*interface)) return *index;
  claims_.release_nid(nid);
  return fail(Errc::busy, std::format("cannot add {}: the node has reached its limit of {} "
                                      "distinct NIDs since start-up; restart it",
                                      nid, fabric::max_interfaces - 1));
}

void Node::Impl::unregister_interface(std::size_t interface) {
  fabric_->unregister_interface(interface);
  claims_.release_nid(fabric_->get_interface(interface).nid);
}

Result<void> Node::Impl::monitor_links() {
  const base::SignalBlocker signal_blocker;
  return interface_manager_->monitor_links();
}

Result<void> Node::Impl::start_contexts(const Config& config) {
  std::vector<std::shared_ptr<const fabric::Peer>> configured_peers;
  configured_peers.reserve(config.peers.size());
  for (const std::vector<Nid>& nids : config.peers) {
    configured_peers.push_back(
        std::make_shared<const fabric::Peer>(fabric::Peer::make_configured(nids)));
  }
  const Loop::Scope first_worker_scope(*loops_.front());
  interface_manager_ = std::make_unique<node::InterfaceManager>(*fabric_, environment_.uses_host);
  if (auto started = interface_manager_->start_interfaces(); !started) return started;
  for (std::size_t index = 0; index < loops_.size(); ++index) {
    const Loop::Scope scope(*loops_[index]);
    fabric::WorkerContext& context = fabric_->get_context(index);
    workers_.push_back(std::make_unique<node::ContextWorker>(context));
    for (const auto& peer : configured_peers) context.peers.update_peer(peer);
    context.start();
  }
  return monitor_links();
}

Result<void> Node::Impl::start_threads() try {
  if (!environment_.uses_host) return {};
  const base::SignalBlocker signal_blocker;
  for (const auto& loop : loops_) {
    threads_.emplace_back([&loop, index = threads_.size()] {
      const WatchedThread watched_thread(std::format("ulnet-{}", index));
      loop->run();
    });
  }
  return {};
} catch (const std::system_error& error) {
  return fail(Errc::system, std::format("cannot start a worker thread: {}", error.what()));
}

/// The workers reject new work, but run until their output is flushed or `max_linger` elapses.
void Node::Impl::stop_threads() {
  for (std::size_t index = 0; index < threads_.size(); ++index) {
    workers_[index]->call([&] { fabric_->get_context(index).stop(); });
  }
  for (const auto& worker : std::span(workers_).first(threads_.size())) {
    while (worker->shutdown_token.use_count() > 1) std::this_thread::sleep_for(linger_poll_period);
  }
  const auto is_output_flushed = [this] {
    return std::ranges::none_of(std::span(workers_).first(threads_.size()), [](const auto& worker) {
      return worker->call([&] { return worker->context.is_lingering(); });
    });
  };
  node::poll_until(is_output_flushed, max_linger, linger_poll_period);
  for (std::size_t index = 0; index < threads_.size(); ++index) {
    loops_[index]->post([&loop = *loops_[index]] { loop.stop(); });
    threads_[index].join();
  }
}

/// Steps the loops on this thread until none has work left.
void Node::Impl::run_until_idle() {
  while (std::ranges::count_if(loops_, &Loop::step) > 0) {
  }
}

Node::Impl::~Impl() {
  if (!fabric_) return;
  base::check(
      std::ranges::none_of(loops_, &Loop::is_current),
      "a node is not destroyed on one of its workers (co_await resumes a coroutine on a worker)");
  stop_threads();
  interface_manager_.reset();
  for (std::size_t index = 0; index < loops_.size(); ++index) {
    const Loop::Scope scope(*loops_[index]);
    if (index == 0) {
      for (const auto& [type, driver] : drivers_) driver->stop_listening();
    }
    fabric_->get_context(index).stop();
    fabric_->get_context(index).close_links();
  }
  run_until_idle();
}

}  // namespace ulnet
