// ulnet fs find.
#include <algorithm>

#include "cli/files/attribute_text.hpp"
#include "cli/files/effective_layout.hpp"
#include "cli/files/find_tests.hpp"
#include "cli/files/lister.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

struct FindOptions : ListingOptions {
  FindExpression expression;
  std::uint32_t min_depth = 0;
  std::uint32_t max_depth = UINT32_MAX;
  bool null_terminated = false;
};

class FindCommand {
 public:
  using Input = FindTest::Input;

  FindCommand(Lister& lister, const FindOptions& options)
      : lister_(lister), options_(options), tests_(options.expression.tests) {}

  void run() {
    if (!resolve_references()) return;
    std::ranges::stable_sort(tests_, {}, &FindTest::input);
    tree::Options walk_options{.max_depth = options_.max_depth};
    // If every entry needs attributes, they come with the directory.
    if (!tests_.empty() && tests_.front().input == Input::basic_attributes) {
      walk_options.attributes = fs::AttributeMask::basic;
    } else if (!tests_.empty() && tests_.front().input == Input::attributes) {
      walk_options.attributes = fs::AttributeMask::all;
    }
    listed_input_ = walk_options.attributes ? tests_.front().input : Input::entry;
    needs_visit_ = !tests_.empty() && tests_.back().input > listed_input_;
    if (needs_visit_) walk_options.visit = std::bind_front(&FindCommand::visit, this);
    lister_.walk(options_.session.paths, Lister::Links::never_follow, std::move(walk_options),
                 std::bind_front(&FindCommand::write_entry, this));
  }

 private:
  bool resolve_references() {
    for (const FindReference& reference : options_.expression.references) {
      lister_.walk({&reference.path, 1}, Lister::Links::follow_operands,
                   {.attributes = fs::AttributeMask::all, .max_depth = 0},
                   [&](const tree::Entry& entry, const std::string& path) {
                     if (entry.error) return lister_.report_lfs_error("cannot stat", path, entry);
                     const fs::Timestamp time = entry.attributes.*reference.reference_field;
                     tests_.push_back(reference.make_test(time));
                   });
    }
    return tests_.size() ==
           options_.expression.tests.size() + options_.expression.references.size();
  }

  /// Fetches each input only if the cheaper tests have accepted `entry`. Sets `data` for a match.
  Task<> visit(tree::Entry& entry, const fs::Context& context) {
    if (entry.depth < options_.min_depth) co_return;
    // A long pattern is slow to match, and a whole batch of entries could stall the worker.
    if (tests_.front().input == Input::entry) {
      co_await resume_on(lister_.get_file_system().get_worker());
    }
    FindCandidate candidate{entry};
    Input known_input = listed_input_;
    for (const FindTest& test : tests_) {
      if (test.input > known_input) {
        known_input = test.input;
        if (auto result = co_await fetch(known_input, entry, candidate, context); !result) {
          entry.error = std::move(result.error());
          co_return;
        }
      }
      if (!test.accepts(candidate)) co_return;
    }
    entry.data = true;
  }

  Task<Result<void>> fetch(Input input, tree::Entry& entry, FindCandidate& candidate,
                           const fs::Context& context) {
    const auto store = [](auto result, auto& destination) -> Result<void> {
      if (!result) return fail(std::move(result.error()));
      destination = std::move(*result);
      return {};
    };
    fs::FileSystem& file_system = lister_.get_file_system();
    if (input == Input::layout) {
      co_return store(
          co_await layouts_.read(file_system, context, entry.get_location(), entry.type),
          candidate.layout);
    }
    if (input == Input::directory_layout) {
      if (!entry.is_directory()) co_return {};
      co_return store(co_await file_system.get_directory_layout(context, entry.get_location()),
                      candidate.directory_layout);
    }
    const bool needs_all =
        input == Input::attributes || (input == Input::link_count && entry.is_directory());
    const auto mask = needs_all ? fs::AttributeMask::all : fs::AttributeMask::basic;
    co_return store(co_await file_system.stat(context, entry.get_location(), mask),
                    entry.attributes);
  }

  [[nodiscard]] bool is_match(const tree::Entry& entry) const {
    if (needs_visit_) return entry.data.has_value();
    const FindCandidate candidate{entry};
    return entry.event != tree::Event::leave && entry.depth >= options_.min_depth &&
           std::ranges::all_of(tests_, [&](const auto& test) { return test.accepts(candidate); });
  }

  void write_entry(const tree::Entry& entry, const std::string& path) {
    if (entry.error) return lister_.report_lfs_error("find failed for", path, entry);
    if (!is_match(entry)) return;
    if (lister_.is_json) {
      return lister_.write_record(
          path, [&](JsonWriter& record) { add_identity(record, entry.type, entry.fid); });
    }
    lister_.write_name(path);
    lister_.write({options_.null_terminated ? "\0" : "\n", 1});
  }

  Lister& lister_;
  const FindOptions& options_;
  std::vector<FindTest> tests_;
  /// What an entry has without a visit.
  Input listed_input_ = Input::entry;
  bool needs_visit_ = false;
  LayoutReader layouts_;
};

}  // namespace

void declare_find(Flags flags, Caller& caller) {
  const auto options = std::make_shared<FindOptions>();
  add_find_test_flags(flags, options->expression, caller);
  flags.add_option({.name = "-D,--maxdepth",
                    .value_name = "N",
                    .help = "Descend at most N levels below an operand"},
                   options->max_depth, make_integer_parser(0, UINT32_MAX));
  flags.add_option({.name = "-d,--mindepth",
                    .value_name = "N",
                    .help = "Skip the files that are less than N levels below an operand"},
                   options->min_depth, make_integer_parser(0, UINT32_MAX));
  flags.add_flag("-0,--print0", "End each path with NUL", options->null_terminated);
  flags.add_ignored_flag("-P,--print", "Ignored: matching paths are always printed");
  flags.add_ignored_flag("--lazy", "Ignored: sizes are always exact");
  flags.add_option({.name = "--threads", .value_name = "N", .help = "Ignored: RPCs always overlap"},
                   [](const std::string&) -> Result<void> { return {}; });
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { FindCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
