"""From a conversation to the prompt that Ollama makes of it with a Go template."""

from __future__ import annotations

from collections.abc import Sequence

from tokcheck.knowledge import ollama as facts
from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_RENDER_BYTES, MIB
from tokcheck.model.ollama import Modelfile
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.results import Rendered, RenderFailure
from tokcheck.runtimes.ollama.choice import architecture_of, modelfile_of
from tokcheck.runtimes.ollama.go.execution import Budget, TooLongError
from tokcheck.runtimes.ollama.go.syntax import GoSyntaxError, unsupported
from tokcheck.runtimes.ollama.go.values import GoRuntimeError
from tokcheck.runtimes.ollama.messages import RefusedError, messages_of, tools_of, without_past_reasoning
from tokcheck.runtimes.ollama.template import Template, parsed


def with_preamble(modelfile: Modelfile, conversation: Conversation) -> Conversation:
    """Puts the MESSAGE lines first, and before them the SYSTEM line unless the request starts with its own."""
    preamble = [{"role": it.key, "content": it.value} for it in modelfile.commands if it.name == "MESSAGE"]
    has_own = any(str(message.get("role")).lower() == "system" for message in conversation.messages[:1])
    if (system := modelfile.last("SYSTEM")) and not has_own:
        preamble.insert(0, {"role": "system", "content": system})
    return conversation._replace(messages=(*preamble, *conversation.messages))


def render_go(artifact: Artifact, source: str, conversations: Sequence[Conversation]) -> Rendered:
    """Ollama has no switch for the generation prompt: a template decides from the last message."""
    try:
        template = parsed(source)
    except GoSyntaxError as error:
        return Rendered(fatal=RenderFailure("syntax", str(error)))
    texts, failures, unknown, budget = {}, {}, {}, Budget()
    for conversation in conversations:
        try:
            texts[conversation.name] = _prompt(artifact, template, conversation, budget)
        except RefusedError as error:
            failures[conversation.name] = RenderFailure("declined", str(error))
        except GoRuntimeError as error:
            failures[conversation.name] = RenderFailure("crashed", str(error))
        except TooLongError:
            return Rendered(fatal=RenderFailure("runaway", f"makes more than {MAX_RENDER_BYTES // MIB} MiB of text"))
        except RecursionError:
            unknown[conversation.name] = str(unsupported("nests too deeply"))
        except UnsupportedError as error:
            unknown[conversation.name] = str(error)
    if common := [it.name for it in conversations if it.is_common and it.name in unknown]:
        raise UnsupportedError(unknown[common[0]])
    return Rendered(texts, failures, unknown=unknown)


def _prompt(artifact: Artifact, template: Template, conversation: Conversation, budget: Budget) -> str:
    architecture = architecture_of(artifact)
    if conversation.tools and "tools" not in template.names:
        if modelfile_of(artifact).last("PARSER"):
            raise UnsupportedError("the PARSER decides whether tools are accepted")
        raise RefusedError("the model does not support tools")
    messages = messages_of(conversation.messages)
    name = artifact.path.removeprefix("ollama:").rpartition("/")[2].partition(":")[0]
    if architecture == facts.FORGETS_REASONING_ARCHITECTURE or name == facts.FORGETS_REASONING_NAME:
        messages = without_past_reasoning(messages)
    # Thinking is on by default wherever Ollama believes that the model can think.
    thinks = template.has_thinking_tags or architecture in facts.HARMONY_ARCHITECTURES
    return template.prompt(messages, tools_of(conversation.tools), thinks or None, budget)
