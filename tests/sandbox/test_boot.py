"""Which of an image's Pythons runs the guest."""

import pytest

from agent_box.sandbox.container import Capture
from agent_box.sandbox.errors import MissingPrograms
from tests.sandbox.driver import started

pytestmark = pytest.mark.slow

OLD = "printf '#!/bin/sh\\nexit 1' >/usr/local/bin/python3 && chmod +x /usr/local/bin/python3"


def test_a_python_like_condas_needs_no_build(full_image, derive, tmp_path):
    # Off PATH, and with an `os.posix_spawn` that can't be used.
    image = derive(
        full_image,
        "RUN mkdir -p /opt/conda/bin && cd /usr/bin && cp -L python3 /opt/conda/bin && rm python3* rg apt-get"
        " && echo 'del posix_spawn, posix_spawnp' >> $(echo /usr/lib/python3.*/os.py)",
    )
    with started(image, tmp_path) as box:
        assert box.sh("python3 -c 'import os; print(os.getsid(0) > 1)' | tee a; yes | head -1") == "True\ny\n"
        assert box.grep("T.ue", ".", None, False, Capture()).output.head == b"a:1:True\n"


def test_an_unfit_python_and_one_in_the_workspace_are_passed_over(full_image, derive, tmp_path):
    image = derive(full_image, f"RUN {OLD}\nENV PATH=/workspace/bin:/opt/app/bin:$PATH")

    with started(image, tmp_path, aliases=("/opt/app",)) as first:
        first.sh("mkdir bin; cp -L /usr/bin/python3 bin")
        first.close()
        with started(image, tmp_path, aliases=("/opt/app",)) as box:
            assert box.sh("ls bin; echo $AGENT_BOX_PYTHON") == "python3\n/usr/bin/python3\n"


def test_an_image_with_none_is_to_be_completed(bare_image, tmp_path):
    with pytest.raises(MissingPrograms, match="lacks a full Python"), started(bare_image, tmp_path):
        pass
