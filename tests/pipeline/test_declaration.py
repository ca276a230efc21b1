import pytest

from shortlist.errors import ModelError
from shortlist.pipeline import read_pipeline


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "stage: Field required"),
        ("[[stage]\n", "expected TOML"),
        ('[[stages]]\nmodel = "light"', "stages: no such key; expected one of format"),
        ('format = 2\nstage = [{model = "light"}]', "format"),
        ('stage = [{model = "light", kept = 3}]', "stage 1 kept: no such key"),
        ('stage = [{model = "light", keep = 0}, {model = "ranker"}]', "stage 1 keep"),
        ('stage = [{model = "light", keep = 3}]', "set top_k"),
        ('stage = [{model = "light", blend = "1"}]', "exactly one of model, blend"),
        ('stage = [{model = "light"}, {model = "light"}]', "stage 2: an earlier stage is called"),
        ('stage = [{blend = "light"}, {model = "light"}]', "earlier stages are none"),
        ('stage = [{model = "light"}, {blend = "light", raw = true}]', "applies to a model"),
        ('stage = [{model = "light"}, {blend = "light.click"}]', "outputs of 'light'.*click"),
        ('stage = [{model = "grades"}, {blend = "grades"}]', "'0', '1', '2'.*none named"),
        ('stage = [{model = "grades", keep = 3}, {model = "light"}]', "none named"),
        ('stage = [{model = "grades", output = "9"}]', "found 9"),
        ('stage = [{model = "narrow"}, {model = "ranker"}]', "no input names.*`inputs`"),
        ('stage = [{model = "narrow", inputs = ["a", "a"]}]', "2 different names"),
    ],
)
def test_a_mistake_is_named_before_any_request(pipeline, text, words):
    with pytest.raises(ModelError, match=words):
        pipeline(text)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "pipeline.toml"
    path.write_bytes('\ufeff[[stage]]\r\nmodel = "light"\r\nversion = 3\r\n'.encode())
    assert read_pipeline(path).models == (("light", "3"),)
