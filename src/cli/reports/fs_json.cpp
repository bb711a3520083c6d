#include "cli/reports/fs_json.hpp"

#include <span>

#include "cli/reports/fs_text.hpp"
#include "config/document.hpp"

namespace ulnet::cli {
namespace {

using Json = config::Document;

Json host_to_json(const lustre::Host& host) {
  Json nids = Json::array();
  for (const Nid& nid : host) nids.push_back(to_string(nid));
  return nids;
}

Json space_to_json(const lustre::Space& space) {
  return {{"total", space.total},
          {"used", space.used},
          {"available", space.available},
          {"percent_used", space.get_percent_used()}};
}

Json capacity_to_json(const lustre::Capacity& capacity) {
  return {{"bytes", space_to_json(capacity.bytes)}, {"inodes", space_to_json(capacity.inodes)}};
}

Json target_to_json(const lustre::TargetReport& report) {
  const lustre::Target& target = report.target;
  Json row{{"uuid", target.uuid},
           {"type", get_kind_name(target.kind)},
           {"index", target.index},
           {"servers", Json::array()},
           {"last_on", host_to_json(target.current_host)},
           {"status", get_health_name(report.health)}};
  for (const lustre::Host& host : target.hosts) row["servers"].push_back(host_to_json(host));
  if (!report.served_by.is_any()) row["served_by"] = to_string(report.served_by);
  if (report.error) row["error"] = to_string(*report.error);
  if (report.usage) {
    row.update(capacity_to_json(get_capacity(*report.usage)));
    row["state"] = format_state_flags(*report.usage);
  }
  return row;
}

}  // namespace

std::string format_fs_json(std::string_view fs_name, lustre::QueryType query_type,
                           const Result<std::vector<lustre::TargetReport>>& reports) {
  Json document{{"file_system", fs_name}};
  if (!reports) {
    document["error"] = to_string(reports.error());
  } else {
    document["mgs"] = to_string(reports->front().served_by);
    document["targets"] = Json::array();
    for (const lustre::TargetReport& report : std::span(*reports).subspan(1)) {
      document["targets"].push_back(target_to_json(report));
    }
    if (query_type == lustre::QueryType::usage) {
      document["summary"] = capacity_to_json(get_total_capacity(*reports));
    }
  }
  return config::to_json(document);
}

}  // namespace ulnet::cli
