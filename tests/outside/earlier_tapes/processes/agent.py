from subprocess import PIPE, Popen


def main():
    with Popen(["wc", "-c"], stdin=PIPE, stdout=PIPE) as process:
        for _ in range(3):
            process.stdin.write(b"a" * 2500)
        process.stdin.close()
        return process.stdout.read(), process.wait()
