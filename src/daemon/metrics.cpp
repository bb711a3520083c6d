#include "daemon/metrics.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <ulnet/format.hpp>

#include "base/text.hpp"

namespace ulnet::daemon {
namespace {

constexpr Duration query_timeout = std::chrono::seconds(1);
/// The labels that the HPE and GSI exporters put on these series.
constexpr std::string_view lustre_labels = R"(component="lnet",target="lnet")";

std::string format_label(std::string_view name, std::string_view value) {
  std::string text = std::format("{}=\"", name);
  for (const char character : base::to_printable(value)) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
  }
  return text + '"';
}

std::string format_label(std::string_view name, const Nid& nid) {
  return format_label(name, to_string(nid));
}

class MetricsWriter {
 public:
  /// Begins a metric family. The type is counter if `name` ends in `_total`.
  MetricsWriter& begin_family(std::string_view name, std::string_view help,
                              std::string_view type = "gauge") {
    name_ = name;
    std::format_to(std::back_inserter(text), "# HELP {0} {1}\n# TYPE {0} {2}\n", name, help,
                   name.ends_with("_total") ? "counter" : type);
    return *this;
  }

  template <class Number>
  void add_sample(Number value, std::string_view labels = {}, std::string_view suffix = {}) {
    text.append(name_).append(suffix);
    if (!labels.empty()) text.append("{").append(labels) += '}';
    std::format_to(std::back_inserter(text), " {}\n", +value);
  }

  /// Adds one sample for each of `items`.
  template <class Items, class Labels, class Value>
  void add_samples(const Items& items, Labels labels, Value value) {
    for (const auto& item : items) add_sample(std::invoke(value, item), labels(item));
  }

  std::string text;

 private:
  std::string_view name_;
};

/// State that must be queried from the workers.
struct NodeSnapshot {
  std::vector<InterfaceStatus> interfaces;
  std::vector<RouteStatus> routes;
  std::vector<RailStatus> rails;
  std::vector<PathStatus> paths;
  RouterStatus router;
};

std::size_t get_resident_bytes() {
  std::size_t size_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> size_pages >> resident_pages;
  return resident_pages * static_cast<std::size_t>(getpagesize());
}

void add_traffic(MetricsWriter& writer, const Node& node) {
  std::vector<Nid> nids = node.nids();
  nids.insert(nids.begin(), Nid::loopback());
  const auto add_per_nid = [&](const char* name, const char* help,
                               std::uint64_t Counters::* counter) {
    writer.begin_family(name, help)
        .add_samples(
            nids,
            [](const Nid& nid) {
              return std::format("{},{}", lustre_labels, format_label("nid", nid));
            },
            [&](const Nid& nid) { return node.counters(nid).*counter; });
  };
  add_per_nid("lustre_send_count_total", "Messages sent.", &Counters::sent);
  add_per_nid("lustre_receive_count_total", "Messages received.", &Counters::received);
  add_per_nid("lustre_drop_count_total", "Messages received and dropped.", &Counters::dropped);

  const Counters totals = node.counters();
  const auto add_total = [&](const char* name, const char* help, std::uint64_t value) {
    writer.begin_family(name, help).add_sample(value, lustre_labels);
  };
  add_total("lustre_send_bytes_total", "Payload bytes sent.", totals.sent_bytes);
  add_total("lustre_receive_bytes_total", "Payload bytes received.", totals.received_bytes);
  add_total("lustre_drop_bytes_total", "Payload bytes dropped.", totals.dropped_bytes);
  add_total("lustre_route_count_total", "Messages forwarded for other nodes.", totals.routed);
  add_total("lustre_route_bytes_total", "Payload bytes forwarded for other nodes.",
            totals.routed_bytes);
  add_total("lustre_errors_total", "Messages that failed to send or were interrupted in transfer.",
            totals.errors);
  add_total("lustre_lnet_memory_used_bytes", "Resident set size of the process.",
            get_resident_bytes());
  writer.begin_family("ulnet_resends_total", "Messages resent on another path after a failure.")
      .add_sample(totals.resent);
}

void add_interfaces(MetricsWriter& writer, const NodeSnapshot& status) {
  const auto add_per_nid = [&](const char* name, const char* help, auto value) {
    const auto labels = [](const InterfaceStatus& interface) {
      return format_label("nid", interface.nid);
    };
    writer.begin_family(name, help).add_samples(status.interfaces, labels, value);
  };
  // Sums over paths, because a router has too many neighbours for one series each.
  const auto make_path_sum = [&](auto projection) {
    return [&status, projection](const InterfaceStatus& interface) {
      std::size_t sum = 0;
      for (const PathStatus& path : status.paths) {
        if (path.local == interface.nid) sum += std::invoke(projection, path);
      }
      return sum;
    };
  };
  add_per_nid("ulnet_interface_up", "Whether an interface is up.",
              [](const InterfaceStatus& interface) { return interface.state == State::up; });
  add_per_nid("ulnet_interface_credits", "Maximum number of messages in flight on an interface.",
              &InterfaceStatus::credits);
  add_per_nid("ulnet_interface_credits_in_use", "Messages in flight on an interface.",
              &InterfaceStatus::credits_in_use);
  add_per_nid("ulnet_neighbours", "Peer NIDs with recent traffic on an interface.",
              make_path_sum([](const PathStatus& /*path*/) { return 1U; }));
  add_per_nid("ulnet_neighbours_out_of_credits", "Neighbours with messages queued for a credit.",
              make_path_sum([](const PathStatus& path) { return path.queued > 0 ? 1U : 0U; }));
  add_per_nid("ulnet_queued_messages", "Messages queued for a credit.",
              make_path_sum(&PathStatus::queued));
}

void add_health(MetricsWriter& writer, const NodeSnapshot& status) {
  writer
      .begin_family("ulnet_route_up", "Whether a route's gateway responds and has routing enabled.")
      .add_samples(
          status.routes,
          [](const RouteStatus& route_status) {
            return format_label("net", to_string(route_status.route.net)) + "," +
                   format_label("gateway", route_status.route.gateway);
          },
          [](const RouteStatus& route_status) { return route_status.state == State::up; });

  writer.begin_family("ulnet_rails",
                      "Monitored pairs of a local NID and a neighbour NID, by state.");
  for (const auto& [state, name] :
       {std::pair(State::up, "up"), {State::unchecked, "unchecked"}, {State::down, "down"}}) {
    writer.add_sample(std::ranges::count(status.rails, state, &RailStatus::state),
                      format_label("state", name));
  }
  std::vector<RailStatus> failed_rails = status.rails;
  std::erase_if(failed_rails, [](const RailStatus& rail) { return rail.failures == 0; });
  const auto format_rail_labels = [](const RailStatus& rail) {
    return format_label("nid", rail.local) + "," + format_label("peer", rail.peer);
  };
  writer.begin_family("ulnet_rail_up", "Whether a rail that has failed before is usable now.")
      .add_samples(failed_rails, format_rail_labels,
                   [](const RailStatus& rail) { return rail.state != State::down; });
  writer.begin_family("ulnet_rail_failures_total", "Transitions of a rail to the down state.")
      .add_samples(failed_rails, format_rail_labels, &RailStatus::failures);
}

void add_router(MetricsWriter& writer, const RouterStatus& router) {
  using Pool = RouterStatus::Pool;
  const auto add_per_pool = [&](const char* name, const char* help, std::size_t Pool::* value) {
    writer.begin_family(name, help);
    for (std::size_t index = 0; const char* const pool : pool_names) {
      writer.add_sample(router.pools.at(index++).*value, format_label("pool", pool));
    }
  };
  writer.begin_family("ulnet_routing", "Whether the node advertises routing to its peers.")
      .add_sample(router.routing);
  add_per_pool("ulnet_router_buffers_limit", "Maximum number of buffers in a pool.", &Pool::limit);
  add_per_pool("ulnet_router_buffers_allocated", "Buffers allocated in a pool.", &Pool::allocated);
  add_per_pool("ulnet_router_buffers_in_use", "Buffers that hold a message.", &Pool::in_use);
  add_per_pool("ulnet_router_buffers_most_in_use", "The sum of each worker's peak use of a pool.",
               &Pool::most_in_use);
  writer
      .begin_family("ulnet_router_waiting_messages",
                    "Messages whose receive is delayed until a router buffer is free.")
      .add_sample(router.waiting);
}

void add_threads(MetricsWriter& writer, const Watchdog& watchdog) {
  const std::vector<ThreadStatus> threads = watchdog.threads();
  const auto format_thread_label = [](const ThreadStatus& thread) {
    return format_label("thread", thread.name);
  };
  writer.begin_family("ulnet_stalls_total", "Thread stalls detected by the watchdog.")
      .add_sample(watchdog.stalls());
  writer
      .begin_family("ulnet_thread_stalled",
                    "Whether a thread has exceeded the stall limit without progress.")
      .add_samples(threads, format_thread_label, &ThreadStatus::stalled);
  writer.begin_family("ulnet_loop_latency_seconds",
                      "Sampled delay before a thread would start new work.", "histogram");
  for (const ThreadStatus& thread : threads) {
    const LoopLatency& latency = thread.latency;
    for (std::size_t index = 0; index < LoopLatency::bounds.size(); ++index) {
      // The label identifies the series, and "{}" would write 0.0001 as 1e-04.
      writer.add_sample(latency.at_most[index],
                        std::format("{},le=\"{:g}\"", format_thread_label(thread),
                                    base::to_seconds(LoopLatency::bounds[index])),
                        "_bucket");
    }
    writer.add_sample(latency.count, format_thread_label(thread) + ",le=\"+Inf\"", "_bucket");
    writer.add_sample(base::to_seconds(latency.sum), format_thread_label(thread), "_sum");
    writer.add_sample(latency.count, format_thread_label(thread), "_count");
  }
}

}  // namespace

std::string format_metrics(Daemon& daemon, QueryExecutor& executor) {
  const auto status = daemon.check_stalls().and_then([&] {
    return executor.execute(query_timeout, [&node = daemon.node] {
      return NodeSnapshot{node.interfaces(), node.routes(), node.rails(), paths(node),
                          node.router()};
    });
  });
  MetricsWriter writer;
  writer.begin_family("ulnet_build_info", "Always 1, with the version as a label.")
      .add_sample(1, format_label("version", ULNET_VERSION));
  add_traffic(writer, daemon.node);
  add_threads(writer, daemon.watchdog);
  std::size_t pending_count = 0;
  for (const config::Network& network : daemon.get_pending_site().nets) {
    pending_count += network.interfaces.size();
  }
  writer.begin_family("ulnet_pending_interfaces", "Configured interfaces that have no NID yet.")
      .add_sample(pending_count);
  writer
      .begin_family(
          "ulnet_workers_answered",
          "Whether the workers responded to the status query. If not, some series are omitted.")
      .add_sample(status.has_value());
  if (!status) return std::move(writer.text);

  const Daemon::MessageUsage messages = daemon.sample_message_usage(status->paths, status->router);
  writer.begin_family("lustre_allocated", "Messages currently in flight, queued or buffered.")
      .add_sample(messages.current, lustre_labels);
  writer.begin_family("lustre_maximum", "Highest sampled value of lustre_allocated.")
      .add_sample(messages.peak, lustre_labels);
  add_interfaces(writer, *status);
  add_health(writer, *status);
  add_router(writer, status->router);
  return std::move(writer.text);
}

}  // namespace ulnet::daemon
