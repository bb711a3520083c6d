#include "lustre/options/layout_options.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <format>
#include <ranges>
#include <span>
#include <string>
#include <utility>

namespace ulnet::lustre {
namespace {

/// LOV_MIN_STRIPE_SIZE, of which stripe sizes and component ends are multiples.
constexpr std::uint64_t stripe_unit_bytes = 65536;
constexpr std::uint64_t default_stripe_bytes = std::uint64_t{1} << 20U;
constexpr std::uint64_t max_stripe_bytes = (std::uint64_t{1} << 32U) - stripe_unit_bytes;
/// An extension size is stored in KiB as a stripe size, and a kernel client asserts on an invalid
/// one.
constexpr std::uint64_t extension_unit_bytes = stripe_unit_bytes << 10U;
constexpr std::int64_t max_stripe_count = 2000;
constexpr std::int64_t max_target_index = 0xfffe;
constexpr std::int64_t max_mirror_count = 16;
constexpr std::size_t max_pool_name_bytes = 15;

struct OptionName {
  /// Options that have no short form use a character that lfs does not.
  char key;
  std::string_view long_name;
  bool is_value_optional = false;
};

struct Option {
  char key;
  std::string_view word;
  std::string_view value;
};

constexpr char flags_key = '#';
constexpr char foreign_key = '@';

constexpr auto file_option_names = std::to_array<OptionName>({{'S', "stripe-size"},
                                                              {'c', "stripe-count"},
                                                              {'C', "overstripe-count"},
                                                              {'i', "stripe-index"},
                                                              {'o', "ost"},
                                                              {'p', "pool"},
                                                              {'E', "component-end"},
                                                              {'L', "layout"},
                                                              {'z', "extension-size"},
                                                              {'N', "mirror-count", true},
                                                              {flags_key, "flags"},
                                                              {foreign_key, "foreign", true},
                                                              {'x', "xattr"}});
constexpr auto directory_option_names = std::to_array<OptionName>({{'c', "mdt-count"},
                                                                   {'i', "mdt-index"},
                                                                   {'H', "mdt-hash"},
                                                                   {foreign_key, "foreign", true},
                                                                   {'x', "xattr"}});

std::unexpected<Error> reject(const Option& option, std::string_view expectation) {
  return fail(Errc::invalid_argument,
              std::format("{} must be {}, got {:?}", option.word, expectation, option.value));
}

std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, separator)) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

/// A value follows its option as `-c 2`, `-c2`, `--stripe-count 2` or `--stripe-count=2`.
Result<std::vector<Option>> split_options(std::string_view text,
                                          std::span<const OptionName> names) {
  const std::vector<std::string_view> words = split_text(text, ' ');
  std::vector<Option> options;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const std::string_view word = words[index];
    const bool is_long = word.starts_with("--");
    const std::string_view head = word.substr(0, is_long ? word.find('=') : 2);
    const auto name = std::ranges::find_if(names, [&](const OptionName& known) {
      return is_long ? head.substr(2) == known.long_name
                     : head == std::string{'-', known.key} && std::isalpha(known.key) != 0;
    });
    if (name == names.end()) {
      return fail(Errc::invalid_argument, std::format("unknown layout option {:?}", word));
    }
    std::string_view value = word.substr(std::min(head.size() + (is_long ? 1 : 0), word.size()));
    if (head == word && !name->is_value_optional) {
      if (++index == words.size()) {
        return fail(Errc::invalid_argument, std::format("{} needs a value", word));
      }
      value = words[index];
    }
    options.push_back({.key = name->key, .word = head, .value = value});
  }
  return options;
}

Result<std::int64_t> parse_integer(const Option& option, std::int64_t min, std::int64_t max) {
  std::int64_t value = 0;
  const char* const end = std::to_address(option.value.end());
  const auto parsed = std::from_chars(std::to_address(option.value.begin()), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= min && value <= max) return value;
  return reject(option, std::format("an integer from {} to {}", min, max));
}

/// Accepts the binary suffixes K, M, G, T and P.
Result<std::uint64_t> parse_size(const Option& option, std::uint64_t max,
                                 std::uint64_t unit_bytes = stripe_unit_bytes) {
  constexpr std::string_view suffixes = "KMGTP";
  Option digits = option;
  const std::size_t suffix_index =
      digits.value.empty() ? std::string_view::npos
                           : suffixes.find(static_cast<char>(std::toupper(digits.value.back())));
  const std::size_t shift = suffix_index == std::string_view::npos ? 0 : 10 * (suffix_index + 1);
  if (shift != 0) digits.value.remove_suffix(1);
  const auto count = parse_integer(digits, 1, static_cast<std::int64_t>(max >> shift));
  const std::uint64_t size_bytes = static_cast<std::uint64_t>(count.value_or(0)) << shift;
  if (count && size_bytes % unit_bytes == 0) return size_bytes;
  return reject(option, std::format("a multiple of {}K, up to {}K", unit_bytes >> 10U, max >> 10U));
}

Result<std::vector<std::uint32_t>> parse_indexes(const Option& option) {
  std::vector<std::uint32_t> indexes;
  for (const std::string_view word : split_text(option.value, ',')) {
    const auto index = parse_integer({option.key, option.word, word}, 0, max_target_index);
    if (!index) return fail(index.error());
    indexes.push_back(static_cast<std::uint32_t>(*index));
  }
  if (!indexes.empty() && std::ssize(indexes) <= max_stripe_count) return indexes;
  return reject(option, std::format("a list of 1 to {} indexes", max_stripe_count));
}

template <std::size_t Count>
Result<std::uint32_t> parse_keyword(
    const Option& option,
    const std::array<std::pair<std::string_view, std::uint32_t>, Count>& keywords) {
  std::string names;
  for (const auto& [name, value] : keywords) {
    if (name == option.value) return value;
    names += std::format("{}{}", names.empty() ? "" : " or ", name);
  }
  return reject(option, names);
}

using Keyword = std::pair<std::string_view, std::uint32_t>;

/// Applies --foreign or --xattr.
Result<void> apply_foreign_option(const Option& option, std::optional<fs::ForeignLayout>& layout) {
  fs::ForeignLayout& foreign = layout ? *layout : layout.emplace();
  if (option.key != foreign_key) {
    foreign.value = option.value;
    return {};
  }
  if (option.value.empty()) return {};
  constexpr auto types = std::to_array<Keyword>({{"none", 0}, {"symlink", 0xda05}});
  return parse_keyword(option, types).transform([&](std::uint32_t type) { foreign.type = type; });
}

/// Collects components as lfs does: -E starts one that inherits the striping of the previous.
class LayoutParser {
 public:
  Result<void> apply(const Option& option);
  Result<fs::Layout> finish();

 private:
  static fs::LayoutComponent make_component() { return {.flags = 0, .stripe_generation = any_ost}; }
  Result<void> apply_to_component(const Option& option);
  Result<void> apply_flags(const Option& option);
  Result<void> start_component(const Option& option);
  Result<void> finish_component();
  Result<void> finish_mirror();

  fs::Layout layout_{.magic = fs::layout_magic::plain, .mirror_count = 0};
  std::vector<fs::LayoutComponent> mirror_;
  /// 0 without -N.
  std::int64_t copy_count_ = 0;
  fs::LayoutComponent component_ = make_component();
  /// `component_` was started by -E.
  bool has_end_ = false;
  std::uint64_t extension_bytes_ = 0;
};

Result<void> LayoutParser::apply(const Option& option) {
  if (option.key == 'E') return start_component(option);
  if (option.key != 'N') return apply_to_component(option);
  if (copy_count_ == 0 && (has_end_ || component_ != make_component())) {
    return fail(Errc::invalid_argument, "-N must precede the options of the first mirror");
  }
  if (copy_count_ != 0) {
    if (auto finished = finish_mirror(); !finished) return finished;
  }
  layout_.magic = fs::layout_magic::composite;
  return (option.value.empty() ? 1 : parse_integer(option, 1, max_mirror_count))
      .transform([this](std::int64_t count) { copy_count_ = count; });
}

Result<void> LayoutParser::apply_to_component(const Option& option) {
  switch (option.key) {
    case 'S':
      return parse_size(option, max_stripe_bytes).transform([this](std::uint64_t size_bytes) {
        component_.stripe_size = static_cast<std::uint32_t>(size_bytes);
      });
    case 'c':
    case 'C':
      component_.pattern = fs::pattern::raid0 | (option.key == 'C' ? fs::pattern::overstriped : 0);
      return parse_integer(option, -1, max_stripe_count).transform([this](std::int64_t count) {
        component_.stripe_count = static_cast<std::uint16_t>(count);
      });
    case 'i':
      return parse_integer(option, -1, max_target_index).transform([this](std::int64_t index) {
        component_.stripe_generation = static_cast<std::uint16_t>(index);
      });
    case 'o':
      return parse_indexes(option).transform([this](std::vector<std::uint32_t> indexes) {
        component_.stripe_count = static_cast<std::uint16_t>(indexes.size());
        component_.requested_osts = std::move(indexes);
      });
    case 'p':
      if (option.value.size() > max_pool_name_bytes) return reject(option, "at most 15 bytes");
      component_.pool = option.value;
      return {};
    case 'L':
      return parse_keyword(option, std::to_array<Keyword>(
                                       {{"raid0", fs::pattern::raid0}, {"mdt", fs::pattern::mdt}}))
          .transform([this](std::uint32_t pattern) { component_.pattern = pattern; });
    case 'z':
      if (!has_end_) return fail(Errc::invalid_argument, "-z must follow -E");
      return parse_size(option, max_stripe_bytes << 10U, extension_unit_bytes)
          .transform([this](std::uint64_t size) { extension_bytes_ = size; });
    case flags_key:
      return apply_flags(option);
    default:
      return apply_foreign_option(option, component_.foreign);
  }
}

Result<void> LayoutParser::apply_flags(const Option& option) {
  namespace flag = fs::component_flag;
  constexpr auto flags = std::to_array<Keyword>({{"stale", flag::stale},
                                                 {"prefer", flag::prefer_read | flag::prefer_write},
                                                 {"nosync", flag::no_sync}});
  if (copy_count_ == 0) return fail(Errc::invalid_argument, "--flags must follow -N");
  for (const std::string_view word : split_text(option.value, ',')) {
    const auto bits = parse_keyword({option.key, option.word, word}, flags);
    if (!bits) return fail(bits.error());
    component_.flags |= *bits;
  }
  return {};
}

Result<void> LayoutParser::start_component(const Option& option) {
  if (has_end_) {
    if (auto finished = finish_component(); !finished) return finished;
  }
  layout_.magic = fs::layout_magic::composite;
  has_end_ = true;
  const bool is_last = option.value == "-1" || option.value == "eof" || option.value == "EOF";
  const auto end = is_last ? fs::end_of_file : parse_size(option, fs::end_of_file / 2);
  if (!end) return fail(end.error());
  if (*end <= component_.start) return reject(option, "above the end of the previous component");
  component_.end = *end;
  return {};
}

Result<void> LayoutParser::finish_component() {
  fs::LayoutComponent added = component_;
  if (added.is_on_mdt()) {
    if (added.start != 0 || added.end > max_stripe_bytes || extension_bytes_ != 0) {
      return fail(Errc::invalid_argument, "-L mdt needs a first component that ends below 4G");
    }
    added = {.flags = added.flags,
             .end = added.end,
             .pattern = fs::pattern::mdt,
             .stripe_size = static_cast<std::uint32_t>(added.end)};
    component_.pattern = fs::pattern::raid0;
  }
  const std::uint64_t extension_bytes = std::exchange(extension_bytes_, 0);
  const std::uint64_t boundaries = extension_bytes | (added.end == fs::end_of_file ? 0 : added.end);
  if (added.stripe_size == 0 && boundaries % default_stripe_bytes != 0) {
    added.stripe_size = stripe_unit_bytes;
  }
  if (added.stripe_size != 0 &&
      (extension_bytes % added.stripe_size != 0 ||
       (added.end != fs::end_of_file && added.end % added.stripe_size != 0))) {
    return fail(
        Errc::invalid_argument,
        std::format("-E and -z must be multiples of the stripe size {}", added.stripe_size));
  }
  if (!added.pool.empty()) added.magic = fs::layout_magic::plain_with_pool;
  mirror_.push_back(added);

  // A component that extends itself starts with one extension at offset 0, and empty elsewhere.
  const std::uint64_t initial_end = added.start == 0 ? extension_bytes : added.start;
  if (extension_bytes != 0 && initial_end < added.end) {
    mirror_.back().end = initial_end;
    mirror_.push_back({.flags = added.flags | fs::component_flag::extension,
                       .start = initial_end,
                       .end = added.end,
                       .stripe_size = static_cast<std::uint32_t>(extension_bytes >> 10U),
                       .stripe_generation = any_ost});
  }
  component_.start = component_.end;
  component_.stripe_generation = any_ost;
  component_.requested_osts.clear();
  return {};
}

Result<void> LayoutParser::finish_mirror() {
  if (auto finished = finish_component(); !finished) return finished;
  for (std::int64_t index = 0; index < std::max<std::int64_t>(copy_count_, 1); ++index) {
    const std::uint32_t mirror_id = ++layout_.mirror_count;
    for (fs::LayoutComponent component : mirror_) {
      component.id = static_cast<std::uint32_t>(layout_.components.size() + 1) |
                     (copy_count_ == 0 ? 0 : mirror_id << 16U);
      layout_.components.push_back(std::move(component));
    }
  }
  mirror_.clear();
  component_ = make_component();
  has_end_ = false;
  return {};
}

Result<fs::Layout> LayoutParser::finish() {
  if (component_.foreign && !layout_.is_composite()) {
    return fs::Layout{.components = {{.magic = fs::layout_magic::foreign,
                                      .pattern = fs::pattern::foreign,
                                      .foreign = component_.foreign}},
                      .magic = fs::layout_magic::foreign};
  }
  if (auto finished = finish_mirror(); !finished) return fail(finished.error());
  if (std::ranges::any_of(layout_.components, [](const auto& entry) { return !!entry.foreign; })) {
    return fail(Errc::invalid_argument, "--foreign cannot be combined with -E or -N");
  }
  if (layout_.mirror_count > max_mirror_count) {
    return fail(Errc::invalid_argument, std::format("a layout has at most {} mirrors, got {}",
                                                    max_mirror_count, layout_.mirror_count));
  }
  if (!layout_.is_composite()) {
    layout_.magic = layout_.components.front().magic;
    layout_.components.front().id = 0;
  }
  return std::move(layout_);
}

Result<void> apply_directory_option(const Option& option, DirectoryLayoutRequest& request) {
  constexpr auto hashes = std::to_array<Keyword>({{"all_char", fs::name_hash::all_chars},
                                                  {"fnv_1a_64", fs::name_hash::fnv_1a_64},
                                                  {"crush", fs::name_hash::crush},
                                                  {"crush2", fs::name_hash::crush2}});
  switch (option.key) {
    case 'c':
      return parse_integer(option, -1, max_stripe_count).transform([&](std::int64_t count) {
        request.stripe_count = static_cast<std::int32_t>(count);
      });
    case 'i':
      if (option.value == "-1") return {};
      return parse_indexes(option).transform([&](std::vector<std::uint32_t> indexes) {
        if (request.stripe_count == 0) request.stripe_count = static_cast<int>(indexes.size());
        request.mdt_indexes = std::move(indexes);
      });
    case 'H':
      return parse_keyword(option, hashes).transform([&](std::uint32_t type) {
        request.hash_type = type;
      });
    default:
      return apply_foreign_option(option, request.foreign);
  }
}

}  // namespace

Result<fs::Layout> parse_layout_options(std::string_view text) {
  const auto options = split_options(text, file_option_names);
  if (!options) return fail(options.error());
  if (options->empty()) return fs::Layout{};
  LayoutParser parser;
  for (const Option& option : *options) {
    if (const auto applied = parser.apply(option); !applied) return fail(applied.error());
  }
  return parser.finish();
}

Result<DirectoryLayoutRequest> parse_directory_layout_options(std::string_view text) {
  const auto options = split_options(text, directory_option_names);
  if (!options) return fail(options.error());
  DirectoryLayoutRequest request;
  for (const Option& option : *options) {
    if (const auto applied = apply_directory_option(option, request); !applied) {
      return fail(applied.error());
    }
  }
  return request;
}

}  // namespace ulnet::lustre
