#include "probe/packet_probe.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "drivers/tcp/sharing.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::probe {
namespace {

using namespace std::chrono_literals;
using runtime::Descriptor;
using Outcome = PacketProbeResult::Outcome;

/// Holds all pings of one burst, so that send() does not block.
constexpr std::size_t probe_send_buffer_bytes = 512 << 10U;
/// Every ping buffer is at least this long: its header, `0@lo` and one NID.
constexpr std::uint32_t ping_prefix_bytes = 48;
/// Keeps each packet of pings below `min_probe_packet_bytes`.
constexpr std::size_t pings_per_packet = 4;
/// How long the receive window stays closed in each burst, for a peer that is slow to reply.
constexpr std::array<Duration, 3> backlog_delays{10ms, 100ms, 500ms};
/// For each step of an orderly close, which is attempted even after the deadline.
constexpr Duration close_timeout = 500ms;

/// One test on one connection, under a PID of its own, so that the peer keeps it apart from the
/// other connections of the source NID.
class PacketProbe : base::Immovable {
 public:
  PacketProbe(const TcpPath& path, const PacketProbeOptions& options, lustre::Deadline deadline)
      : path_(path), options_(options), deadline_(std::move(deadline)) {}

  Result<PacketProbeResult> run() {
    auto socket = open_probe_connection(path_, hello_, deadline_,
                                        std::bind_front(&PacketProbe::set_up_socket, this));
    if (!socket) return fail(std::move(socket.error()));
    socket_ = std::move(*socket);
    round_trip_ = std::chrono::microseconds(get_tcp_info().tcpi_rtt);

    const Outcome outcome =
        options_.direction == Direction::send ? send_full_packet() : receive_full_packet();
    // Read last, because an ICMP message may have lowered the segment size.
    const bool has_timestamps = (get_tcp_info().tcpi_options & TCPI_OPT_TIMESTAMPS) != 0;
    const std::size_t packet_bytes =
        get_segment_bytes() + get_header_bytes() + (has_timestamps ? 12 : 0);
    close_connections();
    if (outcome == Outcome::lost && error_) return fail(std::move(*error_));
    return PacketProbeResult{.outcome = outcome, .packet_bytes = packet_bytes};
  }

 private:
  /// The IP and TCP headers, without options.
  [[nodiscard]] std::size_t get_header_bytes() const { return path_.peer.is_large() ? 60 : 40; }

  /// Bounds the receive window, which must hold two segments. It is small, so that a whole burst of
  /// replies fits in the peer's send buffer: a kernel logs an error for each reply that is still
  /// waiting when the connection closes.
  [[nodiscard]] std::size_t get_receive_buffer_bytes() const {
    return std::max<std::size_t>(5 * options_.max_packet_bytes, 16 << 10U);
  }

  void set_up_socket(const Descriptor& socket) const {
    const auto set_option = [&socket](int level, int name, std::size_t bytes) {
      const auto value = static_cast<int>(bytes);
      setsockopt(socket.get(), level, name, &value, sizeof value);
    };
    set_option(IPPROTO_TCP, TCP_MAXSEG, options_.max_packet_bytes - get_header_bytes());
    // Linux doubles both values.
    set_option(SOL_SOCKET, SO_RCVBUF, get_receive_buffer_bytes() / 2);
    set_option(SOL_SOCKET, SO_SNDBUF, probe_send_buffer_bytes / 2);
  }

  [[nodiscard]] tcp_info get_tcp_info() const {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
  }

  [[nodiscard]] std::size_t get_segment_bytes() const {
    const tcp_info info = get_tcp_info();
    return std::min(info.tcpi_snd_mss, info.tcpi_advmss);
  }

  [[nodiscard]] std::size_t get_unacknowledged_bytes() const {
    int bytes = 0;
    ioctl(socket_.get(), SIOCOUTQ, &bytes);
    return static_cast<std::size_t>(bytes);
  }

  /// Sends one segment of NOOP frames. It starts at a frame boundary, so the peer is not left with
  /// a partial frame if it is lost.
  Outcome send_full_packet() {
    const std::size_t segment_bytes = get_segment_bytes();
    std::vector<std::byte> frames;
    while (frames.size() <= segment_bytes) {
      frames.resize(frames.size() + tcp::frame_header_bytes);
      tcp::encode_noop({}, std::span(frames).last(tcp::frame_header_bytes).data());
    }
    const bool is_delivered = send_packet(std::span(frames).first(segment_bytes)) &&
                              wait_for_acknowledgement() &&
                              send_packet(std::span(frames).subspan(segment_bytes));
    return is_delivered ? Outcome::delivered : Outcome::lost;
  }

  /// Requests more ping replies than the receive window holds. The rest accumulate in the peer's
  /// socket, which sends them in full segments when the window opens.
  Outcome receive_full_packet() {
    for (const Duration backlog_delay : backlog_delays) {
      if (!send_ping_burst()) return Outcome::lost;
      std::this_thread::sleep_for(backlog_delay + round_trip_);
      bool has_full_segment = false;
      const bool is_complete = wait_until_zero([&] {
        read_replies();
        has_full_segment |= get_tcp_info().tcpi_rcv_mss >= get_segment_bytes();
        return unread_reply_bytes_;
      });
      if (has_full_segment) return Outcome::delivered;
      if (!is_complete) return Outcome::lost;
    }
    return Outcome::not_sent;
  }

  bool send_ping_burst() {
    const wire::NidForm form = tcp::get_nid_form(hello_.version);
    const std::size_t frame_bytes = tcp::get_frame_prefix_bytes(form);
    const wire::Header ping{.destination = path_.peer,
                            .source = hello_.source,
                            .type = wire::MessageType::get,
                            .handle = {.first = 0, .second = 0},
                            .match_bits = wire::ping_match_bits,
                            .portal = wire::ping_portal,
                            .length = ping_prefix_bytes};
    std::vector<std::byte> packet(pings_per_packet * frame_bytes);
    for (std::size_t offset = 0; offset < packet.size(); offset += frame_bytes) {
      tcp::encode_frame_prefix(ping, form, &packet[offset]);
    }
    const std::size_t burst_bytes = get_receive_buffer_bytes() + (2 * get_segment_bytes());
    while (unread_reply_bytes_ < burst_bytes) {
      if (!send_packet(packet)) return false;
      unread_reply_bytes_ += pings_per_packet * (frame_bytes + ping_prefix_bytes);
    }
    return wait_for_acknowledgement();
  }

  /// MSG_EOR keeps TCP from merging `bytes` with later output.
  bool send_packet(std::span<const std::byte> bytes) {
    return wait_until_zero([&] {
      const ssize_t sent = send(socket_.get(), bytes.data(), bytes.size(), MSG_EOR | MSG_NOSIGNAL);
      if (sent > 0) bytes = bytes.subspan(static_cast<std::size_t>(sent));
      return bytes.size();
    });
  }

  bool wait_for_acknowledgement() {
    return wait_until_zero([this] { return get_unacknowledged_bytes(); });
  }

  void read_replies() {
    // MSG_TRUNC discards the data.
    const ssize_t bytes_read = recv(socket_.get(), nullptr, unread_reply_bytes_, MSG_TRUNC);
    if (bytes_read > 0) unread_reply_bytes_ -= static_cast<std::size_t>(bytes_read);
  }

  /// Polls `get_remaining_bytes`. Returns false if it stops decreasing, or if `error_` is set.
  bool wait_until_zero(const std::function<std::size_t()>& get_remaining_bytes) {
    const Duration loss_timeout = options_.loss_timeout + (4 * round_trip_);
    Instant progress_time = std::chrono::steady_clock::now();
    for (std::size_t remaining_bytes = get_remaining_bytes(); remaining_bytes > 0;) {
      if (wait_for_socket(socket_, POLLRDHUP, lustre::Deadline::after(1ms))) {
        error_ = {.code = Errc::connection_lost, .message = "the peer closed the connection"};
        return false;
      }
      // A peer that completes a new handshake has also had time to serve this connection.
      const Instant now = std::chrono::steady_clock::now();
      const bool is_stalled = now > progress_time + loss_timeout;
      if (is_stalled && !open_sibling(deadline_)) return false;
      const std::size_t previous_bytes = std::exchange(remaining_bytes, get_remaining_bytes());
      if (remaining_bytes < previous_bytes) {
        progress_time = std::chrono::steady_clock::now();
      } else if (is_stalled) {
        return false;
      }
      if (remaining_bytes > 0 && deadline_.has_expired()) {
        error_ = {.code = Errc::timed_out, .message = "--timeout expired"};
        return false;
      }
    }
    return true;
  }

  bool open_sibling(const lustre::Deadline& deadline) {
    if (sibling_) return true;
    tcp::Hello hello = hello_;
    hello.type = tcp::ConnectionType::bulk_out;  // The peer sends no reply on this type.
    auto socket = open_probe_connection(path_, hello, deadline);
    if (socket) {
      sibling_ = std::move(*socket);
    } else if (!error_) {
      error_ = std::move(socket.error());
    }
    return socket.has_value();
  }

  /// A kernel logs an error for a reset, and a FIN cannot overtake a lost packet. But a FIN on any
  /// connection makes the peer close all connections of that PID.
  void close_connections() {
    const bool can_send_fin = get_unacknowledged_bytes() <= tcp::frame_header_bytes;
    const bool is_idle = can_send_fin && unread_reply_bytes_ == 0;
    if (!is_idle) open_sibling(lustre::Deadline::after(close_timeout + (2 * round_trip_)));
    // On `socket_`, the peer reads the FIN only after it has served every ping.
    shutdown(can_send_fin || !sibling_ ? socket_.get() : sibling_.get(), SHUT_WR);
    wait_for_socket(sibling_ ? sibling_ : socket_, POLLRDHUP,
                    lustre::Deadline::after(close_timeout + round_trip_));
    if (!is_idle) tcp::enable_abortive_close(socket_);
  }

  TcpPath path_;
  PacketProbeOptions options_;
  lustre::Deadline deadline_;
  tcp::PidClaim pid_claim_ = tcp::claim_client_pid();
  tcp::Hello hello_{.version = tcp::get_hello_version(path_.peer),
                    .source = {path_.source, pid_claim_.pid},
                    .destination = {path_.peer, 0},
                    .incarnation = tcp::get_host_incarnation()};
  Descriptor socket_;
  /// A second connection with the same PID, which is opened if `socket_` stalls.
  Descriptor sibling_;
  Duration round_trip_{};
  std::size_t unread_reply_bytes_ = 0;
  std::optional<Error> error_;
};

}  // namespace

Result<PacketProbeResult> probe_packet_size(const TcpPath& path, const PacketProbeOptions& options,
                                            const lustre::Deadline& deadline) {
  if (deadline.has_expired()) return fail(Errc::timed_out, "--timeout expired");
  return PacketProbe(path, options, deadline).run();
}

}  // namespace ulnet::probe
