"""Fisher-Rao alignment beside fdasrsf, on known events: ``python -m benchmarks.timing``."""

import contextlib
import importlib.util
import io
from functools import partial

import numpy as np

from benchmarks.common import cpu_time, table
from tonguearray.elastic import align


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


def even_time(values: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.arange(values.shape[1]), values.shape)


def ours(values: np.ndarray) -> np.ndarray:
    return align(list(values), values.shape[1])[0]


def peer(values: np.ndarray) -> np.ndarray:
    import fdasrsf

    warping = fdasrsf.fdawarp(np.ascontiguousarray(values.T), np.linspace(0, 1, values.shape[1]))
    with contextlib.redirect_stdout(io.StringIO()):
        warping.srsf_align(parallel=False)
    return warping.gam.T * (values.shape[1] - 1)


def main() -> None:
    methods = {"none": even_time, "tonguearray": ours}
    if importlib.util.find_spec("fdasrsf"):
        methods["fdasrsf"] = peer
    else:
        print("fdasrsf is not installed, so it is left out.\n")
    for method in methods.values():
        method(signals(3, 26, 0)[0])  # compile and import before the clock starts
    rows = []
    for subjects, frames, noise in ((22, 26, 0.0), (22, 26, 0.03), (220, 26, 0.03), (10, 200, 0.03)):
        values, truth = signals(subjects, frames, noise)
        for name, method in methods.items():
            warps, seconds = cpu_time(partial(method, values))
            events = [np.interp(*pair, np.arange(frames)) for pair in zip(truth, warps, strict=True)]
            case = {"signals": f"{subjects} x {frames}", "noise": noise, "method": name}
            rows.append(case | {"events' SD (frames)": np.std(events, axis=0).mean(), "CPU s": seconds})
    table(rows)


if __name__ == "__main__":
    main()
