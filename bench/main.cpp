// ulnet-bench: message rate, bandwidth and latency, through the public API.

#include <format>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <print>
#include <ulnet/buffers.hpp>
#include <ulnet/config.hpp>
#include <ulnet/nid_range.hpp>
#include <ulnet/rpc/method.hpp>

#include "benchmark.hpp"
#include "cli/program/flags.hpp"
#include "cli/program/values.hpp"
#include "layout.hpp"

namespace ulnet::bench {
namespace {

using Transport = Result<Measurement> (*)(const Settings&);

struct Options {
  Settings settings;
  Transport transport = measure_between_nodes;
  bool json = false;
};

void print_measurement(const Options& options, const Measurement& measurement) {
  const double seconds = std::chrono::duration<double>(measurement.elapsed).count();
  const double rate = static_cast<double>(measurement.operation_count) / seconds;
  const double mib = rate * static_cast<double>(options.settings.size) / (1U << 20U);
  const bool has_latency = measurement.round_trips.count() > 0;
  const auto get_quantile_us = [&](double fraction) {
    return std::chrono::duration<double, std::micro>(measurement.round_trips.quantile(fraction))
        .count();
  };

  const Counters& counters = measurement.counters;
  const bool used_rdma = counters.send_posts > 0;
  const auto get_per_message = [&](std::uint64_t count) {
    return static_cast<double>(count) / static_cast<double>(counters.sent);
  };
  const double posts =
      used_rdma ? get_per_message(counters.send_posts + counters.receive_posts) : 0;

  if (options.json) {
    using Json = nlohmann::ordered_json;
    Json report{{"ops_per_second", rate},
                {"mib_per_second", mib},
                {"p50_us", has_latency ? Json(get_quantile_us(0.5)) : Json()},
                {"p99_us", has_latency ? Json(get_quantile_us(0.99)) : Json()},
                {"operations", measurement.operation_count},
                {"seconds", seconds}};
    if (used_rdma) {
      report["posts_per_message"] = posts;
      report["signalled_sends_per_message"] = get_per_message(counters.signalled_sends);
      report["registrations"] = counters.registrations;
    }
    std::println("{}", report.dump());
    return;
  }
  std::print("{:.0f} ops/s, {:.1f} MiB/s", rate, mib);
  if (has_latency) {
    std::print(", round trip p50 {:.1f} us, p99 {:.1f} us", get_quantile_us(0.5),
               get_quantile_us(0.99));
  }
  std::println();
  if (!used_rdma) return;
  std::println(
      "initiator: {} messages, {} registrations; per message: {:.3f} posts, "
      "{:.3f} signalled sends",
      counters.sent, counters.registrations, posts, get_per_message(counters.signalled_sends));
}

Result<std::vector<Nid>> parse_two_nids(std::string_view text) {
  auto nids = parse_nids(text);
  if (!nids || (nids->size() == 2 && nids->front().is_neighbour_of(nids->back()))) return nids;
  return fail(Errc::invalid_argument,
              std::format("expected two NIDs on the same net, got {:?}", text));
}

/// Returns the error message for incompatible `options`, if any.
std::optional<std::string> find_option_conflict(const Options& options) {
  const Settings& settings = options.settings;
  const bool is_one_way = settings.pattern == Pattern::put || settings.pattern == Pattern::get;
  const bool has_layout = settings.peer_count > 1 || settings.topology != Topology::one_rail;
  if (settings.size * settings.buffer_count > std::size_t{1} << 30U) {
    return std::format("--size {} times --buffers {} exceeds 1 GiB", settings.size,
                       settings.buffer_count);
  }
  if (!settings.is_rpc() && settings.size > max_payload_bytes) {
    return std::format("--size {} exceeds the message limit of {} bytes: use --pattern rpc",
                       settings.size, max_payload_bytes);
  }
  if (!settings.is_rpc() && settings.handler != HandlerForm::plain) {
    return "--handler requires --pattern rpc or rpc-read";
  }
  if (settings.pattern == Pattern::pingpong && settings.caller != CallerForm::callback) {
    return "--pattern pingpong requires --caller callback";
  }
  if (settings.piece_count > 1 && (!is_one_way || settings.buffer_count > 1)) {
    return "--pieces requires --pattern put or get, and --buffers 1";
  }
  if (settings.peer_count > 1 && (!is_one_way || settings.topology == Topology::two_rails)) {
    return "--peers requires --pattern put or get, and --via one-rail or router";
  }
  if (has_layout && !settings.nids.empty()) return "--nids cannot be used with --peers or --via";
  if (options.transport != measure_between_nodes &&
      (has_layout || settings.is_rpc() || settings.idle_entry_count > 0 || !settings.nids.empty() ||
       settings.caller != CallerForm::callback)) {
    return "RPC patterns, --caller, --nids, --peers, --posted and --via require --transport nodes";
  }
  return std::nullopt;
}

cli::ExitStatus run_benchmark(const Options& options) {
  if (auto message = find_option_conflict(options)) {
    return cli::report_error({.message = std::move(*message)});
  }
  const auto measurement = options.transport(options.settings);
  if (!measurement) return cli::report_error(measurement.error());
  print_measurement(options, *measurement);
  return cli::ExitStatus::success;
}

void declare_flags(cli::Flags flags) {
  using cli::make_integer_parser;
  const auto options = std::make_shared<Options>();
  Settings& settings = options->settings;
  flags.add_option({.name = "--pattern",
                    .value_name = "put|get|pingpong|rpc|rpc-read",
                    .help = "Operation to measure. rpc sends the payload, as bulk from 64K; "
                            "rpc-read fetches the payload as bulk",
                    .default_value = "put"},
                   settings.pattern,
                   cli::make_choice_parser<Pattern>({{"put", Pattern::put},
                                                     {"get", Pattern::get},
                                                     {"pingpong", Pattern::pingpong},
                                                     {"rpc", Pattern::rpc},
                                                     {"rpc-read", Pattern::rpc_read}}));
  flags.add_option({.name = "--size",
                    .value_name = "BYTES",
                    .help = "Payload size, up to 1M, or 64M for an RPC",
                    .default_value = "64"},
                   settings.size, cli::make_size_parser(0, rpc::max_bulk_bytes));
  flags.add_option(
      {.name = "--window", .value_name = "N", .help = "Operations in flight", .default_value = "1"},
      settings.window, make_integer_parser(1, 500'000));
  flags.add_option({.name = "--seconds",
                    .value_name = "S",
                    .help = "Duration, excluding the warm-up",
                    .default_value = "2"},
                   settings.duration, cli::parse_seconds);
  flags.add_option({.name = "--buffers",
                    .value_name = "N",
                    .help = "Buffers to cycle through",
                    .default_value = "1"},
                   settings.buffer_count, make_integer_parser(1, 65536));
  flags.add_flag("--ack", "Keep a put in flight until it is acknowledged", settings.ack);
  flags.add_option(
      {.name = "--caller",
       .value_name = "callback|await|blocking",
       .help = "Calling style. blocking starts a window from another thread and waits for it",
       .default_value = "callback"},
      settings.caller,
      cli::make_choice_parser<CallerForm>({{"callback", CallerForm::callback},
                                           {"await", CallerForm::await},
                                           {"blocking", CallerForm::blocking}}));
  flags.add_option({.name = "--handler",
                    .value_name = "plain|task|pool",
                    .help = "RPC handler type",
                    .default_value = "plain, or task with bulk"},
                   settings.handler,
                   cli::make_choice_parser<HandlerForm>({{"plain", HandlerForm::plain},
                                                         {"task", HandlerForm::task},
                                                         {"pool", HandlerForm::pool}}));
  flags.add_option({.name = "--posted",
                    .value_name = "N",
                    .help = "Non-matching entries on the portal",
                    .default_value = "0"},
                   settings.idle_entry_count, make_integer_parser(0, 16'000'000));
  flags.add_option({.name = "--transport",
                    .value_name = "nodes|socket|in-process",
                    .help = "Two nodes, a bare socket, or one node sending to itself",
                    .default_value = "nodes"},
                   options->transport,
                   cli::make_choice_parser<Transport>({{"nodes", measure_between_nodes},
                                                       {"socket", measure_bare_socket},
                                                       {"in-process", measure_in_process}}));
  flags.add_option({.name = "--nids",
                    .value_name = "NID,NID",
                    .help = "Local NIDs of the initiator and the target, tcp or o2ib",
                    .default_value = "tcp on loopback"},
                   settings.nids, parse_two_nids);
  flags.add_flag("--pooled", "Allocate from the buffer pool, which is registered for RDMA once",
                 settings.pooled);
  flags.add_option({.name = "--pieces",
                    .value_name = "N",
                    .help = "Segments per buffer, on both nodes",
                    .default_value = "1"},
                   settings.piece_count, make_integer_parser(1, max_pieces));
  flags.add_option({.name = "--peers",
                    .value_name = "N",
                    .help = "Target NIDs, used round-robin",
                    .default_value = "1"},
                   settings.peer_count, make_integer_parser(1, max_peers));
  flags.add_option({.name = "--via",
                    .value_name = "one-rail|two-rails|router",
                    .help = "Topology. The router shares the target's core",
                    .default_value = "one-rail"},
                   settings.topology,
                   cli::make_choice_parser<Topology>({{"one-rail", Topology::one_rail},
                                                      {"two-rails", Topology::two_rails},
                                                      {"router", Topology::router}}));
  flags.add_option({.name = "--workers",
                    .value_name = "N",
                    .help = "Worker threads per node",
                    .default_value = "1"},
                   settings.worker_count, make_integer_parser(1, max_workers));
  flags.add_flag("--watchdog", "Run a watchdog in each process", settings.watchdog);
  flags.add_flag("--json", "Print JSON", options->json);
  flags.set_action([options] { return run_benchmark(*options); });
}

}  // namespace
}  // namespace ulnet::bench

int main(int argc, char** argv) {
  return ulnet::cli::run_program("ulnet-bench",
                                 "Measures ulnet between two processes on this host.", argc, argv,
                                 ulnet::bench::declare_flags);
}
