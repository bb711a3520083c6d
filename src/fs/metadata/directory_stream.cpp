#include "fs/metadata/directory_stream.hpp"

#include <algorithm>
#include <bit>

#include "fs/metadata/path_calls.hpp"

namespace ulnet::fs {
namespace {

constexpr std::size_t max_batch_size = 1024;
/// Most directories are small, and the MDT allocates all that is asked for.
constexpr std::uint32_t first_request_bytes = 64U << 10U;
/// For the later requests to all stripes together: about 5,000 entries.
constexpr std::uint32_t total_request_bytes = 256U << 10U;
constexpr std::uint32_t min_request_bytes = 16U << 10U;

}  // namespace

DirectoryStream::DirectoryStream(Metadata& metadata, Credentials credentials, InodeRef directory,
                                 std::vector<InodeRef> stripes, bool has_lost_stripe,
                                 const DirectoryOptions& options)
    : metadata_(metadata),
      credentials_(std::move(credentials)),
      directory_(std::move(directory)),
      stripes_(std::move(stripes)),
      options_(options),
      has_lost_stripe_(has_lost_stripe),
      merger_(stripes_.size(), options.start_cookie) {}

Task<Result<std::vector<DirectoryEntry>>> DirectoryStream::read(std::stop_token stop) {
  if (std::exchange(is_reading_, true)) {
    co_return fail_with_errno(EBUSY, "another read of this Directory is in progress");
  }
  const Context context{.credentials = credentials_, .stop = std::move(stop)};
  // The pages and attributes of any number of batches may all be cached.
  co_await resume_on(metadata_.get_worker());

  Result<void> result = co_await fill_batch(context);
  if (result && options_.dot_entries) result = co_await correct_dot_entries(context);
  if (const auto mask = options_.attributes; result && mask) {
    // An entry needs an MDT and then OSTs, so twice the window keeps both busy.
    result = co_await base::for_each_concurrently(
        batch_.size(), 2 * metadata_.get_options().max_mdt_rpcs_in_flight,
        [&](std::size_t index) { return fetch_attributes(context, batch_[index], *mask); });
  }
  is_reading_ = false;
  if (!result) co_return fail(std::move(result.error()));
  if (batch_.empty() && has_lost_stripe_) co_return fail_lost_stripe(*directory_);
  co_return std::exchange(batch_, {});
}

Task<Result<void>> DirectoryStream::fill_batch(const Context& context) {
  if (prefetches_.empty() && !merger_.is_at_end()) {
    prefetches_.resize(stripes_.size());
    for (std::size_t index = 0; index < stripes_.size(); ++index) {
      start_prefetch(index, options_.start_cookie);
    }
  }
  while (batch_.size() < max_batch_size && !merger_.is_at_end()) {
    if (const auto stripe_index = merger_.get_exhausted_stripe()) {
      const std::shared_ptr<Prefetch>& prefetch = prefetches_[*stripe_index];
      if (!batch_.empty() && !(prefetch && prefetch->pages)) break;
      auto supplied = co_await supply_pages(context, *stripe_index);
      if (!supplied) co_return supplied;
      continue;
    }
    const lustre::PageEntry& entry = merger_.take_entry();
    if (!options_.dot_entries && lustre::is_dot_or_dot_dot(entry.name)) continue;
    batch_.push_back({.name = std::string(entry.name),
                      .fid = entry.fid,
                      .type = entry.type,
                      .next_cookie = merger_.get_position()});
  }
  co_return {};
}

Task<Result<void>> DirectoryStream::supply_pages(const Context& context, std::size_t stripe_index) {
  std::shared_ptr<Prefetch>& prefetch = prefetches_[stripe_index];
  if (!prefetch) start_prefetch(stripe_index, merger_.get_position());
  if (!prefetch->pages) co_await prefetch->finished.wait(context.stop);
  std::optional<Result<PagesRef>> pages = std::move(prefetch->pages);
  if (!pages) co_return fail_interrupted(*stripes_[stripe_index]);
  prefetch.reset();
  if (!*pages) co_return fail(std::move(pages->error()));

  const std::uint64_t next_hash = (**pages)->end.next_hash;
  if (next_hash < lustre::end_of_directory) start_prefetch(stripe_index, next_hash);
  merger_.add_pages(std::move(**pages));
  co_return {};
}

void DirectoryStream::start_prefetch(std::size_t stripe_index, std::uint64_t start_hash) {
  const auto share_bytes =
      static_cast<std::uint32_t>(total_request_bytes / std::bit_ceil(stripes_.size()));
  const std::uint32_t size_bytes = std::clamp(
      share_bytes, min_request_bytes, start_hash == 0 ? first_request_bytes : total_request_bytes);
  prefetches_[stripe_index] = std::make_shared<Prefetch>();
  metadata_.spawn(
      run_prefetch(metadata_, {.credentials = credentials_, .stop = closing_.get_token()},
                   stripes_[stripe_index], start_hash, size_bytes, prefetches_[stripe_index]));
}

Task<> DirectoryStream::run_prefetch(Metadata& metadata, Context context, InodeRef stripe,
                                     std::uint64_t start_hash, std::uint32_t size_bytes,
                                     std::shared_ptr<Prefetch> prefetch) {
  prefetch->pages = co_await metadata.read_pages(context, *stripe, start_hash, size_bytes);
  prefetch->finished.notify_all();
}

/// In the pages, either entry may name a stripe, and the root's `..` may be outside the mount.
Task<Result<void>> DirectoryStream::correct_dot_entries(const Context& context) {
  for (DirectoryEntry& entry : batch_) {
    if (entry.name == ".") entry.fid = get_fid();
    if (entry.name != "..") continue;
    const auto parent = co_await metadata_.get_parent(context, *directory_);
    if (!parent) co_return fail(parent.error());
    entry.fid = *parent;
  }
  co_return {};
}

Task<Result<void>> DirectoryStream::fetch_attributes(const Context& context, DirectoryEntry& entry,
                                                     AttributeMask mask) {
  auto attributes = co_await path_calls::stat(
      metadata_, context, Location(get_fid(), entry.name).without_following(), mask);
  if (!attributes && context.stop.stop_requested()) co_return fail(std::move(attributes.error()));
  entry.attributes = std::move(attributes);
  co_return {};
}

}  // namespace ulnet::fs
