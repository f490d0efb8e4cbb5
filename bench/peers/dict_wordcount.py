"""Word count as a loop over a dict, in one process. Arguments: TEXT OUTPUT"""

import sys


def main(source: str, output: str) -> None:  # in a function, because locals are faster
    counts: dict[str, int] = {}
    with open(source, encoding="utf-8") as lines:
        for line in lines:
            for word in line.split():
                counts[word] = counts.get(word, 0) + 1
    with open(output, "w", encoding="utf-8") as file:
        file.writelines(f"{word}\t{counts[word]}\n" for word in sorted(counts))


main(*sys.argv[1:])
