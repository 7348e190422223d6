import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.masking import Masker, passed


def test_a_value_is_masked_whole_by_line_and_where_it_was_cut():
    mask = Masker({"PEM": "first-line\nsecond-line", "URL": "db://u:p.w@h", "ONE": "1"})
    assert mask("1 db://u:p.w@h db://u:pxw@h\n 2\tsecond-line") == "1 [masked:URL] db://u:pxw@h\n 2\t[masked:PEM]"
    assert mask.part(b":p.w@h \xff db://u:p", cut_before=True, cut_after=True) == b" \xff "


@pytest.mark.parametrize("name", ["LLM_API_KEY", "COPY", "HEADER"])
def test_the_models_key_is_refused_under_any_name(name):
    environ = {"LLM_API_KEY": "key-0123456789", "COPY": "key-0123456789", "HEADER": "Bearer key-0123456789", "OK": "v"}
    assert passed(["OK", "UNSET"], environ, {"LLM_API_KEY"}, "pass_env") == {"OK": "v"}
    with pytest.raises(UsageError, match=f"{name} .*key"):
        passed([name], environ, {"LLM_API_KEY"}, "pass_env")
