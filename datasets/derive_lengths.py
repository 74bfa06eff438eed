"""Print lengths.json from the two traces that it credits.

python datasets/derive_lengths.py AZURE.csv MOONCAKE.jsonl > datasets/lengths.json
"""

import csv
import json
import statistics
import sys
from pathlib import Path

METHOD = (
    "A request's length midway through decoding: its prompt plus half of its output. "
    "The least, the 99 percentiles and the greatest, over the first 2,000 requests of each trace. "
    "Case ids depend on these figures, so a trace may be added but never changed."
)


def quantiles(requests: list[tuple[int, int]]) -> list[int]:
    lengths = [prompt + output // 2 for prompt, output in requests]
    inner = statistics.quantiles(lengths, n=100, method="inclusive")
    return [min(lengths), *map(round, inner), max(lengths)]


def derive(azure: Path, mooncake: Path) -> dict[str, object]:
    azure_rows = csv.DictReader(azure.read_text().splitlines())
    mooncake_rows = map(json.loads, mooncake.read_text().splitlines())
    return {
        "azure": {
            "source": "Azure/AzurePublicDataset at b469a11, 2023 conversation trace. "
            "Patel et al., Splitwise, ISCA 2024. CC BY 4.0.",
            "quantiles": quantiles(
                [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in azure_rows]
            ),
        },
        "mooncake": {
            "source": "kvcache-ai/Mooncake at 3b5a59413, conversation trace. "
            "Mooncake, FAST 2025. Apache-2.0.",
            "quantiles": quantiles(
                [(row["input_length"], row["output_length"]) for row in mooncake_rows]
            ),
        },
    }


if __name__ == "__main__":
    traces = derive(Path(sys.argv[1]), Path(sys.argv[2]))
    lines = [f"    {json.dumps(name)}: {json.dumps(trace)}" for name, trace in traces.items()]
    print(f'{{\n  "method": {json.dumps(METHOD)},\n  "traces": {{')
    print(",\n".join(lines) + "\n  }\n}")
