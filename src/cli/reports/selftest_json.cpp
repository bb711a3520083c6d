#include <chrono>
#include <cmath>
#include <utility>

#include "cli/reports/selftest_common.hpp"
#include "cli/reports/selftest_formats.hpp"
#include "config/document.hpp"

namespace ulnet::cli {
namespace {

using Json = config::Document;

double round_to_thousandths(double value) { return std::round(value * 1000) / 1000; }

template <class Unit>
double count_units(Duration duration) {
  return round_to_thousandths(std::chrono::duration<double, Unit>(duration).count());
}

Json add_metrics(Json object, const selftest::Rate& rate, std::uint64_t errors,
                 const std::string& problem = {}) {
  object["rpcs_per_second"] = round_to_thousandths(rate.rpcs_per_second);
  object["mib_per_second"] = round_to_thousandths(rate.mib_per_second);
  object["errors"] = errors;
  if (!problem.empty()) object["problem"] = problem;
  return object;
}

void add_nodes(Json& object, const selftest::Measurement& measurement) {
  object["seconds"] = count_units<std::ratio<1>>(measurement.elapsed);
  for (const selftest::NodeResult& node : measurement.nodes) {
    object["nodes"].push_back(
        add_metrics({{"nid", to_string(node.nid)}, {"role", get_name(node.role)}}, node.rate,
                    node.errors, node.problem));
  }
}

/// Omits an empty list.
void add_nids(Json& object, const char* key, const std::vector<Nid>& nids) {
  for (const Nid& nid : nids) object[key].push_back(to_string(nid));
}

void add_pairs(Json& object, const selftest::Matrix& matrix) {
  for (const selftest::PairResult& pair : matrix.pairs) {
    Json entry = add_metrics({{"client", to_string(pair.client)},
                              {"server", to_string(pair.server)},
                              {"verdict", get_name(pair.verdict)}},
                             pair.rate, pair.errors, pair.problem);
    add_nids(entry, "client_rails", pair.client_rails);
    add_nids(entry, "server_rails", pair.server_rails);
    object["pairs"].push_back(std::move(entry));
  }
  object["probes"] = Json::array();
  for (const selftest::RailProbe& probe : matrix.probes) {
    object["probes"].push_back(add_metrics({{"nid", to_string(probe.nid)},
                                            {"role", get_name(probe.role)},
                                            {"source", to_string(probe.source)},
                                            {"verdict", get_name(probe.verdict)}},
                                           probe.rate, probe.problem.empty() ? 0 : 1,
                                           probe.problem));
  }
  object["suspects"] = Json::array();
  for (const auto& [nid, as_client, as_server, rails] : matrix.suspects) {
    Json entry{{"nid", to_string(nid)}, {"as_client", as_client}, {"as_server", as_server}};
    add_nids(entry, "rails", rails);
    object["suspects"].push_back(std::move(entry));
  }
}

Json outcome_to_json(const SelftestOutcome& outcome) {
  const selftest::Workload& workload = outcome.workload;
  Json object = add_metrics({{"test", get_name(workload.kind)},
                             {"size_bytes", workload.size_bytes},
                             {"concurrency", workload.concurrency},
                             {"check", get_name(workload.check)}},
                            outcome.get_rate(), outcome.get_error_count());
  if (const Histogram* latency = outcome.get_latency()) {
    for (const auto& [name, fraction] : percentiles) {
      object["latency_us"][std::string(name)] =
          count_units<std::micro>(latency->quantile(fraction));
    }
  }
  if (const selftest::Matrix* matrix = outcome.get_matrix()) {
    add_pairs(object, *matrix);
  } else {
    add_nodes(object, *outcome.get_measurement());
  }
  return object;
}

}  // namespace

std::string to_json(const SelftestRun& run) {
  Json document;
  if (run.workload_count == 1) {
    document = outcome_to_json(run.outcomes.front());
  } else {
    document["errors"] = run.get_error_count();
    for (const auto& outcome : run.outcomes) {
      document["results"].push_back(outcome_to_json(outcome));
    }
  }
  document["interrupted"] = run.interrupted;
  return config::to_json(document);
}

}  // namespace ulnet::cli
