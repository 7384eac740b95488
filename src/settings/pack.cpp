#include "settings/pack.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>
#include <zip.h>

#include <sstream>

#include "base/json_option.h"
#include "base/json_writer.h"
#include "base/zip_archive.h"
#include "trace/run.h"

namespace numprobe {
namespace {

constexpr int kMaxPackDepth = 32;
constexpr size_t kMaxMemberBytes = size_t{256} << 20;

std::string json_of(const Settings& settings) {
  JsonWriter json;
  json.object([&] {
    for (const auto& [key, value] : settings) json.key(key).value(value);
  });
  return json.text();
}

std::string text_in(const rapidjson::Value& value, int depth = 0) {
  if (value.IsString()) return value.GetString();
  if (value.IsBool()) return value.GetBool() ? "true" : "false";
  if (value.IsNumber()) return fmt::format("{}", value.GetDouble());
  if (!value.IsArray() || depth > kMaxPackDepth) return "null";
  std::string text;
  for (const auto& item : value.GetArray())
    text += (text.empty() ? "" : " ") + text_in(item, depth + 1);
  return text;
}

void add_leaves(const rapidjson::Value& value, const std::string& key, Settings& settings,
                int depth = 0) {
  if (!value.IsObject() || depth > kMaxPackDepth) {
    settings[key] = without_secrets(key, text_in(value));
  } else if (value.HasMember("norm") && !value["norm"].IsObject()) {
    for (const char* figure : {"max", "min", "mean", "norm", "digest"}) {
      if (value.HasMember(figure))
        settings[key] += fmt::format("{}{} {}", settings[key].empty() ? "" : ", ", figure,
                                     text_in(value[figure]));
    }
  } else {
    for (const auto& member : value.GetObject()) {
      const bool needs_dot = !key.empty() && !key.ends_with(' ');
      add_leaves(member.value, key + (needs_dot ? "." : "") + member.name.GetString(), settings,
                 depth + 1);
    }
  }
}

// A call is known by its function and its line of code, as files move between machines.
void add_random_calls(const rapidjson::Value& calls, const std::string& rank, Settings& settings) {
  std::map<std::string, double> counts;
  for (const auto& function : calls.GetObject()) {
    for (rapidjson::SizeType i = 0; function.value.IsArray() && i < function.value.Size(); ++i) {
      const rapidjson::Value& site = function.value[i];
      if (!site.IsObject() || !site.HasMember("count") || !site["count"].IsNumber()) continue;
      const bool has_stack =
          site.HasMember("stack") && site["stack"].IsArray() && !site["stack"].Empty();
      const std::string frame = has_stack ? text_in(site["stack"][site["stack"].Size() - 1]) : "";
      const std::string key = fmt::format(
          "{} {} {}", rank, function.name.GetString(),
          frame.substr(std::min(frame.find("in ", frame.find(", line ")), frame.size())));
      settings[key] = fmt::format("{}", counts[key] += site["count"].GetDouble());
      if (site.HasMember("seed")) settings[key] += " with seed " + text_in(site["seed"]);
    }
  }
}

void add_member(const std::filesystem::path& name, std::string_view text, Configuration& found) {
  if (name == "pip") {
    std::istringstream lines{std::string(text)};
    for (std::string package, version;
         std::getline(lines, package, '=') && std::getline(lines, version);)
      found["package"][lowercase(package)] = version;
    return;
  }
  const std::string folder = name.begin()->string();
  if (name != "env" && name.extension() != ".json") return;
  const rapidjson::Document document = parse_json(text);
  if (!document.IsObject()) throw Error("it is no JSON object");
  if (folder == "env") {
    add_leaves(document, "", found["environment"]);
    std::erase_if(found["environment"],
                  [](const auto& item) { return !is_numerical_variable(item.first); });
  } else if (folder == "hyperparameters") {
    add_leaves(document, "", found["argument"]);
  } else if (folder == "script.json") {
    add_leaves(document, "", found["script"]);
  } else if (folder == "random") {
    add_random_calls(document, name.stem().string(), found["random"]);
  } else if (folder == "weights" || folder == "dataset") {
    const std::filesystem::path rank = name.parent_path();
    add_leaves(
        document,
        fmt::format("{} {} ", rank.parent_path().filename().string(), rank.filename().string()),
        found[folder == "weights" ? "weight" : "batch"]);
  }
}

Configuration read_pack(const std::filesystem::path& path) {
  const Mapping file = map_input(path);
  Configuration found;
  std::string member;
  try {
    ZipArchive archive(file.bytes());
    std::vector<std::byte> buffer;
    for (const std::string& name : archive.names()) {
      if (name.empty()) continue;
      member = name + ": ";
      const std::span<const std::byte> bytes = archive.read(name, buffer, kMaxMemberBytes);
      add_member(name, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, found);
    }
  } catch (const Error& cause) {
    throw Error(fmt::format("{}: {}{}", path.string(), member, cause.what()));
  }
  if (found.empty()) throw Error(path.string() + " is no pack of a configuration.");
  return found;
}

// libzip replaces the file, so the lock is on its folder.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace

PackMembers static_members(const std::vector<std::filesystem::path>& files) {
  Configuration all{{"environment", numerical_environment()}};
  for (const std::filesystem::path& file : files) {
    for (const auto& [section, settings] : read_settings_file(file)) {
      for (const auto& [key, value] : settings) all[section][key] = value;
    }
  }
  PackMembers members{{"env", json_of(all["environment"])}};
  if (!files.empty())
    members["hyperparameters/hyperparameters_static.json"] = json_of(all["argument"]);
  if (all.contains("script")) members["script.json"] = json_of(all["script"]);
  return members;
}

void add_to_pack(const std::filesystem::path& pack, const PackMembers& members) {
  const std::filesystem::path folder = std::filesystem::absolute(pack).parent_path();
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const FolderLock lock(folder);
  zip_t* archive = zip_open(pack.c_str(), ZIP_CREATE, nullptr);
  if (archive == nullptr)
    throw Error(fmt::format("cannot write {} as a zip archive", pack.string()));
  for (const auto& [name, text] : members) {
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, text.data(), text.size(), 0),
                 ZIP_FL_OVERWRITE);
  }
  if (zip_close(archive) == 0) return;
  const std::string cause = zip_strerror(archive);
  zip_discard(archive);
  throw Error(fmt::format("cannot write {}: {}", pack.string(), cause));
}

Configuration read_configuration(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return configuration_of(Run(path).first());
  return lowercase(path.extension().string()) == ".zip" ? read_pack(path)
                                                        : read_settings_file(path);
}

}  // namespace numprobe
