"""The front end that reads a program's system calls from strace's log."""

#: Classes and patterns, since strace refuses a name that its version or the processor lacks.
TRACED = "trace=%desc,%process,prctl,sendmsg,/affinity,/close"
#: Shows all of an event, `config1` too. `-v` would also log the program's environment.
IN_FULL = "abbrev=!perf_event_open"
STRACE_COMMAND = f"strace -f -ttt -e {TRACED} -e '{IN_FULL}' -o LOG PROGRAM"
