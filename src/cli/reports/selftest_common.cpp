#include "cli/reports/selftest_common.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"

namespace ulnet::cli {
namespace {

using selftest::Kind;
using selftest::Verdict;

template <class Enum>
std::string_view get_enum_name(Enum value, std::initializer_list<std::string_view> names) {
  return std::data(names)[std::to_underlying(value)];
}

void add_rate_headings(Table::Row& row, Kind kind) {
  row.emplace_back("RPC/s");
  if (kind != Kind::ping) row.emplace_back("MiB/s");
}

void add_rates(Table::Row& row, Kind kind, const selftest::Rate& rate) {
  row.push_back(format_number(rate.rpcs_per_second));
  if (kind != Kind::ping) row.push_back(format_number(rate.mib_per_second));
}

std::string describe_suspect(const selftest::Suspect& suspect) {
  const char* const role_suffix = suspect.as_client ? " as a client" : " as a server";
  const std::string symptom =
      std::format("is slow or dead with every peer{}",
                  suspect.as_client && suspect.as_server ? "" : role_suffix);
  if (suspect.rails.empty()) {
    return std::format("{} {}; check this node and its link", suspect.nid, symptom);
  }
  return std::format("the node with the NIDs {} {}; check this node and each of its links",
                     base::join(suspect.rails, ", "), symptom);
}

void add_pair_problem(std::vector<std::string>& lines, const selftest::PairResult& pair) {
  if (pair.verdict == Verdict::untested) {
    if (!pair.problem.empty()) lines.push_back(pair.problem);
  } else if (!pair.suspect.is_any()) {
    // An error of the other end is only a consequence of the suspect's fault.
    if (pair.problem.starts_with(std::format("{}:", pair.suspect))) lines.push_back(pair.problem);
  } else if (pair.verdict == Verdict::dead) {
    lines.push_back(std::format("{} to {} is dead: {}", pair.client, pair.server, pair.problem));
  } else if (pair.verdict == Verdict::slow) {
    lines.push_back(std::format("{} to {} is slow: {:.0f}% of the typical rate", pair.client,
                                pair.server,
                                100 * pair.rate.rpcs_per_second / pair.typical.rpcs_per_second));
  }
}

void add_matrix_problems(std::vector<std::string>& lines, const selftest::Matrix& matrix) {
  for (const selftest::Suspect& suspect : matrix.suspects) {
    lines.push_back(describe_suspect(suspect));
  }
  for (const selftest::PairResult& pair : matrix.pairs) add_pair_problem(lines, pair);
  for (const selftest::RailProbe& probe : matrix.probes) {
    if (probe.verdict == Verdict::dead) {
      lines.push_back(
          std::format("the console's probe of {} failed: {}", probe.nid, probe.problem));
    } else if (!probe.problem.empty()) {
      lines.push_back(probe.problem);
    }
  }
}

}  // namespace

std::string_view get_name(Kind kind) { return get_enum_name(kind, {"ping", "read", "write"}); }
std::string_view get_name(selftest::Check check) {
  return get_enum_name(check, {"", "none", "simple", "full"});
}
std::string_view get_name(selftest::Role role) { return get_enum_name(role, {"client", "server"}); }
std::string_view get_name(Verdict action) {
  return get_enum_name(action, {"untested", "good", "slow", "dead"});
}

std::string format_number(double value) {
  if (value > 0 && value < 99.95) return std::format("{:.{}f}", value, value < 9.995 ? 2 : 1);
  std::string digits = std::to_string(std::llrint(value));
  const std::size_t sign_size = digits.starts_with('-') ? 1 : 0;
  for (std::size_t end = digits.size(); end > sign_size + 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string format_size(std::size_t bytes) {
  if (bytes % (1U << 20U) == 0) return std::format("{} MiB", bytes >> 20U);
  return bytes % 1024 == 0 ? std::format("{} KiB", bytes >> 10U) : std::format("{} B", bytes);
}

std::string format_duration(Duration duration) {
  const double seconds = base::to_seconds(duration);
  if (seconds >= 1) return format_number(seconds) + " s";
  return seconds >= 1e-3 ? format_number(seconds * 1e3) + " ms"
                         : format_number(seconds * 1e6) + " us";
}

std::string describe(const selftest::Workload& workload) {
  const auto& [kind, size, concurrency, check] = workload;
  if (kind == Kind::ping) return std::format("ping, concurrency {}", concurrency);
  return std::format("{} {}, concurrency {}, {} check", get_name(kind), format_size(size),
                     concurrency, check == selftest::Check::none ? "no" : get_name(check));
}

std::string describe(const Histogram& latency) {
  std::string text;
  for (const auto& [name, fraction] : percentiles) {
    text += std::format("{}{} {}", text.empty() ? "" : ", ", name,
                        format_duration(latency.quantile(fraction)));
  }
  return text;
}

double get_primary_rate(Kind kind, const selftest::Rate& rate) {
  return kind == Kind::ping ? rate.rpcs_per_second : rate.mib_per_second;
}

std::string_view get_primary_unit(Kind kind) { return kind == Kind::ping ? "RPC/s" : "MiB/s"; }

Table make_node_table(Kind kind, const selftest::Measurement& measurement) {
  Table table{.rows = {{"node", "role"}}, .name_column_count = 2};
  add_rate_headings(table.rows[0], kind);
  table.rows[0].emplace_back("errors");
  const auto add_row = [&](Table::Row row, const selftest::Rate& rate, std::uint64_t errors) {
    add_rates(row, kind, rate);
    row.push_back(std::to_string(errors));
    table.rows.push_back(std::move(row));
  };
  for (const selftest::NodeResult& node : measurement.nodes) {
    add_row({to_string(node.nid), std::string(get_name(node.role))}, node.rate, node.errors);
  }
  add_row({"total", ""}, measurement.rate, measurement.errors);
  return table;
}

Table make_probe_table(Kind kind, const selftest::Matrix& matrix) {
  Table table{.rows = {{"probed NID", "role", "console NID", "verdict"}}, .name_column_count = 4};
  add_rate_headings(table.rows[0], kind);
  for (const selftest::RailProbe& probe : matrix.probes) {
    table.rows.push_back({to_string(probe.nid), std::string(get_name(probe.role)),
                          probe.source.is_any() ? "-" : to_string(probe.source),
                          std::string(get_name(probe.verdict))});
    add_rates(table.rows.back(), kind, probe.rate);
  }
  return table;
}

Table make_sweep_table(const SelftestRun& run) {
  const Kind kind = run.outcomes.front().workload.kind;
  const bool has_latency = std::ranges::any_of(
      run.outcomes, [](const auto& outcome) { return outcome.get_latency() != nullptr; });
  Table::Row heading{"concurrency"};
  if (kind != Kind::ping) heading.insert(heading.begin(), "size");
  add_rate_headings(heading, kind);
  if (has_latency) heading.insert(heading.end(), {"p50", "p99"});
  heading.emplace_back("errors");

  Table table{.rows = {heading}};
  for (const SelftestOutcome& outcome : run.outcomes) {
    Table::Row& row = table.rows.emplace_back();
    if (kind != Kind::ping) row.push_back(format_size(outcome.workload.size_bytes));
    row.push_back(std::to_string(outcome.workload.concurrency));
    add_rates(row, kind, outcome.get_rate());
    const Histogram* const latency = outcome.get_latency();
    for (const double fraction : {0.5, 0.99}) {
      if (has_latency) {
        row.push_back(latency != nullptr ? format_duration(latency->quantile(fraction)) : "");
      }
    }
    row.push_back(std::to_string(outcome.get_error_count()));
  }
  return table;
}

MatrixGrid::MatrixGrid(const selftest::Matrix& matrix) {
  std::map<Nid, std::size_t> row_indices;
  std::map<Nid, std::size_t> column_indices;
  for (const selftest::PairResult& pair : matrix.pairs) {
    row_indices[pair.client];
    column_indices[pair.server];
  }
  const auto assign_indices = [](std::map<Nid, std::size_t>& indices, std::vector<Nid>& nids) {
    for (auto& [nid, index] : indices) {
      index = nids.size();
      nids.push_back(nid);
    }
  };
  assign_indices(row_indices, clients);
  assign_indices(column_indices, servers);
  cells.assign(clients.size(), std::vector<const selftest::PairResult*>(servers.size()));
  for (const selftest::PairResult& pair : matrix.pairs) {
    cells[row_indices[pair.client]][column_indices[pair.server]] = &pair;
  }
}

std::vector<std::string> list_problems(const SelftestRun& run) {
  std::vector<std::string> lines;
  for (const SelftestOutcome& outcome : run.outcomes) {
    if (const selftest::Matrix* matrix = outcome.get_matrix()) {
      add_matrix_problems(lines, *matrix);
      continue;
    }
    for (const selftest::NodeResult& node : outcome.get_measurement()->nodes) {
      if (node.errors > 0) lines.push_back(std::format("{}: {}", node.nid, node.problem));
    }
  }
  std::set<std::string> seen;
  std::erase_if(lines, [&](const std::string& line) { return !seen.insert(line).second; });
  if (run.interrupted) lines.emplace_back("interrupted: the results are partial");
  return lines;
}

}  // namespace ulnet::cli
