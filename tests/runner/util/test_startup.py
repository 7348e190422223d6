import subprocess
import sys

USES = """
import abc, copy, dataclasses, inspect, pickle, sys
from agent_box.runner.util import startup

if sys.argv[1] == "deferred":
    startup.defer_dataclass_methods()

@dataclasses.dataclass(frozen=True, order=True)
class Point:
    "A point."
    x: int
    tags: tuple = dataclasses.field(default_factory=tuple)

class Plain(Point):
    def __init__(self):
        super().__init__(7)

@dataclasses.dataclass(slots=True, kw_only=True)
class Box(abc.ABC):
    inside: list

    def __post_init__(self):
        self.inside.append(self)

def attempt(action):
    try:
        return action()
    except (TypeError, AttributeError) as error:
        return f"{type(error).__name__}: {error}"

print(Plain(), inspect.signature(Point), Box.__doc__, Box(inside=[]), sep="\\n")
print(Point(1) == Point(1), Point(1) < Point(2), len({Point(1), Point(1), Point(2)}))
print(dataclasses.replace(Point(1), x=2), pickle.loads(pickle.dumps(Point(3))), copy.deepcopy(Point(4)))
print(attempt(Point), attempt(lambda: setattr(Point(1), "x", 2)), attempt(lambda: hash(Box(inside=[]))), sep="\\n")
print([inspect.isfunction(vars(Point)[name]) for name in ("__init__", "__eq__", "__hash__")])
"""


def test_dataclasses_with_deferred_methods_behave_as_usual():
    usual, deferred = (
        subprocess.run([sys.executable, "-c", USES, way], capture_output=True, text=True, check=True).stdout
        for way in ("usual", "deferred")
    )
    assert deferred == usual
    assert "Plain(x=7, tags=())" in usual
