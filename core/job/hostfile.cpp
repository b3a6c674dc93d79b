#include "core/job/hostfile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "core/base/error.h"
#include "core/io/file.h"
#include "core/job/suggest.h"
#include "core/job/topology.h"

namespace trainrun {
namespace {

constexpr std::size_t kMaxHostfileBytes = 4 << 20;

// -1 unless it is a number of slots that a node can have.
int slot_number(std::string_view text) {
  int value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return end == text.data() + text.size() && value >= 0 && value <= kMaxRanksOnNode ? value : -1;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

struct HostLine {
  std::string host;
  int slots = 1;
};

// "host", "host slots=4" or MPICH's "host:4". The host is empty on a blank line.
HostLine parse_line(std::string line, const std::string& place) {
  line.resize(std::min(line.size(), line.find('#')));
  std::ranges::replace(line, '=', ' ');
  std::istringstream words(line);
  HostLine result;
  words >> result.host;
  if (std::ranges::count(result.host, ':') == 1) {
    result.slots = slot_number(result.host.substr(result.host.find(':') + 1));
    result.host.resize(result.host.find(':'));
  }
  bool counted = false;
  for (std::string key, value; result.slots >= 0 && words >> key; value.clear()) {
    words >> value;
    const bool is_limit = key == "max_slots" || key == "max-slots";
    if (key != "slots" && !is_limit) result.slots = -1;
    if (key == "slots" || (is_limit && !counted)) result.slots = slot_number(value);
    counted |= key == "slots";
  }
  if (result.slots < 0 || !(result.host.empty() || is_login_name(result.host))) {
    throw InputError("{}: expected 'HOST slots=N', with at most {} slots.", place, kMaxRanksOnNode);
  }
  return result;
}

std::vector<HostLine> read_hostfile(const std::filesystem::path& file) {
  std::string text = read_file(file, kMaxHostfileBytes);
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::vector<HostLine> hosts;
  std::map<std::string, std::size_t> index_of;
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    const HostLine entry = parse_line(line, fmt::format("{}:{}", file.string(), ++number));
    if (entry.host.empty() || entry.slots == 0) continue;
    // As in MPI, a host that is listed again gains slots.
    const auto [known, is_new] = index_of.emplace(entry.host, hosts.size());
    if (is_new) hosts.push_back({entry.host, 0});
    hosts[known->second].slots += entry.slots;
    if (hosts.size() > kMaxNodes)
      throw InputError("{}: a job may have at most {} hosts.", file.string(), kMaxNodes);
  }
  if (hosts.empty())
    throw InputError("{}: it lists no host. Write one 'HOST slots=N' a line.", file.string());
  return hosts;
}

std::string host_of(const Config& node) {
  node.expand_shorthand("host");
  const std::string host = node["host"].text_or("localhost");
  return host.substr(host.rfind('@') + 1);
}

// Each host with its slots; with none, the whole host is meant.
std::map<std::string, std::set<int>> parse_selection(const std::string& list, std::string_view option) {
  std::map<std::string, std::set<int>> selection;
  for (const std::string& part : split(list, '@')) {
    const std::size_t colon = part.find(':');
    if (colon == std::string::npos) {
      for (const std::string& host : split(part, ',')) selection[host];
      continue;
    }
    for (const std::string& slot : split(part.substr(colon + 1), ',')) {
      if (slot_number(slot) < 0) throw InputError("{}: '{}' is no slot. Write HOST@HOST:0,1.", option, slot);
      selection[part.substr(0, colon)].insert(slot_number(slot));
    }
  }
  return selection;
}

// Returns whether the node still has a rank.
bool select_slots(const Config& node, const std::set<int>& slots, bool include, std::string_view option) {
  const TopologyNode before = read_topology_node(node);
  if (*slots.rbegin() >= before.workers) {
    throw InputError("{}: {} has {} slots, numbered from 0, and no slot {}.", option, before.host,
                     before.workers, *slots.rbegin());
  }
  std::vector<int> devices;
  for (int slot = 0; slot < before.workers; ++slot) {
    if (slots.contains(slot) == include)
      devices.push_back(slot < std::ssize(before.devices) ? before.devices[slot] : slot);
  }
  node["workers"].set(std::to_string(devices.size()));
  node["devices"].set(fmt::format("[{}]", fmt::join(devices, ", ")));
  return !devices.empty() || before.servers > 0;
}

}  // namespace

void use_hostfile(const Config& nodes, const std::filesystem::path& file) {
  std::map<std::string, Config> listed;
  for (const Config& node : nodes.items()) listed.emplace(host_of(node), node);
  std::vector<Config> items;
  for (const HostLine& line : read_hostfile(file)) {
    const auto known = listed.find(line.host);
    items.push_back(known != listed.end() ? known->second : Config::parse("{}", file));
    items.back()["host"].text_or(line.host);
    items.back()["workers"].set(std::to_string(line.slots));
  }
  nodes.set_items(items);
}

void select_hosts(const Config& nodes, const std::string& list, Selection selection) {
  const bool include = selection == Selection::kInclude;
  const std::string_view option = include ? "--include" : "--exclude";
  const std::map<std::string, std::set<int>> named = parse_selection(list, option);
  if (!nodes.present()) nodes.set("[{host: localhost}]");

  std::set<std::string> hosts;
  std::vector<Config> kept;
  for (const Config& node : nodes.items()) {
    const auto entry = named.find(*hosts.insert(host_of(node)).first);
    const bool is_named = entry != named.end();
    if (is_named && !entry->second.empty() ? select_slots(node, entry->second, include, option)
                                           : is_named == include) {
      kept.push_back(node);
    }
  }
  for (const auto& [host, slots] : named) {
    if (hosts.contains(host)) continue;
    throw InputError("{}: the job has no host '{}'. {}", option, host,
                     suggest(host, {hosts.begin(), hosts.end()}));
  }
  if (kept.empty()) throw InputError("{} leaves no host.", option);
  nodes.set_items(kept);
}

}  // namespace trainrun
