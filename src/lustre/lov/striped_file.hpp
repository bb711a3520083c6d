// The objects of one version of a file's layout, and the choice among its mirrors.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <memory>
#include <stop_token>
#include <type_traits>
#include <vector>

#include "lustre/lov/mirror.hpp"
#include "lustre/lov/mirror_failover.hpp"

namespace ulnet::lustre::lov {

class StripedFile : base::Immovable {
 public:
  /// `dom_address` is that of the file itself on its MDT. The components that `previous` has too
  /// keep their objects, and so their locks and cached data.
  StripedFile(TargetSet& targets, std::shared_ptr<const fs::Layout> layout,
              const osc::ObjectAddress& dom_address, const StripedFile* previous);

  [[nodiscard]] const std::shared_ptr<const fs::Layout>& get_layout() const { return layout_; }
  /// Null unless the file has data on its MDT.
  [[nodiscard]] osc::Object* get_dom_object() const { return dom_object_.get(); }

  /// Returns an estimate of its memory, without cached data.
  [[nodiscard]] std::size_t get_size_bytes() const;

  /// Awaits `function(mirror, stop)`, a Task<Result<T>>. With several mirrors, it goes on to the
  /// next if one fails, has a target that is down, or is slow.
  template <class Function>
  auto call_any_mirror(Function function, const std::stop_token& stop) {
    using Call = std::invoke_result_t<Function&, const Mirror&, std::stop_token>;
    if (mirrors_.size() == 1) return function(mirrors_.front(), stop);
    return call_with_failover<Call>(std::move(function), stop);
  }

 private:
  template <class Call, class Function>
  Call call_with_failover(Function function, std::stop_token stop) {
    MirrorFailover failover(targets_, {mirrors_.data(), mirrors_.size()}, current_index_, stop);
    while (failover.start_attempt()) {
      auto result = co_await function(mirrors_[failover.get_index()], failover.get_stop_token());
      if (result) {
        current_index_ = failover.get_index();
        co_return result;
      }
      failover.record_failure(std::move(result.error()));
    }
    co_return fail(failover.take_error());
  }

  void create_objects(Component& component, const osc::ObjectAddress& dom_address,
                      const StripedFile* previous);
  void create_mirrors();

  TargetSet& targets_;
  const std::shared_ptr<const fs::Layout> layout_;
  std::vector<Component> components_;
  /// Mirrors share it.
  std::shared_ptr<osc::Object> dom_object_;
  /// In order of preference. Never empty.
  boost::container::small_vector<Mirror, 1> mirrors_;
  /// Of the mirror that last served a call.
  std::size_t current_index_ = 0;
};

}  // namespace ulnet::lustre::lov
