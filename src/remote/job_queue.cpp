#include "remote/job_queue.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace warpkiln::detail {
namespace {

using namespace std::chrono_literals;
using Outcome = JobAnswer::Outcome;

constexpr std::int64_t kAnswerFormat = 1;
constexpr std::array<std::string_view, 4> kOutcomes{"done", "compile_error", "refused", "set_aside"};
constexpr std::size_t kLongestText = 64 << 10;

constexpr std::string_view kGroup = "workers";
constexpr std::string_view kMostJobs = "10000";
constexpr std::chrono::milliseconds kShortestPending = 60s;
constexpr std::chrono::milliseconds kAnswerLife = 5s;  // Hosts look at least once a second.
constexpr std::chrono::milliseconds kSetAsideLife = 1h;
constexpr std::chrono::milliseconds kWorkersRemembered = 24h;
constexpr std::chrono::milliseconds kBlock = 500ms;

// Where no worker has been, the jobs must not stay for ever.
constexpr std::string_view kPost = R"lua(
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if redis.call('XLEN', KEYS[2]) >= tonumber(ARGV[5]) then return -1 end
redis.call('XADD', KEYS[2], '*', 'recipe', ARGV[2], 'job', ARGV[3])
redis.call('SET', KEYS[1], 'pending', 'PX', ARGV[4])
if not redis.call('GET', KEYS[3]) then redis.call('PEXPIRE', KEYS[2], ARGV[4]) end
return 1)lua";

constexpr std::string_view kOpen = R"lua(
if redis.pcall('XPENDING', KEYS[1], ARGV[1]).err then
  redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[1], '0', 'MKSTREAM')
end
if redis.pcall('XPENDING', KEYS[1], ARGV[1], 'IDLE', 0, '-', '+', 1).err then
  return redis.error_reply('ERR workers need XPENDING with IDLE, which came with Redis 6.2')
end
redis.call('PERSIST', KEYS[1])
return redis.call('SET', KEYS[2], '1', 'PX', ARGV[2]))lua";

// The job goes first: a server that is full lets a script write only once it has begun to.
constexpr std::string_view kFinish = R"lua(
redis.call('XDEL', KEYS[2], ARGV[2])
redis.call('XACK', KEYS[2], ARGV[1], ARGV[2])
redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[4])
if ARGV[5] ~= '' then
  redis.call('XADD', KEYS[3], 'MAXLEN', '100', '*', 'recipe', ARGV[6], 'reason', ARGV[5], 'job', ARGV[7])
end
return 1)lua";

constexpr std::string_view kLeave = R"lua(
if #redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1, ARGV[2]) > 0 then return 0 end
return redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], ARGV[2]))lua";

std::string in_ms(std::chrono::milliseconds span) { return std::to_string(span.count()); }

JobQueue::Job read_entry(const RedisReply& entry) {
  JobQueue::Job job{entry.at(0).text.value_or(""), "", ""};
  const std::vector<RedisReply>& fields = entry.at(1).items;
  for (std::size_t index = 0; index + 1 < fields.size(); index += 2) {
    if (fields[index].text == "recipe") job.recipe = printable(fields[index + 1].text.value_or(""), 64);
    if (fields[index].text == "job") job.text = fields[index + 1].text.value_or("");
  }
  return job;
}

}  // namespace

JobAnswer JobAnswer::parse(std::string_view text) {
  try {
    const JsonField root = JsonField::parse(text, "a worker's answer");
    root.format(kAnswerFormat);
    const auto* outcome = std::find(kOutcomes.begin(), kOutcomes.end(), root.at("outcome").text());
    if (outcome == kOutcomes.end()) root.at("outcome").reject("is unknown");
    return {static_cast<Outcome>(outcome - kOutcomes.begin()), printable(root.at("message").text(), kLongestText),
            Digest::from_hex(root.at("compiler").text()).value_or(Digest()),
            printable(root.at("log").text(), kLongestText), root.at("options").texts()};
  } catch (const Error& error) {
    throw RemoteError(RemoteFault::forged, "{}", printable(error.what()));
  }
}

std::string JobAnswer::format() const {
  return dump({{"format", kAnswerFormat},
               {"outcome", kOutcomes.at(static_cast<std::size_t>(outcome))},
               {"message", message.substr(0, kLongestText)},
               {"compiler", compiler_id.hex()},
               {"log", log.substr(0, kLongestText)},
               {"options", options}});
}

JobQueue::JobQueue(std::shared_ptr<RedisClient> redis)
    : redis_(std::move(redis)),
      stream_(redis_->key("v1/queue")),
      set_aside_(redis_->key("v1/set-aside")),
      workers_(redis_->key("v1/workers")) {}

JobQueue::Status JobQueue::status(const std::string& recipe) {
  const RedisReply reply = redis_->run({"MGET", state_key(recipe), workers_});
  return {reply.at(0).text.value_or(""), reply.at(1).text.has_value()};
}

void JobQueue::post(const std::string& recipe, const std::string& seen, std::string_view job) {
  const std::string life = in_ms(std::max(redis_->address().wait, kShortestPending));
  const RedisReply reply =
      redis_->run({"EVAL", kPost, "3", state_key(recipe), stream_, workers_, seen, recipe, job, life, kMostJobs});
  if (reply.number < 0) throw RemoteError(RemoteFault::refused, "{} jobs are waiting; start more workers", kMostJobs);
}

void JobQueue::open_for_work() {
  redis_->run({"EVAL", kOpen, "2", stream_, workers_, kGroup, in_ms(kWorkersRemembered)});
}

std::optional<JobQueue::Job> JobQueue::next(const std::string& worker) {
  const RedisReply reply = redis_->run(
      {"XREADGROUP", "GROUP", kGroup, worker, "COUNT", "1", "BLOCK", in_ms(kBlock), "STREAMS", stream_, ">"},
      deadline_in(kBlock + redis_->address().timeout));
  if (reply.items.empty()) return std::nullopt;
  return read_entry(reply.at(0).at(1).at(0));
}

std::optional<JobQueue::Job> JobQueue::take_over(const std::string& worker) {
  const std::string silence = in_ms(redis_->address().lease);
  const RedisReply abandoned = redis_->run({"XPENDING", stream_, kGroup, "IDLE", silence, "-", "+", "1"});
  if (abandoned.items.empty()) return std::nullopt;
  const std::string id = abandoned.at(0).at(0).text.value_or("");
  const RedisReply claimed = redis_->run({"XCLAIM", stream_, kGroup, worker, silence, id});
  if (claimed.items.empty()) return std::nullopt;
  // Before Redis 7, an entry that was deleted meanwhile comes back as nil.
  Job job = claimed.at(0).items.empty() ? Job{id, "", ""} : read_entry(claimed.at(0));
  job.deaths = abandoned.at(0).at(3).number;
  return job;
}

void JobQueue::keep_alive(const std::string& worker, const std::string& job_id) {
  redis_->run({"XCLAIM", stream_, kGroup, worker, "0", job_id, "JUSTID"});
}

void JobQueue::finish(const Job& job, const JobAnswer& answer) {
  const bool aside = answer.outcome == Outcome::set_aside;
  redis_->run({"EVAL", kFinish, "3", state_key(job.recipe), stream_, set_aside_, kGroup, job.id, answer.format(),
               in_ms(aside ? kSetAsideLife : kAnswerLife), aside ? std::string_view(answer.message) : "", job.recipe,
               aside ? std::string_view(job.text).substr(0, 1 << 20) : ""});
}

void JobQueue::leave(const std::string& worker) { redis_->run({"EVAL", kLeave, "1", stream_, kGroup, worker}); }

JobQueue::Depth JobQueue::depth() {
  return {redis_->run({"XLEN", stream_}).number, redis_->run({"XLEN", set_aside_}).number};
}

}  // namespace warpkiln::detail
