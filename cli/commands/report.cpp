#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/hosts/idle_keys.h"
#include "cli/results/chart.h"
#include "cli/results/findings_section.h"
#include "cli/results/html.h"
#include "cli/results/settings_table.h"
#include "cli/runs/recorded_metrics.h"
#include "cli/sweep/sweep_record.h"
#include "cli/system/console.h"
#include "cli/system/machine.h"
#include "core/base/error.h"
#include "core/base/file.h"
#include "core/base/loss_text.h"
#include "core/config/config.h"
#include "core/io/atomic_file.h"
#include "core/io/privacy.h"

namespace trainrun {
namespace {

using Runs = std::vector<RunRecord>;

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>trainrun report</title><style>
:root { color-scheme: light dark }
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100% }
th, td { padding: .4em .6em; border-bottom: 1px solid #8884; text-align: right; font-variant-numeric: tabular-nums }
.text { text-align: left; overflow-wrap: anywhere; min-width: 9em }
td.text { white-space: pre-wrap }
.confusion { width: auto } .confusion .text { max-width: 22em }
.confusion div { writing-mode: vertical-rl; transform: rotate(180deg); max-height: 14em; margin-left: auto; text-align: left; overflow-wrap: anywhere }
.confusion th { vertical-align: bottom }
img { height: 96px; max-width: 240px; object-fit: contain; image-rendering: pixelated }
.sample { width: 28px; margin-right: .5em }
.shares { display: flex; min-width: 200px; color: white; font-size: 12px; text-align: center }
.shares span { overflow: hidden; white-space: nowrap }
.key span { padding: 0 .4em; color: white; font-weight: normal }
.compute { background: #3b6a8f } .communication { background: #b4531a } .data { background: #4f7a3a }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); gap: 1.5em; margin-top: 2em }
figure { margin: 0 } figcaption { font-weight: 600 }
text { font-size: 12px; fill: currentColor; opacity: .75 }
.grid { stroke: #8883 } .line { fill: none; stroke-width: 1.7 }
.dots { stroke-width: 6; stroke-linecap: round; stroke-dasharray: none }
</style></head><body><h1>trainrun report</h1>
<div class="wide"><table><tr><th class="text">run<th class="text">layout<th>steps<th>samples/s<th>median step, ms
<th>peak MiB<th>eval loss<th>accuracy<th class="key"><span class="compute">compute</span>
<span class="communication">communication</span> <span class="data">data</span>
)";

std::string cell(std::optional<double> value, int decimals, const char* unit = "") {
  return value ? fmt::format("<td>{:.{}f}{}", *value, decimals, unit) : "<td>";
}

std::string table_row(const RunRecord& run, std::size_t index) {
  const auto last = [&](const char* key, double Point::*part, double factor = 1) {
    return run.curve(key).empty() ? std::nullopt : std::optional(factor * run.curve(key).back().*part);
  };
  std::string shares;
  for (const std::string part : {"compute", "communication", "data"}) {
    const double percent = 100 * run.figure("time_shares." + part).value_or(0);
    if (percent <= 0) continue;
    shares += fmt::format(R"(<span class="{0}" style="width:{1:.2f}%" title="{0}: {1:.1f}%">{2}</span>)",
                          part, percent, percent >= 12 ? fmt::format("{:.0f}%", percent) : "");
  }
  return fmt::format(
      R"(<tr><td class="text">{}{}<td class="text">{}{}{}{}{}{}{}<td><div class="shares">{}</div>{})"
      "\n",
      line_sample(index), as_html(run.name), as_html(run.layout), cell(last("step.loss", &Point::x), 0),
      cell(run.figure("samples_per_second"), 1), cell(run.figure("median_step_ms"), 2),
      cell(run.figure("peak_rss_mib"), 0),
      "<td>" + (run.curve("eval.loss").empty() ? "" : loss_text(run.curve("eval.loss").back().y)),
      cell(last("eval.accuracy", &Point::y, 100), 2, run.is_language_model ? "% per token" : "%"), shares,
      run.summary.empty() ? "not finished" : "");
}

Curve loss_by_time(const RunRecord& run) {
  Curve losses = run.curve("step.loss");
  const Curve& times = run.curve("step.step_ms");
  losses.resize(std::min(losses.size(), times.size()));
  double seconds = 0;
  for (std::size_t at = 0; at < losses.size(); ++at) losses[at].x = seconds += times[at].y / 1000;
  return thinned(losses);
}

Curve steps_a_second(const RunRecord& run) {
  Curve rates = thinned(run.curve("step.step_ms"), 40);
  std::erase_if(rates, [](const Point& point) { return point.y < 1e-6; });
  for (Point& point : rates) point.y = 1000 / point.y;
  return rates;
}

std::string page_of(const Runs& runs, const std::string& findings) {
  std::string page = kHead;
  for (std::size_t index = 0; index < runs.size(); ++index) page += table_row(runs[index], index);
  page += "</table></div>\n" + settings_table(runs) + "<div class=\"charts\">\n";
  const auto add_chart = [&](const char* title, const char* x_label, const auto& curve_of) {
    std::vector<Curve> curves(runs.size());
    std::ranges::transform(runs, curves.begin(), curve_of);
    page += line_chart(title, x_label, curves);
  };
  const auto metric = [](const char* key) {
    return [key](const RunRecord& run) { return thinned(run.curve(key)); };
  };
  const auto accuracy_of = [](bool language_models) {
    return [language_models](const RunRecord& run) {
      return run.is_language_model == language_models ? thinned(run.curve("eval.accuracy")) : Curve();
    };
  };
  add_chart("Training loss, averaged", "step", metric("step.loss"));
  add_chart("Training loss by time, averaged", "seconds spent in steps", loss_by_time);
  add_chart("Evaluation loss", "step", metric("eval.loss"));
  add_chart("Evaluation accuracy", "step", accuracy_of(false));
  add_chart("Evaluation accuracy per token", "step", accuracy_of(true));
  add_chart("Evaluation AUC", "step", metric("eval.auc"));
  add_chart("Throughput, in steps a second", "step", steps_a_second);
  return page +
         "</div><p>A point of a long curve is the mean of a stretch of steps. Where runs agree, the later "
         "curve hides the earlier one.</p>\n" +
         findings + "</body></html>\n";
}

// A run whose model or data cannot be opened or run here still has its curves.
std::string findings_of(const ModelChoice& choice, std::optional<std::int64_t> samples,
                        const std::filesystem::path& page) {
  const std::string heading = fmt::format("<h2>What {} gets right and wrong</h2>\n", as_html(choice.name));
  try {
    FinishedRun run(choice, describe_this_machine().cores);
    run.warn = console::warning;
    const Findings findings = examine_run(run, samples);
    for (const Config::Input& input : run.job.config["data"].inputs()) keep_as_private_as({input.path}, page);
    return heading + findings_section(findings);
  } catch (const Error& error) {
    console::note(fmt::format("The page shows no samples of {}: {}", choice.name, error.what()));
    return fmt::format("{}<p>No samples are shown: {}</p>\n", heading, as_html(error.what()));
  }
}

// A sweep stands for as many of its best trials as the page has room for.
std::vector<std::string> with_trials_for_sweeps(const std::vector<std::string>& named) {
  std::vector<std::string> folders;
  for (const std::string& folder : named) {
    const std::optional<SweepRecord> sweep = SweepRecord::read(folder);
    if (!sweep) {
      folders.push_back(folder);
      continue;
    }
    const std::size_t before = folders.size();
    for (const Trial* trial : sweep->ranking()) {
      const std::filesystem::path run = std::filesystem::path(folder) / trial->name();
      if (folders.size() - before < kMostCurves / named.size() && std::filesystem::exists(run / kMetricsFile))
        folders.push_back(run);
    }
    if (folders.size() == before) throw InputError("{}: none of its trials has taken a step yet.", folder);
  }
  return folders;
}

void refuse_to_replace_other_page(const std::filesystem::path& page) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(page, absent)) return;
  const MappedBytes old = InputFile(page).map();
  if (old.bytes.empty() || old.bytes.find("<title>trainrun report</title>") != std::string_view::npos) return;
  throw InputError("{} is not a report of trainrun's. Move it, or name another page with -o.", page.string());
}

}  // namespace

int report_command(const Arguments& arguments) {
  std::vector<std::string> folders;
  std::string output = "report.html";
  std::optional<std::int64_t> samples;
  std::vector<std::string> overrides;
  Options options("trainrun report", "Writes one HTML page with the curves, settings and mistakes of runs.");
  options.add("RUN", "FOLDER", folders, "Output folders of jobs or sweeps, finished or not");
  options.require();
  options.add("-o,--output", "FILE", output, "The page (report.html); an earlier report is replaced");
  options.add("--samples", "N", samples, "How many evaluation samples of each run to examine; 0 for none");
  options.add("--set", "KEY=VALUE", overrides, "Override one key for that, as in device=cpu");
  options.footer("Without --samples, only a run that is named alone is examined.");
  if (!options.parse(arguments)) return 0;
  if (samples.value_or(0) < 0) throw InputError("--samples must be at least 0.");
  refuse_idle_overrides(overrides, RunUse::kEval);
  if (!output.ends_with(".html")) throw InputError("--output must end in .html, and is '{}'.", output);
  if (folders.size() > kMostCurves)
    throw InputError("a page shows at most {} runs, not {}. Write several.", kMostCurves, folders.size());
  refuse_to_replace_other_page(output);
  folders = with_trials_for_sweeps(folders);
  const Runs runs(folders.begin(), folders.end());
  std::string findings;
  for (const RunRecord& run : runs) {
    const std::filesystem::path folder = run.name;
    keep_as_private_as({folder / kMetricsFile, folder / "job.yml"}, output);
    if (samples ? *samples > 0 : runs.size() == 1)
      findings += findings_of({run.name, overrides}, samples, output);
  }
  write_file_atomically(output, page_of(runs, findings));
  console::note(fmt::format("Wrote {}.", output));
  return 0;
}

}  // namespace trainrun
