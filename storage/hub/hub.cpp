#include "storage/hub/hub.h"

#include <spdlog/spdlog.h>

#include <array>
#include <boost/property_tree/ini_parser.hpp>
#include <cstdlib>
#include <ctime>
#include <sstream>

namespace gptq {
namespace {

/// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

fs::path folder_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = variable(names, otherwise);
  return value.starts_with("~/") ? variable({"HOME"}) + value.substr(1) : value;
}

bool is_set(std::initializer_list<const char*> names) {
  return std::ranges::contains(std::array{"1", "on", "yes", "true"}, lower_case(variable(names)));
}

/// Only a token's first word is used, so that it stays on its own header line.
std::string first_word(const std::string& text) {
  std::string word;
  std::istringstream(text) >> word;
  return word;
}

/// The token of HF_PROFILE, or else the `active` one. `file` has a section for each login of the hub's own client.
std::string usable_token(const fs::path& file, const std::string& active) {
  const std::string profile = variable({"HF_PROFILE"});
  boost::property_tree::ptree logins;
  try {
    boost::property_tree::read_ini(file, logins);
  } catch (const boost::property_tree::ini_parser_error&) {
    logins.clear();
  }
  for (const auto& [name, login] : logins) {
    std::string token = first_word(login.get("hf_token", ""));
    if (profile.empty() ? token != active : name != "oauth-" + profile) continue;
    const std::time_t now = std::time(nullptr);
    if (login.get("expires_at", now) >= now) return token;
    // Renewing it may void the stored login, so that is left to the client that owns it.
    spdlog::warn("the login to the hub has expired, so no token is sent. 'hf auth whoami' renews it.");
    return "";
  }
  if (!profile.empty()) throw InputError("HF_PROFILE is '{}', but {} has no such login", profile, file);
  return active;
}

}  // namespace

Hub Hub::from_environment() {
  const fs::path home = folder_variable({"HF_HOME"}, folder_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  const fs::path token_file = folder_variable({"HF_TOKEN_PATH"}, home / "token");
  Hub hub{.endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
          .token = first_word(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})),
          .cache = folder_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .assets = folder_variable({"HF_ASSETS_CACHE"}, home / "assets") / "gptq-dist",
          .offline = is_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  while (hub.endpoint.ends_with('/')) hub.endpoint.pop_back();
  std::error_code unreadable;
  if (hub.token.empty() && fs::is_regular_file(token_file, unreadable)) hub.token = first_word(read_file(token_file));
  const bool sends_token = !hub.offline && !is_set({"HF_HUB_DISABLE_IMPLICIT_TOKEN"});
  hub.token = sends_token ? usable_token(token_file.parent_path() / "stored_tokens", hub.token) : "";
  return hub;
}

http::Request Hub::file_request(const std::string& repository, const std::string& revision,
                                const std::string& file) const {
  std::string url = fmt::format("{}/{}/resolve/{}", endpoint, repository, http::escape(revision));
  for (const fs::path& part : fs::path(file)) url += '/' + http::escape(part);
  return {url, token};
}

void check_hub_response(const http::Response& response, const std::string& subject) {
  if (response.status < 400) return;
  const std::string code = response.header("x-error-code");
  const std::string words = response.header("x-error-message");
  const std::string said = words.empty() ? "" : fmt::format(" The hub says: {:.300}", words);
  if (code == "RevisionNotFound") throw InputError("{}: the hub has no such revision", subject);
  if (code == "GatedRepo")
    throw Refused("{} is gated: accept its terms on the hub, and set HF_TOKEN.{}", subject, said);
  if (response.status >= 500) throw Refused("{}: the hub fails with HTTP status {}.{}", subject, response.status, said);
  // The hub answers 401 for a name that does not exist too, so as not to give away private ones.
  if (!words.empty() && code != "RepoNotFound" && code != "EntryNotFound")
    throw Refused("{}: the hub refuses with HTTP status {}.{}", subject, response.status, said);
  throw Refused("{}: not found here or on the hub (HTTP status {}). If it is private, set HF_TOKEN.", subject,
                response.status);
}

}  // namespace gptq
