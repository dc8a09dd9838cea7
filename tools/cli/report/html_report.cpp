#include "report/html_report.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "measuring.hpp"
#include "report/plot.hpp"

namespace warpkiln::cli {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #8884; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.bar { background: #0072b2; height: .7rem; }
.wrong { color: #d55e00; }
figure { margin: 0; }
figure ul { list-style: none; padding: 0; font-size: 13px; }
svg { max-width: 48rem; }
svg text { fill: currentColor; font-size: 12px; }
.grid { fill: none; stroke: #8884; }
summary { cursor: pointer; margin: .6rem 0; }
)";

double number(const Json& object, const char* key) {
  return object.at(key).is_number() ? object.at(key).get<double>() : 0;
}

std::string text(const Json& object, const char* key) { return escape_html(object.at(key).get<std::string>()); }

/// The results by what is compiled in, so that each group differs in its sizes alone.
std::map<std::string, std::vector<const Json*>> group(const Json& results) {
  std::map<std::string, std::vector<const Json*>> groups;
  for (const Json& result : results) groups[result["series"]].push_back(&result);
  return groups;
}

std::string tip(const Json& result) {
  return fmt::format("{}: {:.1f} us", result["problem"].get<std::string>(), number(result, "microseconds"));
}

std::string results_table(const Json& document) {
  std::string html =
      R"(<table><tr><th>Problem</th><th>Config</th><th class="number">Time, &micro;s</th>)"
      R"(<th class="number">Floor, &micro;s</th><th class="number">GB/s</th><th class="number">TFLOP/s</th></tr>)";
  for (const Json& result : document["results"]) {
    const double time = number(result, "microseconds");
    const std::string fault = escape_html(result.value("fault", ""));
    html +=
        fmt::format(R"(<tr><td>{} {} <span class="wrong">{}</span></td><td>{}</td><td class="number">{:.1f}</td>)"
                    R"(<td class="number">{:.1f}</td><td class="number">{:.0f}</td><td class="number">{:.0f}</td></tr>)"
                    "\n",
                    text(result, "series"), escape_html(format_config(result["sizes"])), fault,
                    escape_html(format_config(result["config"])), time, floor_microseconds(document, result),
                    number(result, "bytes") / time / 1e3, number(result, "flops") / time / 1e6);
  }
  return html + "</table><p>The floor is the bytes that must move over the measured bandwidth of a copy.</p>\n";
}

std::string roofline(const Json& document) {
  std::vector<Series> all;
  double least = 1e300;
  double most = 0;
  for (const auto& [name, results] : group(document["results"])) {
    Series series{name, Series::Style::points};
    for (const Json* result : results) {
      const double intensity = number(*result, "flops") / number(*result, "bytes");
      if (!(intensity > 0)) continue;
      series.points.push_back(
          {intensity, number(*result, "flops") / number(*result, "microseconds") / 1e6, tip(*result)});
      least = std::min(least, intensity);
      most = std::max(most, intensity);
    }
    if (!series.points.empty()) all.push_back(std::move(series));
  }
  if (all.empty()) return "<p>A template declares no operation count, so it has no place on a roofline.</p>\n";

  const double terabytes = number(document, "bandwidth") / 1e12;
  const double peak = number(document, "peak_flops") / 1e12;
  const double ridge = peak > 0 ? peak / terabytes : 2 * most;
  const double start = std::min(least, ridge) / 2;
  Series roof{fmt::format("Roof: a measured {:.2f} TB/s", terabytes),
              Series::Style::guide,
              {{start, start * terabytes}, {ridge, ridge * terabytes}}};
  if (peak > 0) {
    roof.name += fmt::format(", and a nominal {:.0f} TFLOP/s in 16 bits at the top clock (half that in TF32)", peak);
    roof.points.push_back({2 * std::max(most, ridge), peak});
  }
  all.push_back(std::move(roof));
  return log_plot("Operations per byte", "TFLOP/s", all);
}

std::string time_against_size(const Json& document) {
  std::vector<Series> all;
  double least = 1e300;
  double most = 0;
  for (const auto& [name, results] : group(document["results"])) {
    Series& series = all.emplace_back(Series{name, Series::Style::line});
    for (const Json* result : results) {
      const double bytes = number(*result, "bytes");
      series.points.push_back({bytes, number(*result, "microseconds"), tip(*result)});
      least = std::min(least, std::max(bytes, 1.0));
      most = std::max(most, bytes);
    }
    std::sort(series.points.begin(), series.points.end(),
              [](const auto& left, const auto& right) { return left.x < right.x; });
  }
  const double bytes_per_us = number(document, "bandwidth") / 1e6;
  all.push_back({"Floor",
                 Series::Style::guide,
                 {{least / 1.5, least / 1.5 / bytes_per_us}, {most * 1.5, most * 1.5 / bytes_per_us}}});
  return log_plot("Size: bytes read and written", "Microseconds", all);
}

std::string candidates_table(const Json& result, bool open) {
  const double best = number(result, "kernel_microseconds");
  std::string rows;
  for (const Json& candidate : result["candidates"]) {
    const double time = number(candidate, "microseconds");
    const bool won = candidate["config"] == result["config"];
    const std::string last =
        candidate["rejection"].is_null()
            ? fmt::format(R"(<div class="bar" style="width:{:.0f}%"></div>)", std::min(100.0, 90 * best / time))
            : fmt::format(R"(<span class="wrong">Rejected: {}</span>)", text(candidate, "rejection"));
    rows += fmt::format(R"(<tr><td>{}{}</td><td class="number">{}</td><td style="width:45%">{}</td></tr>)"
                        "\n",
                        escape_html(format_config(candidate["config"])), won ? " <b>(chosen)</b>" : "",
                        time > 0 ? fmt::format("{:.1f}", time) : "", last);
  }
  return fmt::format(
      R"(<details{}><summary>{} {}: {}</summary><table><tr><th>Config</th><th class="number">Time, &micro;s</th>)"
      "<th>Speed</th></tr>{}</table></details>\n",
      open ? " open" : "", text(result, "series"), escape_html(format_config(result["sizes"])), text(result, "kernel"),
      rows);
}

}  // namespace

std::string html_report(std::string_view title, const Json& document) {
  std::string body = fmt::format("<h1>{} on the {}</h1>\n", escape_html(title), text(document, "gpu"));
  if (!document["results"].empty()) {
    body += results_table(document) + "<h2>Roofline</h2>\n" + roofline(document) + "<h2>Time against size</h2>\n" +
            time_against_size(document);
  }
  bool first = true;
  for (const Json& result : document["results"]) {
    if (!result.contains("candidates")) continue;
    if (first) body += "<h2>Candidates</h2>\n";
    body += candidates_table(result, std::exchange(first, false));
  }
  for (const Json& failure : document.value("failures", Json::array())) {
    body += fmt::format(R"(<p class="wrong">{} failed: {}</p>)"
                        "\n",
                        text(failure, "problem"), text(failure, "message"));
  }
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Warpkiln: {}</title><style>{}</style></head><body>
{}</body></html>
)",
                     escape_html(title), kStyle, body);
}

}  // namespace warpkiln::cli
