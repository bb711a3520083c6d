#include "fs/data/data_layer.hpp"

#include <bit>
#include <format>

#include "fs/data/read_ahead.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::fs {
namespace {

using lustre::lov::Mirror;
using lustre::lov::StripeRange;

/// Each repetition needs another layout change or lost lock during the call.
constexpr unsigned max_call_attempts = 32;
constexpr std::uint64_t max_read_ahead_bytes = std::uint64_t{64} << 20U;

struct FileData final : InodeData {
  [[nodiscard]] std::size_t get_size_bytes() const override {
    return sizeof(FileData) + (striped_file ? striped_file->get_size_bytes() : 0);
  }

  /// For the layout that was last used.
  std::shared_ptr<lustre::lov::StripedFile> striped_file;
};

FileData& get_file_data(Inode& inode) {
  if (!inode.data) inode.data = std::make_unique<FileData>();
  return static_cast<FileData&>(*inode.data);  // NOLINT(*-static-cast-downcast)
}

/// An OST answers ESTALE to a read whose lock it no longer has.
bool is_lock_loss(const Error& error) {
  return lustre::is_eviction(error) || get_errno(error) == ESTALE;
}

/// Returns the state of the DoM part if `stripe` is that part, and an open has brought all of it.
const DomState* find_inline_data(const Inode& inode, const StripeRange& stripe) {
  const DomState* const state = stripe.get_object().is_on_mdt() ? inode.get_dom_state() : nullptr;
  return state != nullptr && state->bytes.size() == state->attributes.size_bytes ? state : nullptr;
}

void raise_time(Timestamp& time, std::int64_t seconds) {
  time = std::max(time, Timestamp(std::chrono::seconds(seconds)));
}

}  // namespace

DataLayer::DataLayer(lustre::TargetSet& targets, Metadata& metadata, std::size_t cache_bytes)
    : targets_(targets),
      metadata_(metadata),
      pages_(targets.get_worker(), cache_bytes - get_metadata_share(cache_bytes)) {
  metadata.set_data_attribute_source(*this);
}

std::uint64_t DataLayer::get_max_read_ahead_bytes() const {
  const std::uint64_t share = std::min(pages_.get_capacity_bytes() / 3, max_read_ahead_bytes);
  return share < ReadAhead::min_window_bytes ? 0 : std::bit_floor(share);
}

template <class T, class Function>
Task<Result<T>> DataLayer::run_on_layout(const Context& context, Inode& inode, Access access,
                                         Function function) {
  for (unsigned attempt = 1;; ++attempt) {
    const auto file = co_await get_striped_file(context, inode, access);
    if (!file) co_return fail(file.error());
    Result<T> result = co_await (*file)->call_any_mirror(
        [&](const Mirror& mirror, std::stop_token stop) {
          return function(*file, mirror, std::move(stop));
        },
        context.stop);
    if (!result && (context.stop.stop_requested() || attempt == max_call_attempts)) {
      co_return result;
    }
    if (!result && is_lock_loss(result.error())) continue;

    // After an error too: a migration destroys the old objects.
    auto layout = co_await metadata_.get_layout(context, inode);
    if (!layout) co_return result ? fail(std::move(layout.error())) : std::move(result);
    if (*layout == (*file)->get_layout()) co_return result;
    if (attempt == max_call_attempts) {
      co_return fail_with_errno(ESTALE, std::format("the layout of {} changed {} times in one call",
                                                    to_string(inode.get_fid()), attempt));
    }
  }
}

Task<Result<DataLayer::StripedFileRef>> DataLayer::get_striped_file(const Context& context,
                                                                    Inode& inode, Access access) {
  auto layout = co_await metadata_.get_layout(context, inode);
  if (layout && (*layout)->is_released()) {
    // Only the MDT knows the size of a released file, so Metadata repeats its getattr.
    if (access == Access::attributes) co_return fail_with_errno(ESTALE, "the file was released");
    layout = co_await metadata_.restore(context, inode);
  }
  if (!layout) co_return fail(std::move(layout.error()));

  StripedFileRef& file = get_file_data(inode).striped_file;
  if (!file || file->get_layout() != *layout) {
    if (auto readable = lustre::check_readable(**layout); !readable) {
      co_return fail(readable.error());
    }
    const lustre::osc::ObjectAddress dom_address{.kind = lustre::TargetKind::mdt,
                                                 .target_index = inode.get_attributes().mdt_index,
                                                 .id = to_object_id(inode.get_fid())};
    file = std::make_shared<lustre::lov::StripedFile>(targets_, *layout, dom_address, file.get());
  }
  if (const DomState* state = inode.get_dom_state();
      state != nullptr && file->get_dom_object() != nullptr) {
    file->get_dom_object()->set_dom_attributes(state->attributes);
  }
  co_return file;
}

Task<Result<void>> DataLayer::add_data_attributes(const Context& context, Inode& inode,
                                                  Attributes& attributes) {
  const auto layout = co_await metadata_.get_layout(context, inode);
  if (!layout) co_return fail(layout.error());
  if ((*layout)->magic == layout_magic::foreign) co_return {};
  const auto data = co_await run_on_layout<lustre::Lvb>(
      context, inode, Access::attributes,
      [](const StripedFileRef& /*file*/, const Mirror& mirror, std::stop_token stop) {
        return mirror.get_attributes(std::move(stop));
      });
  if (!data) co_return fail(data.error());
  attributes.size_bytes = data->size_bytes;
  // ZFS counts blocks late, and some programs take a file with none for one hole.
  attributes.block_count = std::max<std::uint64_t>(data->block_count, data->size_bytes > 0 ? 1 : 0);
  raise_time(attributes.access_time, data->access_time);
  raise_time(attributes.modification_time, data->modification_time);
  raise_time(attributes.change_time, data->change_time);
  co_return {};
}

Task<Result<std::uint64_t>> DataLayer::seek(const Context& context, Inode& inode,
                                            std::uint64_t offset, SeekTarget target) {
  const auto found = co_await run_on_layout<std::uint64_t>(
      context, inode, Access::data,
      [=](const StripedFileRef& /*file*/, const Mirror& mirror, std::stop_token stop) {
        return mirror.seek(offset, target, std::move(stop));
      });
  if (found == lustre::max_file_bytes) co_return fail_with_errno(ENXIO);
  co_return found;
}

Task<Result<std::size_t>> DataLayer::read(const Context& context, Inode& inode, FileRead request) {
  co_return co_await run_on_layout<std::size_t>(
      context, inode, Access::data,
      [&](const StripedFileRef& file, const Mirror& mirror, std::stop_token stop) {
        return read_mirror(inode, file, mirror, request, std::move(stop));
      });
}

// An object reads as zeros past its end, which may be a hole or the end of the file. The size that
// is checked before the read excludes zeros that an append then replaces, and the size that is
// checked after it excludes those that a truncation has left. Neither costs an RPC under locks.
Task<Result<std::size_t>> DataLayer::read_mirror(const Inode& inode, const StripedFileRef& file,
                                                 const Mirror& mirror, FileRead& request,
                                                 std::stop_token stop) {
  const std::uint64_t requested_end = request.offset + request.buffer.size();
  const auto end = co_await mirror.clamp_to_size(requested_end, stop);
  if (!end) co_return fail(end.error());
  if (*end <= request.offset) co_return 0;
  const auto mapped = mirror.map_range({request.offset, *end});
  if (!mapped) co_return fail(mapped.error());

  if (*end == requested_end && !request.prefetch_range.is_empty()) {
    const lustre::ByteRange range = std::exchange(request.prefetch_range, {});
    if (auto ahead = mirror.map_range(range.intersect({0, mirror.get_layout_end()}))) {
      if (!ahead->stripes.empty() && find_inline_data(inode, ahead->stripes.front()) != nullptr) {
        ahead->stripes.erase(ahead->stripes.begin());
      }
      prefetches_.spawn(prefetch(file, std::move(*ahead), request.prefetch_stop));
    }
  }
  for (const lustre::ByteRange& hole : mapped->uninstantiated_ranges) {
    std::ranges::fill(request.buffer.subspan(hole.start - request.offset, hole.get_size()),
                      std::byte{0});
  }
  const auto filled = co_await base::for_each_concurrently(
      mapped->stripes.size(), lustre::lov::max_concurrent_stripes,
      [&](std::size_t index) { return read_stripe(inode, mapped->stripes[index], request, stop); });
  if (!filled) co_return fail(filled.error());

  const auto final_end = co_await mirror.clamp_to_size(*end, stop);
  if (!final_end) co_return fail(final_end.error());
  co_return std::max(*final_end, request.offset) - request.offset;
}

Task<Result<void>> DataLayer::read_stripe(const Inode& inode, const StripeRange& stripe,
                                          const FileRead& request, std::stop_token stop) {
  const lustre::ObjectBuffer buffer = stripe.select_buffer(request.offset, request.buffer);
  if (const DomState* state = find_inline_data(inode, stripe)) {
    buffer.copy_from(0, state->bytes);
    buffer.slice({state->bytes.size(), lustre::max_file_bytes}).fill_with_zeros();
    co_return {};
  }
  lustre::osc::Object& object = stripe.get_object();
  if (const auto attributes = object.get_cached_attributes();
      attributes && attributes->size_bytes <= stripe.object_range.start) {
    buffer.fill_with_zeros();
    co_return {};
  }
  if (request.is_direct) {
    co_return co_await object.read(buffer, lustre::osc::Locking::by_server, stop);
  }
  co_return co_await pages_.read(object, buffer, stop);
}

Task<> DataLayer::prefetch([[maybe_unused]] StripedFileRef file, lustre::lov::MappedRange ranges,
                           std::stop_token stop) {
  // A read that needs the data will repeat the RPC, and report its error.
  std::ignore = co_await base::for_each_concurrently(
      ranges.stripes.size(), lustre::lov::max_concurrent_stripes, [&](std::size_t index) {
        const StripeRange& stripe = ranges.stripes[index];
        return pages_.prefetch(stripe.get_object(), stripe.object_range, stop);
      });
}

}  // namespace ulnet::fs
