// Serializes a Site to a Document.
#pragma once

#include <string_view>

#include "config/document.hpp"
#include "config/site.hpp"

namespace ulnet::config {

/// Begins each line of the `ulnet` section, which has the settings that lnet.conf cannot express.
/// lnetctl rejects an unknown section, but reads these lines as comments.
inline constexpr std::string_view extension_prefix = "#ulnet> ";

/// Returns `site` in the format of `lnetctl export --backup`.
Document to_lnet_conf(const Site& site);
/// Returns the nets, routes, peers and routing flag of `site`, without tunables.
Document to_summary(const Site& site);

// Fragments of lnet.conf.
Document to_document(const Route& route);
Document to_document(const Peer& peer);
/// Adds the `settings` that belong to `section` to `parent`, under the key of that section.
void add_section(Document& parent, Section section, const ParameterValues& settings);

}  // namespace ulnet::config
