// Formatting shared by selftest's text, JSON and HTML reports.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "probe/selftest_run.hpp"

namespace ulnet::cli {

using probe::SelftestOutcome;
using probe::SelftestRun;

std::string_view get_name(selftest::Kind kind);
std::string_view get_name(selftest::Check check);
std::string_view get_name(selftest::Role role);
std::string_view get_name(selftest::Verdict action);

struct Percentile {
  std::string_view name;
  double fraction;
};
inline constexpr std::array<Percentile, 5> percentiles{
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}}};

/// `1,234,567`, `12.3` or `1.23`.
std::string format_number(double value);
/// `4 KiB`, or `4104 B`.
std::string format_size(std::size_t bytes);
/// `12.3 us`, `4.56 ms` or `1.20 s`.
std::string format_duration(Duration duration);
/// `write 1 MiB, concurrency 8, full check`
std::string describe(const selftest::Workload& workload);
/// `p50 12.3 us, p90 ...`
std::string describe(const Histogram& latency);

/// Returns RPC/s for a ping test, and MiB/s for a brw test.
double get_primary_rate(selftest::Kind kind, const selftest::Rate& rate);
std::string_view get_primary_unit(selftest::Kind kind);

/// Cells of text. The first row is the heading.
struct Table {
  using Row = std::vector<std::string>;
  std::vector<Row> rows;
  /// The number of leading, left-aligned columns. The remaining columns are numeric.
  std::size_t name_column_count = 0;
};

Table make_node_table(selftest::Kind kind, const selftest::Measurement& measurement);
Table make_probe_table(selftest::Kind kind, const selftest::Matrix& matrix);
/// Returns a table with one row per workload.
Table make_sweep_table(const SelftestRun& run);

inline constexpr std::string_view balanced_pair_note =
    "a kernel client selected the rails, so the rate is that of the two nodes";

/// A matrix as rows of clients and columns of servers.
struct MatrixGrid {
  explicit MatrixGrid(const selftest::Matrix& matrix);

  std::vector<Nid> clients;
  std::vector<Nid> servers;
  /// Indexed by row, then column. Null where no rail connects the two NIDs.
  std::vector<std::vector<const selftest::PairResult*>> cells;
};

/// Returns one message per distinct problem. Slow pairs that include a suspect node are omitted.
std::vector<std::string> list_problems(const SelftestRun& run);

}  // namespace ulnet::cli
