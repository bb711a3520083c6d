// Two nodes in one program. One exposes a buffer; the other writes to it and waits for the ACK.
#include <array>
#include <iostream>
#include <span>
#include <string_view>
#include <ulnet/ulnet.hpp>

namespace {

constexpr ulnet::Portal hello_portal = 10;

// A high port and `Accept::all` let this run without privilege. Kernel peers need the defaults.
ulnet::Result<ulnet::Node> start_node(const ulnet::Nid& nid) {
  return ulnet::Node::start({.nids = {nid}, .tcp = {.port = 9880, .accept = ulnet::Accept::all}});
}

ulnet::Result<void> send_hello() {
  auto server = ulnet::Nid::parse("127.0.10.1@tcp").and_then(start_node);
  if (!server) return ulnet::fail(server.error());
  auto client = ulnet::Nid::parse("127.0.10.2@tcp").and_then(start_node);
  if (!client) return ulnet::fail(client.error());

  // The handler runs on the server's worker for each message, until `region` is destroyed.
  std::array<char, 256> buffer{};
  auto region = server->worker().expose(
      std::as_writable_bytes(std::span(buffer)), {.portal = hello_portal},
      [&buffer](const ulnet::Event& event) {
        std::cout << event.source << " says: " << std::string_view(buffer.data(), event.size_bytes)
                  << '\n';
      });
  if (!region) return ulnet::fail(region.error());

  constexpr std::string_view message = "hello, Lustre";
  const ulnet::Remote remote{.peer = server->nids().front(), .portal = hello_portal};
  auto put = client->worker().put(remote, std::as_bytes(std::span(message)), {.ack = true}).wait();
  if (!put) return ulnet::fail(put.error());
  std::cout << put->size_bytes << " bytes acknowledged\n";
  return {};
}

}  // namespace

int main() {
  const auto result = send_hello();
  if (!result) std::cerr << result.error() << '\n';
  return result ? 0 : 1;
}
