#include "cli/files/layout_text.hpp"

#include <algorithm>
#include <utility>

#include "cli/files/attribute_text.hpp"

namespace ulnet::cli {
namespace {

namespace field = layout_field;

/// `FID_SEQ_LOV_DEFAULT`: the layout is the file system's default.
constexpr std::uint64_t default_layout_sequence = UINT64_MAX;
/// A lower sequence is reserved, and `lfs` prints it in decimal.
constexpr std::uint64_t first_object_sequence = 12;
constexpr std::uint16_t any_ost = 0xffff;
constexpr std::uint64_t extension_unit_bytes = 1024;

std::string_view get_foreign_type_name(std::uint32_t type) {
  constexpr std::uint32_t symbolic_link_type = 0xda05;
  constexpr std::array<std::string_view, 5> names{"none", "posix", "pccrw", "pccro", "S3"};
  if (type < names.size()) return names.at(type);
  return type == symbolic_link_type ? "symlink" : "unknown";
}

/// Like `%#x`, which has no prefix for 0.
std::string format_c_hexadecimal(std::uint64_t value) {
  return value == 0 ? "0" : std::format("{:#x}", value);
}

int get_stripe_count(const fs::LayoutComponent& component) {
  return component.is_extension() ? 0 : static_cast<std::int16_t>(component.stripe_count);
}

/// Returns the index of the first OST, or -1 if the server will choose it.
std::int64_t get_stripe_offset(const fs::LayoutComponent& component) {
  if (!component.objects.empty()) return component.objects.front().ost_index;
  return component.stripe_generation == any_ost ? -1 : component.stripe_generation;
}

class LayoutWriter {
 public:
  LayoutWriter(Lister& lister, const FileLayout& file, const LayoutStyle& style)
      : lister_(lister), file_(file), layout_(file.layout), style_(style) {}

  void write(std::string_view path) {
    const fs::LayoutComponent& first = layout_.components.front();
    const bool is_plain = !layout_.is_composite() && !asks_for_components();
    if (is_plain && has(field::details) && first.file_fid.sequence == default_layout_sequence) {
      lister_.write("(Default) ");
    }
    const bool is_foreign = layout_.magic == fs::layout_magic::foreign;
    const bool omits_path =
        is_foreign ? file_.is_operand : file_.is_directory && style_.fields == field::objects;
    if (style_.shows_path && !style_.yaml && !omits_path) {
      lister_.write_name(path);
      lister_.write("\n");
    }
    if (is_plain || is_foreign) return write_striping(first);
    write_composite_header();
    indent_ = "      ";
    if (!has_all(field::standard) && !style_.component_id && !style_.mirror_id) {
      return write_component(find_current_component());
    }
    for (const fs::LayoutComponent& component : layout_.components) {
      if (style_.component_id.value_or(component.id) == component.id &&
          style_.mirror_id.value_or(component.get_mirror_id()) == component.get_mirror_id()) {
        write_component(component);
      }
    }
  }

 private:
  [[nodiscard]] bool has(std::uint32_t fields) const { return (style_.fields & fields) != 0; }
  [[nodiscard]] bool has_all(std::uint32_t fields) const { return (~style_.fields & fields) == 0; }

  [[nodiscard]] bool asks_for_components() const {
    return style_.component_id ||
           (!has_all(field::standard) &&
            has(field::component_count | field::component_id | field::component_flags |
                field::component_start | field::component_end));
  }

  /// Returns the one that single fields describe: the last before any that is not instantiated.
  [[nodiscard]] const fs::LayoutComponent& find_current_component() const {
    const auto& components = layout_.components;
    if (has(field::extension_size)) {
      const auto extension = std::ranges::find_if(components, &fs::LayoutComponent::is_extension);
      return extension == components.end() ? components.back() : *extension;
    }
    const auto next = std::ranges::find_if_not(components, &fs::LayoutComponent::is_instantiated);
    return next == components.begin() ? components.back() : *std::prev(next);
  }

  void write_line(std::uint32_t selector, std::string_view label, const auto& value) {
    if (!has(selector)) return;
    const bool is_alone = style_.fields == selector;
    lister_.write_formatted("{}{}\n", is_alone ? "" : label, value);
  }

  void write_composite_header() {
    if (has(field::details)) {
      const std::string_view directory_flags = layout_.mirror_count > 1 ? "mirrored" : "";
      lister_.write_formatted(
          "composite_header:\n  lcm_magic:         0x{:08X}\n  lcm_size:          {}\n"
          "  lcm_flags:         {}\n",
          layout_.magic, layout_.encoded_bytes,
          file_.is_directory ? std::string(directory_flags)
                             : fs::format_layout_flags(layout_.flags));
    }
    const std::string indent = style_.yaml ? "" : "  ";
    write_line(field::generation, indent + "lcm_layout_gen:    ", layout_.generation);
    write_line(field::mirror_count, indent + "lcm_mirror_count:  ", layout_.mirror_count);
    write_line(field::component_count, indent + "lcm_entry_count:   ",
               layout_.is_composite() ? layout_.components.size() : 0);
    if (has(field::details) || style_.yaml) lister_.write("components:\n");
  }

  void write_component(const fs::LayoutComponent& component) {
    const auto format_id = [&](std::uint32_t id) {
      return component.id == 0 ? "N/A" : std::to_string(id);
    };
    const bool is_list_item = has(field::details) || style_.yaml;
    if (is_list_item) {
      lister_.write_formatted("  - lcme_id:             {}\n", format_id(component.id));
    } else {
      write_line(field::component_id, "    lcme_id:             ", format_id(component.id));
    }
    write_line(field::mirror_id, "    lcme_mirror_id:      ", format_id(component.get_mirror_id()));
    write_line(field::component_flags,
               "    lcme_flags:          ", fs::format_component_flags(component.flags));
    if (component.timestamp != 0 || (component.flags & fs::component_flag::no_sync) != 0) {
      const fs::Timestamp time{std::chrono::seconds(component.timestamp)};
      write_line(field::component_flags, "    lcme_timestamp:      ",
                 style_.yaml ? std::to_string(component.timestamp)
                             : format_local_time(lister_.caller, time, "'%FT%T%z'"));
    }
    write_line(field::component_start, "    lcme_extent.e_start: ", component.start);
    write_line(field::component_end, "    lcme_extent.e_end:   ",
               component.end == fs::end_of_file ? "EOF" : std::to_string(component.end));
    if (has(field::details) && !style_.yaml) {
      lister_.write_formatted("    lcme_offset:         {}\n    lcme_size:           {}\n",
                              component.encoded_offset, component.encoded_bytes);
    }
    if (is_list_item) lister_.write("    sub_layout:\n");
    write_striping(component);
  }

  void write_striping(const fs::LayoutComponent& component) {
    if (component.foreign) {
      const auto magic = has(field::details) ? std::optional(component.magic) : std::nullopt;
      return write_foreign_layout(lister_, *component.foreign, magic);
    }
    write_identity(component);
    write_parameters(component);
    if (has(field::objects)) write_objects(component);
    if (!style_.yaml) lister_.write("\n");
  }

  void write_identity(const fs::LayoutComponent& component) {
    const fs::Fid& fid = file_.is_directory ? file_.fid : component.file_fid;
    if (has(field::details) && !file_.is_directory) {
      lister_.write_formatted(
          "{0}lmm_magic:         0x{1:08X}\n{0}lmm_seq:           {2}\n{0}lmm_object_id:     {3}\n",
          indent_, component.magic, format_c_hexadecimal(fid.sequence),
          format_c_hexadecimal(fid.object_id));
    }
    write_line(has(field::details) ? field::details : field::fid, indent_ + "lmm_fid:           ",
               style_.yaml ? format_bare_fid(fid) : to_string(fid));
  }

  /// Those of a directory share one line.
  void write_parameters(const fs::LayoutComponent& component) {
    std::string_view separator;
    const auto write_parameter = [&](std::uint32_t selector, std::string_view label, auto value) {
      if (!has(selector)) return;
      lister_.write(std::exchange(separator, file_.is_directory && !style_.yaml ? " " : "\n"));
      if (style_.fields != selector) {
        lister_.write_formatted("{}{}{}", indent_, file_.is_directory ? "" : "lmm_", label);
      }
      lister_.write_name(std::format("{}", value));
    };
    write_parameter(field::stripe_count, "stripe_count:  ", get_stripe_count(component));
    if (component.is_extension()) {
      write_parameter(field::extension_size,
                      "extension_size: ", component.stripe_size * extension_unit_bytes);
    } else {
      write_parameter(field::stripe_size, "stripe_size:   ", component.stripe_size);
    }
    write_parameter(field::pattern, "pattern:       ", fs::format_pattern(component.pattern));
    if (!file_.is_directory) {
      write_parameter(field::generation, "layout_gen:    ",
                      component.is_instantiated() ? component.stripe_generation : 0);
    }
    write_parameter(field::stripe_index,
                    component.is_on_mdt() ? "mdt_index:     " : "stripe_offset: ",
                    get_stripe_offset(component));
    if (!component.pool.empty() && component.pool != "ignore") {
      write_parameter(field::pool, "pool:          ", component.pool);
    }
    if (!separator.empty()) lister_.write("\n");
  }

  void write_objects(const fs::LayoutComponent& component) {
    const bool lists_osts =
        file_.is_directory && indent_.empty() && component.magic == fs::layout_magic::specific;
    if (component.objects.empty() && !lists_osts) return;
    const bool is_table = indent_.empty() && !style_.yaml;
    lister_.write(is_table ? "\tobdidx\t\t objid\t\t objid\t\t group\n"
                           : indent_ + "lmm_objects:\n");
    std::size_t stripe_index = 0;
    for (const fs::StripeObject& object : component.objects) write_object(stripe_index++, object);
    for (const std::uint32_t ost_index : component.requested_osts) {
      if (!lists_osts) break;
      if (is_table) {
        lister_.write_formatted("\t{:6}\t{:>14}\t{:>13}\t{:>14}\n", ost_index, "N/A", "N/A", "N/A");
      } else {
        write_object(0, {.id = {}, .ost_index = ost_index});
      }
    }
  }

  void write_object(std::size_t stripe_index, const fs::StripeObject& object) {
    const fs::Fid fid = to_fid(object.id, object.ost_index);
    if (style_.yaml) {
      lister_.write_formatted("      - l_ost_idx: {}\n        l_fid:     {}\n", object.ost_index,
                              format_bare_fid(fid));
    } else if (!indent_.empty()) {
      lister_.write_formatted("      - {:3}: {{ l_ost_idx: {:3}, l_fid: {} }}\n", stripe_index,
                              object.ost_index, to_string(fid));
    } else {
      const std::uint64_t number = get_object_number(object.id);
      const std::uint64_t sequence = get_object_sequence(object.id);
      lister_.write_formatted("\t{:6}\t{:14}\t{:>13}\t{:>14}\n", object.ost_index, number,
                              format_c_hexadecimal(number),
                              sequence < first_object_sequence ? std::to_string(sequence)
                                                               : format_c_hexadecimal(sequence));
    }
  }

  Lister& lister_;
  const FileLayout& file_;
  const fs::Layout& layout_;
  const LayoutStyle& style_;
  /// Empty for a plain layout.
  std::string indent_;
};

void add_component(JsonWriter& object, const fs::LayoutComponent& component) {
  object.add("id", component.id);
  object.add("mirror_id", component.get_mirror_id());
  object.add("flags", component.flags == 0 ? "" : fs::format_component_flags(component.flags));
  object.add("start", component.start);
  if (component.end == fs::end_of_file) {
    object.add_null("end");
  } else {
    object.add("end", component.end);
  }
  if (component.foreign) return add_foreign_layout(object, component.foreign);
  object.add("pattern", fs::format_pattern(component.pattern));
  object.add("stripe_count", get_stripe_count(component));
  if (component.is_extension()) {
    object.add("extension_size", component.stripe_size * extension_unit_bytes);
  } else {
    object.add("stripe_size", component.stripe_size);
  }
  object.add("stripe_offset", get_stripe_offset(component));
  object.add("pool", component.pool);
  JsonWriter objects = object.add_array("objects");
  for (const fs::StripeObject& stripe : component.objects) {
    JsonWriter element = objects.add_object();
    element.add("ost_index", stripe.ost_index);
    element.add("fid", to_fid(stripe.id, stripe.ost_index));
  }
}

}  // namespace

fs::Layout make_unset_layout() {
  const fs::LayoutComponent component{.flags = 0,
                                      .pattern = 0,
                                      .file_fid{.sequence = default_layout_sequence},
                                      .stripe_generation = any_ost};
  return {.components{component}, .magic = fs::layout_magic::plain};
}

void write_layout(Lister& lister, std::string_view path, const FileLayout& file,
                  const LayoutStyle& style) {
  if (!file.layout.components.empty()) return LayoutWriter(lister, file, style).write(path);
  lister.write_name(path);
  lister.write(" has no stripe info\n");
}

void write_foreign_layout(Lister& lister, const fs::ForeignLayout& foreign,
                          std::optional<std::uint32_t> magic_if_verbose) {
  if (magic_if_verbose) {
    lister.write_formatted(
        "lfm_magic:         0x{:08X}\nlfm_length:          {}\n"
        "lfm_type:          0x{:08X} ({})\nlfm_flags:          0x{:08X}\n",
        *magic_if_verbose, foreign.value.size(), foreign.type, get_foreign_type_name(foreign.type),
        foreign.flags);
  }
  lister.write("lfm_value:     '");
  lister.write_name(foreign.value.substr(0, foreign.value.find('\0')));
  lister.write("'\n\n");
}

std::string format_bare_fid(const fs::Fid& fid) {
  const std::string text = to_string(fid);
  return text.substr(1, text.size() - 2);
}

void add_layout(JsonWriter& object, const fs::Layout& layout) {
  object.add("composite", layout.is_composite());
  object.add("generation", layout.generation);
  object.add("mirror_count", layout.mirror_count);
  JsonWriter components = object.add_array("components");
  for (const fs::LayoutComponent& component : layout.components) {
    JsonWriter element = components.add_object();
    add_component(element, component);
  }
}

void add_foreign_layout(JsonWriter& object, const std::optional<fs::ForeignLayout>& foreign) {
  if (!foreign) return;
  JsonWriter fields = object.add_object("foreign");
  fields.add("type", foreign->type);
  fields.add("flags", foreign->flags);
  fields.add("value", foreign->value);
}

}  // namespace ulnet::cli
