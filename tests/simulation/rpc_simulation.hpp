// Client hosts and two RPC servers in simulated time, with a record of every call.
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <optional>
#include <ulnet/rpc.hpp>

#include "simulation/host.hpp"
#include "support/results.hpp"

namespace ulnet::simulation::calls {

struct TestRequest {
  std::uint64_t id = 0;
  std::uint32_t delay_ms = 0;
  std::uint32_t reply_bytes = 0;
  std::uint32_t bulk_bytes = 64;
  /// Sets the size of the request.
  std::string padding{};
  auto buffers() { return std::tie(id, delay_ms, reply_bytes, bulk_bytes, padding); }
};

using Method = rpc::Method<TestRequest, std::string>;
inline constexpr Method non_repeatable_method{.opcode = 1};
inline constexpr Method repeatable_method{.opcode = 2, .repeatable = true};
inline constexpr Method bulk_read_method{
    .opcode = 3, .bulk = rpc::Bulk::to_client, .repeatable = true};
inline constexpr Method bulk_write_method{.opcode = 4, .bulk = rpc::Bulk::to_server};
inline constexpr Method synchronous_method{.opcode = 5};
inline constexpr Method urgent_method{.opcode = 6, .urgent = true};
inline constexpr Method non_repeatable_read_method{.opcode = 7, .bulk = rpc::Bulk::to_client};

/// For start_call(): the call has no CallOptions::timeout.
inline constexpr std::nullopt_t default_timeout = std::nullopt;

struct CallRecord {
  Method method;
  TestRequest request;
  std::optional<Instant> deadline;
  std::vector<std::byte> memory;
  std::size_t transferred_bytes = 0;
  std::stop_source stop;
  unsigned run_count = 0;
  unsigned completion_count = 0;
  Result<std::string> result;
};

enum class Topology : std::uint8_t {
  direct,
  /// The client and the first server have two rails each, and two routers connect them.
  routed,
};

/// The servers share no state, as after a failover. Each node has two workers.
class RpcSimulation {
 public:
  explicit RpcSimulation(test::Random& random, Topology network_topology = Topology::direct)
      : topology(network_topology), scheduler(random) {
    if (topology == Topology::routed) {
      for (Config config : {make_host_config({"192.0.2.101@tcp", "192.0.2.101@tcp2"}),
                            make_host_config({"192.0.2.102@tcp", "192.0.2.102@tcp2"})}) {
        config.routing = true;
        add_host(std::move(config));
      }
    }
    client_host.start();
    for (std::size_t index = 0; index < servers.size(); ++index) restart_server(index);
  }
  RpcSimulation(const RpcSimulation&) = delete;
  RpcSimulation& operator=(const RpcSimulation&) = delete;
  ~RpcSimulation() {
    destroy_clients();
    client_host.stop();
    for (Host& host : other_hosts) host.stop();
    for (std::size_t index = 0; index < servers.size(); ++index) stop_server(index);
  }

  Host& add_host(Config config) {
    Host& host = other_hosts.emplace_back(scheduler, network, std::move(config));
    host.start();
    return host;
  }

  void stop_server(std::size_t index) {
    if (services[index]) {
      run_on_worker(servers[index].pick_worker(), [&] { services[index].reset(); });
    }
    servers[index].stop();
  }

  void restart_server(std::size_t index) {
    stop_server(index);
    servers[index].start();
    services[index] = std::make_unique<rpc::Service>(*servers[index].get_node(), options);
    rpc::Service& service = *services[index];
    for (const Method& method : {non_repeatable_method, repeatable_method, bulk_read_method,
                                 bulk_write_method, urgent_method, non_repeatable_read_method}) {
      service.handle(method, std::bind_front(&RpcSimulation::handle_request, this, method.bulk));
    }
    service.handle(synchronous_method, [this](rpc::Call<TestRequest> call) {
      ++records[call.request().id].run_count;
      return make_reply(call.request());
    });
    test::require_value(service.start());
  }

  rpc::Client& add_client(rpc::ClientOptions client_options = {}) {
    return add_client(client_host, std::move(client_options));
  }

  rpc::Client& add_client(const Host& host, rpc::ClientOptions client_options = {}) {
    if (client_options.nids.empty()) client_options.nids = {servers[0].config.nids[0]};
    client_options.on_eviction = [this] { ++eviction_count; };
    return clients.emplace_back(host.pick_worker(), std::move(client_options));
  }

  void destroy_clients() {
    run_on_worker(client_host.pick_worker(), [this] { clients.clear(); });
  }

  CallRecord& start_call(rpc::Client& client, const Method& method, TestRequest request = {},
                         std::optional<Duration> timeout = 1000s) {
    request.id = records.size();
    CallRecord& record = records.emplace_back(CallRecord{.method = method, .request = request});
    if (timeout) record.deadline = scheduler.now() + *timeout;
    const std::stop_token stop = record.stop.get_token();
    rpc::CallOptions call_options{
        .timeout = timeout, .stop = &stop, .bulk_bytes = &record.transferred_bytes};
    if (method.bulk == rpc::Bulk::to_server) {
      call_options.bulk_out = record.memory = make_bulk_data(request);
    }
    if (method.bulk == rpc::Bulk::to_client) {
      call_options.bulk_in = record.memory = std::vector<std::byte>(request.bulk_bytes);
    }
    run_on_worker(client_host.pick_worker(), [&] {
      client.call(method, request, call_options,
                  std::bind_front(&RpcSimulation::on_call_complete, this, std::ref(record)));
    });
    return record;
  }

  const Result<std::string>& wait_for_result(const CallRecord& record) {
    EXPECT_TRUE(scheduler.run_until([&] { return record.completion_count > 0; }, 2000s));
    return record.result;
  }

  /// Drops all messages for one second, starting when the handler starts.
  void drop_reply(const CallRecord& record) {
    scheduler.run_until([&] { return record.run_count > 0; }, 1s);
    network.set_faults({.drop_odds = 1});
    scheduler.run_for(1s);
    network.set_faults({});
  }

  static Config make_host_config(std::initializer_list<std::string_view> nids) {
    Config config{.workers = 2};
    for (const std::string_view nid : nids) config.nids.push_back(test::parse_nid(nid));
    return config;
  }

  /// In a routed topology, adds routes to the other net through both routers.
  [[nodiscard]] Config add_routes(Config config) const {
    if (topology == Topology::direct) return config;
    const Net local_net = config.nids.front().net();
    const Net remote_net{.type = NetType::tcp,
                         .number = local_net.number == 0 ? std::uint16_t{2} : std::uint16_t{0}};
    for (const std::string address : {"192.0.2.101@", "192.0.2.102@"}) {
      config.routes.push_back({remote_net, test::parse_nid(address + to_string(local_net))});
    }
    return config;
  }

  const Topology topology;
  Scheduler scheduler;
  Network network{scheduler};
  rpc::ServiceOptions options;
  std::deque<CallRecord> records;
  unsigned eviction_count = 0;
  unsigned failed_transfer_count = 0;
  Host client_host{scheduler, network,
                   topology == Topology::direct
                       ? make_host_config({"192.0.2.1@tcp", "192.0.2.1@tcp1"})
                       : add_routes(make_host_config({"192.0.2.1@tcp2", "198.51.100.1@tcp2"}))};
  std::array<Host, 2> servers{
      {{scheduler, network,
        topology == Topology::direct
            ? make_host_config({"192.0.2.2@tcp", "192.0.2.2@tcp1"})
            : add_routes(make_host_config({"192.0.2.2@tcp", "198.51.100.2@tcp"}))},
       {scheduler, network, add_routes(make_host_config({"192.0.2.3@tcp"}))}}};
  /// The routers first.
  std::deque<Host> other_hosts;
  std::array<std::unique_ptr<rpc::Service>, 2> services;
  std::deque<rpc::Client> clients;

 private:
  static std::string make_reply(const TestRequest& request) {
    return std::to_string(request.id) + std::string(request.reply_bytes, '.');
  }

  static std::vector<std::byte> make_bulk_data(const TestRequest& request) {
    std::vector<std::byte> data(request.bulk_bytes, static_cast<std::byte>(request.id | 1U));
    return data;
  }

  Task<Result<std::string>> handle_request(rpc::Bulk bulk, rpc::Call<TestRequest> call) {
    const TestRequest& request = call.request();
    ++records[request.id].run_count;
    const auto sleep_result =
        co_await call.worker().sleep(request.delay_ms * 1ms, &call.stop_token());
    if (!sleep_result) co_return fail(sleep_result.error());
    std::vector<std::byte> data = make_bulk_data(request);
    Result<Transferred> transfer_result;
    if (bulk == rpc::Bulk::to_client) transfer_result = co_await call.push(data);
    if (bulk == rpc::Bulk::to_server) {
      data.assign(request.bulk_bytes, {});
      transfer_result = co_await call.pull(data);
    }
    if (!transfer_result) {
      ++failed_transfer_count;
      co_return fail(transfer_result.error());
    }
    EXPECT_TRUE(data == make_bulk_data(request));
    co_return make_reply(request);
  }

  void on_call_complete(CallRecord& record, Result<std::string> result) const {
    ++record.completion_count;
    if (record.deadline) {
      EXPECT_LE(scheduler.now(), *record.deadline + (10 * Scheduler::max_stall_duration));
    }
    if (result) {
      EXPECT_EQ(*result, make_reply(record.request));
      EXPECT_TRUE(record.method.bulk == rpc::Bulk::none ||
                  record.memory == make_bulk_data(record.request));
      EXPECT_EQ(record.transferred_bytes, record.memory.size());
    }
    record.result = std::move(result);
    std::ranges::fill(record.memory, std::byte{});  // The caller owns the buffer again.
  }
};

}  // namespace ulnet::simulation::calls
