#include "cli/files/find_tests.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <ranges>
#include <system_error>
#include <utility>

#include "cli/files/attribute_text.hpp"
#include "cli/files/find_values.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

using Verdict = std::optional<bool>;

constexpr std::size_t max_pattern_bytes = 4096;

bool matches_name(const std::string& pattern, int flags, const tree::Entry& entry) {
  if (entry.depth > 0) return fnmatch(pattern.c_str(), entry.name.c_str(), flags) == 0;
  const std::string path = entry.name.substr(0, entry.name.find_last_not_of('/') + 1);
  return fnmatch(pattern.c_str(), path.substr(path.rfind('/') + 1).c_str(), flags) == 0;
}

Result<std::string> parse_pattern(const std::string& text) {
  if (text.size() <= max_pattern_bytes) return text;
  return fail(Errc::invalid_argument,
              std::format("a pattern has at most {} bytes", max_pattern_bytes));
}

bool is_any_of(const std::vector<Interval>& targets, std::uint32_t index) {
  return std::ranges::any_of(targets, [index](const auto& range) { return range.contains(index); });
}

/// Like `lfs`, ignores the components that are not instantiated.
auto get_used_components(const fs::Layout& layout) {
  return layout.components | std::views::filter([&layout](const fs::LayoutComponent& component) {
           return !component.foreign && !component.is_extension() &&
                  (!layout.is_composite() || component.is_instantiated());
         });
}

/// Returns `field` of the last component that is in use, or 0.
template <class Number>
std::uint64_t get_last_value(const fs::Layout& layout, Number fs::LayoutComponent::* field) {
  std::uint64_t value = 0;
  for (const fs::LayoutComponent& component : get_used_components(layout)) value = component.*field;
  return value;
}

Verdict has_object_on(const std::vector<Interval>& osts, const FindCandidate& file) {
  if (!S_ISREG(file.entry.type)) return std::nullopt;
  return std::ranges::any_of(file.layout.components, [&](const fs::LayoutComponent& component) {
    return std::ranges::any_of(component.objects, std::bind_front(is_any_of, std::cref(osts)),
                               &fs::StripeObject::ost_index);
  });
}

Verdict is_in_pool(const std::string& pool, const FindCandidate& file) {
  if (file.layout.components.empty()) return pool.empty();
  return std::ranges::any_of(get_used_components(file.layout), [&](const auto& component) {
    return pool == "*" ? !component.pool.empty() : component.pool == pool;
  });
}

Verdict has_pattern(std::uint32_t patterns, const FindCandidate& file) {
  if (file.layout.components.empty() || file.layout.magic == fs::layout_magic::foreign) {
    return std::nullopt;
  }
  return std::ranges::any_of(file.layout.components, [patterns](const auto& component) {
    return (component.pattern & patterns) != 0;
  });
}

Result<fs::Attributes> read_local_times(const std::string& path) {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) {
    return fail(Errc::system,
                std::format("cannot stat {:?}: {}", path, std::generic_category().message(errno)));
  }
  const auto convert = [](statx_timestamp time) {
    return fs::Timestamp(std::chrono::seconds(time.tv_sec));
  };
  return fs::Attributes{.fid = {},
                        .birth_time = convert(status.stx_btime),
                        .access_time = convert(status.stx_atime),
                        .modification_time = convert(status.stx_mtime),
                        .change_time = convert(status.stx_ctime)};
}

FindTest::Input get_time_input(FindReference::Time field) {
  return field == &fs::Attributes::birth_time ? FindTest::Input::basic_attributes
                                              : FindTest::Input::attributes;
}

struct TimeField {
  char letter;
  std::string_view age_flag;
  std::string_view description;
  FindReference::Time field;
};
constexpr auto time_fields = std::to_array<TimeField>({
    {'a', "-A,--atime", "accessed", &fs::Attributes::access_time},
    {'m', "-M,--mtime", "modified", &fs::Attributes::modification_time},
    {'c', "-C,--ctime", "changed", &fs::Attributes::change_time},
    {'B', "-B,--btime,--Btime,--crtime", "created", &fs::Attributes::birth_time},
});

/// The handlers hold copies of it.
class FindFlags {
 public:
  using enum FindTest::Input;

  FindFlags(Flags flags, FindExpression& expression, Caller& caller)
      : flags_(flags), expression_(&expression), caller_(&caller) {}

  void add_entry_tests() {
    for (const int match_flags : {0, FNM_CASEFOLD}) {
      add_test(match_flags == 0 ? "-n,--name" : "--iname", "PATTERN",
               match_flags == 0 ? "The name matches a shell pattern" : "Like --name, ignoring case",
               entry, parse_pattern, [match_flags](const auto& pattern, const auto& file) {
                 return matches_name(pattern, match_flags, file.entry);
               });
    }
    add_test("-t,--type", "b|c|d|f|l|p|s", "The file has this type", entry, parse_file_type,
             [](std::uint32_t type, const auto& file) { return file.entry.type == type; });
  }

  void add_attribute_tests() {
    add_id_test("-u,-U,--uid,--user", "USER", "The owner", parse_user, &fs::Attributes::uid);
    add_id_test("-g,-G,--gid,--group", "GROUP", "The group", parse_group, &fs::Attributes::gid);
    add_id_test("--projid", "ID", "The project", make_integer_parser(0, UINT32_MAX),
                &fs::Attributes::project_id);
    add_test("--perm", "[-/]MODE",
             "The permissions are exactly MODE, or have all (-) or any (/) of it", basic_attributes,
             parse_permission_test,
             [](const auto& test, const auto& file) { return test(file.entry.attributes.mode); });
    add_test("-m,--mdt-index,--mdt", "MDT[,MDT]...", "The inode is on one of these MDTs",
             basic_attributes, std::bind_back(parse_targets, "MDT"),
             [](const auto& mdts, const auto& file) {
               return is_any_of(mdts, file.entry.attributes.mdt_index);
             });
    const auto parse_size = std::bind_back(parse_size_interval, S_BLKSIZE);
    add_number_test("-s,--size", "The size, in 512-byte blocks or with c, k, M, G, T or P",
                    attributes, parse_size,
                    [](const auto& file) { return file.entry.attributes.size_bytes; });
    add_number_test("-b,--blocks", "The allocated size, in the units of --size", attributes,
                    parse_size,
                    [](const auto& file) { return file.entry.attributes.block_count * S_BLKSIZE; });
    add_number_test("--links", "The number of hard links", link_count, parse_count_interval,
                    [](const auto& file) { return file.entry.attributes.link_count; });
  }

  void add_time_tests() {
    for (const TimeField& time : time_fields) {
      add_number_test(
          std::string(time.age_flag),
          std::format("Was {} N days ago, or with s, m, h, w or y", time.description),
          get_time_input(time.field), std::bind_back(parse_age_interval, now_),
          [field = time.field](const auto& file) { return file.entry.attributes.*field; });
    }
    for (const TimeField& time : time_fields) {
      for (const TimeField& reference : time_fields) add_newer_test(time, &reference);
      add_newer_test(time, nullptr);
    }
  }

  void add_layout_tests() {
    add_test("-O,-i,--ost,--obd,--stripe-index", "OST[,OST]...",
             "Has an object on one of these OSTs", layout, std::bind_back(parse_targets, "OST"),
             has_object_on);
    add_test("--pool", "POOL", "Is in POOL; * means any pool, and an empty string none", layout,
             parse_string, is_in_pool);
    add_test("-L,--layout", "PATTERN[,PATTERN]...",
             "Has a component that is raid0, overstriped, mdt or released", layout, parse_patterns,
             has_pattern);
    add_number_test("-c,--stripe-count", "The stripe count of the last instantiated component",
                    layout, parse_count_interval, [](const auto& file) {
                      return get_last_value(file.layout, &fs::LayoutComponent::stripe_count);
                    });
    add_number_test("-S,--stripe-size", "The stripe size of that component, such as 4M", layout,
                    parse_stripe_size, [](const auto& file) {
                      return get_last_value(file.layout, &fs::LayoutComponent::stripe_size);
                    });
    add_number_test("--component-count,--comp-count",
                    "The number of components, 0 in a plain layout", layout, parse_count_interval,
                    [](const auto& file) {
                      return file.layout.is_composite() ? file.layout.components.size() : 0;
                    });
    add_test("-N,--mirror-count", "[+-]N", "The number of mirrors in a composite layout", layout,
             parse_count_interval, [](const Interval& counts, const auto& file) -> Verdict {
               if (!file.layout.is_composite()) return std::nullopt;
               return counts.contains(file.layout.mirror_count);
             });
    add_test("-T,--mdt-count", "[+-]N", "The stripe count of a directory, 0 if it is not striped",
             directory_layout, parse_count_interval,
             [](const Interval& counts, const auto& file) -> Verdict {
               if (!file.entry.is_directory()) return std::nullopt;
               return counts.contains(file.directory_layout.stripes.size());
             });
  }

 private:
  static Result<std::function<bool(std::uint32_t)>> parse_permission_test(std::string_view text) {
    const bool needs_all = text.starts_with('-');
    const bool needs_any = text.starts_with('/');
    const Result<std::uint32_t> bits =
        parse_permissions(text.substr(needs_all || needs_any ? 1 : 0));
    if (!bits) return fail(bits.error());
    const std::uint32_t mask = needs_all ? *bits : ALLPERMS;
    if (needs_any) return [bits = *bits](std::uint32_t mode) { return (mode & bits) != 0; };
    return [bits = *bits, mask](std::uint32_t mode) { return (mode & mask) == bits; };
  }

  /// As in `lfs`, a number that is too small to be bytes is KiB.
  static Result<Interval> parse_stripe_size(std::string_view text) {
    constexpr std::size_t min_byte_digits = 5;
    const bool is_in_bytes = text.size() >= text.find_first_not_of("+-") + min_byte_digits;
    return parse_size_interval(text, is_in_bytes ? 1 : 1024);
  }

  /// The test is `matches(parse(value), candidate)`.
  void add_test(const std::string& name, const std::string& value_name, const std::string& help,
                FindTest::Input input, const auto& parse, auto matches) {
    flags_.add_option(
        {.name = name, .value_name = value_name, .help = help, .is_ordered = true},
        [expression = expression_, input, parse = auto(parse), matches](const std::string& text) {
          return parse(text).transform([&](auto value) {
            expression->tests.push_back({input, std::bind_front(matches, std::move(value)),
                                         std::exchange(expression->is_negation_pending, false)});
          });
        });
  }

  void add_number_test(const std::string& name, const std::string& help, FindTest::Input input,
                       const std::function<Result<Interval>(std::string_view)>& parse,
                       auto get_number) {
    add_test(name, "[+-]N", help, input, parse,
             [get_number](const Interval& interval, const FindCandidate& file) {
               return interval.contains(get_number(file));
             });
  }

  void add_id_test(const std::string& name, const std::string& value_name, const std::string& help,
                   const std::function<Result<std::uint64_t>(const std::string&)>& parse,
                   std::uint32_t fs::Attributes::* field) {
    add_test(name, value_name, help, basic_attributes, parse,
             [field](std::uint64_t id, const FindCandidate& file) {
               return file.entry.attributes.*field == id;
             });
  }

  /// Adds `-newerXY`, where Y is `t` if `reference` is null.
  void add_newer_test(const TimeField& time, const TimeField* reference) {
    const std::string name =
        std::format("--newer{}{}", time.letter, reference == nullptr ? 't' : reference->letter);
    const bool is_plain = name == "--newermm";
    const bool is_date = name == "--newermt";
    // One line of help describes all of the others.
    const std::string help = is_date ? "Was modified after TIME, such as '2026-01-31 23:59'"
                                     : "Was modified after FILE was; also --newerXY, as in find(1)";
    flags_.add_option({.name = is_plain ? "--newer," + name : name,
                       .value_name = reference == nullptr ? "TIME" : "FILE",
                       .help = help,
                       .is_ordered = true,
                       .is_hidden = !is_plain && !is_date},
                      std::bind_front(&FindFlags::parse_newer_test, *this, time.field,
                                      reference == nullptr ? nullptr : reference->field));
  }

  [[nodiscard]] Result<void> parse_newer_test(FindReference::Time field,
                                              FindReference::Time reference_field,
                                              const std::string& text) const {
    FindReference reference{
        {}, field, reference_field, std::exchange(expression_->is_negation_pending, false)};
    const bool is_date = reference_field == nullptr || text.starts_with('@');
    if (!is_date && text.contains(":/")) {
      return parse_remote_path(text, caller_->resolver).transform([&](RemotePath path) {
        reference.path = std::move(path);
        expression_->references.push_back(std::move(reference));
      });
    }
    return (is_date ? parse_date(text, *caller_, now_) : read_local_time(text, reference_field))
        .transform(
            [&](fs::Timestamp time) { expression_->tests.push_back(reference.make_test(time)); });
  }

  /// The daemon must not read the caller's files, so it gets `@SECONDS` in place of `path`.
  [[nodiscard]] Result<fs::Timestamp> read_local_time(const std::string& path,
                                                      FindReference::Time field) const {
    if (caller_->get_daemon() != nullptr) {
      return fail(Errc::invalid_argument, "the daemon does not read local files");
    }
    const Result<fs::Attributes> times = read_local_times(path);
    if (!times) return fail(times.error());
    const std::string replacement =
        std::format("@{}", ((*times).*field).time_since_epoch().count());
    for (auto [option, value] : caller_->arguments | std::views::pairwise) {
      if (value == path && option.contains("-newer")) {
        value = replacement;
        break;
      }
      if (value.contains("-newer") && value.ends_with("=" + path)) {
        value.replace(value.size() - path.size(), path.size(), replacement);
        break;
      }
    }
    return (*times).*field;
  }

  Flags flags_;
  FindExpression* expression_;
  Caller* caller_;
  fs::Timestamp now_ = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
};

}  // namespace

FindTest FindReference::make_test(fs::Timestamp reference_time) const {
  return {get_time_input(candidate_field),
          [field = candidate_field, reference_time](const FindCandidate& file) {
            return file.entry.attributes.*field > reference_time;
          },
          is_negated};
}

void add_find_test_flags(Flags flags, FindExpression& expression, Caller& caller) {
  flags.use_find_syntax(
      [&expression] { expression.is_negation_pending = !expression.is_negation_pending; });
  FindFlags find_flags(flags, expression, caller);
  find_flags.add_entry_tests();
  find_flags.add_attribute_tests();
  find_flags.add_time_tests();
  find_flags.add_layout_tests();
}

}  // namespace ulnet::cli
