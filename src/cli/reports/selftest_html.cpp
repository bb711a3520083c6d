
#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <functional>
#include <map>
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "cli/reports/chart.hpp"
#include "cli/reports/selftest_common.hpp"
#include "cli/reports/selftest_formats.hpp"

namespace ulnet::cli {
namespace {

using selftest::Kind;
using selftest::Verdict;

constexpr std::string_view page_style = R"(
:root{color-scheme:light dark;--text:#1c2430;--muted:#5d6878;--border:#dde2e9;--background:#fff}
@media(prefers-color-scheme:dark){:root{--text:#e4e8ee;--muted:#9aa5b4;--border:#333b47;--background:#14181e}}
body{font:15px/1.5 system-ui,sans-serif;color:var(--text);background:var(--background);
max-width:1040px;margin:2em auto;padding:0 1.2em}
h1{font-size:26px;margin:0}h2{font-size:18px;margin:1.8em 0 .5em}p{margin:.4em 0;color:var(--muted)}
.status{border-left:4px solid #009e73;background:#009e7318;padding:.6em 1em;margin:1.2em 0}
.status.bad{border-color:#d55e00;background:#d55e0018}.status ul{margin:0;padding-left:1.1em}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(420px,100%),1fr));gap:2em}
.scroll{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}
td,th{padding:.25em .9em;text-align:right;white-space:nowrap;border-bottom:1px solid var(--border)}
th{color:var(--muted);font-weight:600}.name{text-align:left}summary{cursor:pointer}
.heat td,.heat th{border:2px solid var(--background);font-size:13px}
.heat td{text-align:center;min-width:3.2em;padding:.7em .6em}
.heat thead th{vertical-align:bottom;text-align:center;padding:.4em 0}
.heat thead span{writing-mode:vertical-rl;rotate:180deg}
.dense td{min-width:12px;padding:0;font-size:0}.dense th{font-size:10px;line-height:1.2;padding:0 4px}
.key{padding:.1em .6em;margin-right:.3em}.good,.slow{color:#10202e}
.good{background:hsl(205 70% calc(92% - 30%*var(--ratio,1)))}
.slow{background:hsl(38 95% calc(50% + 25%*var(--ratio,.4)));font-weight:700}
.dead{background:#b3261e;color:#fff;font-weight:700}.untested{background:var(--border)}
)";

/// A heat map with more columns than this shows its values only in tooltips.
constexpr std::size_t max_labelled_columns = 16;

std::string render_table(const Table& table) {
  std::string html = R"(<div class="scroll"><table>)";
  for (const Table::Row& row : table.rows) {
    html += "<tr>";
    for (std::size_t column = 0; column < row.size(); ++column) {
      html += std::format("<{0}{1}>{2}</{0}>", &row == table.rows.data() ? "th" : "td",
                          column < table.name_column_count ? R"( class="name")" : "",
                          escape_html(row[column]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string render_status(const SelftestRun& run) {
  std::string items;
  for (const std::string& line : list_problems(run)) {
    items += "<li>" + escape_html(line) + "</li>\n";
  }
  if (items.empty()) return R"(<div class="status">No errors.</div>)";
  return R"(<div class="status bad"><ul>)" + items + "</ul></div>\n";
}

/// Plots `get_value(outcome)` against size if the size varies, otherwise against concurrency.
std::string render_sweep_chart(const SelftestRun& run, const std::string& title, bool logarithmic,
                               const std::function<double(const SelftestOutcome&)>& get_value) {
  const bool by_size = std::ranges::any_of(run.outcomes, [&](const SelftestOutcome& outcome) {
    return outcome.workload.size_bytes != run.outcomes.front().workload.size_bytes;
  });
  std::map<double, std::string> ticks;
  std::map<std::size_t, Chart::Series> lines;
  for (const SelftestOutcome& outcome : run.outcomes) {
    const auto& [kind, size, concurrency, check] = outcome.workload;
    const double x = std::log2(static_cast<double>(by_size ? size : concurrency));
    ticks[x] = by_size ? format_size(size) : std::to_string(concurrency);
    Chart::Series& line = lines[by_size ? concurrency : 0];
    if (by_size) line.name = std::format("concurrency {}", concurrency);
    const double y = get_value(outcome);
    line.points.push_back(
        {.x = x,
         .y = y,
         .tooltip = std::format("{}: {}", describe(outcome.workload), format_number(y))});
  }

  Chart chart{
      .title = title, .x_label = by_size ? "size" : "concurrency", .logarithmic = logarithmic};
  for (const auto& [x, label] : ticks) chart.ticks.push_back({.x = x, .label = label});
  for (auto& [concurrency, line] : lines) {
    std::ranges::sort(line.points, {}, &Chart::Point::x);
    chart.series.push_back(std::move(line));
  }
  return to_html(chart);
}

std::string render_sweep(const SelftestRun& run) {
  const SelftestOutcome& first = run.outcomes.front();
  const bool has_bulk = first.workload.kind != Kind::ping;
  std::string charts;
  if (has_bulk) {
    charts += render_sweep_chart(
        run, "Bandwidth, MiB/s", false,
        [](const SelftestOutcome& outcome) { return outcome.get_rate().mib_per_second; });
  }
  charts += render_sweep_chart(run, "Rate, RPC/s", has_bulk, [](const SelftestOutcome& outcome) {
    return outcome.get_rate().rpcs_per_second;
  });
  for (const auto& [name, fraction] : {percentiles[0], percentiles[2]}) {
    if (first.get_latency() == nullptr) break;
    const auto get_latency_us = [quantile = fraction](const SelftestOutcome& outcome) {
      const Duration latency =
          outcome.get_latency() != nullptr ? outcome.get_latency()->quantile(quantile) : Duration();
      return std::chrono::duration<double, std::micro>(latency).count();
    };
    charts += render_sweep_chart(run, std::format("Latency {}, microseconds", name), true,
                                 get_latency_us);
  }
  return std::format("<h2>{}</h2>\n<div class=\"charts\">{}</div>\n<h2>Results</h2>\n{}",
                     first.get_matrix() != nullptr ? "Typical pair" : "Total of all clients",
                     charts, render_table(make_sweep_table(run)));
}

std::string render_timeline(const SelftestOutcome& outcome) {
  if (outcome.timeline.empty()) return {};
  const Kind kind = outcome.workload.kind;
  Chart chart{.title = std::format("{} over time", get_primary_unit(kind)),
              .x_label = "seconds",
              .ticks = {{.x = 0, .label = "0"}},
              .series = {{}}};
  for (const auto& [elapsed, rate] : outcome.timeline) {
    const double seconds = base::to_seconds(elapsed);
    const double y = get_primary_rate(kind, rate);
    chart.ticks.push_back(
        {.x = seconds, .label = std::format("{:g}", std::round(seconds * 10) / 10)});
    chart.series[0].points.push_back({.x = seconds, .y = y, .tooltip = format_number(y)});
  }
  return R"(<div class="charts">)" + to_html(chart) + "</div>\n";
}

std::string render_nodes(const SelftestOutcome& outcome) {
  const Histogram* const latency = outcome.get_latency();
  return render_table(make_node_table(outcome.workload.kind, *outcome.get_measurement())) +
         (latency != nullptr ? "<p>Latency: " + describe(*latency) + "</p>\n" : "");
}

std::string render_cell(Kind kind, const selftest::PairResult& pair) {
  const double typical = get_primary_rate(kind, pair.typical);
  const double value = get_primary_rate(kind, pair.rate);
  const bool has_rate = pair.verdict == Verdict::good || pair.verdict == Verdict::slow;
  std::string tooltip = has_rate
                            ? std::format("{} {}", format_number(value), get_primary_unit(kind))
                            : escape_html(pair.problem);
  if (pair.is_balanced()) tooltip += std::format("; {}", balanced_pair_note);
  return std::format(
      R"(<td class="{0}" style="--ratio:{1:.2f}" title="{2} to {3}: {0}. {4}">{5}</td>)",
      get_name(pair.verdict), typical > 0 ? std::min(value / typical, 1.2) : 0, pair.client,
      pair.server, tooltip, has_rate ? format_number(value) : std::string(get_name(pair.verdict)));
}

std::string render_heat_map(Kind kind, const selftest::Matrix& matrix) {
  const MatrixGrid grid(matrix);
  const double typical = get_primary_rate(kind, matrix.typical);
  std::string html =
      std::format(R"(<p>{} for each client (row) and server (column). Typical: {}. )"
                  R"(<span class="key good">good</span><span class="key slow">slow</span>)"
                  R"(<span class="key dead">dead</span></p>)"
                  R"(<div class="scroll"><table class="heat{}"><thead><tr><th></th>)",
                  get_primary_unit(kind), format_number(typical),
                  grid.servers.size() > max_labelled_columns ? " dense" : "");
  for (const Nid& server : grid.servers) html += std::format("<th><span>{}</span></th>", server);
  html += "</tr></thead>\n";
  for (std::size_t row = 0; row < grid.clients.size(); ++row) {
    html += std::format("<tr><th>{}</th>", grid.clients[row]);
    for (const auto* pair : grid.cells[row]) {
      html += pair != nullptr ? render_cell(kind, *pair) : "<td></td>";
    }
    html += "</tr>\n";
  }
  html += "</table></div>\n";
  return matrix.probes.empty() ? html : html + render_table(make_probe_table(kind, matrix));
}

std::string render_outcomes(const SelftestRun& run) {
  const bool is_sweep = run.outcomes.size() > 1;
  std::string html = is_sweep ? render_sweep(run) : "";
  if (is_sweep && run.outcomes.front().get_matrix() == nullptr) {
    html += "<h2>Results by node</h2>\n";
  }
  for (const SelftestOutcome& outcome : run.outcomes) {
    const std::string title = describe(outcome.workload);
    if (const selftest::Matrix* matrix = outcome.get_matrix()) {
      html +=
          std::format("<h2>{}</h2>\n{}", title, render_heat_map(outcome.workload.kind, *matrix));
    } else if (is_sweep) {
      html +=
          std::format("<details{}><summary>{}</summary>{}</details>\n",
                      outcome.get_error_count() > 0 ? " open" : "", title, render_nodes(outcome));
    } else {
      html +=
          std::format("<h2>{}</h2>\n{}{}", title, render_timeline(outcome), render_nodes(outcome));
    }
  }
  return html;
}

}  // namespace

std::string to_html(const SelftestRun& run) {
  return std::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>LNet selftest: {0}</title><style>{1}{2}</style></head>
<body><h1>LNet selftest: {0}</h1>
<p>{3:%Y-%m-%d %H:%M} UTC, by ulnet {4}</p>
{5}{6}</body></html>
)",
                     get_name(run.outcomes.front().workload.kind), page_style, chart_style,
                     std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()),
                     ULNET_VERSION, render_status(run), render_outcomes(run));
}

}  // namespace ulnet::cli
