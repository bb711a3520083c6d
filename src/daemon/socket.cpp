#include "daemon/socket.hpp"

#include <netdb.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <format>
#include <memory>
#include <vector>

#include "base/immovable.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::daemon {
namespace {

using runtime::Descriptor;
using runtime::open_unix_socket;

bool is_stale_socket(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
         !open_unix_socket(connect, SOCK_STREAM | SOCK_NONBLOCK, path) && errno == ECONNREFUSED;
}

std::unexpected<Error> make_listen_error(const std::string& endpoint, std::string_view reason) {
  return fail(Errc::system, std::format("cannot listen on {}: {}", endpoint, reason));
}

/// On failure, returns an empty descriptor and sets errno.
Descriptor open_tcp_listener(const addrinfo& address) {
  Descriptor descriptor(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!descriptor) return {};
  const int enabled = 1;
  const int disabled = 0;
  setsockopt(descriptor.get(), SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
  if (address.ai_family == AF_INET6) {
    setsockopt(descriptor.get(), IPPROTO_IPV6, IPV6_V6ONLY, &disabled, sizeof disabled);
  }
  if (bind(descriptor.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(descriptor.get(), SOMAXCONN) != 0) {
    return {};
  }
  return descriptor;
}

/// One byte, which carries one descriptor.
struct DescriptorMessage : base::Immovable {
  char byte = 0;
  iovec payload{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &payload,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

bool wait_for_events(int descriptor, short events, Instant deadline) {
  using std::chrono::milliseconds;
  for (pollfd poll_entry{.fd = descriptor, .events = events, .revents = 0};;) {
    const auto remaining_ms =
        std::chrono::ceil<milliseconds>(deadline - get_deadline_after({})).count();
    if (remaining_ms <= 0) return false;
    if (poll(&poll_entry, 1,
             static_cast<int>(std::min<milliseconds::rep>(remaining_ms, INT32_MAX))) > 0) {
      return true;
    }
  }
}

}  // namespace

Result<Socket> Socket::listen_unix(const std::string& path) {
  const bool is_file = !path.starts_with('@');
  if (is_file && is_stale_socket(path)) unlink(path.c_str());
  Descriptor descriptor = open_unix_socket(bind, SOCK_STREAM, path);
  if (!descriptor || (is_file && chmod(path.c_str(), 0666) != 0) ||
      listen(descriptor.get(), SOMAXCONN) != 0) {
    return make_listen_error(path, runtime::describe_errno());
  }
  return Socket(std::move(descriptor));
}

Result<Socket> Socket::connect_unix(const std::string& path, int type) {
  Descriptor descriptor = open_unix_socket(connect, type | SOCK_NONBLOCK, path);
  if (!descriptor) {
    const int error_number = errno;
    return fail(error_number == EAGAIN ? Errc::busy : Errc::no_listener,
                runtime::describe_errno(error_number));
  }
  return Socket(std::move(descriptor));
}

Result<Socket> Socket::listen_tcp(const std::string& endpoint) {
  const std::size_t colon = endpoint.rfind(':');
  const std::string port = endpoint.substr(colon + 1);
  std::uint16_t port_number = 0;
  std::from_chars(port.data(), port.data() + port.size(), port_number);
  if (colon == std::string::npos || port_number == 0 || std::to_string(port_number) != port) {
    return make_listen_error(endpoint,
                             "expected ADDRESS:PORT, such as 127.0.0.1:9169 or [::]:9169");
  }
  std::string host = endpoint.substr(0, colon);
  std::erase_if(host, [](char character) { return character == '[' || character == ']'; });

  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* address_list = nullptr;
  if (const int error =
          getaddrinfo(host.empty() ? nullptr : host.c_str(), port.c_str(), &hints, &address_list)) {
    return make_listen_error(endpoint, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(address_list, freeaddrinfo);
  std::vector<const addrinfo*> candidates;
  for (const addrinfo* entry = address_list; entry != nullptr; entry = entry->ai_next) {
    // The IPv6 wildcard address accepts clients of both families.
    const bool is_preferred = host.empty() && entry->ai_family == AF_INET6;
    candidates.insert(is_preferred ? candidates.begin() : candidates.end(), entry);
  }
  for (const addrinfo* const candidate : candidates) {
    if (Descriptor descriptor = open_tcp_listener(*candidate)) return Socket(std::move(descriptor));
    if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL) break;
  }
  return make_listen_error(endpoint, runtime::describe_errno());
}

uid_t Socket::get_peer_uid() const { return runtime::get_peer_process(get_fd()).uid; }

bool Socket::send_descriptor(const Descriptor& descriptor) const {
  DescriptorMessage message;
  cmsghdr* const control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_len = CMSG_LEN(sizeof(int));
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  const int number = descriptor.get();
  std::memcpy(CMSG_DATA(control), &number, sizeof number);
  return sendmsg(get_fd(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

Descriptor Socket::receive_descriptor(Instant deadline) const {
  DescriptorMessage message;
  if (!wait_for_events(get_fd(), POLLIN, deadline) ||
      recvmsg(get_fd(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1) {
    return {};
  }
  const cmsghdr* const control = CMSG_FIRSTHDR(&message.header);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return {};
  int number = -1;
  std::memcpy(&number, CMSG_DATA(control), sizeof number);
  return Descriptor(number);
}

std::size_t Socket::read_some(std::span<char> buffer, Instant deadline) const {
  while (wait_for_events(get_fd(), POLLIN, deadline)) {
    const ssize_t count = recv(get_fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN) break;
  }
  return 0;
}

bool Socket::write(std::string_view bytes, Instant deadline) const {
  while (write_available(bytes) && !bytes.empty() && wait_until_writable(deadline)) {
  }
  return bytes.empty();
}

bool Socket::write_available(std::string_view& bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = send(get_fd(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) return errno == EAGAIN;
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

bool Socket::wait_until_writable(Instant deadline) const {
  return wait_for_events(get_fd(), POLLOUT, deadline);
}

}  // namespace ulnet::daemon
