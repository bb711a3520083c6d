// A coroutine writes blocks into another node's memory, reads each back, and compares.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <ulnet/ulnet.hpp>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr ulnet::Portal store_portal = 11;
constexpr std::uint64_t store_match_bits = 0xb10c;
constexpr std::uint32_t block_bytes = 1U << 20U;
constexpr std::uint32_t block_count = 64;

ulnet::Result<ulnet::Node> start_node(const ulnet::Nid& nid) {
  return ulnet::Node::start({.nids = {nid}, .tcp = {.port = 9880, .accept = ulnet::Accept::all}});
}

// A buffer must stay valid until its co_await returns, whatever the result.
ulnet::Task<ulnet::Result<void>> write_and_check(ulnet::Worker& worker, ulnet::Nid server) {
  std::vector<std::byte> write_buffer(block_bytes);
  std::vector<std::byte> read_buffer(block_bytes);
  for (std::uint32_t block = 0; block < block_count; ++block) {
    std::ranges::fill(write_buffer, static_cast<std::byte>(block + 1));
    const ulnet::Remote remote{.peer = server,
                               .portal = store_portal,
                               .match_bits = store_match_bits,
                               .offset = block * block_bytes};

    auto put = co_await worker.put(remote, write_buffer, {.ack = true, .timeout = 5s});
    if (!put) co_return ulnet::fail(put.error());
    auto get = co_await worker.get(remote, read_buffer, {.timeout = 5s});
    if (!get) co_return ulnet::fail(get.error());
    if (std::memcmp(read_buffer.data(), write_buffer.data(), block_bytes) != 0) {
      co_return ulnet::fail(ulnet::Errc::protocol, "the block read differs from the block written",
                            server);
    }
  }
  co_return ulnet::Result<void>{};
}

ulnet::Result<void> transfer_blocks() {
  auto server = ulnet::Nid::parse("127.0.11.1@tcp").and_then(start_node);
  if (!server) return ulnet::fail(server.error());
  auto client = ulnet::Nid::parse("127.0.11.2@tcp").and_then(start_node);
  if (!client) return ulnet::fail(client.error());

  // Only this client may read and write the store, and only with these match bits.
  std::vector<std::byte> store(std::size_t{block_count} * block_bytes);
  auto region = server->worker().expose(store, {.portal = store_portal,
                                                .match_bits = store_match_bits,
                                                .from = client->nids().front(),
                                                .allow = ulnet::Access::put | ulnet::Access::get});
  if (!region) return ulnet::fail(region.error());

  ulnet::Worker& worker = client->worker();
  return worker.run(write_and_check(worker, server->nids().front()));
}

}  // namespace

int main() {
  if (const auto result = transfer_blocks(); !result) {
    std::cerr << result.error() << '\n';
    return 1;
  }
  std::cout << block_count << " MiB written, read back and verified\n";
}
