#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recipe/recipe.hpp"
#include "store/signing.hpp"

/// How things lie on a remote; docs/formats.md gives the format. An envelope's digest and signature cover its name as
/// well as its contents, so none can be passed off as another.
namespace warpkiln::detail {

struct Keyring {
  /// Throws if a file cannot be read. A process that signs trusts its own key, and accepts nothing unsigned.
  static Keyring read(const fs::path& signing_key, const std::vector<fs::path>& trusted_keys);

  std::optional<PrivateKey> own;
  std::optional<std::vector<PublicKey>> trusted;  // Nothing: no signature is checked.
};

std::string seal_envelope(std::string_view name, std::string_view contents, const Keyring& keys);
/// The contents. Throws a RemoteError unless the envelope is sound, has this name, and satisfies `keys`.
std::string open_envelope(std::string_view name, std::string_view envelope, const Keyring& keys);
bool claims_signature(std::string_view envelope);

std::string encode_artifact(const Artifact& artifact);
/// Throws a RemoteError if it is malformed.
Artifact decode_artifact(std::string_view contents);

}  // namespace warpkiln::detail
