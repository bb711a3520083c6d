// ulnet fs getstripe.
#include "cli/files/effective_layout.hpp"
#include "cli/files/layout_text.hpp"
#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

struct GetstripeOptions : ListingOptions {
  LayoutStyle style;
  bool mdt_index = false;
  bool directory = false;
  bool recursive = false;
  bool verbose = false;
  bool quiet = false;
  bool raw = false;
  bool no_follow = false;

  [[nodiscard]] std::uint32_t get_max_depth() const {
    if (recursive) return UINT32_MAX;
    return !verbose && (directory || mdt_index || style.fields != 0) ? 0 : 1;
  }

  [[nodiscard]] LayoutStyle resolve_style() const {
    LayoutStyle resolved = style;
    resolved.shows_path = get_max_depth() > 0;
    if (resolved.fields == 0) resolved.fields = layout_field::standard;
    if (verbose) resolved.fields = layout_field::standard | layout_field::details;
    if (quiet) resolved.fields = layout_field::objects;
    return resolved;
  }
};

/// In a directory's `layout`, 0 stands for the value in `defaults`.
void fill_in_defaults(fs::Layout& layout, const fs::DefaultStriping& defaults) {
  for (fs::LayoutComponent& component : layout.components) {
    if (component.stripe_size == 0) component.stripe_size = defaults.stripe_size;
    if (component.stripe_count == 0 && !component.is_on_mdt()) {
      component.stripe_count = defaults.stripe_count;
    }
  }
}

class GetstripeCommand {
 public:
  GetstripeCommand(Lister& lister, const GetstripeOptions& options)
      : lister_(lister), options_(options), style_(options.resolve_style()) {}

  void run() {
    lister_.walk(options_.session.paths,
                 options_.no_follow ? Lister::Links::never_follow : Lister::Links::follow_operands,
                 {.max_depth = options_.get_max_depth(),
                  .visit = std::bind_front(&GetstripeCommand::visit, this)},
                 std::bind_front(&GetstripeCommand::write_entry, this));
  }

 private:
  Task<> visit(tree::Entry& entry, const fs::Context& context) {
    Result<FileLayout> file = co_await fetch_layout(entry, context);
    if (file) {
      entry.data = std::move(*file);
    } else if (!S_ISLNK(entry.type)) {  // Like `lfs`, skip a link that cannot be followed.
      entry.error = std::move(file.error());
    }
  }

  Task<Result<FileLayout>> fetch_layout(const tree::Entry& entry, const fs::Context& context) {
    fs::FileSystem& file_system = lister_.get_file_system();
    fs::Location location = entry.get_location();
    location.follow = !options_.no_follow;
    const auto attributes = co_await file_system.stat(context, location, fs::AttributeMask::basic);
    if (!attributes) co_return fail(attributes.error());
    FileLayout file{.layout = {},
                    .fid = attributes->fid,
                    .is_directory = attributes->is_directory(),
                    .mdt_index = attributes->mdt_index,
                    .is_operand = entry.depth == 0};
    if (options_.mdt_index && !lister_.is_json) co_return file;

    auto layout = co_await layouts_.read(file_system, context, location, attributes->mode);
    if (!layout) co_return fail(std::move(layout.error()));
    if (layout->components.empty() && layout->magic != fs::layout_magic::none) {
      co_return fs::fail_with_errno(EOPNOTSUPP, std::format("unknown layout {:#x}", layout->magic));
    }
    file.layout = std::move(*layout);
    if (!file.is_directory) {
      // A kernel client reports the MDT in this field.
      for (fs::LayoutComponent& component : file.layout.components) {
        if (!component.is_on_mdt()) continue;
        component.stripe_generation = static_cast<std::uint16_t>(file.mdt_index);
      }
      co_return file;
    }
    if (file.layout.components.empty()) file.layout = make_unset_layout();
    if (!options_.raw) fill_in_defaults(file.layout, file_system.get_default_striping());
    co_return file;
  }

  void write_entry(const tree::Entry& entry, const std::string& path) {
    if (entry.error) return lister_.report_lfs_error("getstripe failed for", path, entry);
    const auto* const file = std::any_cast<FileLayout>(&entry.data);
    if (file == nullptr) return;
    if (lister_.is_json) {
      return lister_.write_record(path, [file](JsonWriter& record) {
        record.add("fid", file->fid);
        record.add("mdt_index", file->mdt_index);
        add_layout(record, file->layout);
      });
    }
    if (!options_.mdt_index) return write_layout(lister_, path, *file, style_);
    if (options_.verbose) {
      lister_.write_name(path);
      lister_.write("\nmdt_index:\t");
    }
    lister_.write_formatted("{}\n", file->mdt_index);
  }

  Lister& lister_;
  const GetstripeOptions& options_;
  LayoutStyle style_;
  LayoutReader layouts_;
};

void add_layout_field_flags(Flags flags, LayoutStyle& style) {
  const auto add_field = [&](const std::string& name, const std::string& description,
                             std::uint32_t selector) {
    flags.add_ordered_flag(name, "Print " + description,
                           [&style, selector] { style.fields |= selector; });
  };
  add_field("-c,--stripe-count", "the stripe count", layout_field::stripe_count);
  add_field("-S,--stripe-size", "the stripe size", layout_field::stripe_size);
  add_field("-i,--stripe-index", "the index of the first OST", layout_field::stripe_index);
  add_field("-p,--pool", "the OST pool", layout_field::pool);
  add_field("-L,--layout", "the pattern", layout_field::pattern);
  add_field("-g,--generation", "the layout generation", layout_field::generation);
  add_field("-F,--fid", "the FID", layout_field::fid);
  add_field("-z,--extension-size,--ext-size", "the extension size", layout_field::extension_size);
  add_field("-N,--mirror-count", "the number of mirrors", layout_field::mirror_count);
  add_field("--component-count,--comp-count", "the number of components",
            layout_field::component_count);
  add_field("--component-flags,--comp-flags", "the flags of the component",
            layout_field::component_flags);
  add_field("--component-start,--comp-start", "the start of the component",
            layout_field::component_start);
  add_field("-E,--component-end,--comp-end", "the end of the component",
            layout_field::component_end);
  flags.add_flag_with_attached_value(
      {.name = "-I,--component-id,--comp-id",
       .value_name = "ID",
       .help = "Print the ID of the component; with =ID, select that component"},
      [&style](const std::string& text) -> Result<void> {
        if (!text.empty()) {
          return make_integer_parser(1, INT32_MAX)(text).transform(
              [&style](std::uint64_t id) { style.component_id = static_cast<std::uint32_t>(id); });
        }
        style.fields |= layout_field::component_id;
        return {};
      });
  flags.add_option(
      {.name = "--mirror-id", .value_name = "ID", .help = "Select the components of one mirror"},
      style.mirror_id, make_integer_parser(1, INT16_MAX));
}

}  // namespace

void declare_getstripe(Flags flags, Caller& caller) {
  const auto options = std::make_shared<GetstripeOptions>();
  flags.add_flag("-d,--directory", "Show a directory's default layout, and not its entries",
                 options->directory);
  flags.add_flag("-r,--recursive", "Show whole trees", options->recursive);
  flags.add_flag("-v,--verbose", "Show every field", options->verbose);
  flags.add_flag("-q,--quiet", "Show only the objects", options->quiet);
  flags.add_flag("-y,--yaml", "Print YAML", options->style.yaml);
  flags.add_flag("-R,--raw", "Print 0 in place of the file system's defaults", options->raw);
  flags.add_flag("--no-follow", "Do not follow symbolic links", options->no_follow);
  flags.add_flag("-m,--mdt-index,--mdt", "Print the index of the MDT", options->mdt_index);
  add_layout_field_flags(flags, options->style);
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { GetstripeCommand(lister, *options).run(); });
}

}  // namespace ulnet::cli
