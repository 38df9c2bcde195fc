"""Fisher-Rao alignment beside fdasrsf, on known events: ``python -m benchmarks.timing``."""

import json
import subprocess
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.common import cpu_time, table
from tonguearray.elastic import align

_PEER = """
import json, sys, time, fdasrsf, numpy
values = numpy.array(json.load(sys.stdin))
start = time.process_time()
warping = fdasrsf.fdawarp(values, numpy.linspace(0, 1, len(values)))
warping.srsf_align(parallel=False)
print(json.dumps([warping.gam.T.tolist(), time.process_time() - start]))
"""


def signals(subjects: int, frames: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """One rise or fall every five frames, in each speaker's own time and size; and their true frames."""
    random = np.random.default_rng(0)
    time, turns = np.linspace(0, 1, frames), frames // 5
    events = np.arange(1, turns) / turns
    wobble = random.uniform(-1, 1, (subjects, 2)) * (0.1, 0.05) * np.sqrt(5 / turns)
    phases = time + wobble @ np.sin(np.pi * np.outer([1, 2], time))
    heights = random.uniform(0.3, 1, turns - 1) * (-1) ** np.arange(turns - 1)
    own = heights * random.uniform(0.8, 1.2, (subjects, turns - 1))
    values = (np.exp(-0.5 * ((phases[..., None] - events) * turns / 0.4) ** 2) * own[:, None]).sum(axis=-1)
    truth = np.array([np.interp(events, phase, np.arange(frames)) for phase in phases])
    return values + noise * random.normal(size=values.shape), truth


def even_time(values: np.ndarray) -> tuple[np.ndarray, float]:
    return np.broadcast_to(np.arange(values.shape[1]), values.shape), 0.0


def ours(values: np.ndarray) -> tuple[np.ndarray, float]:
    (warps, _), seconds = cpu_time(partial(align, list(values), values.shape[1]))
    return warps, seconds


def fdasrsf(values: np.ndarray) -> tuple[np.ndarray, float]:
    given = json.dumps(values.T.tolist())
    done = subprocess.run(
        [peers.python(), "-c", _PEER], input=given, stdout=subprocess.PIPE, text=True, check=True
    )
    warps, seconds = json.loads(done.stdout.splitlines()[-1])
    return np.array(warps) * (values.shape[1] - 1), seconds


def main() -> None:
    ours(signals(3, 26, 0)[0])  # compile before the clock starts
    rows = []
    for subjects, frames, noise in ((22, 26, 0.0), (22, 26, 0.03), (220, 26, 0.03), (10, 200, 0.03)):
        values, truth = signals(subjects, frames, noise)
        for name, method in {"none": even_time, "tonguearray": ours, "fdasrsf": fdasrsf}.items():
            warps, seconds = method(values)
            events = [np.interp(*pair, np.arange(frames)) for pair in zip(truth, warps, strict=True)]
            case = {"signals": f"{subjects} x {frames}", "noise": noise, "method": name}
            rows.append(case | {"events' SD (frames)": np.std(events, axis=0).mean(), "CPU s": seconds})
    table(rows)


if __name__ == "__main__":
    main()
