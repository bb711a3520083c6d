#include "cli/program/suggestion.hpp"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace ulnet::cli {
namespace {

constexpr std::size_t characters_per_edit = 3;
constexpr std::size_t min_prefix_length = 3;

std::string to_lower_case(std::string_view text) {
  const auto to_lower = [](unsigned char byte) { return static_cast<char>(std::tolower(byte)); };
  return text | std::views::transform(to_lower) | std::ranges::to<std::string>();
}

/// Returns the optimal string alignment distance: the number of insertions, deletions,
/// substitutions and transpositions of adjacent characters that turn `source` into `target`.
std::size_t get_edit_distance(std::string_view source, std::string_view target) {
  // Rows i - 2, i - 1 and i of the table of distances between source[0, i) and target[0, j).
  std::vector<std::size_t> second_previous(target.size() + 1);
  std::vector<std::size_t> previous(target.size() + 1);
  std::vector<std::size_t> current(target.size() + 1);
  std::ranges::iota(current, std::size_t{0});
  for (std::size_t i = 1; i <= source.size(); ++i) {
    std::swap(second_previous, previous);
    std::swap(previous, current);
    current[0] = i;
    for (std::size_t j = 1; j <= target.size(); ++j) {
      const std::size_t substitution_cost = source[i - 1] == target[j - 1] ? 0 : 1;
      current[j] =
          std::min({previous[j] + 1, current[j - 1] + 1, previous[j - 1] + substitution_cost});
      if (i > 1 && j > 1 && source[i - 1] == target[j - 2] && source[i - 2] == target[j - 1]) {
        current[j] = std::min(current[j], second_previous[j - 2] + 1);
      }
    }
  }
  return current.back();
}

bool is_near(std::string_view input, std::string_view name, std::size_t distance) {
  if (distance * characters_per_edit <= std::max(input.size(), name.size())) return true;
  return std::min(input.size(), name.size()) >= min_prefix_length &&
         (input.starts_with(name) || name.starts_with(input));
}

}  // namespace

std::optional<std::string> find_nearest_name(std::string_view input,
                                             std::span<const std::string> names) {
  const std::string lower_input = to_lower_case(input);
  std::optional<std::string> nearest_name;
  std::size_t min_distance = std::numeric_limits<std::size_t>::max();
  for (const std::string& name : names) {
    const std::string lower_name = to_lower_case(name);
    const std::size_t distance = get_edit_distance(lower_input, lower_name);
    if (distance < min_distance && is_near(lower_input, lower_name, distance)) {
      nearest_name = name;
      min_distance = distance;
    }
  }
  return nearest_name;
}

}  // namespace ulnet::cli
