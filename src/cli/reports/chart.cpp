#include "cli/reports/chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <limits>

namespace ulnet::cli {
namespace {

constexpr double plot_left = 52;
constexpr double plot_right = 452;
constexpr double plot_top = 14;
constexpr double plot_bottom = 232;
constexpr double label_width = 48;

/// Uses the Okabe-Ito palette, which is distinguishable with color blindness.
std::string_view get_series_color(std::size_t series_index) {
  constexpr std::array<std::string_view, 7> palette{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                                    "#56b4e9", "#d55e00", "#888888"};
  return palette[series_index % palette.size()];
}

std::string format_axis_value(double value) {
  if (value >= 1e6) return std::format("{:g}M", value / 1e6);
  return value >= 1e4 ? std::format("{:g}k", value / 1e3) : std::format("{:g}", value);
}

/// Returns ascending round values whose range contains all points.
std::vector<double> compute_y_ticks(const Chart& chart) {
  double min_value = std::numeric_limits<double>::infinity();
  double max_value = 0;
  for (const Chart::Series& series : chart.series) {
    for (const Chart::Point& point : series.points) {
      if (point.y > 0) min_value = std::min(min_value, point.y);
      max_value = std::max(max_value, point.y);
    }
  }
  if (max_value == 0) min_value = max_value = 1;

  std::vector<double> y_ticks{chart.logarithmic ? std::pow(10, std::floor(std::log10(min_value)))
                                                : 0};
  double step = std::pow(10, std::floor(std::log10(max_value / 5)));
  for (const double factor : {2.0, 2.5, 2.0}) step *= max_value > 5 * step ? factor : 1;
  while (y_ticks.size() < 2 || y_ticks.back() < max_value) {
    y_ticks.push_back(chart.logarithmic ? y_ticks.back() * 10 : y_ticks.back() + step);
  }
  return y_ticks;
}

class Plot {
 public:
  explicit Plot(const Chart& chart) : chart_(chart), y_ticks_(compute_y_ticks(chart)) {}

  [[nodiscard]] std::string render_axes() const {
    std::string svg;
    for (const double y_tick : y_ticks_) {
      svg += std::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)", plot_left,
                         plot_right, map_y(y_tick));
      svg += render_text(plot_left - 8, map_y(y_tick) + 4, "end", format_axis_value(y_tick));
    }
    double next_label_x = 0;
    for (const auto& [value, label] : chart_.ticks) {
      if (map_x(value) < next_label_x) continue;
      svg += render_text(map_x(value), plot_bottom + 18, "middle", label);
      next_label_x = map_x(value) + label_width;
    }
    return svg +
           render_text((plot_left + plot_right) / 2, plot_bottom + 38, "middle", chart_.x_label);
  }

  [[nodiscard]] std::string render_series(std::size_t index) const {
    const std::vector<Chart::Point>& points = chart_.series[index].points;
    std::string path;
    std::string markers;
    for (const Chart::Point& point : points) {
      path += std::format("{:.1f},{:.1f} ", map_x(point.x), map_y(point.y));
      markers += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)",
                             map_x(point.x), map_y(point.y), points.size() > 60 ? 1 : 3.5,
                             escape_html(point.tooltip));
    }
    return std::format(R"(<g color="{}"><polyline points="{}"/>{}</g>)", get_series_color(index),
                       path, markers);
  }

 private:
  static std::string render_text(double x, double y, std::string_view anchor,
                                 std::string_view content) {
    return std::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                       escape_html(content));
  }

  [[nodiscard]] double map_x(double value) const {
    const double span = chart_.ticks.back().x - chart_.ticks.front().x;
    return std::lerp(plot_left, plot_right,
                     span > 0 ? (value - chart_.ticks.front().x) / span : 0.5);
  }

  [[nodiscard]] double map_y(double value) const {
    const double min_value = y_ticks_.front();
    const double height = chart_.logarithmic ? std::log(std::max(value, min_value) / min_value) /
                                                   std::log(y_ticks_.back() / min_value)
                                             : value / y_ticks_.back();
    return std::lerp(plot_bottom, plot_top, height);
  }

  const Chart& chart_;
  std::vector<double> y_ticks_;
};

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    if (!std::string_view("&<>\"'").contains(character)) {
      escaped += character;
    } else {
      escaped += std::format("&#{};", static_cast<int>(character));
    }
  }
  return escaped;
}

std::string to_html(const Chart& chart) {
  const Plot plot(chart);
  std::string lines;
  std::string legend;
  for (std::size_t index = 0; index < chart.series.size(); ++index) {
    lines += plot.render_series(index);
    if (chart.series[index].name.empty()) continue;
    legend += std::format(R"(<span><b style="color:{}">&#9679;</b> {}</span> )",
                          get_series_color(index), escape_html(chart.series[index].name));
  }
  return std::format(R"(<figure><figcaption>{0}</figcaption>)"
                     R"(<svg viewBox="0 0 480 280" role="img" aria-label="{0}">{1}{2}</svg>)"
                     R"(<div class="legend">{3}</div></figure>)"
                     "\n",
                     escape_html(chart.title), plot.render_axes(), lines, legend);
}

}  // namespace ulnet::cli
