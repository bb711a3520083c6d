// Distributes clients over servers, and rejects parameters that are unsafe for kernel nodes.
#include <algorithm>
#include <map>
#include <set>
#include <ulnet/format.hpp>
#include <ulnet/selftest.hpp>
#include <utility>

#include "base/text.hpp"
#include "selftest/payload.hpp"

namespace ulnet::selftest {
namespace {

template <class... Arguments>
auto make_argument_error(std::format_string<Arguments...> format_string, Arguments&&... arguments) {
  return fail(Errc::invalid_argument,
              std::format(format_string, std::forward<Arguments>(arguments)...));
}

Result<void> validate(const Workload& workload) {
  if (workload.concurrency == 0 || workload.concurrency > max_concurrency) {
    return make_argument_error("concurrency must be 1 to {}, got {}", max_concurrency,
                               workload.concurrency);
  }
  if (workload.kind == Kind::ping) return {};
  if (!is_valid_size(workload.size_bytes)) {
    return make_argument_error(
        "size must be a multiple of 8 from 8 B to 1 MiB, got {} B; other sizes can halt a kernel "
        "node",
        workload.size_bytes);
  }
  if (workload.kind > Kind::write || workload.check < Check::none || workload.check > Check::full) {
    return make_argument_error(
        "invalid test kind {} or check {}; unknown values can halt a kernel node",
        std::to_underlying(workload.kind), std::to_underlying(workload.check));
  }
  return {};
}

Result<void> validate(const Nid& nid) {
  if (nid.is_large()) {
    return make_argument_error("the selftest protocol does not support IPv6 NIDs, got {}", nid);
  }
  if (nid.is_any() || nid == Nid::loopback()) {
    return make_argument_error("a test node cannot be the wildcard or loopback NID, got {}", nid);
  }
  return {};
}

Result<void> validate(const Assignment& assignment, const Workload& workload) {
  const auto& [client, servers] = assignment;
  if (servers.empty()) return make_argument_error("client {} has no servers", client);
  for (const Nid& server : servers) {
    if (auto valid = validate(server); !valid) return valid;
  }
  if (client.is_any()) return {};
  if (servers.size() > max_span) {
    return make_argument_error(
        "client {} has {} servers, but a kernel node misreads a destination list of more than {}",
        client, servers.size(), max_span);
  }
  // Each RPC uses at least one page.
  const std::size_t bytes_per_rpc =
      std::max<std::size_t>(workload.kind == Kind::ping ? 0 : workload.size_bytes, 4096);
  if (const std::size_t bytes = servers.size() * workload.concurrency * bytes_per_rpc;
      bytes > max_client_bytes) {
    return make_argument_error(
        "client {} requires {} MiB, above the limit of {} MiB; lower the size or the concurrency",
        client, bytes >> 20U, max_client_bytes >> 20U);
  }
  return validate(client);
}

/// Returns the smallest rotation of `servers` that assigns no client to itself, or 0 if none does.
std::size_t find_rotation(std::span<const Nid> clients, std::span<const Nid> servers,
                          const Distribution& distribution) {
  const std::size_t server_count = servers.size();
  std::map<Nid, std::size_t> server_indices;
  for (std::size_t index = 0; index < server_count; ++index) server_indices[servers[index]] = index;
  std::vector<bool> is_excluded(server_count);
  for (std::size_t index = 0; index < clients.size(); ++index) {
    const auto self = server_indices.find(clients[index]);
    if (self == server_indices.end()) continue;
    const std::size_t first = index / distribution.clients * distribution.servers;
    for (std::size_t step = 0; step < distribution.servers; ++step) {
      is_excluded[(self->second + server_count - ((first + step) % server_count)) % server_count] =
          true;
    }
  }
  return static_cast<std::size_t>(std::ranges::find(is_excluded, false) - is_excluded.begin()) %
         server_count;
}

}  // namespace

Result<std::vector<Assignment>> distribute(std::span<const Nid> clients,
                                           std::span<const Nid> servers,
                                           std::optional<Distribution> distribution) {
  if (clients.empty() || servers.empty()) {
    return make_argument_error(
        "a test requires a client and a server, got {} clients and {} servers", clients.size(),
        servers.size());
  }
  const auto [group_size, span] = distribution.value_or(
      Distribution{.servers = (servers.size() + clients.size() - 1) / clients.size()});
  if (group_size == 0 || span == 0 || span > servers.size()) {
    return make_argument_error("cannot distribute {}:{} over {} server(s)", group_size, span,
                               servers.size());
  }
  if (span > max_span && clients.size() > 1) {
    return make_argument_error("a client may have at most {} servers, got {}", max_span, span);
  }
  const std::size_t rotation =
      find_rotation(clients, servers, {.clients = group_size, .servers = span});
  std::vector<Assignment> assignments;
  for (std::size_t index = 0; index < clients.size(); ++index) {
    Assignment& assignment = assignments.emplace_back(Assignment{.client = clients[index]});
    const std::size_t first = (index / group_size * span) + rotation;
    for (std::size_t step = 0; step < servers.size() && assignment.servers.size() < span; ++step) {
      const Nid& server = servers[(first + step) % servers.size()];
      if (server != assignment.client) assignment.servers.push_back(server);
    }
    if (assignment.servers.empty()) {
      return make_argument_error(
          "client {} is the only server, so its traffic would not leave the node; add another "
          "server, or remove this client",
          assignment.client);
    }
  }
  return assignments;
}

Result<void> validate(const ConsoleOptions& options) {
  for (const auto& [name, value] :
       {std::pair("timeout", options.timeout), std::pair("interval", options.interval)}) {
    if (value <= Duration()) {
      return make_argument_error("console {} must be positive, got {:g} s", name,
                                 base::to_seconds(value));
    }
    if (value <= max_timeout) continue;
    return make_argument_error(
        "console {} must be at most {:g} s so that sessions do not expire, got {:g} s", name,
        base::to_seconds(max_timeout), base::to_seconds(value));
  }
  return {};
}

Result<void> validate(const Test& test) {
  if (auto valid = validate(test.workload); !valid) return valid;
  if (test.assignments.empty()) return make_argument_error("a test requires at least one client");
  if (test.duration < std::chrono::milliseconds(10)) {
    return make_argument_error(
        "test duration must be at least 0.01 s because nodes report whole milliseconds, got {:g} s",
        base::to_seconds(test.duration));
  }
  std::set<Nid> clients;
  for (const Assignment& assignment : test.assignments) {
    if (auto valid = validate(assignment, test.workload); !valid) return valid;
    if (!clients.insert(assignment.client).second) {
      return make_argument_error("client {} appears in more than one assignment",
                                 assignment.client);
    }
  }
  return {};
}

}  // namespace ulnet::selftest
