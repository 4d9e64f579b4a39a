from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from t7.data.labels import read_colours, read_labels
from t7.data.lists import read_data_list
from t7.errors import T7Error
from tests.data.text_files import written

PIECES = [*'\n\n\n,,;\t":#[]{} 012', "a.png", "cat", "label", "name", "path", "255", "\u00a0"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_text_gives_entries_or_a_t7_error(tmp_path_factory, text):
    path = written(tmp_path_factory.getbasetemp() / "any.txt", text)
    for read in (read_labels, read_colours, read_data_list):
        with suppress(T7Error):
            assert len(read(path)) > 0
