#include "daemon/listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "daemon/descriptor_reservation.hpp"

namespace ulnet::daemon {
namespace {

constexpr Duration accept_retry_delay = std::chrono::milliseconds(50);
/// Stacks count against RLIMIT_DATA even while unused, and the default size is 8 MiB.
constexpr std::size_t untrusted_stack_bytes = std::size_t{256} << 10U;

/// Leaves most descriptors for the node's peers.
std::ptrdiff_t get_untrusted_connection_limit() {
  return static_cast<std::ptrdiff_t>(std::clamp<std::size_t>(get_descriptor_limit() / 16, 2, 128));
}

/// A `stack_bytes` of 0 selects the default size. Returns false if no thread is available.
bool start_detached_thread(std::size_t stack_bytes, std::function<void()> function) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  if (stack_bytes > 0) pthread_attr_setstacksize(&attributes, stack_bytes);
  using OwnedFunction = std::unique_ptr<std::function<void()>>;
  OwnedFunction owner = std::make_unique<std::function<void()>>(std::move(function));
  const auto run_function = [](void* argument) -> void* {
    (*OwnedFunction(static_cast<OwnedFunction::pointer>(argument)))();
    return nullptr;
  };
  pthread_t thread{};
  const bool is_started = pthread_create(&thread, &attributes, run_function, owner.get()) == 0;
  pthread_attr_destroy(&attributes);
  if (is_started) std::ignore = owner.release();
  return is_started;
}

}  // namespace

Listener::Listener(Socket listen_socket, ConnectionHandler handler, TrustPredicate trust_predicate)
    : listen_socket_(std::move(listen_socket)),
      handler_(std::move(handler)),
      trust_predicate_(std::move(trust_predicate)),
      accept_thread_([this](const std::stop_token& stop) { run_accept_loop(stop); }) {}

Listener::~Listener() {
  accept_thread_.request_stop();
  shutdown(listen_socket_.get_fd(), SHUT_RDWR);
  accept_thread_.join();
  std::unique_lock lock(mutex_);
  for (Connection& connection : connections_) {
    connection.closing.request_stop();
    shutdown(connection.socket.get_fd(), SHUT_RD);
  }
  connection_closed_.wait(lock, [this] { return connections_.empty(); });
}

void Listener::exempt_from_eviction(const Socket& socket) {
  const std::lock_guard lock(mutex_);
  for (Connection& connection : connections_) {
    if (&connection.socket == &socket) connection.is_trusted = true;
  }
}

void Listener::run_accept_loop(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "listener");
  while (!stop.stop_requested()) {
    if (runtime::Descriptor accepted_socket{
            accept4(listen_socket_.get_fd(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      add_connection(Socket(std::move(accepted_socket)));
    } else if (!stop.stop_requested()) {
      std::this_thread::sleep_for(accept_retry_delay);
    }
  }
}

/// Evicts the oldest untrusted connection at the limit. Its thread exits asynchronously, so there
/// is also a hard limit of twice that number.
bool Listener::reserve_untrusted_slot() {
  const std::ptrdiff_t limit = get_untrusted_connection_limit();
  const auto untrusted_count = std::ranges::count(connections_, false, &Connection::is_trusted);
  if (untrusted_count < limit) return true;
  const auto oldest = std::ranges::find_if(connections_, [](const Connection& connection) {
    return !connection.is_trusted && !connection.closing.stop_requested();
  });
  if (oldest != connections_.end()) {
    shutdown(oldest->socket.get_fd(), SHUT_RDWR);
    oldest->closing.request_stop();
  }
  return untrusted_count < 2 * limit;
}

void Listener::add_connection(Socket socket) {
  const bool is_trusted = trust_predicate_ && trust_predicate_(socket);
  const std::lock_guard lock(mutex_);
  if (!is_trusted && !reserve_untrusted_slot()) return;
  const auto connection = connections_.insert(connections_.end(), {std::move(socket), is_trusted});
  if (!start_detached_thread(is_trusted ? 0 : untrusted_stack_bytes,
                             [this, connection] { serve_connection(connection); })) {
    connections_.erase(connection);
  }
}

void Listener::serve_connection(std::list<Connection>::iterator connection) {
  pthread_setname_np(pthread_self(), "client");
  try {
    handler_(connection->socket, connection->closing.get_token());
  } catch (const std::exception&) {  // Exhaustion of memory or threads must not terminate a router.
    shutdown(connection->socket.get_fd(), SHUT_RDWR);
  }
  const std::lock_guard lock(mutex_);
  connections_.erase(connection);
  connection_closed_.notify_all();
}

}  // namespace ulnet::daemon
