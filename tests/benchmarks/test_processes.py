from benchmarks.processes import publish


def test_a_table_fills_its_own_section_whether_that_is_empty_or_not(tmp_path):
    page = tmp_path / "page.md"
    template = "<!-- a -->\n{}<!-- end -->\nProse.\n<!-- b -->\n<!-- end -->\n"
    page.write_text(template.format(""))
    for table in "first\n", "second\n":
        publish(page, "a", table)
        assert page.read_text() == template.format(table)
