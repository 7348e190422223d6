"""Reading a Dockerfile's needs, and Docker's patterns."""

import random

import pytest

from agent_box.sandbox.docker.dockerfile import needs_of
from agent_box.sandbox.docker.patterns import DockerIgnore, Pattern


@pytest.mark.parametrize(
    ("text", "sources", "buildkit"),
    [
        ("copy --chown=1:1 a \\\r\n# note\r\n\r\n  b/ /x/\r\n", ["a", "b/"], None),
        ('COPY ["a b", "/x"]\nCOPY [ab].txt /x', ["a b", "[ab].txt"], None),
        ("# escape=`\nCOPY a `\n b /x/", ["a", "b"], None),
        ("COPY --from=build /a /x\nADD https://example.com/a /x\n# COPY c /x", [], None),
        ("ARG V=1 GIVEN=no\nENV D lib\nCOPY $D/$V-${GIVEN} ${U:-u} a$U /x/", ["lib/1-yes", "u", "a*"], None),
        ("RUN cat <<'END' >/a\nCOPY no /x\nEND\nCOPY a /x", ["a"], "a here-document"),
        ("RUN cat > f << EOF\nCOPY no /x\nEOF\nCOPY a /x", ["a"], "a here-document"),
        ("RUN echo $((1 << n))\nCOPY a /x", ["a"], None),
        ('RUN echo "a <<b c" $((1<<2))\nCOPY a /x', ["a"], None),
        ("RUN --mount=type=cache,target=/c --mount=source=uv.lock,target=/l true", ["uv.lock"], "RUN --mount"),
        ("COPY --chmod=755 a /x", ["a"], "COPY --chmod"),
        ("FROM --platform=$BUILDPLATFORM a", [], "$BUILDPLATFORM"),
        ("ARG TARGETARCH=amd64\nRUN echo $TARGETARCH", [], None),
    ],
)
def test_needs(text, sources, buildkit):
    needs = needs_of(text, {"GIVEN": "yes"})
    assert (needs.sources, needs.buildkit) == (sources, buildkit)


def test_no_text_hides_an_earlier_copy_or_raises():
    rng = random.Random(6)
    pieces = ["COPY ", "RUN ", "ARG ", "ENV ", "--mount=", "<<A", "${", "a:-", *"A$}[]^\"'\\\n\n =,#*/"]
    for _ in range(2000):
        sources = needs_of("COPY first /x\n" + "".join(rng.choices(pieces, k=25)), {}).sources
        assert sources[0] == "first"
        assert not any(Pattern(source + "/z").covers("y") for source in sources)


@pytest.mark.parametrize(
    ("rules", "excluded", "kept"),
    [
        ("*.log", "a.log", "sub/a.log"),
        ("**/*.log", "a.log", "a.logs"),
        ("**.log", "sub/deep/a.log", "sub/a"),
        ("/build/\r\n", "build/a", "sub/build/a"),
        ("*\n!src\nsrc/gen", "src/gen/a", "src/a"),
        ("docs\n! docs/keep", "docs/a", "docs/keep"),
        ("a/**", "a/b", "a"),
        ("[^a]\n#a", "b", "a"),
        ("a\\*", "a*", "ab"),
    ],
)
def test_dockerignore(rules, excluded, kept):
    assert DockerIgnore(rules).excludes(excluded) and not DockerIgnore(rules).excludes(kept)
