"""The real llama.cpp, in a child process because it aborts on some files."""

import contextlib
import ctypes
import os
import pickle
import subprocess
import sys
import tempfile

# llama.cpp's attribute bits and the GGUF type that each stands for. A token may have several; the first one rules.
_KINDS = {1 << 3: 3, 1 << 0: 2, 1 << 4: 4, 1 << 2: 1, 1 << 5: 6, 1 << 1: 5}
_LSTRIP, _RSTRIP = 1 << 7, 1 << 8
_ROLES = ("bos", "eos", "eot", "eom", "unk", "sep", "pad", "mask")
_ROLES += ("fim_pre", "fim_suf", "fim_mid", "fim_pad", "fim_rep", "fim_sep")
_FLAGS = ("add_bos", "add_eos", "add_sep", "add_space_prefix", "ignore_merges", "clean_spaces")
# Starting a child takes longer than loading most vocabularies, so healthy ones are used again.
_idle_children = []


class Refused(Exception):
    """llama.cpp would not load the file, or aborted."""


class RealLlama:
    def __init__(self, path, vocab_only=True):
        self._child = _idle_children.pop() if _idle_children else _Child()
        try:
            self._child.call("load", str(path), vocab_only)
        except Refused:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        child, self._child = self._child, None
        if child is not None and child.is_ready:
            child.call("unload")
            _idle_children.append(child)
        elif child is not None:
            child.stop()

    def encode_many(self, texts, add_special=False, parse_special=True):
        return self._child.call("encode_many", list(texts), add_special, parse_special)

    def encode(self, text, add_special=False, parse_special=True):
        return self.encode_many([text], add_special, parse_special)[0]

    def decode_many(self, sequences, special=True):
        return self._child.call("decode_many", list(sequences), special)

    def stops(self):
        """The set of ids that end generation."""
        return self._child.call("stops")

    def special_ids(self):
        """The id of each role, or None."""
        return self._child.call("special_ids")

    def flags(self):
        """The switches as llama.cpp holds them, whether or not the algorithm obeys them."""
        return self._child.call("flags")

    @property
    def add_bos(self):
        return self.flags()["add_bos"]

    def kinds(self):
        """One GGUF type number a token."""
        attributes = self._child.call("attributes")
        kinds = {bits: next((kind for bit, kind in _KINDS.items() if bits & bit), 0) for bits in set(attributes)}
        return bytes(map(kinds.get, attributes))

    def stripping(self):
        """The sets of ids with lstrip and with rstrip."""
        attributes = self._child.call("attributes")
        return tuple({i for i, bits in enumerate(attributes) if bits & side} for side in (_LSTRIP, _RSTRIP))

    def greedy(self, prompt, n_tokens):
        """The likeliest continuation, up to a stop token, with special tokens spelled out. Needs `vocab_only=False`."""
        return self._child.call("greedy", prompt, n_tokens)


class _Child:
    def __init__(self):
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the process
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, stderr=self._log)
        self.is_ready = False
        if self._receive() is None:
            raise RuntimeError(f"llama_cpp did not start:\n{self._last_words()}")

    def call(self, *request):
        self.is_ready = False
        self._log.truncate(0)
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        reply = self._receive()
        if reply is None and self._process.wait() > 0:
            raise RuntimeError(f"the child failed outside llama.cpp:\n{self._last_words()}")
        if reply is None or not reply[0]:
            raise Refused(self._last_words())
        return reply[1]

    def stop(self):
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def _receive(self):
        with contextlib.suppress(EOFError):
            reply = pickle.load(self._process.stdout)
            self.is_ready = True
            return reply
        return None

    def _last_words(self):
        self._log.seek(0)
        return self._log.read()[-2000:].decode(errors="replace")


class Server:
    """The child's side."""

    def __init__(self):
        import llama_cpp.llama_cpp as api

        self.api, self.model, self.vocab = api, None, None
        api.llama_backend_init()

    def load(self, path, vocab_only):
        parameters = self.api.llama_model_default_params()
        parameters.vocab_only = vocab_only
        self.model = self.api.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.model:
            raise Refused
        self.vocab = self.api.llama_model_get_vocab(self.model)

    def unload(self):
        if self.model:
            self.api.llama_model_free(self.model)
        self.model = self.vocab = None

    def encode_many(self, texts, *options):
        raws = (text.encode("utf-8", "surrogateescape") for text in texts)
        return [self._filled(self.api.llama_tokenize, raw, ctypes.c_int32, *options) for raw in raws]

    def decode_many(self, sequences, special):
        arrays = ((ctypes.c_int32 * len(ids))(*ids) for ids in sequences)
        return [self._filled(self.api.llama_detokenize, ids, ctypes.c_char, False, special) for ids in arrays]

    def _filled(self, function, source, item_type, *options):
        size = -(8 * len(source) + 8)
        while size < 0:
            buffer = (item_type * -size)()
            size = function(self.vocab, source, len(source), buffer, len(buffer), *options)
        return buffer[:size]

    def _ids(self):
        return range(self.api.llama_vocab_n_tokens(self.vocab))

    def stops(self):
        return {token_id for token_id in self._ids() if self.api.llama_vocab_is_eog(self.vocab, token_id)}

    def attributes(self):
        return [self.api.llama_vocab_get_attr(self.vocab, token_id) for token_id in self._ids()]

    def special_ids(self):
        ids = {role: self._member(f"token_{role}", ctypes.c_int32) for role in _ROLES}
        return {role: None if token_id < 0 else token_id for role, token_id in ids.items()}

    def flags(self):
        return {flag: self._member(f"get_{flag}", ctypes.c_bool) for flag in _FLAGS}

    def _member(self, name, result_type):
        """Call a getter of the C++ class: the C interface lacks several."""
        getter = ctypes.CFUNCTYPE(result_type, ctypes.c_void_p)(
            (f"_ZNK11llama_vocab{len(name)}{name}Ev", self.api._lib)
        )
        return getter(self.vocab)

    def logits(self, ids):
        """Those after the last id, as bytes."""
        api = self.api
        parameters = api.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = 256
        parameters.n_threads = parameters.n_threads_batch = 1
        context, tokens = api.llama_init_from_model(self.model, parameters), (ctypes.c_int32 * len(ids))(*ids)
        if not context or api.llama_decode(context, api.llama_batch_get_one(tokens, len(ids))):
            raise Refused
        found = ctypes.string_at(api.llama_get_logits_ith(context, -1), 4 * len(self._ids()))
        api.llama_free(context)
        return found

    def greedy(self, prompt, n_tokens):
        api, pending, generated = self.api, self.encode_many([prompt], True, True)[0], []
        parameters = api.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = max(256, len(pending) + n_tokens)
        parameters.n_threads = parameters.n_threads_batch = 1
        context, sampler = api.llama_init_from_model(self.model, parameters), api.llama_sampler_init_greedy()
        while len(generated) < n_tokens:
            tokens = (ctypes.c_int32 * len(pending))(*pending)
            if not context or api.llama_decode(context, api.llama_batch_get_one(tokens, len(tokens))):
                raise Refused
            pending = [api.llama_sampler_sample(sampler, context, -1)]
            if api.llama_vocab_is_eog(self.vocab, pending[0]):
                break
            generated += pending
        api.llama_sampler_free(sampler)
        api.llama_free(context)
        return self.decode_many([generated], True)[0].decode(errors="replace")


def _serve():
    import resource

    # An abort is an expected answer: it needs no core file and no debugger.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["GGML_NO_BACKTRACE"] = "1"
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    server, reply = Server(), (True, None)
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            name, *arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = True, getattr(server, name)(*arguments)
            except Refused:
                reply = False, None


if __name__ == "__main__":
    _serve()
