"""datatrove's four stages of MinHash, with words split at blanks. Arguments: FOLDER OUTPUT/*"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer


class Blanks(WordTokenizer):
    def word_tokenize(self, text: str) -> list[str]:
        return text.split()

    sent_tokenize = span_tokenize = None


if __name__ == "__main__":
    source, output, config = sys.argv[1], os.path.dirname(sys.argv[2]), minhash.MinhashConfig()
    shards, cores = len(os.listdir(source)), len(os.sched_getaffinity(0))
    stages = [
        ([JsonlReader(source), minhash.MinhashDedupSignature("signed", config, Blanks())], shards),
        ([minhash.MinhashDedupBuckets("signed", "pairs", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster("pairs", "copies", config)], 1),
        ([JsonlReader(source), minhash.MinhashDedupFilter("copies"), JsonlWriter(output)], shards),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        settings = {"logging_dir": f"logs/{number}", "start_method": "fork"}
        LocalPipelineExecutor(pipeline, tasks, min(tasks, cores), **settings).run()
