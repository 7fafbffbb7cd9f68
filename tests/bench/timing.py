"""How calls are timed."""

import statistics
import time


def median_seconds(steps, rounds=9, burst=0.04):
    """Each step's time. They take turns, so that a drift in the machine's speed hits all alike."""
    samples = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            step()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < burst:
                step()
                calls += 1
            samples[name].append(elapsed / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def seconds_alone(step):
    """For a step with a thread pool of its own, which must not meet another that still spins."""
    let_threads_sleep()
    seconds = median_seconds({"step": step}, rounds=5, burst=0.02)["step"]
    let_threads_sleep()
    return seconds


def let_threads_sleep(pause=0.01, most_pauses=100):
    for _ in range(most_pauses):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
