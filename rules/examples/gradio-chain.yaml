# A gr.Blocks app that adds the text, generates and clears in three calls.
# `samestream check --upstream URL` lists an app's endpoints and prints a mapping to start from.
backends:
  app:
    url: http://localhost:7860
    dialect: gradio
    mapping:
      calls:
        - endpoint: add_text
          inputs: {text: $message, chatbot: $history, image: $image}
        - endpoint: generate
          inputs: {Heat: $temperature, mode: b}
          output: 0
        - endpoint: clear
      placeholders: "One moment..."
rules:
  - stop: "\nUser:"  # role-play models run on into the next turn
