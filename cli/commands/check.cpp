#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/launch/cluster.h"
#include "cli/launch/output_folder.h"
#include "core/train/job_check.h"

namespace trainrun {

int check_command(const Arguments& arguments) {
  JobOptions job_options;
  Arguments command;
  Options options(
      "trainrun check",
      "Reaches every host and reports all that would stop the job, or a command given after the options.");
  job_options.add_to(options);
  options.trailing_command(command);
  if (!options.parse(arguments)) return 0;
  Job job = load_job(job_options);
  job.set_command(command);

  int status = 0;
  const auto examine = [&](const auto& step) {
    try {
      step();
    } catch (const InputError& error) {
      console::error(error.what());
      status = 2;
    }
  };
  // A file that holds only nodes is checked as a topology.
  if (command.empty() && (job.config["model"].present() || job.config["data"].present())) {
    examine([&] {
      const bool is_local = all_workers_are_here(job.topology);
      const CheckedJob checked = check_training_job(job.config, job.topology, is_local);
      console::write_lines(console::Stream::kOutput, checked.description + '\n');
      OutputFolder::check_space(job, checked.checkpoint_bytes);
    });
  }
  if (!job.program.empty())
    examine([&] { check_program_job(job.config, job.topology, all_workers_are_here(job.topology)); });
  examine([&] { OutputFolder::check(job, OutputFolder::Earlier::kOverwrite); });

  Cluster cluster(job);
  for (const Host& host : cluster.hosts()) {
    if (!host.problems.empty()) continue;
    console::write_lines(console::Stream::kOutput,
                         fmt::format("{}: ready (workers: {}, servers: {}, cores: {}, address: {} on {})\n",
                                     host.name, host.node.workers, host.node.servers, host.machine.cores,
                                     format_address(host.interface.address), host.interface.name));
  }
  const int host_status = cluster.report_problems();
  if (host_status == 0 && !cluster.device_remark().empty())
    console::write_lines(console::Stream::kOutput, cluster.device_remark() + '\n');
  return status != 0 ? status : host_status;
}

}  // namespace trainrun
