"""Measures, and writes the report of whatever has been measured."""

import os
import shlex
import shutil
import sys
import time

from . import machine, report, session
from .options import Options, parse
from .processes import Failure, Interruptions, WrongUsage, say
from .results import FILE, Results, load


def measure(options: Options) -> bool:
    session.check_workloads(options)
    if os.geteuid():
        raise Failure("'bench compare' makes network namespaces, so it needs root: use sudo")
    command = shlex.join(["pvnfs", "bench", "compare", *sys.argv[1:]])
    started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    results = Results(command, started, options.plan, machine.describe(), machine.is_busy())
    options.out.mkdir(parents=True, exist_ok=True)
    if (options.out / FILE).exists():
        shutil.copy(options.out / FILE, options.out / f"{FILE}.old")
    Interruptions.catch()
    try:
        session.compare(options, results)
    finally:
        with Interruptions.hold():
            if results.runs or results.delayed or results.complete:
                report.publish(results, options.out)
    return not any(skip.failed for skip in results.skipped)


def main() -> int:
    options = parse(sys.argv[1:])
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    try:
        if options.render:
            report.publish(load(options.out), options.out)
            return 0
        return 0 if measure(options) else 1
    except Failure as failure:
        say(str(failure))
        return 2 if isinstance(failure, WrongUsage) else 1
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror))
    except KeyboardInterrupt:
        pass
    return 1


sys.exit(main())
