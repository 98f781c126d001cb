"""Lists of clips and their transcripts."""

import pytest

import feedbench as fb

HEADER = "wav_filename,wav_filesize,transcript"


def manifest(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return folder / "list.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f'{HEADER}\r\na.wav,1,"é, a"\r\n\r\nsub/b.wav,2,a\r\n', "utf-8-sig"),
        ("Our clips\nWAV_Filename;Transcript\na.wav;é, a\n;\nsub\\b.wav;a", "cp1252"),
        ("transcript\twav_filename\né,  a \ta.wav\na\tsub/b.wav\n", "utf-16"),
    ],
)
def test_untidy_manifests_give_the_clean_result(text, encoding, tmp_path):
    source = fb.workload("speech", manifest(tmp_path, text, encoding)).source
    assert source.paths == [f"{tmp_path}/a.wav", f"{tmp_path}/sub/b.wav"]
    assert [label.tolist() for label in source.labels] == [[3, 1, 0, 2], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,sentence\na.wav,a", "not a DeepSpeech manifest"),
        (HEADER, "lists no clips"),
        (f"{HEADER}\na.wav,1,a\nb.wav,1,yes, no", "line 3 .* more than 3 cells"),
        (f'{HEADER}\na.wav,1,"a\nb.wav,1,b', "line 2 .* unexpected end"),
        (f"{HEADER}\na.wav,1,", "line 2 .* no transcript"),
        (f"{HEADER}\nabsent.wav,1,a", "absent.wav: No such file"),
        (f"{HEADER}\nlist.csv,1,a", "Cannot read the clip .*list.csv"),
    ],
)
def test_a_bad_manifest_or_clip_is_named(text, message, tmp_path):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.pipelines.dataloader(fb.workload("speech", manifest(tmp_path, text), 1))
