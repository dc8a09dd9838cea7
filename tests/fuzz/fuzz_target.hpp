#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "base/text.hpp"

namespace warpkiln::test {

/// A parser to fuzz. Define one at namespace scope in a file of targets/, named after it; nothing else lists them.
class FuzzTarget {
 public:
  /// `run` may refuse its input with an Error. Any other exception, crash or hang is a finding.
  FuzzTarget(const std::string& name, std::function<detail::Strings()> seeds,
             std::function<void(std::string_view)> run);

  static const std::map<std::string, const FuzzTarget*>& all();

  /// Valid inputs to start from.
  detail::Strings seeds() const { return seeds_(); }
  /// False if the input was refused.
  bool accepts(std::string_view input) const;

 private:
  std::function<detail::Strings()> seeds_;
  std::function<void(std::string_view)> run_;
};

/// Makes it a finding if `property` does not hold.
void expect(bool holds, const char* property);

/// The contents of a file of the repository, and of one of the samples of each format.
std::string repository_file(const std::string& path);
inline std::string sample_file(const std::string& path) { return repository_file("tests/formats/version_1/" + path); }

}  // namespace warpkiln::test
