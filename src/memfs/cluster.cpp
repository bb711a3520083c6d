#include "memfs/cluster.hpp"

#include <tuple>
#include <utility>

#include "memfs/cluster_state.hpp"

namespace ulnet::memfs {
namespace {

using lustre::ConfigResource;

/// Destroys `state` on its worker.
Task<> destroy_cluster(std::shared_ptr<ClusterState> state,
                       [[maybe_unused]] std::shared_ptr<void> shutdown_token) {
  co_await state->shut_down();
  state.reset();
}

template <class Function>
Task<std::invoke_result_t<Function&>> call_function(Function function) {
  co_return function();
}

/// Runs `function`, which returns a Result, on the worker.
template <class Function>
auto run_on_worker(ClusterState& state, Function function) {
  return fs::Operation(state.worker, call_function(std::move(function)));
}

template <class Function>
fs::Operation<void> change_target(ClusterState& state, TargetName name, Function function) {
  return run_on_worker(state, [&state, name = std::move(name), function] {
    return state.find_target(name).transform([&](TargetServer* target) { function(*target); });
  });
}

}  // namespace

Result<Cluster> Cluster::start(const Node& node, Options options) {
  auto state = std::make_shared<ClusterState>(node, std::move(options));
  return state->start().transform([&] { return Cluster(std::move(state)); });
}

Cluster::~Cluster() {
  if (!state_) return;
  Worker& worker = state_->worker;
  Task<> task = destroy_cluster(std::move(state_), worker.defer_shutdown());
  if (Signal::may_wait()) {
    worker.run(std::move(task));
  } else {
    worker.spawn(std::move(task));
  }
}

Worker& Cluster::get_worker() const { return state_->worker; }

fs::Address Cluster::get_address() const {
  fs::Address address{.mgs_nids = {}, .fs_name = state_->options.name};
  for (const lustre::Host& host : state_->options.hosts) address.mgs_nids.append_range(host);
  return address;
}

fs::Operation<std::uint32_t> Cluster::add_ost(OstOptions options, bool notifies_clients) {
  return run_on_worker(*state_, [&state = *state_, options = std::move(options), notifies_clients] {
    TargetId id{TargetKind::ost, options.index.value_or(0)};
    while (!options.index && state.configuration.has_target(id)) ++id.index;
    return state.add_target(id, options).transform([&] {
      if (notifies_clients) state.revoke_configuration(state.options.name, ConfigResource::log);
      return id.index;
    });
  });
}

fs::Operation<void> Cluster::set_parameter(std::string assignment) {
  return run_on_worker(*state_, [&state = *state_, assignment = std::move(assignment)] {
    return state.configuration.add_parameter(assignment).transform([&] {
      state.revoke_configuration("params", ConfigResource::parameters);
    });
  });
}

fs::Operation<void> Cluster::set_client_parameter(std::string assignment) {
  return run_on_worker(*state_, [&state = *state_, assignment = std::move(assignment)] {
    return state.configuration.add_client_parameter(assignment).transform([&] {
      state.revoke_configuration(state.options.name, ConfigResource::log);
    });
  });
}

fs::Operation<void> Cluster::stop_target(TargetName target) {
  return change_target(*state_, std::move(target), std::mem_fn(&TargetServer::stop));
}

fs::Operation<void> Cluster::restart_target(TargetName target, StartOptions options) {
  return change_target(*state_, std::move(target),
                       [&state = *state_, options](TargetServer& server) {
                         server.stop();
                         server.start(options);
                         if (!options.notifies_clients || server.id.kind == TargetKind::mgs) return;
                         state.register_target(server, options.nid);
                         state.revoke_configuration(state.options.name, ConfigResource::nid_table);
                       });
}

fs::Operation<void> Cluster::evict_clients(TargetName target) {
  return change_target(*state_, std::move(target), std::mem_fn(&TargetServer::evict_all));
}

fs::Operation<void> Cluster::inject_fault(Fault fault) {
  return run_on_worker(*state_, [&state = *state_, fault = std::move(fault)] {
    state.faults.push_back(fault);
    return Result<void>();
  });
}

fs::Operation<void> Cluster::clear_faults() {
  return run_on_worker(*state_, [&state = *state_] {
    state.clear_faults();
    return Result<void>();
  });
}

fs::Operation<void> Cluster::set_reply_delay(Duration delay) {
  return run_on_worker(*state_, [&state = *state_, delay] {
    state.options.reply_delay = delay;
    state.delayed_replies.release_all();
    return Result<void>();
  });
}

fs::Operation<Report> Cluster::get_report() {
  return run_on_worker(*state_, [&state = *state_]() -> Result<Report> {
    Report report = state.report;
    for (const auto& [id, target] : state.targets) target.add_to_report(report);
    report.used_bytes = state.store.capacity.get_used_bytes();
    report.free_bytes = state.store.capacity.get_free_bytes();
    return report;
  });
}

fs::Operation<void> Cluster::reset_counts() {
  return run_on_worker(*state_, [&state = *state_] {
    state.report.rpc_counts_by_opcode.clear();
    state.report.read_bytes = 0;
    for (auto& [id, target] : state.targets) target.rpc_count = 0;
    return Result<void>();
  });
}

}  // namespace ulnet::memfs
