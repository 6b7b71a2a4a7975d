"""The routes other than generation: relayed ones, token counts, past responses, and a server's own."""
