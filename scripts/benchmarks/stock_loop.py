"""`compare`'s odds, answers and drift, the way one writes them with `Llama()`. Usage: MODEL THREADS"""

import sys

import llama_cpp
import numpy as np

from ggufprobe.examples import builtin
from ggufprobe.parts.answers import BUILTIN_REPLY_TOKENS
from ggufprobe.parts.drift import TEXT_TOKENS

path, threads = sys.argv[1], int(sys.argv[2])
model = llama_cpp.Llama(path, n_ctx=4096, n_threads=threads, n_threads_batch=threads, verbose=False)
for prompt in builtin.CLEAR_PROMPTS + builtin.OPEN_PROMPTS:
    model.reset()
    model.eval(model.tokenize(prompt.encode()))
    # Read directly, which spares the peer the cost of `logits_all`.
    logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
    print(np.argpartition(logits, -10)[-10:])
for question in builtin.questions():
    print(model.create_chat_completion(question.messages, max_tokens=BUILTIN_REPLY_TOKENS, temperature=0))
for prompt in builtin.OPEN_PROMPTS:
    print(model.create_completion(prompt, max_tokens=TEXT_TOKENS, temperature=0))
