"""Secrets that were typed are neither stored nor shown, and other arguments stay."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from paths import RESULTS
from profiling import profiled
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.report import masking
from feedbench.report.result import BaseResult

PROFILE = BaseResult.load(RESULTS / "schema-1-profile.json")


def masked(words):
    return masking.of_result(replace(PROFILE, script=words)).script


@pytest.mark.parametrize(
    "command",
    [
        "env WANDB_API_KEY=§ PGPASSWORD=§ AWS_ACCESS_KEY_ID=§ DB_PASS=§ MY_KEY=§ python train.py",
        "--hf-token=§ --token § --api_key § --apiKey=§ --client-secret § --key § --lr 1",
        "--password '§ §' --auth=§:§,§ 'PASSWORD=§ §' -password §",
        "+db.password=§ logger.wandb.key=§ --opts=a=1,token=§",
        "postgres://user:§@db.example/x redis://:§@§@db.example:6379 https://§@git.example/a@b",
        "s3://id:§/§@bucket/a https:/user:§@data.example/a.tar",
        "'https://data.example/a?X-Amz-Credential=§&X-Amz-Expires=60&X-Amz-Signature=§#top'",
        "'https://data.example/a?sv=2022&sig=§' 'https://data.example/a?key=§&page=2'",
        "--data 'https://data.example/a.tar?§' '--data=https://data.example/a.tar?§'",
        "--pipelines my.py:build:token=§:workers=2,fast",
        """bash -c 'TOKEN=§ python train.py --secret "§ §" --lr 1; echo done'""",
        """--config '{"api_key": "§", "lr": 1}' -c 'login(token = "§")'""",
        "curl -u user:§ -H 'Authorization: Bearer §' -H 'X-Api-Key: §' -H 'Cookie: § §'",
        "--opts WANDB.API_KEY § SOLVER.LR 1 --set api_key § API_KEY_PROD=§ --api-keys §",
        "--config '{api_key: §, lr: 1}' 'password: §' -H 'Ocp-Apim-Subscription-Key: §'",
        """-c 'os.environ["HF_TOKEN"] = "§"' 'https://data.example/a?b=1&amp;Signature=§'""",
        "postgres://me@corp.example:§@db.example/x me:§@proxy.example:8080 'me:§@tcp(db)/x'",
        "--storage 'AccountName=a;AccountKey=§;Suffix=b'",
        "--model-token § --data-token=§ TOKEN_HF=§ --sas § --psk § curl -uuser:§",
        "'https://data.example/a?next=https%3A%2F%2Fme%3A§%40b.example%3Ftoken%3D§%26page%3D2'",
        "'https://data.example/a?next=b%253Fsig%253D§&page=2'",
    ],
)
def test_only_the_secret_is_masked(command):
    words = shlex.split(command)
    expected = [word.replace("§ §", "§").replace("§:§,§", "§") for word in words]
    expected = [
        word.replace("§@§", "§").replace("§/§", "§").replace("§", "***") for word in expected
    ]
    assert masked([word.replace("§", "x9Z") for word in words]) == expected
    assert masked(expected) == expected


def test_a_password_may_be_a_number_and_a_key_may_be_all_letters():
    words = ["--password", "1234", "DB_PASS=1234", "--key", "abcdef" * 6]
    assert masked(words) == ["--password", "***", "DB_PASS=***", "--key", "***"]


def test_a_token_is_known_by_its_form():
    tokens = ["hf_" + "aB3" * 12, "ghp_" + "aB3" * 12, "sk-" + "A3b" * 10, "AKIA" + "A3" * 8]
    assert masked([*tokens, f"wandb login {'a3' * 20}"]) == [*["***"] * 4, "wandb login ***"]


@pytest.mark.parametrize(
    "command",
    [
        "--max-tokens 512 --tokenizer gpt2 --label-key stars --sample-key X_2d --key image/encoded",
        "--eos-token '</s>' --pad_token_id 5 --token-budget 4096 tokens_per_batch=8 --keys a,b",
        "--use-auth-token --lr 1 --use_auth_token True --password-file pw.txt --no-password a.py",
        "--monkey B52x --bypass all --first-pass beam --author Me --signature serving_default",
        "--sos-token '<s>' --batch-token 4096 --drop-token 0.1 --n-pass 3 --secret-bits 48",
        "--credentials /home/me/creds.json secret_sharing.py a.yaml image:1@sha256:12ab",
        "--pad-token '<pad>' --pool-token cls --monitor-key val/top1_acc --model-key model_ema2",
        "python -u a.py:main -url=https://data.example/a%20b?next=c%3Fpage%3D2 --data 10%",
        "TOKENIZERS_PARALLELISM=false PWD=/data python -u train.py --user 1000:1000",
        "https://data.example:8080/a@b?revision=main ssh://git@git.example/a hf://datasets/a@main",
        f"--revision {'a3' * 20} sk-learn-baseline-with-long-name dataloader:workers=2:prefetch=4",
    ],
)
def test_ordinary_arguments_stay(command):
    assert masked(shlex.split(command)) == shlex.split(command)


@pytest.mark.parametrize("sample", sorted(RESULTS.iterdir()), ids=lambda file: file.name)
def test_a_result_with_no_secret_is_as_it_was(sample):
    keys = json.loads(sample.read_text())
    result = json.loads(json.dumps(vars(BaseResult.load(sample)), default=vars))
    assert "***" not in json.dumps(result) and result.keys() >= keys.keys() - {"schema"}


def test_a_scripts_command_is_masked_but_runs_as_typed(tmp_path):
    code = "import sys; print(sys.argv[1:])"
    ran, result = profiled(tmp_path, sys.executable, "-c", code, "--token", "FAKE-secret")
    assert "FAKE-secret" in ran.stdout and "FAKE" not in ran.stderr + json.dumps(result)
    assert result["script"][-2:] == result["command_line"][-2:] == ["--token", "***"]


def test_a_setting_reaches_its_builder_and_no_file(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "home"))
    builder = "def build(work, token, **_):\n    raise OSError(f'{token} of {len(token)} is bad')"
    (tmp_path / "mine.py").write_text(builder)
    words = ["compare", "--data", digits, "--batch-size", 8, "--json", tmp_path / "out.json"]
    words += ["--step-ms", 1, "--pipelines", f"{tmp_path}/mine.py:build:token=FAKE-secret"]
    monkeypatch.setattr(sys, "argv", ["feedbench", *map(str, words)])
    ran = CliRunner().invoke(app, sys.argv[1:])
    kept = [tmp_path / "out.json", *tmp_path.glob("home/runs/*/*")]
    assert len(kept) == 3
    for text in (" ".join(ran.output.split()), *map(Path.read_text, kept)):
        assert "*** of 11 is bad" in text and "FAKE" not in text


def test_an_older_result_is_masked_as_it_is_shown(tmp_path):
    text = (RESULTS / "schema-1.json").read_text().replace('"feed_dict"', '"b.py:b:token=FAKE1"')
    text = text.replace("built-in generated digits", "https://me:FAKE2@data.example/?sig=FAKE3")
    (old := tmp_path / "old.json").write_text(text)
    commands = [["report", old, "--format", name, "-o", tmp_path / name] for name in ("svg", "csv")]
    commands += [["report", old, "--format", "md"], ["diff", old, RESULTS / "schema-1.json"]]
    shown = [CliRunner().invoke(app, list(map(str, words))).stdout for words in commands][2:]
    for each in (*shown, *((tmp_path / name).read_text() for name in ("svg", "csv"))):
        assert "token=" in each and "FAKE" not in each
