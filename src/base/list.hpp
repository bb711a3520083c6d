// Intrusive lists: insertion does not allocate, and any element can be unlinked in constant time.
#pragma once

#include <boost/intrusive/list.hpp>

namespace ulnet::base {

/// Base class that links an object into one List with the same `Tag`. The destructor unlinks it.
template <class Tag = void>
using Hook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Tag = void>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<Hook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

/// Removes and returns the first element, or null if `list` is empty. Safe in a loop that modifies
/// `list`.
template <class L>
L::value_type* pop(L& list) {
  if (list.empty()) return nullptr;
  auto& first = list.front();
  list.pop_front();
  return &first;
}

}  // namespace ulnet::base
