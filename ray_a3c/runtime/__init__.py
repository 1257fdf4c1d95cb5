"""The runners, which play a mode: on Ray under supervision, or serially in this process."""
