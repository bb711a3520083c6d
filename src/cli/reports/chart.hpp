// Line charts, rendered as inline SVG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ulnet::cli {

/// Escapes `text` for element content and quoted attribute values.
std::string escape_html(std::string_view text);

struct Chart {
  struct Point {
    double x = 0;
    double y = 0;
    /// Shown on hover.
    std::string tooltip;
  };
  struct Series {
    std::string name;
    std::vector<Point> points;
  };
  struct Tick {
    double x = 0;
    std::string label;
  };

  std::string title;
  std::string x_label;
  /// Ascending; the first and last define the axis range. Labels that would overlap are omitted.
  std::vector<Tick> ticks;
  std::vector<Series> series{};
  /// Use a logarithmic y axis. A linear axis starts at zero.
  bool logarithmic = false;
};

/// Returns a <figure> with caption and legend. The page must include `chart_style`.
std::string to_html(const Chart& chart);

inline constexpr std::string_view chart_style = R"(
figure{margin:0}figcaption{font-weight:600}svg{width:100%;height:auto;display:block}
svg text{font-size:12px;fill:var(--muted)}svg line{stroke:var(--border)}
svg polyline{fill:none;stroke:currentColor;stroke-width:2}svg circle{fill:currentColor}
.legend{font-size:13px}.legend span{margin-right:1em;white-space:nowrap}
)";

}  // namespace ulnet::cli
