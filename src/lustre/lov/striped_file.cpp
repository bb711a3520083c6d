#include "lustre/lov/striped_file.hpp"

#include <algorithm>
#include <random>
#include <ranges>

#include "lustre/wire/layout.hpp"

namespace ulnet::lustre::lov {

StripedFile::StripedFile(TargetSet& targets, std::shared_ptr<const fs::Layout> layout,
                         const osc::ObjectAddress& dom_address, const StripedFile* previous)
    : targets_(targets), layout_(std::move(layout)) {
  components_.reserve(layout_->components.size());
  for (const fs::LayoutComponent& entry : layout_->components) {
    Component& component = components_.emplace_back(&entry);
    if (has_current_data(entry)) create_objects(component, dom_address, previous);
  }
  create_mirrors();
}

std::size_t StripedFile::get_size_bytes() const {
  constexpr std::size_t object_bytes = sizeof(osc::Object) + sizeof(ResourceState);
  std::size_t size_bytes = sizeof(StripedFile);
  for (const Component& component : components_) {
    size_bytes += sizeof(Component) + (component.objects.size() * object_bytes);
  }
  return size_bytes;
}

void StripedFile::create_objects(Component& component, const osc::ObjectAddress& dom_address,
                                 const StripedFile* previous) {
  if (component.layout->is_on_mdt()) {
    if (previous != nullptr && !dom_object_) dom_object_ = previous->dom_object_;
    if (!dom_object_) dom_object_ = std::make_shared<osc::Object>(targets_, dom_address);
    component.objects.push_back(dom_object_);
    return;
  }
  if (previous != nullptr) {
    const auto same = std::ranges::find_if(previous->components_, [&](const Component& other) {
      return !other.objects.empty() && other.layout->objects == component.layout->objects;
    });
    if (same != previous->components_.end()) {
      component.objects = same->objects;
      return;
    }
  }
  for (const fs::StripeObject& stripe : component.layout->objects) {
    component.objects.push_back(std::make_shared<osc::Object>(
        targets_, osc::ObjectAddress{.target_index = stripe.ost_index, .id = stripe.id}));
  }
}

void StripedFile::create_mirrors() {
  std::uint64_t layout_end = 0;
  for (const fs::LayoutComponent& entry : layout_->components) {
    layout_end = std::max(layout_end, entry.end);
  }
  // Without a mirror state, the IDs are left over from mirrors that have been split off.
  if ((layout_->flags & fs::layout_flag::mirror_state_mask) == 0 || components_.empty()) {
    mirrors_.emplace_back(components_, layout_end);
    return;
  }
  const auto is_same_mirror = [](const Component& first, const Component& second) {
    return first.layout->get_mirror_id() == second.layout->get_mirror_id();
  };
  for (const auto mirror : components_ | std::views::chunk_by(is_same_mirror)) {
    mirrors_.emplace_back(std::span<const Component>(mirror), layout_end);
  }
  // Clients spread their reads over the mirrors of equal rank.
  thread_local std::minstd_rand random(std::random_device{}());
  std::ranges::shuffle(mirrors_, random);
  std::ranges::sort(mirrors_, std::greater{}, &Mirror::get_rank);
}

}  // namespace ulnet::lustre::lov
