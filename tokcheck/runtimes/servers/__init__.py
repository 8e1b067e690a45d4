"""Running servers, which are asked over HTTP what they make of a text or a chat."""
