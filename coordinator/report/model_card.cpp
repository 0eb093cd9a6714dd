#include <regex>
#include <sstream>

#include "coordinator/cli/units.h"
#include "coordinator/report/summary.h"

namespace gptq {
namespace {

/// Someone else's text as Markdown that shows it as it is, on one line.
std::string literal(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view(R"(\`*_[]<>#|&~$!)").contains(letter)) escaped += '\\';
    escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  return escaped;
}

/// The lines of a card's front matter that name its licence, which binds the quantized model too. A value may be a list
/// or a text that goes on over further lines.
std::string licence_lines(const std::string& card) {
  const std::regex fence("(\xEF\xBB\xBF)?(---|\\.\\.\\.)\\s*");
  const std::regex licence(R"(^(["']?)licen[cs]es?(_name|_link)?\1 *:(\s|$))");
  const std::regex continuation(R"(^(\s|-(\s|$)|\]|$))");
  constexpr std::size_t kStartOfLine = 64;  // std::regex recurses once for each letter
  std::istringstream lines(card);
  std::string kept;
  int fences = 0;
  bool in_licence = false;
  for (std::string line; fences < 2 && std::getline(lines, line);) {
    std::erase_if(line, [](unsigned char letter) { return letter < ' ' && letter != '\t'; });
    const std::string start = line.substr(0, kStartOfLine);
    if (std::regex_match(start, fence)) ++fences;
    if (fences == 0 && line.find_first_not_of(' ') != std::string::npos) break;
    in_licence = std::regex_search(start, licence) || (in_licence && std::regex_search(start, continuation));
    if (in_licence) kept += line + '\n';
  }
  return kept;
}

}  // namespace

std::string model_card(const OrderedJson& report, const std::string& source_card, const std::string& instructions) {
  std::string card = "---\n";
  if (report["from_hub"] == true)
    card += fmt::format("base_model: {}\nbase_model_relation: quantized\n", report["model"].dump());
  card += fmt::format("{}tags: [{}]\n---\n\n", licence_lines(source_card), report["format"].get<std::string>());
  card += fmt::format("# {}, quantized\n\nMade with gptq-dist {}.{}\n\n| | |\n| --- | --- |\n",
                      literal(report["model"].get<std::string>()), GPTQ_VERSION,
                      report["rewrite"] == "" ? "" : ' ' + report["rewrite"].get<std::string>());
  for (const auto& [label, text] : summary_of(report)) card += fmt::format("| {} | {} |\n", label, literal(text));
  card += "\n## Loading\n\nPATH is this folder, or its name on the hub.\n\n" + instructions;
  card += "`report.html` and `report.json` have the error of every module.";
  return card + (source_card.empty() ? "\n" : " The original's card is [source-README.md](source-README.md).\n");
}

}  // namespace gptq
