#include <map>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/io/atomic_file.h"
#include "core/io/safetensors.h"

namespace trainrun {

struct SafetensorsWriter::State {
  struct Place {
    std::size_t offset = 0;  // from the end of the header
    std::int64_t elements = 0;
    std::int64_t written = 0;
  };

  explicit State(const std::filesystem::path& path) : file(path) {}

  AtomicFile file;
  std::size_t data_start = 0;
  std::map<std::string, Place> places;
};

std::string safetensors_header(const std::vector<SafetensorsWriter::Entry>& entries,
                               const SafetensorsWriter::Metadata& metadata) {
  nlohmann::json header{{"__metadata__", metadata}};
  header["__metadata__"]["format"] = "pt";  // transformers refuses a file without it
  std::size_t offset = 0;
  for (const auto& [name, shape] : entries) {
    if (header.contains(name)) throw Error("the tensor name '{}' is taken twice.", name);
    const std::size_t end = offset + element_count(shape) * sizeof(float);
    header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');  // aligns the values, for readers that map them
  const std::uint64_t length = text.size();
  return std::string(bytes_of(&length, 1)) + text;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                                     const Metadata& metadata)
    : state_(std::make_unique<State>(path)) {
  const std::string header = safetensors_header(entries, metadata);
  state_->file.append(header);
  state_->data_start = header.size();
  std::size_t offset = 0;
  for (const auto& [name, shape] : entries) {
    state_->places[name] = {offset, element_count(shape)};
    offset += element_count(shape) * sizeof(float);
  }
}

SafetensorsWriter::~SafetensorsWriter() = default;

void SafetensorsWriter::write(const std::string& name, Range elements, const float* source) {
  const auto found = state_->places.find(name);
  if (found == state_->places.end() || elements.begin < 0 || elements.size() < 0 ||
      elements.end > found->second.elements) {
    throw Error("{}: has no place for elements {} to {} of tensor '{}'.", state_->file.path().string(),
                elements.begin, elements.end, name);
  }
  State::Place& place = found->second;
  state_->file.write_at(state_->data_start + place.offset + elements.begin * sizeof(float),
                        bytes_of(source, elements.size()));
  place.written += elements.size();
}

void SafetensorsWriter::commit() {
  for (const auto& [name, place] : state_->places) {
    if (place.written < place.elements) {
      throw Error("{}: only {} of the {} elements of tensor '{}' were written.", state_->file.path().string(),
                  place.written, place.elements, name);
    }
  }
  state_->file.commit();
}

}  // namespace trainrun
