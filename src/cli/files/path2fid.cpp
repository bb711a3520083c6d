// ulnet fs path2fid.
#include "cli/files/lister.hpp"

namespace ulnet::cli {
namespace {

void list_fids(Lister& lister, std::span<const RemotePath> paths) {
  const auto write_fid = [&](const tree::Entry& entry, const std::string& path) {
    if (entry.error) return lister.report_lfs_error("cannot get fid for", path, entry);
    if (lister.is_json) {
      return lister.write_record(path, [&](JsonWriter& record) { record.add("fid", entry.fid); });
    }
    if (paths.size() > 1) lister.write_name(path + ": ");
    lister.write(to_string(entry.fid) + "\n");
  };
  lister.walk(paths, Lister::Links::never_follow, {.max_depth = 0}, write_fid);
}

}  // namespace

void declare_path2fid(Flags flags, Caller& caller) {
  const auto options = std::make_shared<ListingOptions>();
  add_listing_action(flags, caller, options,
                     [options](Lister& lister) { list_fids(lister, options->session.paths); });
}

}  // namespace ulnet::cli
