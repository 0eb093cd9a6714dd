#include "model/chat/chat_template.h"

#include <regex>

#include "kernels/core/error.h"
#include "kernels/core/integers.h"
#include "model/chat/expression.h"

namespace gptq {

using jinja::Expression;
using jinja::TagReader;
using jinja::value_of;

struct ChatTemplate::Rendering {
  jinja::Allowance allowance;
  jinja::Variables variables;
  std::string text;
  Index steps = 0;

  void count_step() {
    constexpr Index kMostSteps = Index{1} << 22;
    if (++steps > kMostSteps) throw InputError("it does not come to an end");
    allowance.check_text(text);
  }
};

/// Parses a template as Jinja does with trim_blocks and lstrip_blocks.
class ChatTemplate::Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  /// Up to the end of the text, or to a tag that ends a block, whose word is then in `ending` and whose rest in `tag_`.
  Block block(std::string& ending, int depth) {
    constexpr int kDeepest = 64;
    if (depth > kDeepest) throw InputError("it is nested more than {} deep", kDeepest);
    std::vector<Block> parts;
    for (ending.clear(); ending.empty() && !rest_.empty();) {
      const char kind = open_tag(parts);
      if (kind == '{') parts.push_back(output());
      if (kind != '%') continue;
      const std::string word = tag_.name();
      if (word.starts_with("end") || word == "elif" || word == "else") {
        ending = word;
      } else {
        parts.push_back(statement(word, depth + 1));
      }
    }
    return [parts = std::move(parts)](Rendering& rendering) {
      for (const Block& part : parts) {
        rendering.count_step();
        part(rendering);
      }
    };
  }

 private:
  static constexpr std::string_view kSpaces = " \t\r\n";

  /// Adds the text before the next tag, and returns the sign of that tag's kind. A comment is passed over.
  char open_tag(std::vector<Block>& parts) {
    std::size_t start = rest_.find('{');
    while (start != std::string::npos && rest_.substr(start + 1, 1).find_first_of("{%#") != 0)
      start = rest_.find('{', start + 1);
    std::string_view text = rest_.substr(0, start);
    const bool at_line_start = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    rest_.remove_prefix(text.size());
    const char kind = rest_.empty() ? '\0' : rest_[1];
    const char mode = rest_.size() > 2 && (rest_[2] == '-' || rest_[2] == '+') ? rest_[2] : '\0';
    const std::string_view unindented = text.substr(0, text.find_last_not_of(" \t") + 1);
    if (mode == '-') text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    if (mode == '\0' && (kind == '%' || kind == '#') &&
        (unindented.empty() ? at_line_start : unindented.ends_with('\n')))
      text = unindented;
    parts.emplace_back([text = std::string(text)](Rendering& rendering) { rendering.text += text; });

    tag_ = TagReader(rest_.substr(std::min<std::size_t>(rest_.size(), mode == '\0' ? 2 : 3)));
    if (kind == '#') {
      const std::size_t end = rest_.find("#}", 2);
      if (end == std::string::npos) throw InputError("a comment has no end");
      go_on(rest_.substr(end + 2), rest_[end - 1] == '-', true);
    }
    return kind;
  }

  void go_on(std::string_view after_tag, bool strips, bool trims) {
    rest_ = after_tag.substr(strips ? std::min(after_tag.size(), after_tag.find_first_not_of(kSpaces))
                             : trims && after_tag.starts_with('\n') ? 1
                                                                    : 0);
  }

  void close_tag(const std::string& sign = "%}") {
    const bool strips = tag_.takes('-' + sign);
    if (!strips) tag_.expect(sign);
    go_on(tag_.rest(), strips, sign == "%}");
  }

  Block body_until(const std::string& wanted, int depth) {
    close_tag();
    std::string ending;
    Block body = block(ending, depth);
    if (ending != wanted) throw InputError("'{}' is not implemented where '{}' should be", ending, wanted);
    close_tag();
    return body;
  }

  Block output() {
    Expression value = tag_.expression();
    close_tag("}}");
    return [value = std::move(value)](Rendering& rendering) {
      rendering.text += jinja::text_of(value(rendering.variables));
    };
  }

  Block statement(const std::string& word, int depth) {
    if (word == "if") return choice(depth);
    if (word == "for") return loop(depth);
    if (word == "set") return assignment();
    if (word == "generation") return body_until("endgeneration", depth);  // only marks what is trained on
    throw InputError("the tag '{}' is not implemented", word);
  }

  Block choice(int depth) {
    const Expression condition = tag_.expression();
    close_tag();
    std::string ending;
    Block chosen = block(ending, depth);
    Block otherwise = ending == "elif" ? choice(depth + 1) : ending == "else" ? body_until("endif", depth) : nullptr;
    if (!otherwise && ending != "endif") throw InputError("an 'if' has no end");
    if (!otherwise) close_tag();
    return [condition, chosen = std::move(chosen), otherwise = std::move(otherwise)](Rendering& rendering) {
      if (const Block& taken = jinja::is_true(condition(rendering.variables)) ? chosen : otherwise) taken(rendering);
    };
  }

  // What a pass of the loop sets is forgotten after it, but for the members of namespaces, which are changed in place.
  Block loop(int depth) {
    const std::string name = tag_.name();
    const bool unpacks = tag_.takes(",") && !tag_.name().empty();
    tag_.expect("in");
    const Expression items = tag_.plain_expression();
    return [=, body = body_until("endfor", depth)](Rendering& rendering) {
      const jinja::Value list = items(rendering.variables);
      if (unpacks || (list && !list->is_array()))
        throw InputError("a loop over anything but a list's elements is not implemented");
      const jinja::Variables outside = rendering.variables;
      for (std::size_t i = 0, size = list ? list->size() : 0; i < size; ++i) {
        rendering.count_step();
        rendering.variables[name] = {list, &(*list)[i]};
        Json state{{"index0", i},    {"index", i + 1},       {"first", i == 0},          {"last", i + 1 == size},
                   {"length", size}, {"revindex", size - i}, {"revindex0", size - i - 1}};
        if (i > 0) state["previtem"] = (*list)[i - 1];
        if (i + 1 < size) state["nextitem"] = (*list)[i + 1];
        rendering.variables["loop"] = value_of(std::move(state));
        body(rendering);
        rendering.variables = outside;
      }
    };
  }

  Block assignment() {
    const std::string name = tag_.name();
    const std::string member = tag_.takes(".") ? tag_.name() : "";
    tag_.expect("=");
    const Expression value = tag_.expression();
    close_tag();
    return [=](Rendering& rendering) {
      const jinja::Value result = value(rendering.variables);
      if (member.empty()) {
        rendering.variables[name] = result;
        return;
      }
      if (!jinja::defined(rendering.variables[name]).is_object() || jinja::defined(result).is_structured())
        throw InputError("setting '{}.{}' to a list or an object, or outside a namespace, is not implemented", name,
                         member);
      Json& target = (*std::const_pointer_cast<Json>(rendering.variables[name]))[member];
      jinja::Allowance::spend(jinja::bytes_of(*result) - jinja::bytes_of(target));
      target = *result;
    };
  }

  std::string_view source_;
  std::string_view rest_;
  TagReader tag_{""};
};

ChatTemplate::ChatTemplate(std::string_view source, Json special_tokens, std::string name)
    : special_tokens_(std::move(special_tokens)), name_(std::move(name)) {
  try {
    if (std::ssize(source) > kMiB) throw InputError("it is larger than 1 MiB");
    std::string text = std::regex_replace(std::string(source), std::regex("\r\n?"), "\n");
    if (text.ends_with('\n')) text.pop_back();
    std::string ending;
    body_ = Parser(text).block(ending, 0);
    if (!ending.empty()) throw InputError("'{}' ends nothing", ending);
  } catch (const InputError& error) {
    throw InputError("the chat template in {} cannot be followed: {}", name_, error.what());
  }
}

std::string ChatTemplate::render(const Json& messages, bool opens_answer) const {
  Rendering rendering{jinja::Allowance(messages),
                      {{"messages", value_of(messages)},
                       {"add_generation_prompt", value_of(opens_answer)},
                       {"tools", value_of(nullptr)},
                       {"documents", value_of(nullptr)}}};
  for (const auto& [name, token] : special_tokens_.items()) rendering.variables[name] = value_of(token);
  try {
    body_(rendering);
    rendering.count_step();
  } catch (const std::exception& error) {
    throw InputError("the chat template in {} fails on this conversation: {}", name_, error.what());
  }
  return std::move(rendering.text);
}

}  // namespace gptq
