#include <cmath>

#include "coordinator/cli/units.h"
#include "coordinator/report/summary.h"

namespace gptq {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --mark: #2a6fc9; --faint: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.15rem; }
p, small { opacity: .75; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: left; vertical-align: top; white-space: nowrap; }
.summary td { white-space: normal; }
.scroll { overflow-x: auto; }
.cells td, .cells th { text-align: right; }
.bar { display: inline-block; height: .8rem; margin-right: .5rem; background: var(--mark); }
svg { width: 100%; font-size: 12px; fill: currentColor; }
polyline { fill: none; stroke: var(--mark); stroke-width: 2; }
.plain { stroke: #888; stroke-dasharray: 5 4; }
line { stroke: var(--faint); }
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool special = std::string_view("&<>\"'").contains(letter);
    html += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

std::string error_chart(const OrderedJson& layers) {
  constexpr double kLeft = 44;
  constexpr double kWidth = 800;
  constexpr double kBottom = 220;
  constexpr double kHeight = 200;
  double top = 0.001;
  for (const OrderedJson& layer : layers)
    top = std::max({top, mean_error(layer, "error"), mean_error(layer, "plain_rounding_error")});
  const double decade = std::pow(10, std::floor(std::log10(top / 4)));
  const double tick = decade * std::ceil(top / 4 / decade);
  const auto y_of = [&](double error) { return kBottom - kHeight * error / (4 * tick); };
  const auto x_of = [&](std::size_t layer) {
    return kLeft + kWidth * (static_cast<double>(layer) + 0.5) / static_cast<double>(layers.size());
  };

  std::string svg = R"(<svg viewBox="0 0 960 260" role="img" aria-label="Mean error by layer">)";
  for (int i = 0; i <= 4; ++i) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5:.3g}%</text>)",
        kLeft, kLeft + kWidth, y_of(i * tick), kLeft - 6, y_of(i * tick) + 4, 100 * i * tick);
  }
  for (std::size_t layer = 0; layer < layers.size(); layer += ceil_div(std::ssize(layers), 16))
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x_of(layer), kBottom + 17, layer);
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">layer</text>)", kLeft + kWidth / 2, kBottom + 35);
  for (const auto& [key, style, label, shift] :
       {std::tuple{"plain_rounding_error", "plain", "plain rounding", -3}, {"error", "", "this model", 11}}) {
    svg += fmt::format(R"(<polyline class="{}" points=")", style);
    for (std::size_t layer = 0; layer < layers.size(); ++layer)
      svg += fmt::format("{:.1f},{:.1f} ", x_of(layer), y_of(mean_error(layers[layer], key)));
    svg += fmt::format(R"("/><text x="{:.1f}" y="{:.1f}">{}</text>)", kLeft + kWidth + 6,
                       y_of(mean_error(layers.back(), key)) + shift, label);
  }
  return svg + "</svg>";
}

std::string error_table(const OrderedJson& layers, bool shows_bits) {
  double top = 1e-9;
  for (const OrderedJson& layer : layers) {
    for (const OrderedJson& module : layer["modules"]) top = std::max(top, number_in(module["error"]));
  }
  std::string html = R"(<div class="scroll"><table class="cells"><tr><th>Layer</th>)";
  for (const OrderedJson& module : layers.front()["modules"]) {
    const std::string name = module["name"];
    html += fmt::format(R"(<th title="{}">{}</th>)", escaped(name), escaped(name.substr(name.find('.') + 1)));
  }
  for (const OrderedJson& layer : layers) {
    html += fmt::format("</tr>\n<tr><th>{}</th>", layer["layer"].get<Index>());
    for (const OrderedJson& module : layer["modules"]) {
      const double error = number_in(module["error"]);
      html +=
          module["bits"].is_null()
              ? "<td><small>skipped</small></td>"
              : fmt::format(
                    R"html(<td style="background: rgb(230 120 30 / {:.2f})">{:.1f} <small>({:.1f}){}</small></td>)html",
                    0.7 * error / top, 100 * error, 100 * number_in(module["plain_rounding_error"]),
                    shows_bits ? fmt::format(" {}b", module["bits"].get<int>()) : "");
    }
  }
  return html + "</tr></table></div>";
}

std::string zeros_table(const OrderedJson& modules) {
  std::string html =
      R"(<div class="scroll"><table><tr><th>Module</th><th>Shape</th><th>Of the weights</th><th>Zeros</th></tr>)";
  for (const OrderedJson& module : modules) {
    const double sparsity = module["sparsity"];
    html += fmt::format(
        R"(<tr><td>{}</td><td>{} × {}</td><td>{:.3g}%</td><td><span class="bar" style="width: {:.1f}vmin"></span>{:.2f}%</td></tr>)",
        escaped(module["name"].get<std::string>()), module["shape"][0].get<Index>(), module["shape"][1].get<Index>(),
        100 * module["share"].get<double>(), 25 * sparsity, 100 * sparsity);
  }
  return html + "</table></div>";
}

std::string phase_table(const OrderedJson& phases) {
  double top = 1e-9;
  for (const double seconds : phases) top = std::max(top, seconds);
  std::string html = "<table>";
  for (const auto& [name, value] : phases.items()) {
    const double seconds = value;
    if (seconds > 0)
      html += fmt::format(R"(<tr><th>{}</th><td><span class="bar" style="width: {:.1f}vmin"></span>{:.1f} s</td></tr>)",
                          escaped(name), 50 * seconds / top, seconds);
  }
  return html + "</table>";
}

}  // namespace

std::string report_page(const OrderedJson& report) {
  std::string summary;
  for (const auto& [label, text] : summary_of(report))
    summary += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", label, escaped(text));
  const double bits = report["mean_bits"];
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}, quantized</title>
<style>{1}</style>
<h1>{0}, quantized</h1>
<p>{2}</p>
<table class="summary">{3}</table>
<h2>Error by layer</h2>
<p>How far rounding moves a module's {4}, relative to their size: the mean over each layer's modules.</p>
{5}
<h2>Error by module</h2>
<p>In percent, and in brackets what rounding each weight to nearest would have given.</p>
{6}
<h2>Time by phase</h2>
<p>On rank 0, for the layers that were kept, in all runs of the job.</p>
{7}
<h2>Zeros by module</h2>
<p>Counted in what was written. Rounding makes some, also where nothing is pruned.</p>
{8}
</html>
)",
      escaped(report["model"].get<std::string>()), kStyle, escaped(report["rewrite"].get<std::string>()), summary,
      report["calibration"]["tokens"] == 0 ? "weights" : "outputs", error_chart(report["layers"]),
      error_table(report["layers"], bits != std::round(bits) || report["options"].contains("--target-bits")),
      phase_table(report["phases"]), zeros_table(report["statistics"]["modules"]));
}

}  // namespace gptq
