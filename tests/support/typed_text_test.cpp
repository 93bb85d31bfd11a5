#include "support/typed_text.h"

#include <fstream>
#include <string>

#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::support {
namespace {

struct TypedFile {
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

TEST_CASE_METHOD(TypedFile, "text reads the same however it was saved") {
  const std::string expected = "a\u00e4\n\n\U0001F600\n";
  CHECK(read_typed_text(holding("\xEF\xBB\xBF" + expected)) == expected);
  CHECK(read_typed_text(holding("a\u00e4\r\r\n\U0001F600\r")) == expected);
  for (const bool little : {true, false}) {
    CHECK(read_typed_text(holding(as_utf16(u"\uFEFFa\u00e4\r\n\r\n\U0001F600\r\n", little))) ==
          expected);
    CHECK(read_typed_text(holding(as_utf16(u"a\u00e4\n\n\U0001F600\n", little))) == expected);
  }
  CHECK(read_typed_json(holding("// A note.\r\n{\"a\": [{\"a\": 1}, {\"a\": 2}]}")) ==
        R"({"a":[{"a":1},{"a":2}]})");
}

TEST_CASE_METHOD(TypedFile, "what is not typed text, or is past a limit, is refused by name") {
  CHECK_THROWS_WITH(read_typed_text(file), mentions(file.string() + ": No such file"));
  CHECK_THROWS_WITH(read_typed_text(temp.path()), mentions("a folder"));
  CHECK_THROWS_WITH(read_typed_text(holding({"abc\0d", 5})), mentions("neither UTF-8"));
  CHECK_THROWS_WITH(read_typed_text(holding({"a\0b", 3})), mentions("neither UTF-8"));
  CHECK_THROWS_WITH(read_typed_json(holding("{\r\n\"a\": 1,\r\n}")), mentions("line 3"));
  CHECK_THROWS_WITH(read_typed_json(holding(R"({"a": {}, "a": 1})")), mentions("twice"));
  CHECK_THROWS_WITH(read_typed_json(holding(std::string(100'000, '['))), mentions("32 levels"));
  std::filesystem::resize_file(file, kMaxTypedBytes + 1);
  CHECK_THROWS_WITH(read_typed_text(file), mentions("16 MiB"));
  CHECK_THROWS_WITH(read_typed_text("/dev/zero"), mentions("16 MiB"));
}

}  // namespace aoe::support
