"""A run replays whether a library's download cache is warm or cold, and leaves it as it is."""

import base64
import json

import pytest

import otel_replay
from support.programs import Program, refusing_proxy
from support.provider import Provider, Reply

pytestmark = pytest.mark.full

SECRET = "sk-proj-" + "a1B2" * 12
COMMIT = "c0ffee" + "0" * 34
WORDS = [bytes([byte]) for byte in range(256)] + [b"ho", b"how", b"lo", b"ng", b"long", b"is"]
VOCABULARY = {"type": "WordLevel", "vocab": {"how": 0, "long": 1, "?": 2}, "unk_token": "?"}
TOKENIZER = json.dumps({"model": VOCABULARY, "pre_tokenizer": {"type": "Whitespace"}}).encode()

PLUGIN = """
import os
from tiktoken.load import load_tiktoken_bpe

def tiny():
    ranks = load_tiktoken_bpe(os.environ["URL"] + "/tiny.tiktoken")
    return dict(name="tiny", pat_str=r"\\S+|\\s+", special_tokens={"<|end|>": 300}, mergeable_ranks=ranks)

ENCODING_CONSTRUCTORS = {"tiny": tiny}
"""
COUNTING = f"""
import functools, os
import otel_replay, tiktoken

otel_replay.instrument()

@functools.cache
def encoding():
    return tiktoken.get_encoding("tiny")

if os.path.exists("warm"):
    with otel_replay.record("earlier"):
        encoding().encode("an earlier request")

def main():
    tiny = encoding()
    tokens = tiny.encode("how long is this café")
    special = tiny.encode("how<|end|>", allowed_special="all"), tiny.encode_ordinary("how<|end|>")
    batch = tiny.encode_batch(["long", "so long"])
    sizes = [len(each) for each in (tokens, *special, *batch, tiny.encode("my key is {SECRET}"))]
    return sizes, tiny.decode(tokens[:3]), special[0][-1], tiny.n_vocab
"""
HUB = """
import huggingface_hub, nltk, os, tokenizers

def main():
    try:
        huggingface_hub.hf_hub_download("shop/tiny", "absent.json")
    except huggingface_hub.errors.EntryNotFoundError:
        pass
    ids = tokenizers.Tokenizer.from_pretrained("shop/tiny").encode("how long").ids
    fetched = nltk.downloader.Downloader(os.environ["URL"] + "/index.xml").download("tiny", quiet=True)
    return ids, fetched
"""


def serve(request):
    if request.path.endswith(".tiktoken"):
        return Reply(b"".join(b"%b %d\n" % (base64.b64encode(word), at) for at, word in enumerate(WORDS)))
    if request.path.endswith("/tokenizer.json"):
        headers = {"x-repo-commit": COMMIT, "etag": '"abc"', "x-linked-size": len(TOKENIZER)}
        return Reply(b"" if request.method == "HEAD" else TOKENIZER, headers=headers)
    return Reply(status=404, headers={"x-error-code": "EntryNotFound", "x-repo-commit": COMMIT})


@pytest.fixture
def provider():
    with Provider(serve) as provider:
        yield provider


@pytest.fixture
def program(tmp_path, provider):
    program = Program(tmp_path / "shop", COUNTING, "ids-and-downloads")
    program.project.write("tiktoken_ext/tiny.py", PLUGIN)
    with refusing_proxy() as proxy:
        settings = {"URL": provider.url, "HF_ENDPOINT": provider.url, "OTEL_REPLAY_STORE": tmp_path / "store"}
        program.project.settings.update(proxy | settings | {"HOME": tmp_path / "home"})
        yield program


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_tiktoken_replays_from_cold_to_warm_and_from_warm_to_cold(program, provider, tmp_path):
    full, empty, warm = tmp_path / "full", tmp_path / "empty", program.folder / "warm"
    recorded = program.record(TIKTOKEN_CACHE_DIR=full)
    cold_trace, cache = program.trace_id, contents(full)
    assert "'how long'" in recorded

    warm.touch()
    assert program.replay(TIKTOKEN_CACHE_DIR=full) == recorded
    assert program.record(TIKTOKEN_CACHE_DIR=full) == recorded
    warm.unlink()
    for trace in (program.trace_id, cold_trace):
        program.trace_id = trace
        assert program.replay(TIKTOKEN_CACHE_DIR=empty) == recorded
        tape = otel_replay.load(program.trace_id, source=tmp_path / "store")
        assert not tape.steps
        assert not [found for found in tape.inputs if found.kind == "file"]
    assert (len(provider.requests), contents(full), empty.exists()) == (1, cache, False)

    # Only lengths are kept, and for the text with a secret only their number.
    splits = [json.loads(found.content) for found in tape.inputs if found.kind == "download"]
    assert max(size for split in splits if isinstance(split, list) for size in split) == len("<|end|>")
    assert sum(isinstance(split, int) for split in splits) == 1

    program.write(COUNTING.replace("so long", "too long"))
    said = program.try_replay(TIKTOKEN_CACHE_DIR=empty).stderr
    assert "TIKTOKEN_CACHE_DIR" in said
    assert "tiktoken.get_encoding('tiny')" in said


def test_a_forged_split_reaches_no_cache_and_does_not_outlast_the_replay(program, tmp_path):
    program.record(TIKTOKEN_CACHE_DIR=tmp_path / "full")
    source = f"""
        import os, agent, otel_replay, tiktoken
        tape = otel_replay.load({program.trace_id!r})
        for found in tape.inputs:
            if found.kind == "download":
                found.content = b"[1, 1, 1]"
        with otel_replay.replay(tape):
            forged = len(tiktoken.get_encoding("tiny").encode("long"))
            tiktoken.get_encoding("tiny").encode_batch(["long", "so long"])
        print(forged, os.path.exists(os.environ["TIKTOKEN_CACHE_DIR"]))
        print(tiktoken.get_encoding("tiny").encode("long"))
    """
    program.project.write("forged.py", source)

    done = program.project.python("forged.py", TIKTOKEN_CACHE_DIR=tmp_path / "empty")

    assert done.stdout == f"3 False\n[{WORDS.index(b'long')}]\n"


def test_the_hub_and_nltk_replay_from_the_cache_or_say_how_to_fill_it(program, provider, tmp_path):
    program.write(HUB)
    recorded = program.record(HF_HOME=tmp_path / "full")
    requests, cache = len(provider.requests), contents(tmp_path / "full")
    assert recorded == "([0, 1], False)"

    assert program.replay(HF_HOME=tmp_path / "full") == recorded
    said = program.try_replay(HF_HOME=tmp_path / "empty").stderr

    assert "hf download shop/tiny tokenizer.json" in said
    assert (len(provider.requests), contents(tmp_path / "full")) == (requests, cache)
    assert not (tmp_path / "empty").exists()
