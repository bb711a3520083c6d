#include <algorithm>
#include <ulnet/format.hpp>

#include "cli/reports/selftest_common.hpp"
#include "cli/reports/selftest_formats.hpp"

namespace ulnet::cli {
namespace {

using selftest::Verdict;

std::string format_table(const Table& table) {
  std::vector<std::size_t> widths(table.rows.front().size());
  for (const Table::Row& row : table.rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Table::Row& row : table.rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      text += column < table.name_column_count
                  ? std::format("{:<{}}  ", row[column], widths[column])
                  : std::format("{:>{}}  ", row[column], widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

/// Each cell ends in a marker or a space, so that the digits align.
std::string format_cell(selftest::Kind kind, const selftest::PairResult* pair) {
  if (pair == nullptr) return "- ";
  if (pair->verdict == Verdict::untested) return "? ";
  if (pair->verdict == Verdict::dead) return "DEAD ";
  const std::string rate = format_number(get_primary_rate(kind, pair->rate));
  return (pair->is_balanced() ? "~" : "") + rate + (pair->verdict == Verdict::slow ? "*" : " ");
}

std::string format_matrix(const selftest::Workload& workload, const selftest::Matrix& matrix) {
  const MatrixGrid grid(matrix);
  std::string text =
      std::format("{}\n{} by client (row) and server (column); typical {}; * marks a slow pair\n",
                  describe(workload), get_primary_unit(workload.kind),
                  format_number(get_primary_rate(workload.kind, matrix.typical)));
  if (std::ranges::any_of(matrix.pairs, &selftest::PairResult::is_balanced)) {
    text += std::format("~ means that {}\n", balanced_pair_note);
  }
  // NIDs are too wide for headings, so columns are numbered. In a square matrix the row labels are
  // the legend.
  const bool is_square = grid.clients == grid.servers;
  Table table{.rows = {{""}}, .name_column_count = 1};
  for (std::size_t column = 0; column < grid.servers.size(); ++column) {
    table.rows[0].push_back(std::format("[{}] ", column + 1));
    if (!is_square) text += std::format("[{}] {}\n", column + 1, grid.servers[column]);
  }
  for (std::size_t row = 0; row < grid.clients.size(); ++row) {
    Table::Row& cells = table.rows.emplace_back();
    cells.push_back((is_square ? std::format("[{}] ", row + 1) : "") +
                    to_string(grid.clients[row]));
    for (const auto* pair : grid.cells[row]) cells.push_back(format_cell(workload.kind, pair));
  }
  text += format_table(table);
  if (!matrix.probes.empty()) text += "\n" + format_table(make_probe_table(workload.kind, matrix));
  return text;
}

std::string format_measurement(const SelftestOutcome& outcome) {
  const selftest::Measurement& measurement = *outcome.get_measurement();
  std::string text = describe(outcome.workload);
  if (measurement.elapsed > Duration()) text += ", for " + format_duration(measurement.elapsed);
  text += "\n" + format_table(make_node_table(outcome.workload.kind, measurement));
  if (const Histogram* latency = outcome.get_latency()) {
    text += "latency: " + describe(*latency) + "\n";
  }
  return text;
}

}  // namespace

std::string to_text(const SelftestRun& run) {
  const SelftestOutcome& first = run.outcomes.front();
  if (first.get_matrix() == nullptr) {
    return run.outcomes.size() == 1 ? format_measurement(first)
                                    : format_table(make_sweep_table(run));
  }
  std::string text;
  for (const SelftestOutcome& outcome : run.outcomes) {
    text += (text.empty() ? "" : "\n") + format_matrix(outcome.workload, *outcome.get_matrix());
  }
  return text;
}

}  // namespace ulnet::cli
