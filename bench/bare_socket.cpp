// The upper bound for any library on TCP: no headers, matching or event loop.
#include <netinet/tcp.h>

#include <thread>
#include <utility>

#include "payload.hpp"
#include "runtime/descriptor.hpp"
#include "two_processes.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::bench {
namespace {

using Clock = std::chrono::steady_clock;
using runtime::Descriptor;

/// Small messages are batched by window up to this size, as an efficient sender would batch them.
constexpr std::size_t max_batch_bytes = std::size_t{256} << 10U;

/// Calls `transfer` until all of `bytes` is transferred. Returns false on end of stream or an
/// error.
template <class Transfer>
bool transfer_all(Transfer transfer, const Descriptor& socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t byte_count =
        transfer(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (byte_count == 0 || (byte_count < 0 && errno != EAGAIN)) return false;
    if (byte_count > 0) bytes = bytes.subspan(static_cast<std::size_t>(byte_count));
  }
  return true;
}

Descriptor enable_no_delay(int socket) {
  const int enabled = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
  return Descriptor(socket);
}

Result<void> run_target(const Settings& batched, const Descriptor& listener,
                        const ServeCallback& serve) {
  const std::jthread receiver([&] {
    const Payload payload(batched);
    const Descriptor socket = enable_no_delay(accept(listener.get(), nullptr, nullptr));
    for (std::uint64_t sequence_number = 0;
         transfer_all(recv, socket, payload.get_buffer(sequence_number)); ++sequence_number) {
      if (batched.pattern == Pattern::pingpong) {
        transfer_all(send, socket, payload.get_buffer(sequence_number));
      }
    }
  });
  serve();
  return {};
}

Result<Measurement> run_initiator(const Settings& batched, std::size_t batch_size,
                                  const wire::SocketAddress& target) {
  Payload payload(batched);
  payload.fill();
  const Descriptor socket = enable_no_delay(::socket(AF_INET, SOCK_STREAM, 0));
  const auto socket_error = [] {
    return fail(Errc::system, "loopback socket I/O failed: " + runtime::describe_errno());
  };
  if (connect(socket.get(), target.get(), target.size()) != 0) return socket_error();

  Measurement measurement;
  const Instant start = Clock::now() + warm_up_duration;
  std::uint64_t sequence_number = 0;
  for (Instant now = Clock::now(); now < start + batched.duration; ++sequence_number) {
    const bool is_echoed = batched.pattern == Pattern::pingpong;
    if (!transfer_all(send, socket, payload.get_buffer(sequence_number))) return socket_error();
    if (is_echoed && !transfer_all(recv, socket, payload.get_buffer(sequence_number))) {
      return socket_error();
    }
    const Instant batch_start = std::exchange(now, Clock::now());
    if (batch_start < start) continue;
    measurement.operation_count += batch_size;
    if (is_echoed) measurement.round_trips.record(now - batch_start);
  }
  // The target closes the connection after it has read all data.
  shutdown(socket.get(), SHUT_WR);
  transfer_all(recv, socket, payload.get_buffer(0));
  measurement.elapsed = Clock::now() - start;
  return measurement;
}

}  // namespace

Result<Measurement> measure_bare_socket(const Settings& settings) {
  if (settings.size == 0) {
    return fail(Errc::invalid_argument, "--transport socket requires a positive --size, got 0");
  }
  const std::size_t batch_size =
      std::clamp<std::size_t>(max_batch_bytes / settings.size, 1, settings.window);
  Settings batched = settings;
  batched.size *= batch_size;

  wire::SocketAddress address(Nid({.type = NetType::tcp}, INADDR_LOOPBACK), 0);
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  if (bind(listener.get(), address.get(), address.size()) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), address.get(), address.get_size_pointer()) != 0) {
    return fail(Errc::system, "cannot listen on 127.0.0.1: " + runtime::describe_errno());
  }
  return run_in_two_processes(
      [&](const ServeCallback& serve) { return run_target(batched, listener, serve); },
      [&] { return run_initiator(batched, batch_size, address); });
}

}  // namespace ulnet::bench
