// A block store as an RPC service, and a client that writes to it, reads back and counts its
// blocks.
#include <cerrno>
#include <functional>
#include <iostream>
#include <map>
#include <string_view>
#include <ulnet/rpc.hpp>
#include <vector>

namespace {

namespace rpc = ulnet::rpc;
using ulnet::Result;
using ulnet::Task;
using Block = std::vector<std::byte>;

// The protocol, shared by client and service.

struct Extent {
  std::uint64_t block_id = 0;
  std::uint64_t size_bytes = 0;
  auto fields() { return std::tie(block_id, size_bytes); }
};

constexpr rpc::Method<Extent, rpc::Nothing> write_block{.opcode = 1, .bulk = rpc::Bulk::to_server};
constexpr rpc::Method<std::uint64_t, Extent> read_block{
    .opcode = 2, .bulk = rpc::Bulk::to_client, .repeatable = true};
constexpr rpc::Method<rpc::Nothing, std::uint64_t> count_blocks{.opcode = 3, .repeatable = true};

// The service. Its node has one worker, so its handlers need no lock.

class Store {
 public:
  Task<Result<rpc::Nothing>> write(rpc::Call<Extent> call) {
    const Extent extent = call.request();
    if (extent.size_bytes > rpc::max_bulk_bytes) co_return rpc::refuse(EFBIG);
    Block block(extent.size_bytes);
    const auto transfer = co_await call.pull(block);
    if (!transfer) co_return ulnet::fail(transfer.error());
    block.resize(transfer->size_bytes);
    if (!blocks_.try_emplace(extent.block_id, std::move(block)).second) {
      co_return rpc::refuse(EEXIST, "a block is written only once");
    }
    co_return rpc::Nothing{};
  }

  Task<Result<Extent>> read(rpc::Call<std::uint64_t> call) {
    const auto block = blocks_.find(call.request());
    if (block == blocks_.end()) co_return rpc::refuse(ENOENT, "there is no such block");
    const auto transfer = co_await call.push(block->second);
    if (!transfer) co_return ulnet::fail(transfer.error());
    co_return Extent{.block_id = block->first, .size_bytes = transfer->size_bytes};
  }

  [[nodiscard]] std::uint64_t get_block_count() const { return blocks_.size(); }

 private:
  std::map<std::uint64_t, Block> blocks_;
};

// The client.

Task<Result<void>> use_store(rpc::Client& client) {
  const Block written(std::size_t{5} << 20U, std::byte{42});
  const auto stored = co_await client.call(
      write_block, {.block_id = 7, .size_bytes = written.size()}, {.bulk_out = written});
  if (!stored) co_return ulnet::fail(stored.error());

  // Three concurrent calls.
  Block read(written.size());
  Result<Extent> existing_block;
  Result<Extent> missing_block;
  Result<std::uint64_t> count;
  rpc::RequestSet calls;
  client.call(read_block, 7, {.bulk_in = read}, calls.add(existing_block));
  client.call(read_block, 8, {}, calls.add(missing_block));
  client.call(count_blocks, {}, {}, calls.add(count));
  co_await calls;

  if (!existing_block || !count) {
    co_return ulnet::fail(existing_block ? count.error() : existing_block.error());
  }
  if (read != written || missing_block) {
    co_return ulnet::fail(ulnet::Errc::protocol, "block 7 differs, or block 8 exists");
  }
  std::cout << "blocks: " << *count << "\nblock 7: " << existing_block->size_bytes
            << " bytes, verified\nblock 8: " << missing_block.error().message << '\n';
  co_return Result<void>{};
}

Result<void> run() {
  const auto start_node = [](std::string_view nid_text, ulnet::NodeRole role) {
    return ulnet::Nid::parse(nid_text).and_then([role](const ulnet::Nid& nid) {
      return ulnet::Node::start(
          {.nids = {nid}, .tcp = {.port = 9880, .accept = ulnet::Accept::all}, .role = role});
    });
  };
  const auto server_node = start_node("127.0.12.1@tcp", ulnet::NodeRole::owner);
  if (!server_node) return ulnet::fail(server_node.error());
  const auto client_node = start_node("127.0.12.2@tcp", ulnet::NodeRole::client);
  if (!client_node) return ulnet::fail(client_node.error());

  Store store;
  rpc::Service service(*server_node);
  service.handle(write_block, std::bind_front(&Store::write, &store));
  service.handle(read_block, std::bind_front(&Store::read, &store));
  service.handle(count_blocks,
                 [&store](rpc::Call<rpc::Nothing> /*call*/) { return store.get_block_count(); });
  if (auto started = service.start(); !started) return started;

  rpc::Client client(client_node->worker(), {.nids = server_node->nids()});
  return client_node->worker().run(use_store(client));
}

}  // namespace

int main() {
  const auto result = run();
  if (!result) std::cerr << result.error() << '\n';
  return result ? 0 : 1;
}
