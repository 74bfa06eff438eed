"""Made-up qualification reports, not yet judged. As a program: nodes.py FOLDER NODES."""

import sys
from itertools import permutations
from pathlib import Path

import numpy as np
from generated import save

FACTS = {
    **{"name": "Made-up GPU", "compute_capability": "9.0", "multiprocessors": 132, "ecc": 1},
    **{"memory_bytes": 80 << 30, "memory_bus_bits": 5120, "max_memory_clock_mhz": 2619},
    **{"max_sm_clock_mhz": 1980, "power_limit_w": 700, "default_power_limit_w": 700},
    **{"link_width": 16, "max_link_width": 16, "max_link_generation": 5, "card_link_generation": 5},
    **{"nvlinks": 18, "nvlinks_active": 18, "nvlinks_to_switch": 18, "nvlink_mb_s": 26562},
    **{"max_temperature_c": 87, "max_memory_temperature_c": 95, "vbios": "A", "driver": "580.1"},
}
READINGS = {
    **{"sm_clock_mhz": 1980, "memory_clock_mhz": 2619, "temperature_c": 60, "power_w": 630},
    **{"throttle_reasons": 0, "ecc_corrected": 3, "ecc_uncorrected": 0, "remapped_rows": 1},
    **{"remap_pending": 0, "remap_failed": 0, "link_generation": 5, "link_width": 16, "xids": 0},
    **{"pcie_replays": 40, "nvlink_replays": 0, "nvlink_recoveries": 0, "nvlink_crc_errors": 0},
    **{"memory_temperature_c": 70, "processes": 1},
}
RATES = {"read_gb_s": 3220, "sustained_read_gb_s": 3180, "bf16_tflop_s": 777, "fp8_tflop_s": 1380}
ROWS = {"A1": (340, 332), "A6": (15.4, 11.9), "A8": (176, 168), "M1": (195, 189), "M5": (409, 375)}


def card(random, number, samples):
    own = random.normal(1, 0.005)

    def time():
        return float(own * random.normal(1, 0.003))

    def readings(count, **changed):
        return [READINGS | changed | {"seconds": step / 2} for step in range(count)]

    serial = int(random.integers(10**12))
    identity = {"serial": str(serial), "uuid": f"GPU-{serial:x}", "pci_address": f"0:{number}:0.0"}
    capped = readings(samples // 4, power_w=698, sm_clock_mhz=1400, throttle_reasons=4)
    coverage = {"kernels": ["tuned"], "required": 5, "passed": 5, "build": "1f"}
    return {
        "device": f"cuda:{number}",
        "identity": {"facts": FACTS | identity, "samples": readings(1, link_generation=1)},
        "conformance": coverage,
        "timing": dict(coverage),
        "ceilings": {"rates": {name: rate / time() for name, rate in RATES.items()}},
        "speeds": {
            f"case/{row}": {
                "row": row,
                "us": us * time(),
                "floor_us": floor * float(own),
                "timer": "cupti",
            }
            for row, (us, floor) in ROWS.items()
        },
        "host": {"rates": {"from_host_gb_s": 50, "to_host_gb_s": 51}, "samples": readings(1)},
        "power": {"rates": {"sustained_bf16_tflop_s": 650}, "seconds": 20, "samples": capped},
        "soak": {
            **{"seconds": 90, "bytes": 70 << 30, "rounds": 800, "units": 132, "units_seen": 132},
            **{"digest": "v1-a", "samples": readings(samples)},
        },
    }


def node(random, cards=8, host="node", day=1, samples=12):
    pairs = permutations(range(cards), 2)
    links = {f"{a}_to_{b}_gb_s": float(random.normal(370, 2)) for a, b in pairs}
    collectives = {"all_reduce_16k_gb_s": 0.6, "all_reduce_4096k_gb_s": 70}
    return {
        "qualification_version": 1,
        "started": f"2026-01-{day:02}T00:00:00Z",
        "seconds": 150,
        "soak_seconds": 90,
        "host": host,
        "kvgate": {"version": "0.1.0"},
        "case_list": {"level": "quick", "version": 1, "hash": "a", "cases": 10},
        "cards": [card(random, number, samples) for number in range(cards)],
        "links": {"rates": links} if links else None,
        "collectives": {"rates": collectives} if links else None,
    }


def slow_down(card, factor):
    rates = card["ceilings"]["rates"]
    rates |= {name: rate / factor for name, rate in rates.items()}
    for speed in card["speeds"].values():
        speed |= {"us": speed["us"] * factor, "floor_us": speed["floor_us"] * factor}


if __name__ == "__main__":
    for number in range(int(sys.argv[2])):
        content = node(np.random.default_rng(number), host=f"n{number}", samples=165)
        if number % 125 == 7:
            slow_down(content["cards"][0], 1.055)
        save(Path(sys.argv[1]) / f"n{number}" / "report.json", content)
