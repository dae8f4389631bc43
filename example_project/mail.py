from django.core.mail.backends import console


class TerminalBackend(console.EmailBackend):
    """Prints the text as it was written. Django 6's own would break a reset's link in two."""

    def write_message(self, message):
        self.stream.write(f"Subject: {message.subject}\n\n{message.body}\n{'-' * 79}\n")
