"""Lists of clips and their transcripts, and the clips themselves."""

import os
import struct
import unicodedata

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from untidy import SENTENCES, STYLES

from feedbench.data import audio
from feedbench.data.delimited import table_kinds
from feedbench.data.found import NO_HINTS, BadSample, Hints
from feedbench.data.readers import common_voice, deepspeech, librispeech
from feedbench.errors import FeedbenchError

HEADER = "wav_filename,wav_filesize,transcript"
ID3 = b"ID3\3\0\0\0\0\x40\0" + bytes(0x40 << 7)


def files(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def listed(source, folder):
    names = source.found.class_names
    assert list(names) == sorted(names)
    assert source.classes == len(names)
    texts = ("".join(names[code] for code in label) for label in source.labels)
    return [(os.path.relpath(p, folder), text) for p, text in zip(source.paths, texts, strict=True)]


@given(
    st.lists(SENTENCES, min_size=1, max_size=6), STYLES, st.permutations(range(3)), st.booleans()
)
def test_any_deepspeech_manifest_reads_back(tmp_path_factory, texts, style, order, from_windows):
    folder = tmp_path_factory.mktemp("deepspeech")
    expected = [(f"my clips/é, {number}.wav", text) for number, text in enumerate(texts)]
    rows = [(name.replace("/", "\\") if from_windows else name, 9, text) for name, text in expected]
    header, *rows = ([row[at] for at in order] for row in [deepspeech.COLUMNS, *rows])
    file = style.save(folder / "Train.CSV", header, rows)
    source = deepspeech.read(folder)
    assert (listed(source, folder), source.found.bad) == (expected, ())
    assert table_kinds.kind_of(file, NO_HINTS) == source.found.format == "deepspeech"


@given(st.lists(SENTENCES, min_size=1, max_size=6), STYLES, st.sampled_from(["", ".mp3"]))
def test_any_common_voice_table_reads_back(tmp_path_factory, texts, style, suffix):
    folder = files(tmp_path_factory.mktemp("voice"), {"clips/.keep": ""})
    rows = [("me", f"{number}{suffix}", text, "") for number, text in enumerate(texts)]
    file = style.save(folder / "train.tsv", ("client_id", "path", "sentence", "age"), rows)
    expected = [(f"clips/{number}.mp3", text) for number, text in enumerate(texts)]
    assert listed(common_voice.read(folder), folder) == expected
    assert table_kinds.kind_of(file, NO_HINTS) == "common-voice"


@given(
    st.lists(st.sampled_from(['"a b', 'a b"', '"a b"', '"a," b', 'a "b"', '"', "a, b"]), min_size=1)
)
def test_quotes_in_common_voice_are_part_of_the_sentence(tmp_path_factory, texts):
    rows = "".join(f"{number}.mp3\t{text}\t2\n" for number, text in enumerate(texts))
    folder = files(tmp_path_factory.mktemp("voice"), {"a.tsv": f"path\tsentence\tvotes\n{rows}"})
    assert [text for _, text in listed(common_voice.read(folder), folder)] == texts


def test_bad_rows_are_listed_and_the_rest_are_kept(tmp_path):
    rows = [
        *("a.wav,1,a", "b.wav,1,yes, no", "c.wav,1,", ",1,d", 'e.wav,1,"open', 'f.wav,1,"f" '),
        *(HEADER, 'g.wav,1,"g\ng"', 'h.wav,1,"h', 'i.wav,1,i"', 'j.wav,1,"j', "k.wav,1,k"),
    ]
    source = deepspeech.read(files(tmp_path, {"a.csv": "\n".join([HEADER, *rows])}))
    kept = [("a.wav", "a"), ("f.wav", "f"), ("g.wav", "g g"), ("k.wav", "k")]
    assert listed(source, tmp_path) == kept
    causes = {
        3: "more than 3",
        4: "no transcript",
        5: "no file",
        6: "quotes",
        11: "quote",
        13: "quotes",
    }
    for bad, (line, cause) in zip(source.found.bad, causes.items(), strict=True):
        assert bad.where == f"line {line} of {tmp_path}/a.csv"
        assert cause in bad.cause


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"train.csv": "file,words\na.wav,a"}, "no header that names wav_filename.*--sample-key"),
        ({"a.csv": HEADER}, "lists no clips"),
        ({"a.csv": f"{HEADER}\na.wav,1,"}, "line 2 .* no transcript"),
        ({"a.csv": HEADER, "b.csv": HEADER}, "a.csv, b.csv. Give --data"),
        ({"README.md": HEADER, "._a.csv": HEADER}, "holds no deepspeech file"),
    ],
)
def test_a_manifest_that_cannot_be_used_says_why(contents, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        deepspeech.read(files(tmp_path, contents))


@pytest.mark.parametrize(
    ("text", "keys"),
    [("words,file\nhi,a.wav", ("file", "words")), ("x,y\nhi,a.wav", "21"), ("hi,a.wav", "21")],
)
def test_other_columns_can_be_named(text, keys, tmp_path):
    file = files(tmp_path, {"a.csv": text}) / "a.csv"
    source = deepspeech.read(file, Hints(sample_key=keys[0], label_key=keys[1]))
    assert listed(source, tmp_path) == [("a.wav", "hi")]


@pytest.mark.parametrize("root", ["", "./", "{}/", "/old/machine/", "C:\\data\\", "data/set/"])
@pytest.mark.parametrize(("written", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_clips_are_found_wherever_the_manifest_was_written(root, written, stored, tmp_path):
    names = [unicodedata.normalize(stored, name) for name in ("é/à.wav", "b/à.wav")]
    rows = [f"{root.format(tmp_path)}{unicodedata.normalize(written, n)},1,a" for n in names]
    files(tmp_path, {"a.csv": "\n".join([HEADER, *rows]), "à.wav": ""} | dict.fromkeys(names, ""))
    assert deepspeech.read(tmp_path).paths == [f"{tmp_path}/{name}" for name in names]


def test_absent_clips_are_not_mistaken_for_one_of_the_same_name(tmp_path):
    files(tmp_path, {"a.csv": f"{HEADER}\n/old/x/a.wav,1,a\n/old/y/a.wav,1,b", "a.wav": ""})
    source = deepspeech.read(tmp_path)
    assert source.paths == [f"{tmp_path}/a.wav", "/old/y/a.wav"]
    assert "listed under /old/x/" in source.found.notes[0]


def test_a_linked_manifest_finds_the_clips_beside_its_target(tmp_path):
    files(
        tmp_path, {"set/a.csv": f"{HEADER}\na.wav,1,a", "set/a.wav": "", "speakers.csv": "id,age"}
    )
    (tmp_path / "link.csv").symlink_to(tmp_path / "set/a.csv")
    source = deepspeech.read(tmp_path, Hints(format="deepspeech"))
    assert listed(source, tmp_path) == [("set/a.wav", "a")]


def test_an_alphabet_may_outgrow_a_byte_late(tmp_path):
    texts = ["zyx" * 50_000, "cba" * 50_000, "".join(map(chr, range(0x4F00, 0x4E00, -1)))]
    files(tmp_path, {"a.csv": "\n".join([HEADER, *(f"a.wav,1,{text}" for text in texts)])})
    assert [text for _, text in listed(deepspeech.read(tmp_path), tmp_path)] == texts


def test_common_voice_prefers_train_and_then_validated(tmp_path):
    stems = ("train", "validated", "invalidated", "dev", "other")
    files(tmp_path, {f"{stem}.tsv": f"path\tsentence\n{stem}\ta" for stem in stems})
    for stem in stems[:2]:
        source = common_voice.read(tmp_path)
        assert listed(source, tmp_path) == [(f"{stem}.mp3", "a")]
        assert f"Read {stem}.tsv, and passed over dev.tsv" in source.found.notes[0]
        (tmp_path / f"{stem}.tsv").unlink()


def test_librispeech_reads_the_clips_that_are_present_in_one_split(tmp_path):
    chapter = "LibriSpeech/train-clean-100/1/2"
    clips = ("1-2-0.flac", "1-2-0.wav", "1-2-1.FLAC", "1-2-3.flac", "._1-2-1.flac")
    files(tmp_path / chapter, dict.fromkeys(clips, ""))
    files(tmp_path / chapter, {"1-2.trans.txt": "\ufeff1-2-1 B  C \r\n\r\n1-2-0\tA\r\n1-2-2 D"})
    files(tmp_path / "LibriSpeech/dev-clean/3", {"3-0.flac": "", "3.trans.txt": "3-0 E"})
    (tmp_path / chapter / "up").symlink_to(tmp_path)
    source = librispeech.read(tmp_path)
    expected = [("1-2-0.flac", "A"), ("1-2-1.FLAC", "B C")]
    assert listed(source, tmp_path / chapter) == expected
    assert source.found.bad == ((f"{tmp_path}/{chapter}/1-2-3.flac", "it has no transcript"),)
    split, absent, twins = source.found.notes
    assert "passed over dev-clean/" in split
    assert "1 listed utterance: 1-2-2" in absent
    assert "1-2-0.wav" in twins
    alone = librispeech.read(tmp_path / chapter / "1-2.trans.txt")
    assert (listed(alone, tmp_path / chapter), alone.found.bad) == (expected, ())


def test_librispeech_without_clips_is_refused(tmp_path):
    with pytest.raises(FeedbenchError, match="no clip with a transcript"):
        librispeech.read(files(tmp_path, {"1.trans.txt": "1-0 A"}))


KINDS = {
    "a.wav": (96_000, 6, "PCM_24"),
    "a.flac": (44_100, 2, "PCM_16"),
    "vorbis.ogg": (22_050, 3, "VORBIS"),
    "opus.ogg": (48_000, 2, "OPUS"),
    "a.mp3": (44_100, 2, None),
    "mono.mp3": (8_000, 1, None),
    "22k.mp3": (22_050, 2, None),
}


def clip(file, rate, channels, subtype):
    """A second that starts quietly, so that its first frames say little about its size."""
    wave = np.random.default_rng(0).normal(0, 0.1, (rate, channels))
    wave[rate // 3 :] *= 0.001
    soundfile.write(file, wave[::-1], rate, subtype)
    return file.read_bytes()


def decoded(file, contents):
    file.write_bytes(contents)
    wave, rate = audio.decode(str(file))
    assert audio.header(str(file))[:2] == (len(wave), rate)
    return wave


@pytest.mark.parametrize("name", KINDS)
def test_tags_change_nothing_and_a_cut_is_named_quietly(name, tmp_path, capfd):
    whole = clip(file := tmp_path / name, *KINDS[name])
    wave = decoded(file, whole)
    assert wave.shape == (KINDS[name][0],)
    assert np.array_equal(decoded(file, ID3 + whole + b"TAG" + bytes(125)), wave)
    for size in (0, 3, 30, len(whole) // 2, len(whole) - 9):
        with pytest.raises(BadSample, match=name):
            decoded(file, whole[:size])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", [name for name in KINDS if name.endswith(".mp3")])
def test_an_mp3_is_whole_without_its_xing_frame_and_bad_with_a_hole(name, tmp_path, capfd):
    whole = clip(file := tmp_path / name, *KINDS[name])
    wave, bare = decoded(file, whole), whole[whole.index(whole[:2], 50) :]
    # Only that frame says how much silence the encoder added, which is 576 samples at the start.
    assert decoded(file, bare)[576:][: len(wave)] == pytest.approx(wave, abs=1e-5)
    assert len(decoded(file, whole + whole)) >= 2 * len(wave)
    for stream in (whole, bare):
        with pytest.raises(BadSample, match="cut or damaged"):
            decoded(file, stream[:1500] + b"\x55" * 1100 + stream[2600:])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_streamed_wav_is_read_to_its_end(size, tmp_path):
    whole = clip(file := tmp_path / "a.wav", 16_000, 1, "PCM_16")
    wave, streamed = decoded(file, whole), bytearray(whole)
    streamed[4:8] = streamed[40:44] = struct.pack("<I", size)
    assert np.array_equal(decoded(file, streamed), wave)
    assert audio.header(str(file)).native_readers == (("dali",) if size else ())


def test_other_clips_that_would_mislead_are_bad(tmp_path):
    (tmp_path / "joined.ogg").write_bytes(2 * clip(tmp_path / "a.ogg", 8_000, 1, "VORBIS"))
    soundfile.write(tmp_path / "nan.wav", np.full(99, np.nan), 8_000, "FLOAT")
    os.mkfifo(tmp_path / "pipe.wav")
    causes = {
        "joined.ogg": "several",
        "nan.wav": "not numbers",
        "pipe.wav": "ordinary",
        "no.wav": "No such",
    }
    for name, cause in causes.items():
        with pytest.raises(BadSample, match=f"{name}: .*{cause}"):
            audio.decode(str(tmp_path / name))
