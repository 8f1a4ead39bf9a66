"""Checks the manual against a binary.

Every link must lead to a file and a heading, and the binary must accept the options of every `cosmoflow` command. The
pages that are named are also run as written: their sh and python blocks in order, each page in an empty folder. A block
is passed over, and listed, if it needs a program or a download that is not there.
"""

import argparse
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A block that has this comment must fail.
REFUSED = "# this is refused"
# The manual's commands use these, which `--inputs` may supply.
DOWNLOADS = ["Snapshots/", "3D_cubes/", "2MRS_group_member_catalog.dat", "tile-info.fits", "DESI_BGS_nbar.txt"]
PROGRAMS = ["monofonIC", "MUSIC", "sbatch", "salloc", "srun", "mpirun"]


@dataclass(frozen=True)
class Block:
    page: Path
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page.name}: {self.text.splitlines()[0]}"


def blocks_of(page: Path) -> list[Block]:
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [Block(page, language, text) for language, text in fenced if language in ("sh", "python")]


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page: Path) -> set[str]:
    """Makes each heading's anchor as GitHub does."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]|[²³₀-₉]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    faults = []
    for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        if link.startswith("https://"):
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            faults.append(f"{page.name}: the link {link} leads nowhere")
    return faults


def commands_in(block: Block) -> list[list[str]]:
    """Lists the arguments of each `cosmoflow` command, which may follow a launcher such as `mpirun`."""
    commands = []
    for line in block.text.replace("\\\n", "").splitlines():
        if "cosmoflow " not in line or line.startswith(("python", "cargo", "scripts/", "source")):
            continue
        words = shlex.split(line, comments=True)
        if "--wrap" in words:
            words = shlex.split(words[words.index("--wrap") + 1])
        if "cosmoflow" in words:
            arguments = words[words.index("cosmoflow") + 1 :]
            commands.append(list(itertools.takewhile(lambda word: word not in (">", "|"), arguments)))
    return commands


def refused_options(block: Block, binary: Path) -> list[str]:
    """The binary reads all the options before `--help`, and so refuses any that it does not know."""
    faults = []
    for arguments in commands_in(block):
        outcome = subprocess.run([binary, *arguments, "--help"], capture_output=True, text=True, check=False)
        if outcome.returncode != 0:
            faults.append(f"{block.page.name}: cosmoflow {shlex.join(arguments)}\n{outcome.stderr}")
    return faults


def missing_for(block: Block, folder: Path) -> list[str]:
    downloads = [name for name in DOWNLOADS if name in block.text and not (folder / name).exists()]
    commands = {line.split()[0] for line in block.text.splitlines() if line.strip()}
    return downloads + [name for name in PROGRAMS if name in commands and not shutil.which(name)]


def run_page(page: Path, binary: Path, inputs: list[Path]) -> list[str]:
    """Stops at the first block that fails, since the later ones rest on it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "bin").mkdir()
        (folder / "bin/cosmoflow").symlink_to(binary)
        for path in [ROOT / "benches", ROOT / "scripts", *inputs]:
            (folder / path.name).symlink_to(path.resolve())
        environment = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

        for block in blocks_of(page):
            if missing := missing_for(block, folder):
                print(f"not run, for want of {', '.join(missing)}: {block}", flush=True)
                continue
            # The binary under test stands for the one that the page installs.
            text = re.sub(r"^cargo install .*", "", block.text, flags=re.MULTILINE)
            interpreter = ["bash", "-e", "-c"] if block.language == "sh" else [sys.executable, "-c"]
            outcome = subprocess.run(
                [*interpreter, text], cwd=folder, env=environment, capture_output=True, text=True, check=False
            )
            if (outcome.returncode != 0) != (REFUSED in text):
                return [f"{block}\nended with status {outcome.returncode}:\n{outcome.stderr}"]
            print(f"ok   {block}", flush=True)
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("pages", type=Path, nargs="*", help="the pages to run")
    parser.add_argument("--inputs", type=Path, nargs="+", default=[], help="files and folders that the pages name")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()

    faults = broken_links(ROOT / "CHANGELOG.md")
    for page in PAGES:
        faults += broken_links(page)
        for block in blocks_of(page):
            if block.language == "sh":
                faults += refused_options(block, binary)
    for page in arguments.pages:
        faults += run_page(page, binary, arguments.inputs)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
