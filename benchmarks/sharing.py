"""What a further session of a large project costs, and a fork, once they can share a base."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import bash
from benchmarks.table import Row, against, megabytes, verdict

_MOST_BYTES = 20e6
_SET_UP = """python3 -c '
import os
for number in range({count}):
    os.makedirs(f"node_modules/package{{number // 50}}", exist_ok=True)
    with open(f"node_modules/package{{number // 50}}/file{{number}}.js", "w") as file:
        file.write(f"exports.number = {{number}};\\n" * 40)
'"""


def further_session(bench: Bench) -> Iterator[Row]:
    sizes = bench.sizes
    repo = shutil.copytree(cache.repo(sizes.large_repo), bench.folder() / "repo", symlinks=True)
    (repo / ".git/info/exclude").write_text("node_modules/\n")
    cache.git(repo, "status", "--short")
    home = bench.folder()
    flags = ["--setup", _SET_UP.format(count=sizes.products), "--changes", "keep"]
    product = f"node_modules/package{(sizes.products - 1) // 50}/file{sizes.products - 1}.js"
    calls = [bash(f"test -s {cache.source_path(sizes.large_repo - 1)} -a -s {product}"), bash("echo 1 > new")]
    agents.warm_up(bench)
    agents.box(bench, repo, calls, *flags, home=home)
    found = defaultdict(list)
    for number in bench.rounds(3):
        found["tiny"].append(agents.box(bench, cache.repo(sizes.small_repo), [bash("true")]).first_result)
        further = agents.box(bench, repo, calls, *flags, home=home)
        found["further"].append(further.first_result)
        session = further.events("session_started")[0]["session"]
        found["disk"].append(bench.engine.volume_bytes(session) + sum(map(len, further.log_lines())))
        found["fork"].append(
            agents.box(bench, repo, calls, home=home, verb=("fork", session, "--at", "1")).first_result
        )
        (repo / cache.source_path(number)).write_text("REVISION = 1\n")
        cache.git(repo, "commit", "--quiet", "--all", "--message", "Change a module")
        found["committed"].append(agents.box(bench, repo, calls, *flags, home=home).first_result)
    figure = {name: median(values) for name, values in found.items()}
    tiny = (figure["tiny"], f"at {sizes.small_repo} files")
    title = f"The first result of a further session, {sizes.large_repo:,} files and {sizes.products:,} from set-up"
    yield against(title, figure["further"], *tiny, 2)
    yield against("The same, just after a commit", figure["committed"], *tiny, None)
    yield against("A fork's first result, in that project", figure["fork"], *tiny, 2)
    yield Row(
        "The disk of a further session",
        megabytes(figure["disk"]),
        target="≤ 20 MB",
        verdict=verdict(figure["disk"] <= _MOST_BYTES),
    )
