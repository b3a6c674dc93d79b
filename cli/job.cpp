#include "cli/job.h"

#include <charconv>

#include "cli/console.h"
#include "cli/system/files.h"
#include "cli/system/process.h"
#include "core/job/duration.h"
#include "core/job/hostfile.h"
#include "core/train/job_check.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

void set_rank_counts(const Config& nodes, const JobOptions& options) {
  if (!options.workers && !options.servers) return;
  if (!nodes.present()) nodes.set("[{host: localhost, workers: 1}]");
  const std::vector<Config> items = nodes.items();
  if (items.size() != 1) {
    nodes.fail(fmt::format(
        "lists {} nodes, but -w and -s are for a job with one. Use --set nodes.0.workers=N.", items.size()));
  }
  items[0].expand_shorthand("host");
  if (!items[0]["workers"].present() && !items[0]["devices"].present()) items[0]["workers"].set("1");
  const auto set = [&](const char* key, std::optional<std::int64_t> count, int least) {
    if (!count) return;
    if (*count < least || *count > kMaxRanksOnNode) {
      throw InputError("--{} must be from {} to {}, not {}.", key, least, kMaxRanksOnNode, *count);
    }
    items[0][key].set(std::to_string(*count));
  };
  set("workers", options.workers, 1);
  set("servers", options.servers, 0);
}

// A variable without a value takes the one that it has here. Values may be secrets, so from now on the job
// holds only the names.
void take_environment(const Config& nodes, Topology& topology) {
  for (TopologyNode& node : topology.nodes) {
    for (const std::string& name : node.inherited_env) {
      if (const char* value = std::getenv(name.c_str())) {
        node.env.emplace_back(name, value);
      } else {
        console::warning(fmt::format("{}: '{}' has no value in 'env' and is not set here.", node.host, name));
      }
    }
  }
  for (const Config& node : nodes.items()) {
    for (const std::string& name : node["env"].keys()) node["env"][name].set("null");
  }
}

void read_network(const Config& network, LaunchSettings& settings) {
  const std::string text = network.text_or("auto");
  const std::size_t slash = text.find('/');
  const std::optional<std::uint32_t> address = parse_address(text.substr(0, slash));
  if (slash == std::string::npos && !address) {
    if (text != "auto") settings.interface = text;
    return;
  }
  const int bits = slash == std::string::npos ? 0 : whole_number(text.substr(slash + 1)).value_or(0);
  if (!address || bits < 1 || bits > 32)
    network.fail("must be an interface such as eth1, or a subnet such as 10.1.0.0/16.");
  settings.netmask = ~std::uint32_t{0} << (32 - bits);
  settings.subnet = *address & settings.netmask;
}

std::optional<PortRange> read_ports(const Config& ports) {
  const std::string text = ports.text_or("auto");
  if (text == "auto") return std::nullopt;
  const std::size_t dash = text.find('-');
  const int first = whole_number(text.substr(0, dash)).value_or(0);
  const int last = dash == std::string::npos ? first : whole_number(text.substr(dash + 1)).value_or(0);
  if (first < 1 || last < first || last > 65535) ports.fail("must be a range of ports such as 29500-29600.");
  return PortRange{first, last};
}

std::vector<fs::path> read_ship(const Config& ship) {
  std::vector<fs::path> paths;
  for (const Config& item : ship.items()) {
    paths.push_back(item.local_path());
    if (files_named_by(paths.back()).empty())
      item.fail(fmt::format("finds no file at {}.", paths.back().string()));
  }
  return paths;
}

std::chrono::milliseconds read_timeout(const Config& value, std::string_view fallback) {
  const std::chrono::milliseconds timeout = read_duration(value, fallback);
  if (timeout < std::chrono::seconds(1)) value.fail("must be at least a second.");
  return timeout;
}

FaultSettings read_fault_settings(const Config& job) {
  FaultSettings settings{read_timeout(job["timeout"], "10m"),
                         static_cast<int>(job["max_restarts"].integer_or(0, {0, kSize.max}))};
  if (job["min_workers"].present()) {
    settings.min_workers = job["min_workers"].integer(kSize);
    if (settings.max_restarts == 0)
      job["min_workers"].fail("only acts when the job restarts. Set 'max_restarts' too.");
  }
  return settings;
}

}  // namespace

LaunchSettings read_launch_settings(const Config& launch) {
  launch.expect_keys({"ssh", "ssh_config", "network", "ports", "grace_period", "link_timeout",
                      "rejoin_timeout", "shipped_inputs"});
  LaunchSettings settings;
  settings.system_ssh = launch["ssh"].choice_or("builtin", {"builtin", "system"}) == "system";
  if (const Config file = launch["ssh_config"]; file.present()) {
    settings.ssh_config = file.local_path();
    if (!fs::exists(settings.ssh_config))
      file.fail(fmt::format("names {}, which does not exist.", settings.ssh_config));
  }
  read_network(launch["network"], settings);
  settings.ports = read_ports(launch["ports"]);
  settings.grace_period = read_duration(launch["grace_period"], "5s");
  settings.link_timeout = read_timeout(launch["link_timeout"], "20s");
  settings.rejoin_timeout = read_duration(launch["rejoin_timeout"], "1m");
  return settings;
}

void JobOptions::add_to(Options& options) {
  options.add("-c,--config", "FILE", files, "A job file; later ones override earlier ones");
  options.add("--set", "KEY=VALUE", overrides, "Override one key, as in optimizer.lr=3e-4");
  options.add("-w,--workers", "N", workers, "Workers of a one-node job");
  options.add("-s,--servers", "N", servers, "Servers of a one-node job");
  options.add("--hostfile", "FILE", hostfile, "Take the nodes from lines of 'host slots=N'");
  options.add("--include", "HOSTS", include, "Use only these hosts or slots, as in a@b:0,2");
  options.add("--exclude", "HOSTS", exclude, "Leave out these hosts or slots");
  options.add("-i,--identity", "FILE", identity, "The SSH key for nodes that name none");
  options.flag("--accept-new-host-keys", accept_new_host_keys,
               "Trust and remember hosts that are not yet known");
}

Job load_job(const JobOptions& options) {
  const Config config = Config::load({options.files.begin(), options.files.end()}, options.overrides);
  Config::Names keys = training_keys();
  keys.insert(keys.end(),
              {"nodes", "launch", "ship", "output", "checkpoint", "timeout", "max_restarts", "min_workers"});
  config.expect_keys(keys);
  for (const Config& input : config["launch"]["shipped_inputs"].items()) {
    for (const std::string_view section : training_keys()) config[section].treat_as_relative(input.text());
  }

  const Config nodes = config["nodes"];
  if (!options.hostfile.empty()) use_hostfile(nodes, options.hostfile);
  set_rank_counts(nodes, options);
  if (!options.include.empty() && !options.exclude.empty()) {
    throw InputError("--include and --exclude cannot be combined. Use one of them.");
  }
  if (!options.include.empty()) select_hosts(nodes, options.include, Selection::kInclude);
  if (!options.exclude.empty()) select_hosts(nodes, options.exclude, Selection::kExclude);

  Job job{config,
          read_topology(nodes),
          read_launch_settings(config["launch"]),
          read_ship(config["ship"]),
          CheckpointSettings(config["checkpoint"]),
          read_fault_settings(config)};
  take_environment(nodes, job.topology);
  job.launch.accept_new_host_keys = options.accept_new_host_keys;
  for (TopologyNode& node : job.topology.nodes) {
    if (node.identity.empty() && !options.identity.empty()) node.identity = fs::absolute(options.identity);
  }
  if (config["output"].present() && config["output"].text().empty())
    config["output"].fail("must name a folder.");
  requested_threads(config);
  return job;
}

void Job::set_command(Arguments words) {
  command = std::move(words);
  const std::optional<fs::path> file =
      command.empty() ? std::nullopt : find_program(command[0], current_environment());
  if (file &&
      run_and_capture({"ldd", fs::absolute(*file)}).output.find("\tlibtrainrun.so") != std::string::npos)
    program = fs::absolute(*file);
}

std::optional<int> requested_threads(const Config& job) {
  const Config threads = job["train"]["threads"];
  if (!threads.present()) return std::nullopt;
  return static_cast<int>(threads.integer({.min = 1, .max = 4096}));
}

}  // namespace trainrun
