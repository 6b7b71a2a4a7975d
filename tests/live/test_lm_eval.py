"""An evaluation harness gets the same scores through the proxy as directly."""

import json
import os
import subprocess

from tests.live import servers

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Ghana": "Accra", "Laos": "Vientiane", "Italy": "Rome"}
TASKS = {
    "capitals_generated": {
        "output_type": "generate_until",
        "doc_to_target": " {{capital}}",
        "generation_kwargs": {"until": [".", ",", "\n"], "max_gen_toks": 8},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    },
    "capitals_scored": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    },
}


def write_tasks(folder):
    cities = sorted(CAPITALS.values())
    rows = [
        {"country": land, "capital": city, "choices": cities, "label": cities.index(city)}
        for land, city in CAPITALS.items()
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shared = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}}}
    shared |= {"test_split": "test", "doc_to_text": "The capital of {{country}} is"}
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | shared | task))


def evaluate(url, folder, output):
    harness = servers.python_environment("lm-eval", servers.TORCH, "lm-eval[api]==0.4.13", "transformers")
    model = f"model=smol,base_url={url}/v1/completions,tokenizer={servers.MODELS}/smol,tokenizer_backend=huggingface"
    words = f"--model local-completions --model_args {model} --tasks {','.join(TASKS)} --include_path {folder} "
    words += "--log_samples"
    environment = os.environ | servers.QUIET | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    subprocess.run([harness / "bin/lm_eval", *words.split(), "--output_path", output], check=True, env=environment)
    results = json.loads(next(output.rglob("results_*.json")).read_text())["results"]
    samples = [json.loads(line) for file in sorted(output.rglob("samples_*")) for line in file.read_text().splitlines()]
    scores = results["capitals_generated"]["exact_match,none"], results["capitals_scored"]["acc,none"]
    return scores, [sample["resps"] for sample in samples]


def test_the_same_scores(live, tmp_path, capsys):
    live.only("vllm")
    write_tasks(tmp_path)
    direct, through = (
        evaluate(live.direct, tmp_path, tmp_path / "direct"),
        evaluate(live.url, tmp_path, tmp_path / "proxy"),
    )
    with capsys.disabled():
        print(f"\nlm-eval exact_match and acc: {direct[0]} directly, {through[0]} through the proxy")
    assert through == direct and min(direct[0]) > 0
