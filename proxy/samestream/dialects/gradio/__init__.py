"""Gradio 4, 5 and 6, through the queue that their own pages use."""
