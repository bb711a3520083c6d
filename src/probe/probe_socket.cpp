#include "probe/probe_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "drivers/tcp/handshake.hpp"
#include "drivers/tcp/sharing.hpp"

namespace ulnet::probe {
namespace {

using namespace std::chrono_literals;
using runtime::Descriptor;

constexpr Duration stop_poll_interval = 20ms;
/// Short, because the kernel's acceptor serves no other connection while it waits for a request.
constexpr Duration source_port_refusal_timeout = 500ms;

Result<Descriptor> connect_socket(const TcpPath& path, Pid pid, const lustre::Deadline& deadline,
                                  const tcp::SocketPreparer& prepare) {
  auto attempt = tcp::start_connect_attempt({path.source, pid}, path.peer, path.config, prepare);
  if (!attempt) return fail(std::move(attempt.error()));
  int error_number = ETIMEDOUT;
  socklen_t size = sizeof error_number;
  if (wait_for_socket(attempt->socket, POLLOUT, deadline)) {
    getsockopt(attempt->socket.get(), SOL_SOCKET, SO_ERROR, &error_number, &size);
  }
  // A reset follows a successful connect, and the caller's next read reports it.
  if (error_number != 0 && error_number != ECONNRESET && error_number != EPIPE) {
    return fail(tcp::make_connect_error(error_number, path.peer, path.config.port));
  }
  tcp::avoid_time_wait(attempt->socket);
  return std::move(attempt->socket);
}

}  // namespace

bool wait_for_socket(const Descriptor& socket, short events, const lustre::Deadline& deadline) {
  pollfd request{.fd = socket.get(), .events = events, .revents = 0};
  for (;;) {
    const Duration timeout = std::min(deadline.get_remaining(), stop_poll_interval);
    const auto timeout_ms = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
    if (poll(&request, 1, static_cast<int>(timeout_ms)) > 0) return true;
    if (deadline.has_expired()) return false;
  }
}

Result<Descriptor> open_probe_connection(const TcpPath& path, const tcp::Hello& hello,
                                         const lustre::Deadline& deadline,
                                         const tcp::SocketPreparer& prepare) {
  auto socket = connect_socket(path, hello.source.pid, deadline, prepare);
  if (!socket) return socket;
  tcp::disable_nagle(*socket);
  std::vector<std::byte> request = tcp::encode_request(path.peer);
  request.append_range(tcp::encode_hello(hello));
  auto status =
      tcp::send_handshake(*socket, request) ? tcp::ReadStatus::incomplete : tcp::ReadStatus::closed;
  std::vector<std::byte> reply;
  while (status == tcp::ReadStatus::incomplete) {
    if (!wait_for_socket(*socket, POLLIN, deadline)) {
      return fail(Errc::timed_out, "the peer sent no hello on an additional connection");
    }
    status = tcp::read_handshake(*socket, reply, tcp::get_hello_bytes);
  }
  if (status == tcp::ReadStatus::complete) {
    const auto peer_hello = tcp::decode_hello(reply);
    if (peer_hello && peer_hello->type == tcp::invert_type(hello.type)) return socket;
  }
  return fail(Errc::refused, "the peer refused an additional connection");
}

Result<bool> is_source_port_refused(const TcpPath& path, const lustre::Deadline& deadline) {
  const Instant start = std::chrono::steady_clock::now();
  return connect_socket(path, tcp::claim_client_pid().pid, deadline, {})
      .transform([&](const Descriptor& socket) {
        const Instant now = std::chrono::steady_clock::now();
        const Duration round_trip = now - start;
        return wait_for_socket(
            socket, POLLRDHUP,
            {.time = now + round_trip + source_port_refusal_timeout, .stop = deadline.stop});
      });
}

}  // namespace ulnet::probe
