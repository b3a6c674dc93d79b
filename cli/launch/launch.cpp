#include "cli/launch/launch.h"

#include "cli/console.h"
#include "cli/launch/supervisor.h"
#include "core/train/trainer.h"

namespace trainrun {
namespace {

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_command(const Job& job) {
  const Topology& topology = job.topology;
  std::string text =
      fmt::format("Running {} as {} on {}.", job.command[0], count_of(topology.workers(), "worker"),
                  count_of(topology.nodes.size(), "node"));
  if (topology.servers() > 0) {
    text += fmt::format(
        " It also runs as {}, with TRAINRUN_ROLE=server and no RANK, so it must be able to serve.",
        count_of(topology.servers(), "server"));
  }
  return text;
}

}  // namespace

int launch(const Job& job, const LaunchOptions& options, Hosts external) {
  if (job.command.empty() && !job.config["model"].present() && !job.config["data"].present()) {
    job.config.fail(
        "has no 'model' and no 'data'. Add a file that has them with another -c, or a command to launch.");
  }
  const std::string description =
      job.command.empty()
          ? check_training_job(job.config, job.topology, all_workers_are_here(job.topology, external))
          : describe_command(job);
  OutputFolder::check(job, options.overwrite);

  Cluster cluster(job, std::move(external));
  if (const int status = cluster.report_problems()) return status;
  cluster.deliver();
  if (const int status = cluster.report_problems()) return status;

  const OutputFolder output(job, options.overwrite, options.label);
  if (!options.quiet) {
    console::note(description);
    if (!cluster.device_remark().empty()) console::note(cluster.device_remark());
    console::note("Output folder: " + output.path().string());
  }
  return supervise(job, cluster, output, options.quiet);
}

}  // namespace trainrun
