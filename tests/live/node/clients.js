// node clients.js SCENARIO BASE_URL MODEL: prints what the client made of the answers, as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const [scenario, baseURL, model] = process.argv.slice(2);
const options = { baseURL, apiKey: "none", maxRetries: 0 };
const question = { role: "user", content: "What is the capital of France?" };

async function vercel(messages, more) {
  const result = streamText({ model: createOpenAI(options)(model), messages, maxOutputTokens: 12, ...more });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return { text: await result.text, messages: (await result.response).messages };
}

const scenarios = {
  async openai() {
    const client = new OpenAI(options);
    const chat = client.chat.completions.stream({ model, messages: [question], max_tokens: 12 });
    const said = await chat.finalContent();
    const response = await client.responses.stream({ model, input: [question], max_output_tokens: 12 }).finalResponse();
    return [said, response.output[0].content[0].text];
  },
  async vercel() {
    const first = await vercel([question]);
    return [first.text, (await vercel([question, ...first.messages, { role: "user", content: "And of Italy?" }])).text];
  },
  async vercelTools() {
    const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: ({ city }) => `Sunny in ${city}` });
    return (await vercel([question], { tools: { weather }, stopWhen: stepCountIs(2) })).text;
  },
};

try {
  console.log(JSON.stringify(await scenarios[scenario]()));
} catch (error) {
  console.log(JSON.stringify({ error: error.message ?? error.error.message }));
}
