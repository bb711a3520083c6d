// ulnet fs getdirstripe.
#include <utility>

#include "cli/files/effective_layout.hpp"
#include "cli/files/layout_text.hpp"

namespace ulnet::cli {
namespace {

struct GetdirstripeOptions : ListingOptions {
  bool default_layout = false;
  bool recursive = false;
  bool verbose = false;
  bool yaml = false;

  bool fid = false;
  bool mdt_count = false;
  bool mdt_index = false;
  bool mdt_hash = false;
  bool max_inherit = false;
  bool max_inherit_round_robin = false;

  [[nodiscard]] std::ptrdiff_t count_selected_fields() const {
    return std::ranges::count(
        std::array{fid, mdt_count, mdt_index, mdt_hash, max_inherit, max_inherit_round_robin},
        true);
  }
};

/// Returns the number of levels as `lfs` shows it, where -1 means unlimited.
int get_inherit_levels(std::uint8_t levels, std::uint8_t unlimited, std::uint8_t none) {
  if (levels == unlimited) return -1;
  return levels == none ? 0 : levels;
}

/// The fields that a directory's layout and its default layout share.
struct DirectoryStriping {
  explicit DirectoryStriping(const fs::DirectoryLayout& layout)
      : stripe_count(std::ssize(layout.stripes)),
        mdt_index(static_cast<std::int32_t>(layout.mdt_index)),
        hash_name(fs::format_name_hash(layout.hash_type)) {}
  explicit DirectoryStriping(const fs::DefaultDirectoryLayout& layout)
      : stripe_count(layout.stripe_count),
        mdt_index(static_cast<std::int32_t>(layout.mdt_index)),
        hash_name(fs::format_name_hash(layout.hash_type)),
        max_inherit(get_inherit_levels(layout.max_inherit, inherit_unlimited, inherit_none)),
        max_inherit_round_robin(get_inherit_levels(layout.max_inherit_round_robin,
                                                   round_robin_unlimited, round_robin_none)) {}

  std::int64_t stripe_count;
  std::int32_t mdt_index;
  std::string hash_name;
  int max_inherit = 0;
  int max_inherit_round_robin = 0;
};

class GetdirstripeCommand {
 public:
  GetdirstripeCommand(Lister& lister, const GetdirstripeOptions& options)
      : lister_(lister),
        options_(options),
        shows_all_(options.verbose || options.count_selected_fields() == 0) {}

  void run() {
    lister_.walk(options_.session.paths, Lister::Links::follow_operands,
                 {.max_depth = options_.recursive ? UINT32_MAX : 0,
                  .visit = std::bind_front(&GetdirstripeCommand::visit, this)},
                 std::bind_front(&GetdirstripeCommand::write_entry, this));
  }

 private:
  Task<> visit(tree::Entry& entry, const fs::Context& context) {
    if (!entry.is_directory()) co_return;
    fs::FileSystem& file_system = lister_.get_file_system();
    auto layout = co_await file_system.get_directory_layout(context, entry.get_location());
    if (layout && options_.default_layout && !layout->default_layout) {
      layout = (co_await read_inherited_directory_layout(file_system, context, entry.fid))
                   .transform([](const auto& inherited) {
                     return fs::DirectoryLayout{.default_layout = inherited};
                   });
    }
    if (layout) {
      entry.data = std::move(*layout);
    } else {
      entry.error = std::move(layout.error());
    }
  }

  void write_entry(const tree::Entry& entry, const std::string& path) {
    if (entry.error) return lister_.report_lfs_error("getdirstripe failed for", path, entry);
    const auto* const layout = std::any_cast<fs::DirectoryLayout>(&entry.data);
    if (layout == nullptr) return;
    const DirectoryStriping striping =
        options_.default_layout
            ? DirectoryStriping(layout->default_layout.value_or(fs::DefaultDirectoryLayout{}))
            : DirectoryStriping(*layout);
    if (lister_.is_json) {
      return lister_.write_record(
          path, [&](JsonWriter& record) { add_fields(record, entry.fid, *layout, striping); });
    }
    if (options_.recursive) {
      lister_.write_name((options_.default_layout ? "(Default)" : "") + path);
      lister_.write("\n");
    }
    if (layout->foreign && !options_.default_layout) {
      const auto magic = options_.verbose ? std::optional(layout->magic) : std::nullopt;
      return write_foreign_layout(lister_, *layout->foreign, magic);
    }
    write_fields(entry.fid, striping);
    if (shows_all_ && !options_.default_layout) write_stripes(entry.fid, *layout);
  }

  void write_fields(const fs::Fid& fid, const DirectoryStriping& striping) {
    constexpr std::size_t yaml_label_width = 19;
    const bool has_labels = shows_all_ || options_.count_selected_fields() > 1;
    std::string_view separator;
    const auto write_field = [&](bool is_shown, std::string_view label, const auto& value) {
      if (!is_shown) return;
      lister_.write(std::exchange(separator, options_.yaml ? "\n" : " "));
      if (has_labels) lister_.write_formatted("{:{}}", label, options_.yaml ? yaml_label_width : 0);
      lister_.write_formatted("{}", value);
    };
    const std::uint32_t magic =
        options_.default_layout ? fs::directory_magic::inherited : fs::directory_magic::striped;
    write_field(options_.verbose || options_.fid, "lmv_fid: ", format_bare_fid(fid));
    write_field(options_.verbose, "lmv_magic: ", std::format("{:#x}", magic));
    write_field(shows_all_ || options_.mdt_count, "lmv_stripe_count: ", striping.stripe_count);
    write_field(shows_all_ || options_.mdt_index, "lmv_stripe_offset: ", striping.mdt_index);
    write_field(shows_all_ || options_.mdt_hash, "lmv_hash_type: ", striping.hash_name);
    if (options_.default_layout) {
      write_field(shows_all_ || options_.max_inherit, "lmv_max_inherit: ", striping.max_inherit);
      write_field(shows_all_ || options_.max_inherit_round_robin,
                  "lmv_max_inherit_rr: ", striping.max_inherit_round_robin);
    }
    lister_.write("\n");
  }

  void write_stripes(const fs::Fid& fid, const fs::DirectoryLayout& layout) {
    if (options_.yaml) {
      lister_.write("lmv_objects:\n");
      if (!layout.is_striped()) write_stripe({.fid = fid, .mdt_index = layout.mdt_index});
    } else if (layout.is_striped()) {
      lister_.write("mdtidx\t\t FID[seq:oid:ver]\n");
    }
    for (const fs::DirectoryStripe& stripe : layout.stripes) write_stripe(stripe);
  }

  void write_stripe(const fs::DirectoryStripe& stripe) {
    const auto mdt_index = static_cast<std::int32_t>(stripe.mdt_index);
    if (options_.yaml) {
      lister_.write_formatted("      - l_mdt_idx: {}\n        l_fid:     {}\n", mdt_index,
                              format_bare_fid(stripe.fid));
    } else {
      lister_.write_formatted("{:6}\t\t {}\t\t\n", mdt_index, to_string(stripe.fid));
    }
  }

  void add_fields(JsonWriter& record, const fs::Fid& fid, const fs::DirectoryLayout& layout,
                  const DirectoryStriping& striping) const {
    record.add("fid", fid);
    record.add("stripe_count", striping.stripe_count);
    record.add("mdt_index", striping.mdt_index);
    record.add("hash_type", striping.hash_name);
    if (options_.default_layout) {
      record.add("max_inherit", striping.max_inherit);
      record.add("max_inherit_rr", striping.max_inherit_round_robin);
      return;
    }
    add_foreign_layout(record, layout.foreign);
    JsonWriter stripes = record.add_array("stripes");
    for (const fs::DirectoryStripe& stripe : layout.stripes) {
      JsonWriter element = stripes.add_object();
      element.add("mdt_index", static_cast<std::int32_t>(stripe.mdt_index));
      element.add("fid", stripe.fid);
    }
  }

  Lister& lister_;
  const GetdirstripeOptions& options_;
  bool shows_all_;
};

}  // namespace

void declare_getdirstripe(Flags flags, Caller& caller) {
  const auto options = std::make_shared<GetdirstripeOptions>();
  flags.add_flag("-D,--default", "Show the layout that new subdirectories get",
                 options->default_layout);
  flags.add_flag("-r,--recursive", "Show whole trees", options->recursive);
  flags.add_flag("-v,--verbose", "Show every field", options->verbose);
  flags.add_flag("-y,--yaml", "Print YAML", options->yaml);
  flags.add_flag("-c,-T,--mdt-count", "Print the stripe count", options->mdt_count);
  flags.add_flag("-i,-m,--mdt-index", "Print the index of the first MDT", options->mdt_index);
  flags.add_flag("-H,--mdt-hash", "Print the hash type", options->mdt_hash);
  flags.add_flag("-F,--fid", "Print the FID", options->fid);
  flags.add_flag("-X,--max-inherit", "With -D, print how many levels inherit the layout",
                 options->max_inherit);
  flags.add_flag("--max-inherit-rr", "With -D, print how many levels choose MDTs round-robin",
                 options->max_inherit_round_robin);
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { GetdirstripeCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
