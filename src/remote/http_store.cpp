#include "remote/http_client.hpp"
#include "remote/object_store.hpp"

namespace warpkiln::detail {
namespace {

/// S3's name for an error. The rest of its answer may quote the request's credentials.
std::string error_code_of(const HttpResponse& response) {
  constexpr std::string_view kOpening = "<Code>";
  const std::size_t at = response.body.find(kOpening);
  if (at == std::string::npos) return "";
  const std::string text = response.body.substr(at + kOpening.size(), 64);
  return {text.begin(), std::find_if_not(text.begin(), text.end(), is_word)};
}

class HttpStore final : public ObjectStore {
 public:
  explicit HttpStore(const RemoteAddress& address) : is_s3_(address.kind == RemoteAddress::Kind::s3), http_(address) {}

  std::optional<StoredObject> get(const std::string& name, Deadline deadline) override {
    HttpResponse response = http_.request(name, std::nullopt, {}, deadline);
    if (response.status == 404 && error_code_of(response) != "NoSuchBucket") return std::nullopt;
    check("GET", response);
    return StoredObject{std::move(response.body), std::move(response.etag)};
  }

  void put(const std::string& name, std::string_view bytes, Deadline deadline) override {
    check("PUT", http_.request(name, bytes, {}, deadline));
  }

  bool replace(const std::string& name, const std::optional<StoredObject>& seen, std::string_view bytes,
               Deadline deadline) override {
    Strings condition;
    if (!seen) condition = {"If-None-Match: *"};
    if (seen && seen->etag.starts_with('"')) condition = {"If-Match: " + seen->etag};
    HttpResponse response = http_.request(name, bytes, condition, deadline);
    if (response.status == 412 || error_code_of(response) == "ConditionalRequestConflict") return false;
    if (response.status == 501) response = http_.request(name, bytes, {}, deadline);  // It has no conditional writes.
    check("PUT", response);
    return true;
  }

 private:
  std::string_view remedy(const HttpResponse& response) const {
    if (response.status / 100 == 3) return "; redirects are not followed, so check the URL, and for S3 the region";
    if (error_code_of(response) == "NoSuchBucket") return "; create the bucket";
    if (response.status == 405) return "; let the server take PUT, or add ?mode=read-only";
    if (response.status != 401 && response.status != 403) return "";
    return is_s3_ ? "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Reading needs s3:GetObject and "
                    "s3:ListBucket, and writing s3:PutObject"
                  : "; check the user and password in the URL";
  }

  void check(std::string_view method, const HttpResponse& response) const {
    if (response.status / 100 == 2) return;
    const bool passing = response.status >= 500 || response.status == 429 || response.status == 408;
    throw RemoteError(passing ? RemoteFault::unreachable : RemoteFault::refused, "{} was answered with {}{}", method,
                      trim(fmt::format("{} {}", response.status, error_code_of(response))), remedy(response));
  }

  bool is_s3_;
  HttpClient http_;
};

}  // namespace

std::unique_ptr<ObjectStore> http_store(const RemoteAddress& address) { return std::make_unique<HttpStore>(address); }

}  // namespace warpkiln::detail
