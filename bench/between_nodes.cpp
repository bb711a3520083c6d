#include <deque>
#include <format>
#include <vector>

#include "calls.hpp"
#include "cli/program/process.hpp"
#include "layout.hpp"
#include "load_generator.hpp"
#include "two_processes.hpp"

namespace ulnet::bench {
namespace {

using Clock = std::chrono::steady_clock;

/// A GET with these match bits reads the number of messages that the target has received.
constexpr std::uint64_t message_count_bits = 4;

/// Posts `count` entries that never match: half differ in match bits, and half in source NID.
Result<void> post_idle_entries(Worker& worker, std::uint32_t count) {
  for (std::uint32_t index = 0; index < count; ++index) {
    Exposure exposure{.portal = data_portal, .allow = Access::put | Access::get};
    if (index % 2 == 0) {
      exposure.match_bits = std::uint64_t{index + 1} << 8U;
    } else {
      exposure.match_bits = index % 4 == 1 ? data_bits : echo_bits;
      exposure.from = Nid({.type = NetType::tcp}, (10U << 24U) + index);
    }
    auto region = worker.expose({}, exposure);
    if (!region) return fail(region.error());
    region->detach();
  }
  return {};
}

/// Receives, echoes and counts the messages to one node.
class Target {
 public:
  Target(const Settings& settings, Node node) : payload_(settings), node_(std::move(node)) {
    if (settings.pattern == Pattern::get) payload_.fill();
    // Posted before the entries in use, so that a linear search would visit all of them.
    status_ = worker_.call([&] {
      return post_idle_entries(worker_, static_cast<std::uint32_t>(settings.idle_entry_count));
    });
    expose_region(payload_.get_exposed_buffers(), data_bits,
                  [this](const Event& /*event*/) { ++message_count_; });
    expose_region(payload_.get_bytes(), echo_bits,
                  [this](const Event& event) { send_echo(event); });
    expose_region({}, probe_bits, {});
    expose_region(std::as_writable_bytes(std::span(&message_count_, 1)), message_count_bits, {});
  }

  [[nodiscard]] Result<void> get_status() const {
    if (!status_ || worker_.call([this] { return payload_.is_intact(message_count_); })) {
      return status_;
    }
    return fail(Errc::protocol, "the payload at the target does not match the fill pattern");
  }

 private:
  void expose_region(MutableBuffers memory, std::uint64_t bits, EventHandler handler) {
    const Exposure exposure{
        .portal = data_portal, .match_bits = bits, .allow = Access::put | Access::get};
    auto region = worker_.expose(memory, exposure, std::move(handler));
    if (region) return region->detach();
    status_ = fail(std::move(region.error()));
  }

  void send_echo(const Event& event) {
    ++message_count_;
    worker_.put({.peer = event.source,
                 .portal = data_portal,
                 .match_bits = echo_bits,
                 .offset = static_cast<std::uint32_t>(event.offset)},
                payload_.get_bytes().subspan(event.offset, event.size_bytes),
                {.header_data = event.header_data}, {});
  }

  Payload payload_;
  std::uint64_t message_count_ = 0;
  Result<void> status_;
  Node node_;
  Worker& worker_ = node_.worker();
};

Result<void> run_targets(const Settings& settings, const Layout& layout,
                         const ServeCallback& serve) {
  const auto watchdog = create_watchdog(settings);
  const auto router = Node::start(layout.router.value_or(Config{}));
  if (!router) return fail(router.error());
  std::deque<Target> targets;
  for (const Config& config : layout.targets) {
    auto node = Node::start(config);
    if (!node) return fail(node.error());
    if (settings.is_rpc()) return serve_calls(settings, *node, serve);
    if (auto status = targets.emplace_back(settings, std::move(*node)).get_status(); !status) {
      return status;
    }
  }
  serve();
  for (const Target& target : targets) {
    if (auto status = target.get_status(); !status) return status;
  }
  return {};
}

/// Waits until the targets' message counts sum to `expected_count`.
Task<Result<void>> wait_for_message_count(Worker& worker, const Layout& layout,
                                          std::uint64_t expected_count) {
  const Instant deadline = Clock::now() + std::chrono::seconds(30);
  std::uint64_t received_count = 0;
  while (Clock::now() < deadline) {
    received_count = 0;
    for (const Config& target : layout.targets) {
      std::uint64_t message_count = 0;
      const Remote remote{
          .peer = target.nids[0], .portal = data_portal, .match_bits = message_count_bits};
      const auto result =
          co_await worker.get(remote, std::as_writable_bytes(std::span(&message_count, 1)));
      if (!result) co_return fail(result.error());
      received_count += message_count;
    }
    if (received_count == expected_count) co_return {};
  }
  co_return fail(Errc::protocol,
                 std::format("the targets counted {} messages after 30 s, expected {}",
                             received_count, expected_count));
}

Result<Measurement> send_messages(const Settings& settings, const Layout& layout, Worker& worker) {
  LoadGenerator load(worker, settings, layout.peers);
  std::uint64_t sent_count = 0;
  const auto run_phase = [&](Duration duration) -> Result<Measurement> {
    const Instant start = Clock::now();
    auto measurement = load.run(duration);
    if (!measurement) return measurement;
    // A put completes when it is sent, so the measurement continues until the targets have received
    // all.
    sent_count += measurement->operation_count;
    if (auto confirmation = worker.run(wait_for_message_count(worker, layout, sent_count));
        !confirmation) {
      return fail(confirmation.error());
    }
    measurement->elapsed = Clock::now() - start;
    return measurement;
  };
  auto measurement = run_phase(warm_up_duration * (1 + (layout.peers.size() / 400)));
  if (measurement) measurement = run_phase(settings.duration);
  if (measurement && !load.is_intact()) {
    return fail(Errc::protocol, "the payload at the initiator does not match the fill pattern");
  }
  return measurement;
}

Result<Measurement> run_initiator(const Settings& settings, const Layout& layout) {
  const auto watchdog = create_watchdog(settings);
  const auto node = Node::start(layout.initiator);
  if (!node) return fail(node.error());
  const Nid& first = layout.peers.front();
  Worker& worker = node->worker_for(first);
  auto measurement = settings.is_rpc() ? make_calls(settings, worker, first)
                                       : send_messages(settings, layout, worker);
  if (measurement) measurement->counters = node->counters();
  return measurement;
}

}  // namespace

Result<Measurement> measure_between_nodes(const Settings& settings) {
  cli::raise_descriptor_limit();
  const Layout layout(settings);
  return run_in_two_processes(
      [&](const ServeCallback& serve) { return run_targets(settings, layout, serve); },
      [&] { return run_initiator(settings, layout); });
}

}  // namespace ulnet::bench
