"""Which images a Dockerfile would use. None stands for one that only the engine can tell."""

import pytest

from agent_box.sandbox.docker.references import references


@pytest.mark.parametrize(
    ("dockerfile", "images"),
    [
        ("FROM a AS One\nfrom --platform=$BUILDPLATFORM b\nFROM One\nFROM scratch", ["a", "b"]),
        ("FROM \\\r\n# note\r\n  a:1 \\\r\n AS b\r\n", ["a:1"]),
        ("FROM a AS a\nFROM b\nFROM c AS b", ["a", "b", "c"]),
        ("FROM a AS s\nFROM b\nCOPY --from=s x y\nCOPY --from=0 x y\nCOPY --link --from='c' x y", ["a", "b", "c"]),
        ("FROM a\nCOPY --from=later x y\nFROM b AS later", ["a", "later", "b"]),
        ('FROM a\nRUN --mount=target=/a\\ b,from=b --mount="type=cache,FROM=c" tool --from=no', ["a", "b", "c"]),
        ("FROM a\nONBUILD COPY --from=b x y", ["a", "b"]),
        ("#syntax = docker/dockerfile:1\nFROM a", ["docker/dockerfile:1", "a"]),
        ('ARG R=r.test\nARG I="$R/a"\nFROM ${I}:${TAG:-1}\nARG R=no\nFROM $R/b', ["r.test/a:1", "r.test/b"]),
        ("ARG GIVEN=a\nFROM $GIVEN", ["given"]),
        ("FROM a$GIVEN", ["a"]),
        ("FROM a:${TARGETARCH:-x}", [None]),
        ("ARG A=ab\nFROM ${A#a}", [None]),
        ("ARG A=a\nARG A=b B=$A\nFROM $B", [None]),
        ("FROM a\nCOPY --from=$GIVEN x y", ["a", None]),
        ("FROM a\nRUN python <<END\nfrom os import sep\nEND", ["a"]),
        ('FROM a\nRUN echo \\" " <<END "\nFROM b\nEND', ["a", "b"]),
        ("FROM a\nRUN echo \\\\\nFROM b", ["a", "b"]),
        (" # escape=`\nFROM a\nRUN echo \\\nFROM b", ["a", "b"]),
    ],
)
def test_every_way_to_name_an_image_is_found(dockerfile, images):
    assert [each.image for each in references(dockerfile, {"GIVEN": "given"})] == images


def test_an_argument_can_name_the_front_end():
    assert [each.image for each in references("FROM a", {"BUILDKIT_SYNTAX": "b"})] == ["b", "a"]
