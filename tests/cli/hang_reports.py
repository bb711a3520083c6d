"""Generates hang reports in the formats of Linux and crash, and transforms them as log tools do."""

import html
import json
import quopri
import textwrap
from collections.abc import Callable, Iterable, Sequence

LOCK = 0xffffffffa0771200
Call = tuple[str, int]


def format_registers(values: dict[str, int]) -> str:
    rows = ("RAX RBX RCX", "RDX RSI RDI", "RBP R08 R09")
    return "".join(" ".join(f"{name}: {values.get(name, 0):016x}" for name in row.split()) + "\n"
                   for row in rows)


def format_crash_task(cpu: int, comm: str, calls: Sequence[Call], **registers: int) -> str:
    """Formats a CPU that crash's NMI stopped at `calls[0]`. A call is (function, offset)."""
    def format_frames(first: int, frame_calls: Iterable[Call]) -> str:
        return "".join(
            f"{f'#{number}':>3} [ffff880a{cpu:04x}7{number:02x}0] {function} at "
            f"{0xffffffffa0000000 + (sum(function.encode()) << 12) + offset:x}\n"
            for number, (function, offset) in enumerate(frame_calls, first))

    nmi = [("crash_nmi_callback", 1), ("notifier_call_chain", 1), ("do_nmi", 1), ("nmi", 1)]
    return (f'PID: {5000 + cpu}  TASK: ffff880b{cpu:08x}  CPU: {cpu}  COMMAND: "{comm}"\n'
            f"{format_frames(0, nmi)}    [exception RIP: {calls[0][0]}+{calls[0][1]}]\n"
            "    RIP: ffffffff81400000  RSP: ffff880a00001000  RFLAGS: 00000283\n"
            f"{textwrap.indent(format_registers(registers), '    ')}"
            f"--- <NMI exception stack> ---\n{format_frames(len(nmi), calls)}\n")


def format_lock_convoy(tickets: Sequence[int], served: int, first_served: int) -> str:
    """Formats one waiting CPU for each of `tickets`, and one more CPU that holds the lock."""
    outer_calls = [("kiblnd_handle_rx", 90), ("kiblnd_scheduler", 700), ("kernel_thread", 10)]
    text = "crash> bt -a\n"
    for cpu, ticket in enumerate(tickets):
        caller = ("lnet_parse", 200 + cpu % 4) if cpu % 2 else ("lnet_finalize", 40)
        text += format_crash_task(cpu, f"kiblnd_sd_{cpu % 100:02}",
                                  [("_spin_lock", 30), caller, *outer_calls],
                                  RAX=ticket, RDX=served if cpu else first_served, RDI=LOCK)
    return text + format_crash_task(len(tickets), "kiblnd_sd_99",
                                    [("lnet_match_md", 500), ("lnet_parse", 260), *outer_calls],
                                    RCX=0x00050002c0000221)


def format_soft_lockup(cpu: int, seconds: int, location: str, code: str = "",
                       **registers: int) -> str:
    """Formats a soft lockup report as Linux 3.10 does."""
    return (f"BUG: soft lockup - CPU#{cpu} stuck for {seconds}s! [worker:{900 + cpu}]\n"
            f"CPU: {cpu} PID: {900 + cpu} Comm: worker Not tainted 3.10.0-229.el7.x86_64 #1\n"
            f"RIP: 0010:[<ffffffff81600032>]  [<ffffffff81600032>] {location}\n"
            f"{format_registers(registers)}Call Trace:\n"
            " [<ffffffffa0001010>] ? stale_frame+0x10/0x20 [demo]\n"
            " [<ffffffffa0002044>] demo_enqueue+0x44/0x100 [demo]\n"
            " [<ffffffff810900cf>] kthread+0xcf/0xe0\n" + (f"Code: {code}\n" if code else ""))


def map_lines(transform: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


def flatten_lines(text: str) -> str:
    return " ".join(text.split())


quote_lines = map_lines(lambda line: "> > " + line)
wrap_lines = map_lines(lambda line: textwrap.fill(line, 50, break_long_words=False,
                                                  break_on_hyphens=False))
fold_lines = map_lines(
    lambda line: "\n".join(line[offset:offset + 60] for offset in range(0, len(line), 60)))
add_syslog_prefix = map_lines(
    lambda line: "2024-05-06T07:08:09.101112+00:00 client7 kernel: " + line)
NOISE = "May  6 07:08:09 client7 sshd[77]: Connection closed by 192.0.2.9 port 50000"

TRANSFORMS: dict[str, Callable[[str], str]] = {
    "unchanged": lambda text: text,
    "syslog": add_syslog_prefix,
    "dmesg -T": map_lines(lambda line: "[Mon May  6 07:08:09 2024] " + line),
    "/dev/kmsg": map_lines(lambda line: "4,812,99000123,-;" + line),
    "journal as JSON": map_lines(lambda line: json.dumps({"MESSAGE": line})),
    "colour": map_lines(lambda line: f"\x1b[1;31m{line}\x1b[0m\x1b]0;title\x07"),
    "CRLF": map_lines(lambda line: line + "\r"),
    "interleaved": map_lines(lambda line: f"{line}\n{NOISE}"),
    "wrapped and quoted": lambda text: quote_lines(wrap_lines(text)),
    "folded": fold_lines,
    "flattened": flatten_lines,
    "quoted and flattened": lambda text: flatten_lines(quote_lines(add_syslog_prefix(text))),
    "quoted-printable": lambda text: quopri.encodestring(add_syslog_prefix(text).encode()).decode(),
    "HTML": html.escape,
    "inside a long log": lambda text: f"{NOISE}\n" * 3440 + text + f"{NOISE}\n" * 1000,
}
