#include "support/text_file.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::support {
namespace {

struct TextFile {
  TempFolder temp;
  std::filesystem::path file = temp.path() / "typed";

  const std::filesystem::path& holding(const std::string& bytes) const {
    std::ofstream{file, std::ios::binary} << bytes;
    return file;
  }
};

std::string as_utf16(std::u16string_view text, bool little_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto low = static_cast<char>(unit & 0xFFU);
    const auto high = static_cast<char>(unit >> 8U);
    bytes += little_endian ? std::string{low, high} : std::string{high, low};
  }
  return bytes;
}

}  // namespace

TEST_CASE_METHOD(TextFile, "text reads the same however it was saved") {
  const std::string expected = "a\u00e4\n\n\U0001F600\n";
  CHECK(read_text_file(holding("\xEF\xBB\xBF" + expected)) == expected);
  CHECK(read_text_file(holding("a\u00e4\r\r\n\U0001F600\r")) == expected);
  for (const bool little : {true, false}) {
    CHECK(read_text_file(holding(as_utf16(u"\uFEFFa\u00e4\r\n\r\n\U0001F600\r\n", little))) ==
          expected);
    CHECK_THROWS_WITH(read_text_file(holding(as_utf16(u"a\n", little))),
                      mentions("byte order mark"));
  }
  CHECK(read_json_file(holding("// A note.\r\n{\"a\": [{\"a\": 1}, {\"a\": 2}]}")).dump() ==
        R"({"a":[{"a":1},{"a":2}]})");
}

TEST_CASE_METHOD(TextFile,
                 "a file that is not text, or is over a limit, is refused with the cause") {
  CHECK_THROWS_WITH(read_text_file(file), mentions(file.string() + ": No such file"));
  CHECK_THROWS_WITH(read_text_file(temp.path()), mentions("a folder"));
  CHECK_THROWS_WITH(read_text_file(holding({"abc\0d", 5})), mentions("neither UTF-8"));
  CHECK_THROWS_WITH(read_text_file(holding("a\nb\xE4r")), mentions("line 2 has an invalid byte"));
  CHECK_THROWS_WITH(read_text_file(holding("\xFF\xFEx")), mentions("an invalid byte"));
  CHECK_THROWS_WITH(read_json_file(holding("{\r\n\"a\": 1,\r\n}")), mentions("line 3"));
  CHECK_THROWS_WITH(read_json_file(holding(R"({"a": {}, "a": 1})")), mentions("twice"));
  CHECK_THROWS_WITH(read_json_file(holding(std::string(100'000, '['))), mentions("32 levels"));
  std::filesystem::resize_file(file, kMaxTextBytes + 1);
  CHECK_THROWS_WITH(read_text_file(file), mentions("16 MiB"));
  CHECK_THROWS_WITH(read_text_file("/dev/zero"), mentions("16 MiB"));
}

}  // namespace aoe::support
