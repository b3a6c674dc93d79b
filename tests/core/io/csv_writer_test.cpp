#include "core/io/csv_writer.h"

#include "tests/core/io/file_fixture.h"

namespace trainrun::testing {
namespace {

TEST(CsvWriter, TextStaysTextAndNumbersStayNumbers) {
  const TempDir dir;
  CsvWriter writer(dir / "out.csv");
  for (const char* cell : {"=1+1", "+x", "-x", "@x", "\t=x", "x;=1", "a-b"}) writer.text(cell);
  writer.end_row();
  for (const char* cell : {"a,\"b\"\nc", "", "猫"}) writer.text(cell);
  writer.number(-0.1F);
  writer.integer(-3);
  writer.end_row();
  writer.commit();
  EXPECT_EQ(read_text(dir / "out.csv"),
            "'=1+1,'+x,'-x,'@x,\"'\t=x\",\"x;=1\",a-b\n"
            "\"a,\"\"b\"\"\nc\",\"\",猫,-0.1,-3\n");
}

}  // namespace
}  // namespace trainrun::testing
