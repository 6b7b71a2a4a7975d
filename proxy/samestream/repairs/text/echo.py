"""Passes an echoed prompt straight to the output, so that the text rules do not change it."""

from samestream.repairs.stage import Progress, Stage


class Echo(Stage):
    def __init__(self, after: Stage, progress: Progress, prompt: object, output: Stage) -> None:
        super().__init__(after, progress)
        self._output = output
        # The prompt's end cannot be found if the prompt is token ids, or if the server echoes it differently.
        self._prompt = prompt if isinstance(prompt, str) else None
        self._matched = 0

    def content(self, text: str) -> None:
        if self._prompt is not None:
            expected = self._prompt[self._matched : self._matched + len(text)]
            if text.startswith(expected):
                self._matched += len(expected)
                self._output.content(expected)
                self.emit(text[len(expected) :])
                return
            self._prompt = None
        self._output.content(text)
