"""Whole commands on small inputs, where start-up is the cost.

python -m benchmarks.startup
"""

import tempfile
from pathlib import Path

from benchmarks.processes import side_by_side

PLAIN = """
import torch, tensorflow
from benchmarks import peers
from lockstep.cases import example
from lockstep_spec import Recipe
case = example(Recipe())
peers.torch_loop(case.problem, case.recipe, False)()
peers.tf_loop(case.problem, case.recipe, None)()
"""
FAULTY = "from benchmarks.spellings import rate_off\ntrain = lambda *job: rate_off(*job, 0.01)"
UNKNOWN = "from benchmarks.blind.faulty import FAULTS\ntrain = FAULTS[-1].train"
TEST = (
    "import impl_numpy\ndef test_used(assert_parity): assert_parity(impl_numpy.train)\ndef "
    "test_other(): pass"
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = {"faulty.py": FAULTY, "unknown.py": UNKNOWN, "test_port.py": TEST}
        for name, text in files.items():
            Path(folder, name).write_text(text)
        faulty, unknown, tests = (Path(folder, name) for name in files)
        command, pytest = ["-m", "lockstep"], ["-m", "pytest", "-p", "no:cacheprovider"]
        times = side_by_side({
            "A script that trains on both frameworks": ["-c", PLAIN],
            "`compare`": [*command, "compare"],
            "`compare --backends tf`": [*command, "compare", "--backends", "tf"],
            "`compare --backends torch`": [*command, "compare", "--backends", "torch"],
            "`--help`": [*command, "--help"],
            "`import torch`": ["-c", "import torch"],
            "`check`, a correct NumPy port": [*command, "check", "examples/numpy_folded_bias.py"],
            "`check`, a fault that it names": [*command, "check", faulty],
            "`check`, a fault outside the catalogue": [*command, "check", unknown],
            "pytest without the plugin": [*pytest, f"{tests}::test_other", "-p", "no:lockstep"],
            "pytest with the plugin unused": [*pytest, f"{tests}::test_other"],
            "pytest with one `assert_parity`": [*pytest, f"{tests}::test_used"],
        }, rounds=3)  # fmt: skip
    script, compare, *alone = list(times.values())[:4]
    print(
        f"compare / script: {compare / script:.2f}; compare / slowest backend: "
        f"{compare / max(alone):.2f}"
    )


if __name__ == "__main__":
    main()
