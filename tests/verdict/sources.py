"""Ways to read the world, as expressions, and ways to get what they read to the outside.

`test_any_program.py` writes programs from these. Each has the names of `prelude.py`.
"""

RECORDED = [
    "time.time()",
    "time.time_ns()",
    "bound_monotonic()",
    "time.perf_counter_ns()",
    "time.process_time()",
    "time.thread_time()",
    "time.clock_gettime(time.CLOCK_MONOTONIC)",
    "time.strftime('%c %Z')",
    "time.ctime()",
    "tuple(time.localtime())",
    "tuple(os.times())",
    "resource.getrusage(resource.RUSAGE_SELF).ru_utime",
    "datetime.datetime.now()",
    "datetime.datetime.now(datetime.UTC).astimezone()",
    "email.utils.formatdate(localtime=True)",
    "gzip.compress(b'x')",
    "random.random()",
    "random.Random().sample(range(1000), 5)",
    "random.gauss(0, 1)",
    "uuid.uuid4()",
    "uuid.uuid1(node=1)",
    "hash('a word')",
    "input()",
    "look_up()",
    "asyncio.run(look_up_later())",
    "list(stream())",
    "after(fill, [])",
    "after(lambda found: call_back(found.append), [])",
    "after(Account.load, Account()).rate",
    "caught(fail)",
    "within(urllib.request.urlopen(URL), lambda reply: reply.read())",
    "over_http_client()",
    "__import__('httpx').get(URL).text",
    "__import__('requests').get(URL).text",
    "subprocess.check_output(['cat', DATA])",
    "within(os.popen(f'cat {DATA}'), lambda output: output.read())",
    "asyncio.run(of_a_child())",
    "within(closing(sqlite3.connect('world/rates.db')), lambda db: db.execute('select * from t').fetchall())",
    "timed_out((event := threading.Event()).wait, event.set)",
    "acquired(threading.Semaphore(0))",
]

UNRECORDED = [
    "DATA.read_text()",
    "within(open(DATA, 'rb'), lambda file: file.read())",
    "within(open(DATA), lambda file: mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[:])",
    "within(zipfile.ZipFile('world/rates.zip'), lambda archive: archive.read('rate'))",
    "importlib.import_module('world.settings').RATE",
    "sorted(os.listdir('world'))",
    "sorted(glob.glob('world/*.flag'))",
    "os.path.exists('world/10.flag')",
    "DATA.stat().st_mtime_ns",
    "os.environ['RATE']",
    "os.path.expandvars('$RATE')",
    "getpass.getuser()",
    "sys.stdin.readline()",
    "os.getpid()",
    "os.urandom(8)",
    "secrets.randbelow(10**12)",
    "random.SystemRandom().random()",
    "within(tempfile.TemporaryDirectory(), os.path.basename)",
    "ctypes.CDLL(None).getpid()",
    "os.system(f'exit $(cat {DATA})')",
    "over_a_socket()",
    "acquired(after(lambda lock: lock.acquire(), threading.Lock()))",
]

# Where a source is read.
PLACES = [
    "{}",
    "in_a_thread(lambda: {})",
    "within(ThreadPoolExecutor(2), lambda pool: pool.submit(lambda: {}).result())",
    "within(multiprocessing.pool.ThreadPool(2), lambda pool: pool.apply(lambda: {}))",
    "asyncio.run(in_a_task(lambda: {}))",
]

# What becomes of `value`, a string.
SINKS = [
    "print(value)",
    "sys.stdout.buffer.write(value.encode())",
    "pathlib.Path('report.txt').write_text(value)",
    "within(open('history.txt', 'a'), lambda file: print(value, file=file))",
    "log(value)",
    "send(value)",
    "sys.exit(value)",
]
