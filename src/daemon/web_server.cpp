#include "daemon/web_server.hpp"

#include <algorithm>
#include <array>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <chrono>
#include <format>

#include "daemon/metrics.hpp"

namespace ulnet::daemon {
namespace {

namespace http = boost::beast::http;
using namespace std::chrono_literals;

constexpr std::size_t max_request_bytes = 8192;
constexpr std::string_view unavailable_status = "503 Service Unavailable";
constexpr Duration request_timeout = 10s;
/// The default timeout of a Kubernetes probe is 1 s.
constexpr Duration readiness_timeout = 800ms;

std::optional<http::request<http::empty_body>> read_request(const Socket& socket) {
  const Instant deadline = get_deadline_after(request_timeout);
  http::request_parser<http::empty_body> parser;
  parser.body_limit(boost::none);  // The body is never read.
  std::array<char, max_request_bytes> bytes{};
  for (std::size_t received_bytes = 0, parsed_bytes = 0; !parser.is_header_done();) {
    const std::size_t count = socket.read_some(std::span(bytes).subspan(received_bytes), deadline);
    received_bytes += count;
    boost::beast::error_code error;
    parsed_bytes += parser.put(
        boost::asio::buffer(bytes.data() + parsed_bytes, received_bytes - parsed_bytes), error);
    if (count == 0 || (error && error != http::error::need_more)) return std::nullopt;
  }
  return parser.release();
}

/// `target` may be an absolute URL, as in a request through a proxy.
std::string_view get_url_path(std::string_view target) {
  constexpr std::string_view scheme = "http://";
  if (target.starts_with(scheme)) {
    target.remove_prefix(std::min(target.find('/', scheme.size()), target.size()));
  }
  return target.substr(0, target.find('?'));
}

/// Drains the input first: closing with unread input resets the connection, and the client could
/// lose the response.
void close_gracefully(const Socket& socket) {
  shutdown(socket.get_fd(), SHUT_WR);
  const Instant deadline = get_deadline_after(1s);
  std::array<char, max_request_bytes> discard_buffer{};
  while (socket.read_some(discard_buffer, deadline) > 0) {
  }
}

}  // namespace

struct WebServer::Response {
  std::string_view status = "200 OK";
  std::string body{};
};

WebServer::WebServer(Socket listen_socket, Daemon& daemon)
    : daemon_(daemon),
      listener_(std::move(listen_socket), std::bind_front(&WebServer::handle_connection, this)) {}

void WebServer::handle_connection(const Socket& socket, const std::stop_token& closing) {
  if (send_response(socket, closing) && !closing.stop_requested()) close_gracefully(socket);
}

bool WebServer::send_response(const Socket& socket, const std::stop_token& closing) {
  ReplyWriter writer(socket, closing);
  const auto request = read_request(socket);
  const bool is_head_request = request && request->method() == http::verb::head;
  Response response{"400 Bad Request",
                    "the HTTP request is malformed, or its header exceeds 8 KiB\n"};
  if (is_head_request || (request && request->method() == http::verb::get)) {
    response =
        make_response(get_url_path({request->target().data(), request->target().size()}), writer);
  } else if (request) {
    response = {"405 Method Not Allowed", "only GET and HEAD are served\n"};
  }
  const std::string header = std::format(
      "HTTP/1.1 {}\r\nDate: {:%a, %d %b %Y %T} GMT\r\nAllow: GET, HEAD\r\n"
      "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n",
      response.status, std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()),
      response.body.size());
  return writer.write(header) && (is_head_request || writer.write(response.body));
}

WebServer::Response WebServer::make_response(std::string_view path, ReplyWriter& writer) {
  if (path == "/metrics") {
    const auto slot = writer.acquire_slot(metrics_slots_);
    if (!slot) return {unavailable_status, slot.error().message + "\n"};
    return {.body = format_metrics(daemon_, metrics_executor_)};
  }
  if (path != "/healthz" && path != "/readyz") {
    return {"404 Not Found", "unknown path; use /metrics, /healthz or /readyz\n"};
  }
  Result<void> result = daemon_.check_stalls();
  if (result && path == "/readyz") result = check_readiness();
  if (result) return {.body = "ok\n"};
  return {unavailable_status, result.error().message + "\n"};
}

Result<void> WebServer::check_readiness() {
  if (daemon_.is_stopping) return fail(Errc::stopped, "the node is stopping");
  return readiness_executor_
      .execute(readiness_timeout, [&node = daemon_.node] { return node.interfaces(); })
      .and_then([](const std::vector<InterfaceStatus>& interfaces) -> Result<void> {
        if (std::ranges::contains(interfaces, State::up, &InterfaceStatus::state)) return {};
        return fail(Errc::unreachable, "no interface is up");
      });
}

}  // namespace ulnet::daemon
