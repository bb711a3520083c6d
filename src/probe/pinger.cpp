#include "probe/pinger.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <thread>
#include <ulnet/control.hpp>
#include <utility>

#include "probe/one_shot.hpp"

namespace ulnet::probe {
namespace {

using Clock = std::chrono::steady_clock;

/// The first ping includes connection setup, so a second ping is timed if `timeout` allows.
Task<> ping_target(Worker& worker, PingTarget& target, Duration timeout, std::stop_token stop,
                   PingOptions ping_options) {
  const auto send_ping = [&](Limits limits, bool discover) {
    return pending<PeerInfo>([&, limits, discover](Completion<PeerInfo> completion) {
      if (discover) return worker.discover(target.nid, limits, std::move(completion));
      ping_from(worker, ping_options.source, target.nid, limits, std::move(completion));
    });
  };
  const Instant start = Clock::now();
  auto first_reply = co_await send_ping({.timeout = timeout, .stop = &stop}, ping_options.discover);
  if (!first_reply) {
    target.result = fail(std::move(first_reply.error()));
    co_return;
  }
  // A node that has only its loopback NID, such as the local node when the target is 0@lo.
  if (first_reply->interfaces.empty()) {
    first_reply->interfaces.push_back({.nid = first_reply->primary});
  }
  const Instant connect_time = Clock::now();
  const Limits remaining_limits{.timeout = start + timeout - connect_time, .stop = &stop};
  const auto second_reply = co_await send_ping(remaining_limits, false);
  target.result =
      PingReply{.peer = std::move(*first_reply),
                .round_trip = second_reply ? Clock::now() - connect_time : connect_time - start};
}

/// Groups `targets` by source NID. A target without a source NID gets the error as its `result`.
std::map<Nid, std::vector<PingTarget*>> group_by_source(std::span<PingTarget* const> targets,
                                                        const NodeOptions& options) {
  const std::vector<Nid>& configured_nids = options.config.nids;
  const SourceSelector selector(options);
  std::map<Nid, std::vector<PingTarget*>> groups;
  for (PingTarget* const target : targets) {
    if (auto source = configured_nids.empty() ? selector.select_source(target->nid)
                                              : configured_nids.front()) {
      groups[*source].push_back(target);
    } else {
      target->result = fail(std::move(source.error()));
    }
  }
  return groups;
}

/// A node holds a socket for each peer, so `targets` are split into batches that fit the descriptor
/// limit.
void ping_in_batches(Config config, std::span<PingTarget* const> targets, std::size_t batch_size,
                     Duration timeout, const std::stop_token& stop) {
  config.tcp.timeout = std::max(config.tcp.timeout, timeout);
  while (!targets.empty()) {
    const auto batch = targets.first(std::min(batch_size, targets.size()));
    targets = targets.subspan(batch.size());
    if (const auto node = Node::start(config)) {
      ping_all(*node, batch, timeout, stop);
    } else {
      for (PingTarget* target : batch) target->result = fail(node.error());
    }
  }
}

}  // namespace

void ping_all(const Node& node, std::span<PingTarget* const> targets, Duration timeout,
              const std::stop_token& stop, const PingOptions& ping_options) {
  std::vector<Task<>> pings;
  for (PingTarget* target : targets) {
    pings.push_back(ping_target(node.worker(), *target, timeout, stop, ping_options));
  }
  node.worker().run(when_all(std::move(pings)));
}

void ping_all(const NodeOptions& options, std::span<PingTarget* const> targets, Duration timeout,
              const std::stop_token& stop) {
  const auto groups = group_by_source(targets, options);
  rlimit descriptor_limit{};
  getrlimit(RLIMIT_NOFILE, &descriptor_limit);
  const std::size_t batch_size =
      std::max<std::size_t>(descriptor_limit.rlim_cur / (groups.size() + 1), 8);
  std::vector<std::jthread> threads;
  threads.reserve(groups.size());
  for (const auto& [source, group] : groups) {
    threads.emplace_back(ping_in_batches, make_one_shot_config({source}, options), std::span(group),
                         batch_size, timeout, stop);
  }
}

}  // namespace ulnet::probe
