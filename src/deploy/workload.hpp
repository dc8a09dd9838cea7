#pragma once

#include <memory>
#include <vector>

#include "record/request.hpp"

namespace warpkiln::detail {

class Engine;
struct NetworkSpec;

/// Reads a record, a workload or a network file; docs/formats.md gives them. A template that the engine has loaded wins
/// over the copy of its name in a record.
Requests read_requests(Engine& engine, const fs::path& file);
/// What a network needs at any size. A bundle keeps the network under the stem of `file`.
Requests network_requests(Engine& engine, const NetworkSpec& spec, const fs::path& file);

/// A request for every combination of the values, each of which may be a list (`1024,4096`), a range with a step
/// (`64..256:64`), a range with a factor (`1024..65536:x2`) or a list of ranges. The last name varies fastest. A text
/// is one value, whatever is in it.
Requests expand_requests(const std::shared_ptr<const Definition>& definition, const Params& params);

/// Replaces each text that is `@FILE` by that file, found from `folder`. It is for what people type: a record, a bundle
/// or a job must never make us read a file.
Params with_text_files(const Definition& definition, Params params, const fs::path& folder);
bool is_text_param(const Definition& definition, std::string_view name);
/// Adds the texts of `request`, of which each request has a copy, to `total`, and throws if that is past the limit.
void count_text_bytes(const Request& request, std::size_t& total);

/// Loads `folder` if it is a template, else every template below it.
void load_templates(Engine& engine, const fs::path& folder);

}  // namespace warpkiln::detail
