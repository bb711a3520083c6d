#include "probe/payload_check.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <ulnet/format.hpp>
#include <vector>

#include "probe/packet_probe.hpp"

namespace ulnet::probe {
namespace {

using namespace std::chrono_literals;

/// Allows two TCP retransmissions, so that random loss does not fail the step.
constexpr Duration verdict_loss_timeout = 1s;
/// Allows one.
constexpr Duration search_loss_timeout = 350ms;
constexpr std::size_t ethernet_mtu = 1500;

/// The path MTU is at least `delivered_bytes`, and below `lost_bytes`.
struct MtuRange {
  std::size_t delivered_bytes = min_probe_packet_bytes - 1;
  std::size_t lost_bytes = 0;

  [[nodiscard]] bool is_exact() const { return delivered_bytes + 1 >= lost_bytes; }
  [[nodiscard]] bool is_untested(std::size_t bytes) const {
    return bytes > delivered_bytes && bytes < lost_bytes;
  }
};

/// Bisects `range`, after testing whether `likely_mtu` is the MTU. Stops at an inconclusive test.
MtuRange find_path_mtu(const TcpPath& path, Direction direction, MtuRange range,
                       std::size_t likely_mtu, const lustre::Deadline& deadline) {
  using enum PacketProbeResult::Outcome;
  while (!range.is_exact()) {
    std::size_t bytes = (range.delivered_bytes + range.lost_bytes) / 2;
    if (range.is_untested(likely_mtu + 1)) bytes = likely_mtu + 1;
    if (range.is_untested(likely_mtu)) bytes = likely_mtu;
    const auto result = probe_packet_size(
        path,
        {.direction = direction, .max_packet_bytes = bytes, .loss_timeout = search_loss_timeout},
        deadline);
    if (!result || result->outcome == not_sent || result->packet_bytes != bytes) break;
    (result->outcome == delivered ? range.delivered_bytes : range.lost_bytes) = bytes;
  }
  return range;
}

std::string describe_path_mtu(const MtuRange& range) {
  if (range.delivered_bytes < min_probe_packet_bytes) {
    return std::format("below {}", range.lost_bytes);
  }
  return range.is_exact()
             ? std::to_string(range.delivered_bytes)
             : std::format("between {} and {}", range.delivered_bytes, range.lost_bytes - 1);
}

}  // namespace

Finding make_untested_finding(Step step, const Nid& peer, std::string_view reason) {
  return {.step = step,
          .subject = to_string(peer),
          .status = CheckStatus::skip,
          .detail = std::format("not tested: {}", reason)};
}

Findings check_large_packets(const TcpPath& path, const lustre::Deadline& deadline) {
  using enum PacketProbeResult::Outcome;
  // Both verdicts precede the searches, which may use all of the remaining time.
  std::vector<std::pair<Direction, Result<PacketProbeResult>>> results;
  PacketProbeOptions options{.loss_timeout = verdict_loss_timeout};
  for (const Direction direction : {Direction::send, Direction::receive}) {
    options.direction = direction;
    const auto& result =
        results.emplace_back(direction, probe_packet_size(path, options, deadline)).second;
    // The size of a burst of pings follows this limit.
    if (result) options.max_packet_bytes = result->packet_bytes;
  }

  Findings findings;
  std::size_t likely_mtu = ethernet_mtu;
  for (const auto& [direction, result] : results) {
    const bool is_send = direction == Direction::send;
    const Step step = is_send ? Step::large_send : Step::large_receive;
    const std::string subject = to_string(path.peer);
    if (!result && result.error().code == Errc::connection_lost) {
      findings.push_back(make_failure(step, subject, result.error().message,
                                      "read the peer's log, and check any firewall on the path"));
      continue;
    }
    if (!result) {
      findings.push_back(make_untested_finding(step, path.peer, result.error().message));
      continue;
    }
    const std::string packets = std::format("packets of {} bytes {} {}", result->packet_bytes,
                                            is_send ? "from" : "to", path.source);
    if (result->outcome == delivered) {
      findings.push_back({step, subject, CheckStatus::pass, packets + " arrive"});
    } else if (result->outcome == not_sent) {
      findings.push_back(make_untested_finding(step, path.peer, "the peer sent no " + packets));
    } else {
      const MtuRange range = find_path_mtu(path, direction, {.lost_bytes = result->packet_bytes},
                                           likely_mtu, deadline);
      if (range.is_exact()) likely_mtu = range.delivered_bytes;
      findings.push_back(
          {step, subject, CheckStatus::fail,
           std::format("{} are lost: the path MTU is {}", packets, describe_path_mtu(range)),
           std::format(
               "raise the MTU of each switch port and IP router on the path to {}, or lower "
               "both hosts' MTU to the path MTU",
               result->packet_bytes)});
    }
  }
  return findings;
}

}  // namespace ulnet::probe
