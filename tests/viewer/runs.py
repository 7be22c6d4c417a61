"""Invented runs."""

import json

from support.scripted import Script, calling

SYSTEM = "You keep the build servers' disks clear. Never delete anything that a release still needs."
TOOLS = ["disk_usage", "list_artifacts", "check_references", "delete_artifacts"]
SETTINGS = {
    "temperature": 0.2,
    "tools": [{"type": "function", "function": {"name": name, "parameters": {}}} for name in TOOLS],
}
HOSTILE = (
    "[red]\x1b[5m\x1b]0;title\x07\x9b2J\r\u202e\nforged"
    "</script><!--<script><img src=x onerror='window.hacked=1'>$data ${x} 😀"
)


def janitor(careful=False, closed=True):
    """A little of everything. It deletes what a release needs, unless it is `careful`."""
    run = Script("disk-janitor", command=["python", "janitor.py"])
    messages = [
        {"role": "system", "content": SYSTEM},
        {
            "role": "user",
            "content": "Builds are failing with 'no space left on device'. Free at least 40 GB.",
        },
    ]

    def ask(answer, took):
        tokens = 310 + len(json.dumps(messages)) // 4, len(json.dumps(answer)) // 6
        run.chat(messages, answer, SETTINGS, took=took, tokens=tokens, site="janitor.py:58 in decide")
        messages.append(answer)

    def use(name, arguments, result, **fields):
        run.tool(name, arguments, result, site="janitor.py:64 in act", **fields)
        messages.append({"role": "tool", "tool_call_id": "call_1", "content": json.dumps(result)})

    hosts = {"build-1": (61, 420), "build-2": (99, 760), "build-3": (48, 530)}
    calls = [calling("disk_usage", {"host": host})["tool_calls"][0] for host in hosts]
    ask({"role": "assistant", "content": "First, which server is full?", "tool_calls": calls}, 940)
    start = run.now
    for host, (used, took) in hosts.items():
        result = {"host": host, "used_percent": used}
        use("disk_usage", {"host": host}, result, at=start, took=took, task=host, read_only=True)

    old = {"host": "build-2", "older_than_days": 30}
    ask(calling("list_artifacts", old), 610)
    sizes = {"nightly-0412": 19, "nightly-0413": 24, "release-4.2": 31}
    use("list_artifacts", old, [{"name": name, "gb": gb} for name, gb in sizes.items()], took=340)

    ask(calling("check_references", {"names": list(sizes)}), 720)
    start, parent = run.now, run.count + 1
    verdict = {"in_use": ["release-4.2"] if careful else [], "checked": 3 if careful else 2}
    use("check_references", {"names": list(sizes)}, verdict, took=1350, read_only=True)
    for name, took in zip(sizes, (380, 450, 1290), strict=True):
        down = name.startswith("release") and not careful
        run.exchange(
            b"",
            {"error": "index is rebuilding"} if down else {"references": int(name.startswith("release"))},
            kind="http",
            name=f"GET registry.internal/refs/{name}",
            target=f"GET registry.internal/refs/{name}",
            status=503 if down else 200,
            **{"at": start + 20, "took": took, "parent": parent, "task": name},
        )

    doomed = {"host": "build-2", "names": [name for name in sizes if name not in verdict["in_use"]]}
    said = "Only release-4.2 is in use" if careful else "Nothing refers to these three artifacts"
    freed = sum(sizes[name] for name in doomed["names"])
    ask(calling("delete_artifacts", doomed, content=f"{said}, so I will delete {freed} GB."), 1120)
    use("delete_artifacts", doomed, {"freed_gb": freed}, took=560)
    ask({"role": "assistant", "content": f"Done. I freed {freed} GB on build-2."}, 650)
    if not closed:
        return run
    if careful:
        run.tool("verify_releases", {}, "all present", took=210, site="janitor.py:81 in main")
        return run.close()
    error = FileNotFoundError("release-4.2 is missing from build-2")
    return run.tool("verify_releases", {}, error=error, took=210, site="janitor.py:81 in main").close(error)


def hostile(mark=""):
    """Every text that a tape can hold is an attempt on the terminal and the page."""
    text = HOSTILE + mark
    run = Script(text, command=[text], forked_from=text, entry=text)
    messages = [{"role": text, "content": text}, {"role": "tool", "name": text, "content": text}]
    run.chat(messages, calling(text, {text: text}, content=text), {text: text}, name=text, site=text)
    run.tool(text, {text: text}, error=ValueError(text), site=text)
    body, headers = text.encode(), [(text, text)]
    run.exchange(body, body, kind=text, name=text, target=f"GET /?{text}", headers=headers, parent=2)
    return run.close(ValueError(text))
